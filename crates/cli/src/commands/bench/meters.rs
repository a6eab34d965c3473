//! Peak memory and energy, as Linux reports them. Elsewhere the files are missing, and there is no reading.

use std::fs;
use std::path::{Path, PathBuf};

/// The most bytes that this process has had resident, mapped files included.
pub(super) fn peak_memory() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"))?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}

/// Starts a new peak, so that one model's doesn't hide the next one's.
pub(super) fn reset_peak_memory() {
    // If this fails, the peak is that of the whole run.
    let _ = fs::write("/proc/self/clear_refs", "5");
}

/// The energy counters of the processor packages. They count other programs too.
pub(super) struct EnergyMeter {
    zones: Vec<PathBuf>,
}

impl EnergyMeter {
    pub(super) fn find() -> Option<Self> {
        Self::find_in(Path::new("/sys/class/powercap"))
    }

    fn find_in(folder: &Path) -> Option<Self> {
        // Other zones are parts of a package, or a package seen through a second interface.
        let is_package = |zone: &PathBuf| {
            fs::read_to_string(zone.join("name")).is_ok_and(|name| name.starts_with("package"))
                && zone.file_name().is_some_and(|name| !name.to_string_lossy().contains("mmio"))
        };
        let zones: Vec<_> = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(is_package).collect();
        Some(Self { zones }).filter(|meter| !meter.zones.is_empty() && meter.read().is_some())
    }

    /// Each counter, in microjoules.
    pub(super) fn read(&self) -> Option<Vec<u64>> {
        self.zones.iter().map(|zone| number(zone, "energy_uj")).collect()
    }

    pub(super) fn joules_since(&self, earlier: &[u64]) -> Option<f64> {
        let used = |((zone, now), &before): ((&PathBuf, u64), &u64)| {
            let wrapped = || Some(number(zone, "max_energy_range_uj")?.checked_sub(before)? + now);
            now.checked_sub(before).or_else(wrapped)
        };
        let microjoules: Option<u64> = self.zones.iter().zip(self.read()?).zip(earlier).map(used).sum();
        Some(microjoules? as f64 / 1e6)
    }
}

fn number(zone: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(zone.join(file)).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_are_summed_once_even_if_a_counter_wraps() {
        let folder = tempfile::tempdir().unwrap();
        assert!(EnergyMeter::find_in(folder.path()).is_none());
        let set = |counters: [u64; 4]| {
            let zones = [("rapl-0", "package-0"), ("rapl-1", "package-1"), ("rapl-0-0", "core"), ("mmio", "package-0")];
            for ((zone, name), energy) in zones.into_iter().zip(counters) {
                let zone = folder.path().join(zone);
                fs::create_dir_all(&zone).unwrap();
                for (file, text) in
                    [("name", name), ("energy_uj", &energy.to_string()), ("max_energy_range_uj", "9000000")]
                {
                    fs::write(zone.join(file), format!("{text}\n")).unwrap();
                }
            }
        };
        set([1_000_000, 8_000_000, 0, 0]);
        let meter = EnergyMeter::find_in(folder.path()).unwrap();
        let earlier = meter.read().unwrap();
        set([3_000_000, 500_000, 700_000, 700_000]);
        assert_eq!(meter.joules_since(&earlier), Some(3.5));
    }
}
