// Matmuls. They sum in F32, and their results have their operands' precision.

enum CubeMath { KEEP_DTYPE, ALLOW_FP32_DOWN_PRECISION, USE_FP16 };

static float dot(const float* a, const float* b, int64_t count) {
    float sums[8] = {}, total = 0;
    int64_t at = 0;
    for (; at + 8 <= count; at += 8)
        for (int lane = 0; lane < 8; lane++) sums[lane] += a[at + lane] * b[at + lane];
    for (; at < count; at++) total += a[at] * b[at];
    for (float sum : sums) total += sum;
    return total;
}

// Multiplies `[m, k]` by `n` columns, which `column` makes one at a time.
static void multiply(const double* x, int64_t m, int64_t k, int64_t n, double* y, const aclTensor& precision,
                     const std::function<void(int64_t, float*)>& column) {
    std::vector<float> rows(x, x + m * k), weights(k);
    for (int64_t col = 0; col < n; col++) {
        column(col, weights.data());
        for (int64_t row = 0; row < m; row++)
            y[row * n + col] = precision.rounded(dot(&rows[row * k], weights.data(), k));
    }
}

// FRACTAL_NZ keeps `[rows, cols]` as `[cols / width, rows / 16, 16, width]`, with a width of 32 bytes.
static Shape tiles_of(int64_t rows, int64_t cols, aclDataType type) {
    int64_t width = 256 / bits_of(type);
    return {(cols + width - 1) / width, (rows + 15) / 16, 16, width};
}

static int64_t tiled_place(const Shape& tiles, int64_t row, int64_t col) {
    return (col / tiles[3] * tiles[1] * 16 + row) * tiles[3] + col % tiles[3];
}

static void read_tiled_row(const aclTensor& weight, int64_t row, int64_t cols, float* values) {
    for (int64_t first = 0, width = weight.storage[3]; first < cols; first += width) {
        int64_t place = tiled_place(weight.storage, row, first);
        for (int64_t at = first; at < std::min(cols, first + width); at++) values[at] = weight.at(place++);
    }
}

OPERATOR(TransMatmulWeight, BOTH, (Out mmWeightRef), (mmWeightRef)) {
    aclTensor weight = op.output(mmWeightRef), tiled = weight;
    REQUIRE(weight.is({FLOAT16, INT8}) && weight.rank() == 2 && weight.is_contiguous() && weight.offset == 0);
    tiled.storage = tiles_of(weight.dims[0], weight.dims[1], weight.type);
    tiled.format = FORMAT_FRACTAL_NZ;
    tiled.original = weight.dims;
    *mmWeightRef = tiled;
    op.written = {allocated(tiled.data, tiled.bytes().count, false)};
    op.workspace_bytes = tiled.bytes().count;
    op.run = [=] {
        int64_t size = bits_of(weight.type) / 8, cols = weight.dims[1], width = tiled.storage[3];
        std::vector<uint8_t> plain(weight.data, weight.data + weight.count() * size);
        memset(tiled.data, 0, tiled.bytes().count);
        for (int64_t row = 0; row < weight.dims[0]; row++)
            for (int64_t col = 0; col < cols; col += width)
                memcpy(tiled.data + tiled_place(tiled.storage, row, col) * size, &plain[(row * cols + col) * size],
                       std::min(width, cols - col) * size);
    };
}

static void check_cube_math(const aclTensor& a, const aclTensor& b, const aclTensor& y, int8_t cubeMathType) {
    REQUIRE(a.is_real() && b.is_real() && y.is_real() && y.is_contiguous());
    REQUIRE(!IS_310P || cubeMathType != KEEP_DTYPE || (a.type == FLOAT16 && b.type == FLOAT16));
    TRUST(cubeMathType == KEEP_DTYPE && a.type == b.type, "types are kept, as the stand-in knows no other way");
}

OPERATOR(Matmul, BOTH, (In self, In mat2, Out out, int8_t cubeMathType), (self, mat2, out, cubeMathType)) {
    aclTensor a = op.input(self), b = op.input(mat2), y = op.output(out);
    check_cube_math(a, b, y, cubeMathType);
    REQUIRE(a.rank() >= 2 && a.rank() <= 6 && b.rank() == a.rank());
    Shape batches(a.dims.begin(), a.dims.end() - 2), dims = batches;
    int64_t m = a.dims.end()[-2], k = a.dims.back(), n = b.dims.back();
    dims.insert(dims.end(), {m, n});
    REQUIRE(b.dims.end()[-2] == k && std::equal(batches.begin(), batches.end(), b.dims.begin()) && y.dims == dims);
    op.run = [=]() mutable {
        Values x = a.read(), results(y.count());
        batches.insert(batches.end(), {1, 1});
        int64_t batch = 0, down = b.strides.end()[-2], across = b.strides.back();
        for (int64_t start : b.places(batches)) {
            multiply(&x[batch * m * k], m, k, n, &results[batch * m * n], a, [&](int64_t col, float* weights) {
                for (int64_t at = 0; at < k; at++) weights[at] = b.at(start + at * down + col * across);
            });
            batch++;
        }
        y.write(results);
    };
}

// The example for aclnnTransMatmulWeight gives it tiles.
OPERATOR(Mm, BOTH, (In self, In mat2, Out out, int8_t cubeMathType), (self, mat2, out, cubeMathType)) {
    REQUIRE(live(self).rank() == 2 && live(mat2).rank() == 2);
    if (mat2->format == FORMAT_ND) return planMatmul(op, self, mat2, out, cubeMathType);
    aclTensor a = op.input(self), b = op.input(mat2, FORMAT_FRACTAL_NZ), y = op.output(out);
    check_cube_math(a, b, y, cubeMathType);
    REQUIRE(a.dims[1] == b.dims[0] && y.dims == (Shape{a.dims[0], b.dims[1]}));
    int64_t m = a.dims[0], k = a.dims[1], n = b.dims[1];
    TRUST(b.is_transposed(), "the weight is transposed, as the stand-in knows no other");
    REQUIRE(k != 1 && n != 1 && b.storage == tiles_of(n, k, FLOAT16));
    op.run = [=] {
        Values results(m * n);
        multiply(a.read().data(), m, k, n, results.data(), a,
                 [&](int64_t col, float* weights) { read_tiled_row(b, col, k, weights); });
        y.write(results);
    };
}

OPERATOR(WeightQuantBatchMatmulV2, BOTH,
         (In x, In weight, In antiquantScale, In antiquantOffset, In quantScale, In quantOffset, In bias,
          int antiquantGroupSize, In y),
         (x, weight, antiquantScale, antiquantOffset, quantScale, quantOffset, bias, antiquantGroupSize, y)) {
    TRUST(!antiquantOffset && !quantScale && !quantOffset && !bias, "what the stand-in doesn't know is null");
    bool is_tiled = live(weight).format == FORMAT_FRACTAL_NZ;
    TRUST(IS_310P || !is_tiled, "the 910B's weight is ND, as the stand-in knows no other");
    aclTensor a = op.input(x), codes = op.input(weight, weight->format), scales = op.input(antiquantScale),
              out = op.output(y);
    REQUIRE(a.type == FLOAT16 && scales.type == FLOAT16 && out.type == FLOAT16);
    REQUIRE(codes.type == INT8 || (codes.type == INT4 && !IS_310P));
    REQUIRE(a.rank() == 2 && codes.rank() == 2 && a.is_contiguous() && out.is_contiguous());

    // The 310P's tiled weight is (n, k), and so are its scales.
    int64_t m = a.dims[0], k = a.dims[1], n = codes.dims[!is_tiled], group = antiquantGroupSize;
    REQUIRE(codes.dims[is_tiled] == k && out.dims == (Shape{m, n}) && k <= 65535 && n <= 65535);
    REQUIRE(group == 0 || (group >= 32 && group < k && group % 32 == 0));
    REQUIRE(is_tiled ? codes.is_contiguous() && codes.storage == tiles_of(n, k, INT8)
                     : codes.is_contiguous() || codes.is_transposed());
    // On the 310P, CANN infers k and n from the original shape.
    REQUIRE(!is_tiled || codes.original == codes.dims);
    REQUIRE(codes.type != INT4 || codes.dims[!codes.is_transposed()] % 2 == 0);
    if (group) {
        int64_t groups = (k + group - 1) / group;
        REQUIRE(scales.dims == (is_tiled ? Shape{n, groups} : Shape{groups, n}));
        REQUIRE(!is_tiled && codes.is_transposed() ? scales.is_transposed() : scales.is_contiguous());
    } else {
        REQUIRE(scales.is_contiguous() &&
                (scales.dims == Shape{n} || scales.dims == (IS_310P ? Shape{n, 1} : Shape{1, n})));
    }
    op.run = [=] {
        Values results(m * n);
        int64_t len = group ? group : k, col_step = group ? scales.strides[!is_tiled] : 1;
        multiply(a.read().data(), m, k, n, results.data(), a, [&](int64_t col, float* weights) {
            if (is_tiled) read_tiled_row(codes, col, k, weights);
            for (int64_t at = 0; !is_tiled && at < k; at++)
                weights[at] = codes.at(codes.offset + at * codes.strides[0] + col * codes.strides[1]);
            for (int64_t first = 0; first < k; first += len) {
                float scale =
                    scales.at(scales.offset + col * col_step + (group ? first / len * scales.strides[is_tiled] : 0));
                for (int64_t at = first; at < std::min(k, first + len); at++) weights[at] *= scale;
            }
        });
        out.write(results);
    };
}
