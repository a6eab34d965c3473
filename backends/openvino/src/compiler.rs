//! Compiling for one device, through OpenVINO's cache of compiled models. That cache never shrinks by itself.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use tensor_ir::{Error, Result};

use crate::ffi::{Core, Mapping, Memory, Model};
use crate::ir::Element;
use crate::settings::Settings;

pub(crate) struct Compiler {
    core: Core,
    device: String,
    /// What the device computes in.
    pub(crate) floats: Element,
    cache: Option<(PathBuf, u64)>,
}

impl Compiler {
    pub(crate) fn new(core: Core, device: &str, settings: &Settings, caches: Option<&Path>) -> Result<Self> {
        // Until the device's plugin is loaded, any property is taken on trust.
        core.property(device, "FULL_DEVICE_NAME")?;
        for (name, value) in &settings.properties {
            core.set_property(device, name, value)
                .map_err(|error| Error::invalid(format!("{device} doesn't take {name}={value}: {error}")))?;
        }
        // The cache is only an aid, so a folder that can't be used is no error.
        let cache = caches.filter(|_| settings.cache_bytes > 0).map(|caches| caches.join("models")).filter(|folder| {
            let is_writable = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).is_ok();
            is_writable && folder.to_str().is_some_and(|text| core.set_property(device, "CACHE_DIR", text).is_ok())
        });
        let cache = cache.map(|folder| (folder, settings.cache_bytes));
        Ok(Self { core, device: device.to_owned(), floats: settings.floats(), cache })
    }

    pub(crate) fn compile(&self, xml: &str, weights: &Arc<Mapping>) -> Result<Model> {
        let start = Instant::now();
        let model = self.core.compile(&self.device, xml, weights)?;
        let how = if model.is_from_cache() { "loaded a cached" } else { "compiled a" };
        log::info!("openvino: {how} model for {} in {:.2?}", self.device, start.elapsed());
        if let Some((folder, most_bytes)) = &self.cache {
            trim(folder, *most_bytes);
        }
        Ok(model)
    }

    pub(crate) fn shared_memory(&self, bytes: usize) -> Result<Memory> {
        self.core.shared_memory(&self.device, bytes)
    }
}

/// Keeps the most recently used files that fit.
fn trim(folder: &Path, most_bytes: u64) {
    let describe = |entry: fs::DirEntry| {
        let file = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((Reverse(file.accessed().ok().max(file.modified().ok())), file.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe).collect();
    files.sort();
    let mut room = most_bytes;
    for (_, bytes, path) in files {
        match room.checked_sub(bytes) {
            Some(left) => room = left,
            None => {
                fs::remove_file(&path).unwrap_or_else(|error| log::debug!("{} stays: {error}", path.display()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn the_files_used_last_stay() {
        let folder = tempfile::tempdir().unwrap();
        let files = [("old", 10, 2, 2), ("read", 10, 1, 4), ("new", 10, 3, 3), ("huge", 99, 5, 5)];
        for (name, bytes, written, read) in files {
            let file = fs::File::create(folder.path().join(name)).unwrap();
            let [written, read] = [written, read].map(|day| UNIX_EPOCH + Duration::from_secs(day * 86_400));
            file.set_len(bytes).unwrap();
            file.set_times(fs::FileTimes::new().set_modified(written).set_accessed(read)).unwrap();
        }
        trim(folder.path(), 25);
        assert_eq!(files.map(|file| folder.path().join(file.0).exists()), [false, true, true, false]);
    }
}
