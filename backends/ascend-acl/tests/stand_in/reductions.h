// Sums, softmax and norms.

static void softmax(double* scores, int64_t count) {
    double highest = *std::max_element(scores, scores + count), total = 0;
    for (int64_t at = 0; at < count; at++) total += scores[at] = exp(scores[at] - highest);
    for (int64_t at = 0; at < count; at++) scores[at] /= total;
}

static aclTensor with_axis_last(aclTensor x, int axis) {
    for (Shape* numbers : {&x.dims, &x.strides})
        std::rotate(numbers->begin() + axis, numbers->begin() + axis + 1, numbers->end());
    return x;
}

OPERATOR(Softmax, BOTH, (In self, int64_t dim, Out out), (self, dim, out)) {
    aclTensor x = op.input(self), y = op.output(out);
    REQUIRE(x.is_real() && y.is_real() && x.dims == y.dims);
    op.run = [=, axis = axis_of(x, dim)] {
        Values values = with_axis_last(x, axis).read();
        for (size_t start = 0; start < values.size(); start += x.dims[axis]) softmax(&values[start], x.dims[axis]);
        with_axis_last(y, axis).write(values);
    };
}

OPERATOR(ReduceSum, BOTH, (In self, const aclIntArray* dims, bool keepDims, aclDataType dtype, Out out),
         (self, dims, keepDims, dtype, out)) {
    aclTensor x = op.input(self), y = op.output(out);
    TRUST(live(dims).values.size() == 1, "a sum has one axis, as the stand-in knows no more");
    int axis = axis_of(x, dims->values[0]);
    Shape shape = x.dims;
    shape[axis] = 1;
    if (!keepDims) shape.erase(shape.begin() + axis);
    REQUIRE(x.type != INT4 && y.type == dtype && y.dims == shape);
    op.run = [=] {
        Values values = with_axis_last(x, axis).read(), sums(y.count());
        for (size_t at = 0; at < values.size(); at++) sums[at / x.dims[axis]] += values[at];
        y.write(sums);
    };
}

static void check_norm(const aclTensor& x, const aclTensor& gamma, const aclTensor& y, const aclTensor& rstd) {
    REQUIRE(x.is_real() && y.type == x.type && y.dims == x.dims && gamma.rank() <= x.rank());
    REQUIRE(std::equal(gamma.dims.rbegin(), gamma.dims.rend(), x.dims.rbegin()));
    Shape runs = x.dims;
    std::fill(runs.end() - gamma.rank(), runs.end(), 1);
    REQUIRE(rstd.type == FLOAT && rstd.dims == runs);
}

static void normalise(const aclTensor& x, const aclTensor& gamma, double epsilon, const aclTensor& y,
                      const aclTensor& rstd) {
    Values values = x.read(), scale = gamma.read(), factors(rstd.count());
    size_t width = scale.size();
    for (size_t at = 0; at < values.size(); at++) factors[at / width] += values[at] * values[at] / width;
    for (double& factor : factors) factor = 1 / sqrt(factor + epsilon);
    for (size_t at = 0; at < values.size(); at++) values[at] *= factors[at / width] * scale[at % width];
    y.write(values);
    rstd.write(factors);
}

OPERATOR(RmsNorm, BOTH, (In x, In gamma, double epsilon, In yOut, In rstdOut), (x, gamma, epsilon, yOut, rstdOut)) {
    aclTensor from = op.input(x), scale = op.input(gamma), y = op.output(yOut), rstd = op.output(rstdOut);
    check_norm(from, scale, y, rstd);
    REQUIRE(scale.type == from.type || (scale.type == FLOAT && !IS_310P));
    REQUIRE(!IS_310P || from.dims.back() * bits_of(from.type) >= 32 * 8);
    op.run = [=] { normalise(from, scale, epsilon, y, rstd); };
}

OPERATOR(AddRmsNorm, BOTH, (In x1, In x2, In gamma, double epsilon, Out yOut, Out rstdOut, Out xOut),
         (x1, x2, gamma, epsilon, yOut, rstdOut, xOut)) {
    aclTensor a = op.input(x1), b = op.input(x2), scale = op.input(gamma);
    aclTensor y = op.output(yOut), rstd = op.output(rstdOut), sum = op.output(xOut);
    check_norm(a, scale, y, rstd);
    REQUIRE(b.dims == a.dims && sum.dims == a.dims && epsilon >= 0);
    REQUIRE(b.type == a.type && sum.type == a.type && scale.type == a.type);
    op.run = [=] {
        Values values = a.read(), others = b.read();
        for (size_t at = 0; at < values.size(); at++) values[at] += others[at];
        sum.write(values);
        normalise(sum, scale, epsilon, y, rstd);
        if (IS_310P) rstd.write(Values(rstd.count(), NAN));
    };
}
