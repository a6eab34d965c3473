//! What the system says of the processor and the memory that this process may use.
#![allow(unsafe_code)]

/// One thread for each physical core, within the process's affinity and its cgroup's quota.
pub(crate) fn default_threads() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    allowed.min(system::physical_cores().unwrap_or_else(num_cpus::get_physical)).max(1)
}

pub(crate) fn processor_name() -> String {
    #[cfg(target_arch = "x86_64")]
    if std::arch::x86_64::__cpuid(0x8000_0000).eax >= 0x8000_0004 {
        let leaves = [0x8000_0002, 0x8000_0003, 0x8000_0004].map(std::arch::x86_64::__cpuid);
        let brand = leaves.map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]);
        return String::from_utf8_lossy(bytemuck::bytes_of(&brand)).trim_matches(['\0', ' ']).to_owned();
    }
    #[cfg(target_vendor = "apple")]
    if let Some(name) = system::brand() {
        return name;
    }
    format!("{} processor", std::env::consts::ARCH)
}

/// Bytes of memory in all, and bytes that could be taken now. Both are zero if unknown.
pub(crate) fn memory() -> (u64, u64) {
    system::memory().unwrap_or_default()
}

/// Whether the processor has Arm's 8-bit matrix multiplies. On Windows the standard library can't yet tell.
#[cfg(target_arch = "aarch64")]
pub(crate) fn has_i8mm() -> bool {
    #[cfg(windows)]
    {
        const PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE: u32 = 66;
        use windows_sys::Win32::System::Threading::IsProcessorFeaturePresent;
        // SAFETY: the call takes no pointer, and gives zero for a feature that it doesn't know.
        unsafe { IsProcessorFeaturePresent(PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE) != 0 }
    }
    #[cfg(not(windows))]
    std::arch::is_aarch64_feature_detected!("i8mm")
}

/// Whether programs may use Arm's Scalable Matrix Extension. The standard library can't yet tell.
#[cfg(target_arch = "aarch64")]
pub(crate) fn has_sme() -> bool {
    system::has_sme()
}

#[cfg(any(target_os = "linux", target_os = "android"))]
mod system {
    use std::collections::HashSet;
    use std::fs::read_to_string;
    use std::path::Path;

    /// The first word after `key` at the start of a line.
    fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
        text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()
    }

    /// The numbers in a list such as `0-3,8`.
    fn cpu_list(list: &str) -> Option<Vec<usize>> {
        let range = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        Some(list.split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    pub(super) fn physical_cores() -> Option<usize> {
        let allowed = cpu_list(field(&read_to_string("/proc/self/status").ok()?, "Cpus_allowed_list:")?)?;
        let siblings = |cpu| read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        let cores: HashSet<String> = allowed.into_iter().filter_map(|cpu| siblings(cpu).ok()).collect();
        (!cores.is_empty()).then_some(cores.len())
    }

    pub(super) fn memory() -> Option<(u64, u64)> {
        let text = read_to_string("/proc/meminfo").ok()?;
        let bytes = |key| Some(field(&text, key)?.parse::<u64>().ok()? * 1024);
        let system = (bytes("MemTotal:")?, bytes("MemAvailable:")?);
        let limits =
            cgroup_limits(Path::new("/sys/fs/cgroup"), &read_to_string("/proc/self/cgroup").unwrap_or_default());
        Some(limits.into_iter().fold(system, |(total, free), (limit, room)| (total.min(limit), free.min(room))))
    }

    #[cfg(target_arch = "aarch64")]
    pub(super) fn has_sme() -> bool {
        const HWCAP2_SME: libc::c_ulong = 1 << 23;
        // SAFETY: the call takes no pointer, and gives zero for a key that it doesn't know.
        unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_SME != 0 }
    }

    /// The limit and the room left of the process's memory cgroup and of those above it. File pages count as room.
    fn cgroup_limits(root: &Path, membership: &str) -> Vec<(u64, u64)> {
        let mut limits = Vec::new();
        for line in membership.lines() {
            let (root, group, limit_file, used_key) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", group] => (root.to_owned(), group, "memory.max", "anon "),
                [_, "memory", group] => (root.join("memory"), group, "memory.limit_in_bytes", "total_rss "),
                _ => continue,
            };
            limits.extend(Path::new(group.trim_start_matches('/')).ancestors().filter_map(|group| {
                let read = |file| read_to_string(root.join(group).join(file)).ok();
                let limit: u64 = read(limit_file)?.trim().parse().ok()?;
                Some((limit, limit.saturating_sub(field(&read("memory.stat")?, used_key)?.parse().ok()?)))
            }));
        }
        limits
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn cpu_lists_have_ranges_and_single_numbers() {
            assert_eq!(cpu_list("0-2,8,10-11"), Some(vec![0, 1, 2, 8, 10, 11]));
            assert_eq!(cpu_list("0-x"), None);
        }

        #[test]
        fn a_parent_cgroup_limits_memory() {
            let root = tempfile::tempdir().unwrap();
            std::fs::create_dir_all(root.path().join("pod/app")).unwrap();
            for (file, text) in [
                ("pod/memory.max", "1000\n"),
                ("pod/memory.stat", "anon 300\nfile 600\nanon_thp 5\n"),
                ("pod/app/memory.max", "max\n"),
            ] {
                std::fs::write(root.path().join(file), text).unwrap();
            }
            assert_eq!(cgroup_limits(root.path(), "0::/pod/app\n"), [(1000, 700)]);
        }
    }
}

#[cfg(target_vendor = "apple")]
mod system {
    fn sysctl(name: &std::ffi::CStr) -> Option<u64> {
        let mut value = 0u64;
        let mut len = size_of::<u64>();
        // SAFETY: at most `len` bytes are written to `value`. A narrower number fills its low, first, bytes.
        let status =
            unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &mut len, std::ptr::null_mut(), 0) };
        (status == 0).then_some(value)
    }

    #[cfg(target_arch = "aarch64")]
    pub(super) fn has_sme() -> bool {
        sysctl(c"hw.optional.arm.FEAT_SME") == Some(1)
    }

    pub(super) fn brand() -> Option<String> {
        let mut bytes = [0u8; 128];
        let mut len = bytes.len();
        let key = c"machdep.cpu.brand_string";
        // SAFETY: at most `len` bytes are written to `bytes`.
        unsafe { libc::sysctlbyname(key.as_ptr(), bytes.as_mut_ptr().cast(), &mut len, std::ptr::null_mut(), 0) };
        let name = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
        (!name.is_empty()).then(|| name.to_owned())
    }

    /// The performance cores.
    pub(super) fn physical_cores() -> Option<usize> {
        sysctl(c"hw.perflevel0.physicalcpu").map(|cores| cores as usize)
    }

    pub(super) fn memory() -> Option<(u64, u64)> {
        let total = sysctl(c"hw.memsize")?;
        Some((total, sysctl(c"kern.memorystatus_level").map_or(total, |percent_free| total / 100 * percent_free)))
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
mod system {
    pub(super) fn physical_cores() -> Option<usize> {
        None
    }

    #[cfg(target_arch = "aarch64")]
    pub(super) fn has_sme() -> bool {
        false
    }

    #[cfg(windows)]
    pub(super) fn memory() -> Option<(u64, u64)> {
        use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
        let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
        // SAFETY: `status` is valid and states its size.
        (unsafe { GlobalMemoryStatusEx(&mut status) } != 0).then_some((status.ullTotalPhys, status.ullAvailPhys))
    }

    #[cfg(not(windows))]
    pub(super) fn memory() -> Option<(u64, u64)> {
        None
    }
}
