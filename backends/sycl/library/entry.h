// The start of the kernel library: what makes a SYCL kernel of each `Variant` that follows. See src/source.rs.
#include <sycl/sycl.hpp>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <optional>

// The dot product of four signed bytes, from SPV_KHR_integer_dot_product. Zero says that they are packed in a word.
#ifdef __SYCL_DEVICE_ONLY__
extern SYCL_EXTERNAL int __spirv_SDotKHR(int a, int b, int format);
static inline int packed_dot(unsigned a, unsigned b) { return __spirv_SDotKHR(a, b, 0); }
#else
static inline int packed_dot(unsigned, unsigned) { std::abort(); }
#endif

struct Entry {
    const char* name;
    sycl::kernel_id (*id)();
    // `arguments` holds the address of each, and they are copied.
    void (*submit)(sycl::handler& handler, sycl::nd_range<3> range, void* const* arguments);
};

// The host never runs a kernel, and compiling them for it too would take as long again.
template <class Variant, class... Arguments> static inline void run(const Arguments&... values) {
#ifdef __SYCL_DEVICE_ONLY__
    Variant::run(values...);
#endif
}

template <class Variant, class... Arguments>
static void submit_values(sycl::handler& handler, sycl::nd_range<3> range, Arguments... values) {
    if constexpr (Variant::SUBGROUP == 1) {
        handler.parallel_for<Variant>(range, [=](sycl::nd_item<3>) { run<Variant>(values...); });
    } else {
        handler.parallel_for<Variant>(
            range, [=](sycl::nd_item<3>) [[sycl::reqd_sub_group_size(Variant::SUBGROUP)]] { run<Variant>(values...); });
    }
}

template <class Variant, class... Arguments, size_t... INDEX>
constexpr Entry entry_with(const char* name, std::index_sequence<INDEX...>) {
    const auto submit = [](sycl::handler& handler, sycl::nd_range<3> range, void* const* arguments) {
        submit_values<Variant>(handler, range, *static_cast<const Arguments*>(arguments[INDEX])...);
    };
    return {name, sycl::get_kernel_id<Variant>, submit};
}

// The null pointer only carries the types of the kernel's arguments.
template <class Variant, class... Arguments> constexpr Entry entry(const char* name, void (*)(Arguments...)) {
    return entry_with<Variant, Arguments...>(name, std::index_sequence_for<Arguments...>());
}
