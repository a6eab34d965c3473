//! The backends at hand, and the choice of a device.

mod files;
mod library;

use std::cmp::Reverse;
use std::fmt;
use std::path::{Path, PathBuf};

use tensor_ir::{DeviceKind, Plugin};

use crate::{DeviceOptions, Error, ErrorKind, Result};

/// The backends that are linked in or found as plugin files.
#[derive(Clone, Debug)]
pub struct Backends {
    found: Vec<(Plugin, Option<PathBuf>)>,
    skipped: Vec<Skipped>,
    /// What a plain `cargo build` leaves beside the program: backends without their entry point. They are mentioned
    /// only when a device is missing.
    leftovers: Vec<Skipped>,
}

/// A device that a model can be loaded on. It prints as the name that selects it, such as `cuda0`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// Its backend, such as `cpu`.
    pub backend: &'static str,
    /// Its number among that backend's devices.
    pub index: usize,
    /// The product's name.
    pub name: String,
    /// Its sort.
    pub kind: DeviceKind,
    /// Its memory in bytes, or zero if unknown.
    pub memory: u64,
    /// The part of that memory that was free when the device was listed.
    pub free_memory: u64,
    pub(crate) batch_rows: usize,
    pub(crate) plugin: Plugin,
}

/// What tells devices apart within a process: the address of the backend's table, and the device's index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeviceId(usize, usize);

/// A plugin that can't be used. It prints as its path and the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The file or folder, or nothing for a backend that is linked in.
    pub path: Option<PathBuf>,
    /// Why it was skipped.
    pub reason: String,
}

impl Backends {
    /// Looks in `folder`, then in the folder that `BRISQ_BACKEND_DIR` names, then among the linked backends, then
    /// beside the executable and in `../lib/brisq` from there. If brisq is part of a shared library, that library's
    /// folder and `brisq` in it come before the executable's. The first backend of each name wins.
    ///
    /// Loading a plugin runs its code, so these folders must be as trusted as the program itself.
    pub fn discover(folder: Option<&Path>) -> Self {
        Self::discover_after(&[], folder)
    }

    pub(crate) fn for_options(options: &DeviceOptions) -> Self {
        Self::discover_after(&options.plugins, options.backend_dir.as_deref())
    }

    fn none() -> Self {
        Self { found: Vec::new(), skipped: Vec::new(), leftovers: Vec::new() }
    }

    fn discover_after(given: &[Plugin], folder: Option<&Path>) -> Self {
        let from_environment = std::env::var_os("BRISQ_BACKEND_DIR").map(PathBuf::from);
        let mut backends = Self::none();
        for &plugin in given {
            backends.add(plugin, None);
        }
        // An empty path would mean the current folder.
        for folder in folder.into_iter().chain(from_environment.as_deref()).filter(|path| *path != Path::new("")) {
            match files::libraries(folder) {
                Ok(paths) => {
                    for path in paths {
                        backends.load(path, false);
                    }
                }
                Err(error) => backends.skip(folder.to_owned(), format!("the folder can't be read: {error}")),
            }
        }
        #[cfg(feature = "cuda")]
        backends.add(brisq_cuda::plugin(), None);
        #[cfg(feature = "rocm")]
        backends.add(brisq_rocm::plugin(), None);
        #[cfg(feature = "opencl")]
        backends.add(brisq_opencl::plugin(), None);
        #[cfg(feature = "openvino")]
        backends.add(brisq_openvino::plugin(), None);
        #[cfg(feature = "vulkan")]
        backends.add(brisq_vulkan::plugin(), None);
        #[cfg(feature = "cpu")]
        backends.add(brisq_cpu::plugin(), None);
        for folder in files::installed_folders() {
            backends.load_installed(&folder);
        }
        backends
    }

    /// Every device, and every plugin that couldn't be loaded or has no driver.
    pub fn devices(&self) -> (Vec<Device>, Vec<Skipped>) {
        let mut devices = Vec::new();
        let mut skipped = self.skipped.clone();
        for (plugin, path) in &self.found {
            match devices_of(*plugin) {
                Ok(more) => devices.extend(more),
                Err(error) => {
                    let reason = format!("the {} backend, which has no device: {error}", plugin.name());
                    skipped.push(Skipped { path: path.clone(), reason });
                }
            }
        }
        (devices, skipped)
    }

    /// The real devices, of which there is at least one.
    pub(crate) fn fastest_first(&self) -> Result<Vec<Device>> {
        let (mut devices, _) = self.devices();
        devices.retain(|device| device.kind != DeviceKind::Software);
        devices.sort_by_key(rank);
        if devices.is_empty() { Err(self.missing("no backend with a usable device was found")) } else { Ok(devices) }
    }

    pub(crate) fn log_skipped(&self) {
        for skipped in &self.skipped {
            log::warn!("skipped {skipped}");
        }
    }

    /// The device of a name such as `CUDA0`, or the best one of a backend such as `vulkan`.
    pub fn find(&self, wanted: &str) -> Result<Device> {
        let (name, index) = parse_device(wanted)?;
        let plugin = self.named(&name).ok_or_else(|| self.lacks(&name))?;
        let devices = devices_of(plugin)
            .map_err(|error| Error::new(ErrorKind::Device, format!("the {name} backend has no device: {error}")))?;
        let devices = devices.into_iter().filter(|device| index.is_none_or(|index| index == device.index));
        devices.min_by_key(rank).ok_or_else(|| self.missing(&format!("there is no device {wanted}")))
    }

    fn lacks(&self, backend: &str) -> Error {
        match backend {
            "metal" if cfg!(target_vendor = "apple") => {
                self.missing("there is no metal backend, whose cargo feature and plugin are called vulkan")
            }
            "metal" => Error::new(
                ErrorKind::Device,
                "only Apple's systems have Metal; here the same backend is `vulkan`, and `brisq devices` lists the devices",
            ),
            _ => self.missing(&format!("there is no {backend} backend")),
        }
    }

    fn missing(&self, what: &str) -> Error {
        let (devices, skipped) = self.devices();
        let names: Vec<String> = devices.iter().map(|device| format!("{device} ({})", device.name)).collect();
        let choose = if names.is_empty() { String::new() } else { format!("select one of {}, or ", names.join(", ")) };
        let skipped: String =
            skipped.iter().chain(&self.leftovers).map(|skipped| format!("; skipped {skipped}")).collect();
        let message = format!(
            "{what}: {choose}put a backend's plugin (the CPU's is {}) beside the program or library, or in \
             the folder that BRISQ_BACKEND_DIR names, or build with the backend's cargo feature{skipped}",
            files::file_name("cpu"),
        );
        Error::new(ErrorKind::Device, message)
    }

    fn named(&self, name: &str) -> Option<Plugin> {
        self.found.iter().map(|&(plugin, _)| plugin).find(|plugin| is_called(plugin.name(), name))
    }

    /// Such a folder holds other libraries too, so only a file that is named after a new backend is loaded.
    fn load_installed(&mut self, folder: &Path) {
        for path in files::libraries(folder).unwrap_or_default() {
            if files::backend_name(&path).is_some_and(|name| self.named(name).is_none()) {
                let may_be_leftover = files::is_cargo_output(&path);
                self.load(path, may_be_leftover);
            }
        }
    }

    fn load(&mut self, path: PathBuf, may_be_leftover: bool) {
        let message = match Plugin::load(&path) {
            Ok(plugin) => return self.add(plugin, Some(path)),
            Err(error) => error.to_string(),
        };
        let reason = message.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&message).to_owned();
        if may_be_leftover && reason.contains(tensor_ir::abi::ENTRY) {
            self.leftovers.push(Skipped { path: Some(path), reason });
        } else {
            self.skip(path, reason);
        }
    }

    fn add(&mut self, plugin: Plugin, path: Option<PathBuf>) {
        if self.named(plugin.name()).is_none() {
            self.found.push((plugin, path));
        }
    }

    fn skip(&mut self, path: PathBuf, reason: String) {
        let skipped = Skipped { path: Some(path), reason };
        if !self.skipped.contains(&skipped) {
            self.skipped.push(skipped);
        }
    }
}

fn devices_of(plugin: Plugin) -> tensor_ir::Result<Vec<Device>> {
    let device = |(index, info): (usize, tensor_ir::DeviceInfo)| Device {
        backend: plugin.name(),
        index,
        name: info.name,
        kind: info.kind,
        memory: info.memory,
        free_memory: info.free_memory,
        batch_rows: info.batch_rows,
        plugin,
    };
    Ok(plugin.devices()?.into_iter().enumerate().map(device).collect())
}

/// Lower is better. A GPU that several backends offer runs best on the one that is made for it. OpenVINO follows
/// Vulkan, since it leaves experts and recurrent layers to the CPU.
fn rank(device: &Device) -> (usize, usize, Reverse<u64>) {
    const FASTEST_FIRST: [DeviceKind; 4] =
        [DeviceKind::Gpu, DeviceKind::IntegratedGpu, DeviceKind::Npu, DeviceKind::Cpu];
    let kind = FASTEST_FIRST.iter().position(|&known| known == device.kind).unwrap_or(FASTEST_FIRST.len());
    let backend = match device.backend {
        "vulkan" | "metal" => 1,
        "openvino" => 2,
        "opencl" if !device.name.contains("Adreno") => 3,
        _ => 0,
    };
    (kind, backend, Reverse(device.memory))
}

/// Whether `name` selects a backend. Metal's is built from the crate for Vulkan, so it answers to both names.
pub(crate) fn is_called(backend: &str, name: &str) -> bool {
    backend == name || (backend == "metal" && name == "vulkan")
}

/// Splits `CUDA0` into `cuda` and 0.
pub(crate) fn parse_device(text: &str) -> Result<(String, Option<usize>)> {
    let invalid = || Error::invalid(format!("{text:?} is no device; name one like cpu or cuda0"));
    let name = text.trim_end_matches(|c: char| c.is_ascii_digit());
    if name.is_empty() {
        return Err(invalid());
    }
    let digits = &text[name.len()..];
    let index = if digits.is_empty() { None } else { Some(digits.parse().map_err(|_| invalid())?) };
    // llama.cpp calls the choice of no GPU `none`.
    let backend = if name.eq_ignore_ascii_case("none") { "cpu".into() } else { name.to_ascii_lowercase() };
    Ok((backend, index))
}

impl Device {
    /// Its backend, which opens it for graphs of an app's own.
    pub fn plugin(&self) -> Plugin {
        self.plugin
    }

    pub(crate) fn id(&self) -> DeviceId {
        DeviceId(std::ptr::from_ref(self.plugin.table()).addr(), self.index)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.backend, self.index)
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => write!(f, "{}: {}", path.display(), self.reason),
            None => f.write_str(&self.reason),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_goes_to_its_makers_backend_and_then_to_vulkan() {
        let any = devices_of(Plugin::linked::<brisq_conformance::Interpreter>()).unwrap().remove(0);
        let card = |backend| Device { backend, kind: DeviceKind::Gpu, ..any.clone() };
        let mut cards = ["opencl", "openvino", "vulkan", "sycl"].map(card);
        cards.sort_by_key(rank);
        assert_eq!(cards.map(|card| card.backend), ["sycl", "vulkan", "openvino", "opencl"]);
    }

    #[test]
    fn only_what_cargo_left_without_an_entry_point_goes_unreported() {
        let folder = tempfile::tempdir().unwrap();
        let [source, built, dropped, damaged] =
            ["lib.rs".to_owned(), files::file_name("built"), files::file_name("dropped"), files::file_name("damaged")]
                .map(|name| folder.path().join(name));
        std::fs::write(&source, "").unwrap();
        let mut rustc = std::process::Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc
            .args(["--crate-type=rlib,cdylib", "--crate-name=brisq_built", "--out-dir"])
            .args([folder.path(), &source]);
        assert!(rustc.status().unwrap().success());
        std::fs::copy(built, &dropped).unwrap();
        std::fs::write(&damaged, "text").unwrap();
        std::fs::write(folder.path().join("libbrisq_damaged.rlib"), "").unwrap();

        let mut backends = Backends::none();
        backends.load_installed(folder.path());
        let reported = Vec::from_iter(backends.devices().1.into_iter().filter_map(|skipped| skipped.path));
        assert_eq!(reported, [damaged, dropped]);
        assert!(backends.find("built").unwrap_err().to_string().contains(&files::file_name("built")));
    }

    #[test]
    fn metal_answers_to_vulkan_but_not_the_reverse() {
        assert!(is_called("metal", "metal") && is_called("metal", "vulkan"));
        assert!(!is_called("vulkan", "metal"));
        let advice = Backends::none().find("Metal0").unwrap_err().to_string();
        assert!(advice.contains("vulkan"), "{advice}");
        assert_eq!(advice.contains("only Apple's systems"), !cfg!(target_vendor = "apple"), "{advice}");
    }

    #[test]
    fn device_names_take_any_case_and_an_index() {
        assert_eq!(parse_device("CUDA12").unwrap(), ("cuda".into(), Some(12)));
        assert_eq!(parse_device("Vulkan").unwrap(), ("vulkan".into(), None));
        assert_eq!(parse_device("None").unwrap(), ("cpu".into(), None));
        for bad in ["", "7", "cuda99999999999999999999999"] {
            assert!(parse_device(bad).is_err(), "{bad}");
        }
    }
}
