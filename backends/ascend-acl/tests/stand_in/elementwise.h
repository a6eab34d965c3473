// Operators that work number by number. Each computes in its operands' type, whatever its result's.

static void plan_unary(aclOpExecutor& op, In self, In result, bool may_convert,
                       std::function<double(double)> function) {
    aclTensor x = op.input(self), out = op.output(result);
    REQUIRE(x.is_real() && out.is_real() && x.dims == out.dims && (may_convert || x.type == out.type));
    op.run = [=] {
        Values values = x.read();
        for (double& value : values) value = x.rounded(function(value));
        out.write(values);
    };
}

static void plan_binary(aclOpExecutor& op, In self, In other, In result,
                        std::function<double(double, double)> function) {
    aclTensor a = op.input(self), b = op.input(other), out = op.output(result);
    REQUIRE(a.is_real() && b.is_real() && out.is_real() && out.dims == broadcast(a.dims, b.dims));
    REQUIRE(repeats_to(a.dims, out.dims) && repeats_to(b.dims, out.dims));
    op.run = [=] {
        Values values = a.read(out.dims), others = b.read(out.dims);
        const aclTensor& wider = a.type == FLOAT ? a : b;
        for (size_t index = 0; index < values.size(); index++)
            values[index] = wider.rounded(function(values[index], others[index]));
        out.write(values);
    };
}

// Its page leaves the 310P out, but its kernel's page lists it, and aclnnAdds launches the same kernel.
OPERATOR(Add, BOTH, (In self, In other, Number alpha, Out out), (self, other, alpha, out)) {
    plan_binary(op, self, other, out, [factor = live(alpha).value](double a, double b) { return a + factor * b; });
}

OPERATOR(Mul, BOTH, (In self, In other, Out out), (self, other, out)) {
    plan_binary(op, self, other, out, std::multiplies<double>());
}

OPERATOR(Adds, BOTH, (In self, Number other, Number alpha, Out out), (self, other, alpha, out)) {
    plan_unary(op, self, out, true, [term = live(other).value * live(alpha).value](double x) { return x + term; });
}

OPERATOR(Muls, BOTH, (In self, Number other, Out out), (self, other, out)) {
    plan_unary(op, self, out, true, [factor = live(other).value](double x) { return x * factor; });
}

OPERATOR(Clamp, BOTH, (In self, Number clipValueMin, Number clipValueMax, Out out),
         (self, clipValueMin, clipValueMax, out)) {
    double least = live(clipValueMin).value, most = live(clipValueMax).value;
    plan_unary(op, self, out, false, [=](double x) { return std::clamp(x, least, most); });
}

OPERATOR(Rsqrt, BOTH, (In self, Out out), (self, out)) {
    plan_unary(op, self, out, true, [](double x) { return 1 / sqrt(x); });
}

OPERATOR(Sigmoid, BOTH, (In self, Out out), (self, out)) {
    plan_unary(op, self, out, true, [](double x) { return 1 / (1 + exp(-x)); });
}

OPERATOR(Silu, BOTH, (In self, Out out), (self, out)) {
    plan_unary(op, self, out, false, [](double x) { return x / (1 + exp(-x)); });
}

OPERATOR(GeluV2, BOTH, (In x, int64_t approximate, Out y), (x, approximate, y)) {
    REQUIRE(approximate == 0 || approximate == 1);
    plan_unary(op, x, y, false, [=](double x) {
        return x / 2 * (1 + (approximate ? tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)) : erf(x / sqrt(2))));
    });
}

OPERATOR(Softplus, BOTH, (In self, Number beta, Number threshold, Out out), (self, beta, threshold, out)) {
    double steepness = live(beta).value, limit = live(threshold).value;
    plan_unary(op, self, out, true,
               [=](double x) { return steepness * x > limit ? x : log1p(exp(steepness * x)) / steepness; });
}

OPERATOR(Cast, BOTH, (In self, const aclDataType dtype, Out out), (self, dtype, out)) {
    aclTensor from = op.input(self), to = op.output(out);
    REQUIRE(from.type != INT4 && dtype != INT4 && to.type == dtype && from.dims == to.dims);
    op.run = [=] { to.write(from.read()); };
}

OPERATOR(InplaceCopy, BOTH, (Out selfRef, In src), (selfRef, src)) {
    aclTensor from = op.input(src), to = op.output(selfRef);
    REQUIRE(from.type != INT4 && to.type != INT4 && repeats_to(from.dims, to.dims) &&
            (to.is_real() || !from.is_real()));
    op.run = [=] { to.write(from.read(to.dims)); };
}

OPERATOR(InplaceMaskedFillScalar, BOTH, (Out selfRef, In mask, Number value), (selfRef, mask, value)) {
    aclTensor x = op.output(selfRef), chosen = op.input(mask);
    REQUIRE(!x.is({UINT8, INT4}) && chosen.type == BOOL && chosen.is_contiguous() && repeats_to(chosen.dims, x.dims));
    op.run = [=, filler = live(value).value] {
        Values flags = chosen.read(x.dims);
        size_t index = 0;
        for (int64_t place : x.places(x.dims))
            if (flags[index++]) x.set(place, filler);
    };
}
