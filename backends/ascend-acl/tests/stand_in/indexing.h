// Operators that take ids. None of them checks an id on an NPU.

static int64_t checked_id(double id, int64_t count) {
    TRUST(id >= 0 && id < count, "each id is within its axis");
    return id;
}

static int axis_of(const aclTensor& x, int64_t dim) {
    REQUIRE(dim >= -x.rank() && dim < x.rank());
    return (dim + x.rank()) % x.rank();
}

// The part of a tensor at one index of an axis.
static aclTensor part(aclTensor x, int axis, int64_t index) {
    x.offset += index * x.strides[axis];
    x.dims[axis] = 1;
    return x;
}

OPERATOR(IndexSelect, BOTH, (In self, int64_t dim, In index, Out out), (self, dim, index, out)) {
    aclTensor from = op.input(self), ids = op.input(index), to = op.output(out);
    int axis = axis_of(from, dim);
    Shape dims = from.dims;
    dims[axis] = ids.count();
    REQUIRE(from.type != INT4 && ids.is({INT32, INT64}) && ids.rank() <= 1 && ids.is_contiguous());
    REQUIRE(to.type == from.type && to.dims == dims && to.is_contiguous());
    op.run = [=]() mutable {
        dims[axis] = 1;
        Shape sources = from.places(dims), targets = to.places(dims);
        int64_t row = 0, size = bits_of(to.type) / 8;
        for (double id : ids.read()) {
            auto source = from.data + checked_id(id, from.dims[axis]) * from.strides[axis] * size;
            auto target = to.data + row++ * to.strides[axis] * size;
            for (size_t at = 0; at < sources.size(); at++)
                memcpy(target + targets[at] * size, source + sources[at] * size, size);
        }
    };
}

OPERATOR(ScatterNdUpdate, ONLY_910B, (Out varRef, In indices, In updates), (varRef, indices, updates)) {
    aclTensor to = op.output(varRef), ids = op.input(indices), from = op.input(updates);
    REQUIRE(to.is({FLOAT16, FLOAT, INT64, BOOL, INT8}) && from.type == to.type && ids.is({INT32, INT64}) &&
            ids.rank() >= 2);
    TRUST(ids.rank() == 2 && ids.dims[1] == 1, "ids name rows, as the stand-in knows no more");
    Shape dims = to.dims;
    dims[0] = ids.dims[0];
    REQUIRE(from.dims == dims);
    op.run = [=] {
        int64_t row = 0;
        for (double id : ids.read()) part(to, 0, checked_id(id, to.dims[0])).write(part(from, 0, row++).read());
    };
}

OPERATOR(InplacePut, BOTH, (Out selfRef, In index, In source, bool accumulate), (selfRef, index, source, accumulate)) {
    aclTensor to = op.output(selfRef), ids = op.input(index), from = op.input(source);
    REQUIRE(to.type != INT4 && from.type == to.type && ids.is({INT32, INT64}) && ids.count() == from.count());
    TRUST(to.is_contiguous(), "the target is contiguous, as the stand-in knows no other");
    op.run = [=] {
        Values values = from.read();
        size_t at = 0;
        for (double id : ids.read()) {
            int64_t place = to.offset + checked_id(id, to.count());
            to.set(place, values[at++] + (accumulate ? to.at(place) : 0));
        }
    };
}
