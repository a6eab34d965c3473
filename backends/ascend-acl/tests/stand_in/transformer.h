// The fused rope and attention, which only the 910B has. The stand-in knows the layouts BSND and BSH.

OPERATOR(RotaryPositionEmbedding, ONLY_910B, (In x, In cos, In sin, int64_t mode, Out out), (x, cos, sin, mode, out)) {
    aclTensor from = op.input(x), cosines = op.input(cos), sines = op.input(sin), y = op.output(out);
    REQUIRE(from.is_real() && cosines.type == from.type && sines.type == from.type && y.type == from.type);
    REQUIRE(from.rank() == 4 && y.dims == from.dims && y.is_contiguous() && cosines.dims == sines.dims);
    int64_t batch = from.dims[0], heads = from.dims[2], width = from.dims[3];
    REQUIRE(width < 896 && width % 2 == 0 && cosines.dims == (Shape{1, from.dims[1], 1, width}));
    REQUIRE(mode == 0 ? batch < 1000 && heads < 1000 : mode == 1 && batch * heads < 1000);
    op.run = [=] {
        Values values = from.read(), results = cosines.read(y.dims), others = sines.read(y.dims);
        int64_t distance = mode == 1 ? 1 : width / 2;
        for (size_t at = 0; at < values.size(); at++) {
            double rotated = at / distance % 2 ? values[at - distance] : -values[at + distance];
            results[at] = values[at] * results[at] + rotated * others[at];
        }
        y.write(results);
    };
}

struct Attention {
    aclTensor query, key, value, mask, out;
    int64_t heads, kv_heads;
    double scale;

    int64_t width() const { return query.dims[2] / heads; }

    void check(const char* layout) const {
        TRUST(!strcmp(layout, "BSH"), "the layout is BSH, as the stand-in knows no other");
        for (auto& tensor : {query, key, value, out})
            REQUIRE(tensor.type == FLOAT16 && tensor.rank() == 3 && tensor.is_contiguous());
        REQUIRE(heads > 0 && heads <= 256 && kv_heads > 0 && heads % kv_heads == 0 && heads / kv_heads <= 64);
        REQUIRE(query.dims[2] % heads == 0 && width() <= 512 && key.dims[2] == kv_heads * width());
        REQUIRE(value.dims == key.dims && out.dims == query.dims && query.dims[0] <= 65536);
        REQUIRE(mask.is({BOOL, INT8, UINT8}) && mask.is_contiguous());
    }

    // `rows` are the places of one batch's entries among the keys. A masked value still meets its share of zero.
    void run(int64_t batch, const Shape& rows) const {
        int64_t tokens = query.dims[1], cols = key.dims[2], len = width();
        Values scores(rows.size()), sums(len);
        for (int64_t token = batch * tokens; token < (batch + 1) * tokens; token++) {
            for (int64_t head = 0; head < heads; head++) {
                int64_t own = (token * heads + head) * len, shared = head / (heads / kv_heads) * len;
                for (size_t entry = 0; entry < rows.size(); entry++) {
                    double flag = mask.at(mask.offset + token * mask.dims.back() + entry), score = 0;
                    TRUST(flag == 0 || flag == 1, "a mask holds zeros and ones");
                    for (int64_t at = 0; !flag && at < len; at++)
                        score +=
                            query.at(query.offset + own + at) * key.at(key.offset + rows[entry] * cols + shared + at);
                    scores[entry] = flag ? -INFINITY : score * scale;
                }
                softmax(scores.data(), scores.size());
                std::fill(sums.begin(), sums.end(), 0);
                for (size_t entry = 0; entry < rows.size(); entry++) {
                    double share = value.rounded(scores[entry]);
                    for (int64_t at = 0; at < len; at++)
                        sums[at] += share * value.at(value.offset + rows[entry] * cols + shared + at);
                }
                for (int64_t at = 0; at < len; at++) out.set(out.offset + own + at, sums[at]);
            }
        }
    }
};

OPERATOR(IncreFlashAttentionV4, ONLY_910B,
         (In query, const aclTensorList* key, const aclTensorList* value, In pseShift, In attenMask,
          const aclIntArray* actualSeqLengths, In dequantScale1, In quantScale1, In dequantScale2, In quantScale2,
          In quantOffset2, In antiquantScale, In antiquantOffset, In blocktable, In kvPaddingSize, int64_t numHeads,
          double scaleValue, char* inputLayout, int64_t numKeyValueHeads, int64_t blockSize, int64_t innerPrecise,
          In attentionOut),
         (query, key, value, pseShift, attenMask, actualSeqLengths, dequantScale1, quantScale1, dequantScale2,
          quantScale2, quantOffset2, antiquantScale, antiquantOffset, blocktable, kvPaddingSize, numHeads, scaleValue,
          inputLayout, numKeyValueHeads, blockSize, innerPrecise, attentionOut)) {
    for (In unknown : {pseShift, dequantScale1, quantScale1, dequantScale2, quantScale2, quantOffset2, antiquantScale,
                       antiquantOffset, kvPaddingSize})
        TRUST(!unknown, "what the stand-in doesn't know is null");
    REQUIRE(live(key).tensors.size() == 1 && live(value).tensors.size() == 1 &&
            (innerPrecise == 0 || innerPrecise == 1));
    Attention attention{op.input(query),
                        op.input(key->tensors[0]),
                        op.input(value->tensors[0]),
                        op.input(attenMask),
                        op.output(attentionOut),
                        numHeads,
                        numKeyValueHeads ? numKeyValueHeads : numHeads,
                        scaleValue};
    attention.check(inputLayout);
    aclTensor table = op.input(blocktable);
    const Shape &pool = attention.key.dims, &mask = attention.mask.dims, lengths = live(actualSeqLengths).values;
    int64_t batches = query->dims[0], blocks = 0;
    REQUIRE(query->dims[1] == 1 && int64_t(lengths.size()) == batches);
    REQUIRE(blockSize > 0 && blockSize <= 512 && blockSize % 16 == 0 && pool[1] == blockSize && pool[2] <= 65535);
    REQUIRE(table.type == INT32 && table.rank() == 2 && table.dims[0] == batches && table.is_contiguous());
    REQUIRE(mask.size() >= 2 && mask.size() <= 4 && mask[0] == batches && count_of(mask) == batches * mask.back());
    for (int64_t length : lengths) {
        int64_t own = (length + blockSize - 1) / blockSize;
        REQUIRE(own <= table.dims[1] && mask.back() >= own * blockSize);
        blocks += own;
    }
    REQUIRE(blocks <= pool[0]);
    op.run = [=] {
        for (int64_t batch = 0; batch < batches; batch++) {
            Values pages = part(table, 0, batch).read();
            Shape rows;
            for (int64_t entry = 0; entry < lengths[batch]; entry++)
                rows.push_back(checked_id(pages[entry / blockSize], attention.key.dims[0]) * blockSize +
                               entry % blockSize);
            attention.run(batch, rows);
        }
    };
}

OPERATOR(PromptFlashAttentionV3, ONLY_910B,
         (In query, In key, In value, In pseShift, In attenMask, const aclIntArray* actualSeqLengths,
          const aclIntArray* actualSeqLengthsKv, In deqScale1, In quantScale1, In deqScale2, In quantScale2,
          In quantOffset2, int64_t numHeads, double scaleValue, int64_t preTokens, int64_t nextTokens,
          char* inputLayout, int64_t numKeyValueHeads, int64_t sparseMode, int64_t innerPrecise, In attentionOut),
         (query, key, value, pseShift, attenMask, actualSeqLengths, actualSeqLengthsKv, deqScale1, quantScale1,
          deqScale2, quantScale2, quantOffset2, numHeads, scaleValue, preTokens, nextTokens, inputLayout,
          numKeyValueHeads, sparseMode, innerPrecise, attentionOut)) {
    for (In unknown : {pseShift, deqScale1, quantScale1, deqScale2, quantScale2, quantOffset2})
        TRUST(!unknown && !actualSeqLengths && !actualSeqLengthsKv, "what the stand-in doesn't know is null");
    Attention attention{op.input(query),
                        op.input(key),
                        op.input(value),
                        op.input(attenMask),
                        op.output(attentionOut),
                        numHeads,
                        numKeyValueHeads ? numKeyValueHeads : numHeads,
                        scaleValue};
    attention.check(inputLayout);
    int64_t batches = query->dims[0], tokens = query->dims[1], entries = key->dims[1];
    TRUST(sparseMode == 1 || (sparseMode == 0 && std::min(preTokens, nextTokens) >= std::max(tokens, entries)),
          "the mask alone decides, as the stand-in knows no other way");
    REQUIRE(innerPrecise >= 0 && innerPrecise <= 3 && query->dims[2] < 65535 && key->dims[0] == batches);
    REQUIRE((attention.width() % 16 == 0 || batches <= 128) && attenMask->dims == (Shape{batches, tokens, entries}));
    op.run = [=] {
        for (int64_t batch = 0; batch < batches; batch++) {
            Shape rows;
            for (int64_t entry = 0; entry < entries; entry++) rows.push_back(batch * entries + entry);
            attention.run(batch, rows);
        }
    };
}
