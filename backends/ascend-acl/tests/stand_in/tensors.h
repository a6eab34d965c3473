// Tensors, scalars and lists, and reading and writing their elements.

enum aclDataType { FLOAT, FLOAT16, INT8, INT32, UINT8, INT64 = 9, BOOL = 12, INT4 = 29 };
enum aclFormat { FORMAT_ND = 2, FORMAT_FRACTAL_NZ = 29 };

using Shape = std::vector<int64_t>;
using Values = std::vector<double>;

static const struct Halves {
    float values[1 << 16];
    Halves() {
        for (int bits = 0; bits < 1 << 16; bits++) {
            int exponent = bits >> 10 & 31, fraction = bits & 1023;
            float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                        : ldexpf(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
            values[bits] = bits >> 15 ? -size : size;
        }
    }
} HALVES;

static uint16_t to_half(double value) {
    int sign = std::signbit(value) << 15;
    double size = fabs(value);
    if (!(size < 65520)) return sign | (std::isnan(value) ? 0x7E00 : 0x7C00);
    int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    return sign | (((exponent + 14) << 10) + int(nearbyint(ldexp(size, 10 - exponent))));
}

static int bits_of(aclDataType type) {
    switch (type) {
        case INT4: return 4;
        case INT8:
        case UINT8:
        case BOOL: return 8;
        case FLOAT16: return 16;
        case FLOAT:
        case INT32: return 32;
        case INT64: return 64;
    }
    die(current_function, "the type is one that the stand-in has");
}

static int64_t count_of(const Shape& shape) {
    int64_t count = 1;
    for (int64_t dim : shape) count *= dim;
    return count;
}

struct aclTensor {
    Shape dims, strides, storage;
    int64_t offset;
    aclDataType type;
    aclFormat format;
    uint8_t* data;
    // The shape before any change of format. A new tensor's is that of its storage, even in FRACTAL_NZ.
    Shape original = storage;

    int rank() const { return dims.size(); }
    int64_t count() const { return count_of(dims); }
    bool is(std::initializer_list<aclDataType> types) const { return std::count(types.begin(), types.end(), type); }
    bool is_real() const { return is({FLOAT, FLOAT16}); }
    Bytes bytes() const { return {data, size_t(count_of(storage) * bits_of(type) + 7) / 8}; }

    bool is_contiguous() const {
        int64_t step = 1;
        for (int axis = rank(); axis--; step *= dims[axis])
            if (dims[axis] != 1 && strides[axis] != step) return false;
        return true;
    }

    bool is_transposed() const { return rank() == 2 && strides[0] == 1 && strides[1] == dims[0]; }

    // Where each element is in the storage, when the tensor is repeated to a shape.
    Shape places(const Shape& shape) const {
        Shape places{offset}, next;
        for (int axis = 0, own = rank() - shape.size(); axis < int(shape.size()); axis++, own++) {
            int64_t step = own < 0 || dims[own] == 1 ? 0 : strides[own];
            next.clear();
            for (int64_t place : places)
                for (int64_t index = 0; index < shape[axis]; index++) next.push_back(place + index * step);
            places.swap(next);
        }
        return places;
    }

    double at(int64_t place) const {
        switch (type) {
            case FLOAT: return reinterpret_cast<float*>(data)[place];
            case FLOAT16: return HALVES.values[reinterpret_cast<uint16_t*>(data)[place]];
            case INT4: return int8_t(data[place / 2] << (place % 2 ? 0 : 4)) >> 4;
            case INT8: return int8_t(data[place]);
            case INT32: return reinterpret_cast<int32_t*>(data)[place];
            case INT64: return reinterpret_cast<int64_t*>(data)[place];
            default: return data[place];
        }
    }

    void set(int64_t place, double value) const {
        switch (type) {
            case FLOAT: reinterpret_cast<float*>(data)[place] = value; break;
            case FLOAT16: reinterpret_cast<uint16_t*>(data)[place] = to_half(value); break;
            case INT32: reinterpret_cast<int32_t*>(data)[place] = value; break;
            case INT64: reinterpret_cast<int64_t*>(data)[place] = value; break;
            default: data[place] = int(value);
        }
    }

    // A result in this tensor's own precision.
    double rounded(double value) const { return type == FLOAT16 ? HALVES.values[to_half(value)] : float(value); }

    Values read(const Shape& shape) const {
        Values values;
        for (int64_t place : places(shape)) values.push_back(at(place));
        return values;
    }

    Values read() const { return read(dims); }

    void write(const Values& values) const {
        size_t index = 0;
        for (int64_t place : places(dims)) set(place, values[index++]);
    }
};

struct aclScalar {
    double value;
};

struct aclIntArray {
    Shape values;
};

struct aclTensorList {
    std::vector<const aclTensor*> tensors;
};

static bool repeats_to(const Shape& from, const Shape& to) {
    auto fits = [](int64_t own, int64_t dim) { return own == 1 || own == dim; };
    return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits);
}

static Shape broadcast(Shape a, Shape b) {
    if (a.size() < b.size()) a.swap(b);
    for (size_t back = 1; back <= b.size(); back++) a.end()[-back] = std::max(a.end()[-back], b.end()[-back]);
    return a;
}

EXPORT aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum, aclDataType dataType,
                                  const int64_t* stride, int64_t offset, aclFormat format, const int64_t* storageDims,
                                  uint64_t storageDimsNum, void* tensorData) {
    return created(__func__, [&] {
        TRUST(viewDimsNum <= 8 && (format == FORMAT_ND || format == FORMAT_FRACTAL_NZ),
              "the rank and format are known");
        aclTensor tensor{{viewDims, viewDims + viewDimsNum},
                         {stride, stride + viewDimsNum},
                         {storageDims, storageDims + storageDimsNum},
                         offset,
                         dataType,
                         format,
                         static_cast<uint8_t*>(tensorData)};
        int64_t last = offset;
        for (int axis = 0; axis < tensor.rank(); axis++) last += (tensor.dims[axis] - 1) * tensor.strides[axis];
        TRUST(tensor.count() > 0 && last < count_of(tensor.storage), "the view has elements, all within the storage");
        TRUST(uintptr_t(tensorData) % 64 == 0, "the address is a multiple of 64");
        allocated(tensorData, tensor.bytes().count, false);
        return tensor;
    });
}

EXPORT aclScalar* aclCreateScalar(void* value, aclDataType dataType) {
    aclTensor number{{}, {}, {}, 0, dataType, FORMAT_ND, static_cast<uint8_t*>(value)};
    return created(__func__, [&] { return aclScalar{number.at(0)}; });
}

EXPORT aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size) {
    return created(__func__, [&] { return aclIntArray{{value, value + size}}; });
}

EXPORT aclTensorList* aclCreateTensorList(const aclTensor* const* value, uint64_t size) {
    return created(__func__, [&] { return aclTensorList{{value, value + size}}; });
}

EXPORT aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
    return guarded(__func__, [&] { discard(tensor); });
}

EXPORT aclnnStatus aclDestroyScalar(const aclScalar* scalar) {
    return guarded(__func__, [&] { discard(scalar); });
}

EXPORT aclnnStatus aclDestroyIntArray(const aclIntArray* array) {
    return guarded(__func__, [&] { discard(array); });
}

EXPORT aclnnStatus aclDestroyTensorList(const aclTensorList* list) {
    return guarded(__func__, [&] {
        for (const aclTensor* tensor : live(list).tensors) discard(tensor);
        discard(list);
    });
}
