//! Finding CANN without its `set_env.sh`, and naming the package that is missing.

use std::env::{self, consts::ARCH};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use tensor_ir::{Error, Result};

use super::library::Libraries;
use super::operators::Operators;
use super::runtime::Runtime;
use super::{driver, environment};
use crate::chip::Chip;

const RUNTIME: &str = "libascendcl.so";
const HOME_PATH: &str = "ASCEND_HOME_PATH";
const VARIABLES: [&str; 2] = [HOME_PATH, "ASCEND_TOOLKIT_HOME"];
/// Where the installers of new releases, of older ones, and of the runtime alone put CANN.
const INSTALLS: [&str; 3] = ["cann", "ascend-toolkit/latest", "nnrt/latest"];
/// One library in older releases, and one for each repository in newer ones.
const OPERATORS: [&str; 4] = ["libopapi.so", "libopapi_math.so", "libopapi_nn.so", "libopapi_transformer.so"];
const UPGRADE: &str = "install CANN 8.5 or later";

pub(super) struct Toolkit {
    home: PathBuf,
}

impl Toolkit {
    pub(super) fn find() -> Result<Self> {
        let is_toolkit = |home: &PathBuf| home.is_absolute() && home.join("lib64").join(RUNTIME).is_file();
        let named = VARIABLES.iter().find_map(|name| Some((name, variable(name)?)));
        if let Some((name, home)) = named {
            let mut homes = [home.clone()].into_iter().chain(INSTALLS.map(|install| home.join(install)));
            let home = homes.find(is_toolkit).ok_or_else(|| {
                let home = home.display();
                Error::unsupported(format!(
                    "{name} is {home}, which isn't the full path of a toolkit with lib64/{RUNTIME}"
                ))
            })?;
            return Ok(Self { home });
        }
        let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let searched = env::split_paths(&searched).filter_map(|folder| Some(folder.parent()?.to_owned()));
        let roots = variable("HOME").map(|home| home.join("Ascend")).into_iter().chain([driver::ROOT.into()]);
        let usual = roots.flat_map(|root| INSTALLS.map(|install| root.join(install)));
        searched.chain(usual).find(is_toolkit).map(|home| Self { home }).ok_or_else(|| {
            Error::unsupported(format!(
                "the CANN toolkit is in neither ~/Ascend nor {}; install it, or set ASCEND_HOME_PATH to its folder",
                driver::ROOT
            ))
        })
    }

    /// CANN finds its kernels only through these variables. The user's choice of kernels stands.
    pub(super) fn export(&self) {
        let home = (variable(HOME_PATH).as_ref() != Some(&self.home)).then(|| (HOME_PATH, self.home.clone()));
        let others = [("ASCEND_AICPU_PATH", self.home.clone()), ("ASCEND_OPP_PATH", self.home.join("opp"))];
        let missing = others.into_iter().filter(|(name, _)| variable(name).is_none());
        environment::set(missing.chain(home).map(|(name, folder)| (name.into(), folder.into())).collect());
    }

    pub(super) fn runtime(&self) -> Result<Runtime> {
        let libraries = self.load(&[RUNTIME, "libnnopbase.so"])?;
        Runtime::bind(&libraries).map_err(|error| self.too_old(&error))
    }

    /// `kernels` is the chip's name in the operator package.
    pub(super) fn operators(&self, chip: Chip, kernels: &str) -> Result<Operators> {
        let opp = variable("ASCEND_OPP_PATH").unwrap_or_else(|| self.home.join("opp"));
        let folder = opp.join("built-in/op_impl/ai_core/tbe/kernel").join(kernels);
        let present = Vec::from_iter(OPERATORS.into_iter().filter(|name| self.home.join("lib64").join(name).is_file()));
        if present.is_empty() || !folder.is_dir() {
            let missing = if present.is_empty() { self.home.join("lib64").join(OPERATORS[0]) } else { folder };
            return Err(Error::unsupported(format!(
                "{self} has no operator package for the {kernels}, as there is no {}; install that chip's \
                 Ascend-cann-ops or Ascend-cann-kernels, in the toolkit's version",
                missing.display()
            )));
        }
        Operators::bind(&self.load(&present)?, chip).map_err(|error| self.too_old(&error))
    }

    fn load(&self, names: &[&str]) -> Result<Libraries> {
        let tiling = format!("opp/built-in/op_impl/ai_core/tbe/op_tiling/lib/linux/{ARCH}");
        let own =
            ["lib64", "lib64/plugin/opskernel", "lib64/plugin/nnengine", &tiling].map(|part| self.home.join(part));
        let mut libraries = Libraries::new(own.into_iter().chain(driver::library_folders()).collect());
        for name in names {
            libraries.load(&self.home.join("lib64").join(name))?;
        }
        Ok(libraries)
    }

    fn too_old(&self, error: &Error) -> Error {
        Error::unsupported(format!("the version of {self} is too old ({error}); {UPGRADE}"))
    }
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = ["share/info/runtime/version.info", "runtime/version.info"];
        let version = files.iter().find_map(|file| setting(&self.home.join(file), "Version"));
        write!(f, "CANN {}in {}", version.map(|version| version + " ").unwrap_or_default(), self.home.display())
    }
}

/// A value in one of the installer's files of `name=value` lines.
pub(super) fn setting(file: &Path, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.trim().strip_prefix(name)?.strip_prefix('=')?.into()))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
