//! What cargo and git know about the repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{Run, cargo, command, root};

pub(crate) struct Workspace {
    pub(crate) packages: Vec<Package>,
    pub(crate) target_folder: PathBuf,
}

#[derive(Default)]
pub(crate) struct Package {
    pub(crate) name: String,
    /// Relative to the top, with forward slashes: `backends/cpu`.
    pub(crate) folder: String,
    pub(crate) is_published: bool,
    pub(crate) has_default_features: bool,
    /// The programs among which a plain `cargo run` chooses.
    pub(crate) default_programs: Vec<String>,
    pub(crate) dependencies: Vec<Dependency>,
}

pub(crate) struct Dependency {
    pub(crate) name: String,
    pub(crate) only_for_tests: bool,
    pub(crate) uses_default_features: bool,
}

/// A crate from a registry.
pub(crate) struct Outsider {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) licence: String,
    pub(crate) authors: Vec<String>,
    pub(crate) folder: PathBuf,
    /// The name of the native library that its build script provides.
    pub(crate) links: Option<String>,
}

impl Workspace {
    /// Cargo's arguments that choose the packages for a registry.
    pub(crate) fn published(&self) -> Vec<String> {
        let private = self.packages.iter().filter(|package| !package.is_published);
        private.map(|package| format!("--exclude={}", package.name)).chain(["--workspace".into()]).collect()
    }

    /// The package in `backends/NAME`.
    pub(crate) fn backend(&self, name: &str) -> Result<&Package> {
        let backends =
            || self.packages.iter().filter_map(|package| Some((package.folder.strip_prefix("backends/")?, package)));
        backends().find(|(backend, _)| *backend == name).map(|(_, package)| package).with_context(|| {
            let names: Vec<&str> = backends().map(|(backend, _)| backend).collect();
            format!("there is no backend {name:?}; name one of {}", names.join(", "))
        })
    }

    pub(crate) fn read() -> Result<Self> {
        let metadata: Value = serde_json::from_str(&cargo("metadata --no-deps --format-version 1").read()?)?;
        let packages = items(&metadata["packages"]).map(|package| Package::parse(package, &metadata));
        Ok(Self {
            packages: packages.collect::<Result<_>>()?,
            target_folder: text(&metadata["target_directory"])?.into(),
        })
    }
}

impl Package {
    fn parse(package: &Value, metadata: &Value) -> Result<Self> {
        let manifest = Path::new(text(&package["manifest_path"])?);
        let folder = manifest.with_file_name("").strip_prefix(text(&metadata["workspace_root"])?)?.to_owned();
        let is_default = items(&metadata["workspace_default_members"]).any(|id| *id == package["id"]);
        let programs = items(&package["targets"]).filter(|target| is_default && target["kind"][0] == "bin");
        let dependency = |dependency: &Value| {
            Ok(Dependency {
                name: text(&dependency["name"])?.into(),
                only_for_tests: dependency["kind"] == "dev",
                uses_default_features: dependency["uses_default_features"] == true,
            })
        };
        Ok(Self {
            name: text(&package["name"])?.into(),
            folder: folder.to_string_lossy().replace('\\', "/"),
            is_published: package["publish"].is_null(),
            has_default_features: items(&package["features"]["default"]).next().is_some(),
            default_programs: programs.map(|target| Ok(text(&target["name"])?.into())).collect::<Result<_>>()?,
            dependencies: items(&package["dependencies"]).map(dependency).collect::<Result<_>>()?,
        })
    }
}

/// Every outside crate that some build for this target uses.
pub(crate) fn dependencies(triple: &str) -> Result<Vec<Outsider>> {
    let mut metadata = cargo("metadata --locked --all-features --format-version 1 --filter-platform");
    let metadata: Value = serde_json::from_str(&metadata.arg(triple).read()?)?;
    let parse = |package: &Value| {
        Ok(Outsider {
            name: text(&package["name"])?.into(),
            version: text(&package["version"])?.into(),
            licence: package["license"].as_str().unwrap_or("its own licence").into(),
            authors: serde_json::from_value(package["authors"].clone())?,
            folder: Path::new(text(&package["manifest_path"])?).with_file_name(""),
            links: package["links"].as_str().map(String::from),
        })
    };
    items(&metadata["packages"]).filter(|package| !package["source"].is_null()).map(parse).collect()
}

/// The files with one of these extensions that git doesn't ignore, relative to the top.
pub(crate) fn files(extensions: &[&str]) -> Result<Vec<String>> {
    let listing = command("git").args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]).read()?;
    let wanted = |path: &&str| path.rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension));
    Ok(listing.split('\0').filter(wanted).filter(|path| root().join(path).is_file()).map(String::from).collect())
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("`cargo metadata` gave {value} in place of a string"))
}
