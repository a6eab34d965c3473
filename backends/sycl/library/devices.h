// The devices that the runtime finds, and what they say of themselves. src/devices.rs chooses among them.

struct Device {
    sycl::device device;
    // A context with several GPUs would mirror each one's memory on the host. It holds the compiled kernels.
    std::optional<sycl::context> own_context;
    std::once_flag made;

    const sycl::context& context() {
        std::call_once(made, [&] { own_context.emplace(device); });
        return *own_context;
    }
};

// They are never destroyed, since the runtime may shut down first.
static const std::vector<Device*>& devices() {
    static const auto* all = [] {
        auto found = std::make_unique<std::vector<Device*>>();
        for (const sycl::device& device : sycl::device::get_devices()) found->push_back(new Device{device});
        return found.release();
    }();
    return *all;
}

// `Description` in src/api.rs.
struct Description {
    char name[256], driver[64];
    uint64_t memory, free_memory, largest_buffer, local_memory;
    uint32_t vendor, compute_units, workgroup;
    // The sum of its sizes of subgroup, which are powers of two.
    uint32_t subgroups;
    bool is_gpu, is_integrated, is_level_zero, has_f16, has_usm, has_graphs;
};

static Description describe(const sycl::device& device) {
    namespace info = sycl::info::device;
    Description about = {};
    std::snprintf(about.name, sizeof about.name, "%s", device.get_info<info::name>().c_str());
    std::snprintf(about.driver, sizeof about.driver, "%s", device.get_info<info::driver_version>().c_str());
    about.memory = device.get_info<info::global_mem_size>();
    about.largest_buffer = device.get_info<info::max_mem_alloc_size>();
    about.local_memory = device.get_info<info::local_mem_size>();
    about.vendor = device.get_info<info::vendor_id>();
    about.compute_units = device.get_info<info::max_compute_units>();
    about.workgroup = device.get_info<info::max_work_group_size>();
    for (size_t size : device.get_info<info::sub_group_sizes>()) about.subgroups |= size;
    about.is_gpu = device.is_gpu();
    about.is_integrated = device.get_info<info::host_unified_memory>();
    about.is_level_zero = device.get_backend() == sycl::backend::ext_oneapi_level_zero;
    about.has_f16 = device.has(sycl::aspect::fp16);
    about.has_usm = device.has(sycl::aspect::usm_device_allocations) && device.has(sycl::aspect::usm_host_allocations);
    about.has_graphs = device.has(sycl::aspect::ext_oneapi_limited_graph);
    try {
        about.free_memory = device.get_info<sycl::ext::intel::info::device::free_memory>();
    } catch (const sycl::exception&) {
        // Only Level Zero knows it, and not on every GPU.
    }
    return about;
}
