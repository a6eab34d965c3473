//! Tools and data from outside the repository. They are fetched once, into `~/.cache/brisq-ci`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{Run, command, root};

/// A folder that `fill` makes on first use. It is made again when `recipe` changes, or if `fill` was cut short.
pub(crate) fn cached(name: &str, recipe: impl Hash, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let home = std::env::home_dir().context("there is no home folder to keep downloads in; set HOME")?;
    let folder = home.join(".cache/brisq-ci").join(format!("{name}-{:016x}", hasher.finish()));
    // A virtual environment can't be moved, so a mark takes the place of a rename.
    let mark = folder.with_added_extension("done");
    if !(mark.exists() && folder.exists()) {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder).with_context(|| format!("can't make {}", folder.display()))?;
        fill(&folder)?;
        fs::write(mark, "")?;
    }
    Ok(folder)
}

/// Python, in a virtual environment with the packages in `ci/requirements/NAME.txt`.
pub(crate) fn python(name: &str) -> Result<Command> {
    let interpreter = |folder: &Path| command(folder.join(if cfg!(windows) { "Scripts/python" } else { "bin/python" }));
    let requirements = requirements(name);
    let folder = cached(name, fs::read(&requirements)?, |folder| {
        command("python3").args(["-m", "venv"]).arg(folder).run()?;
        interpreter(folder).args(["-m", "pip", "install", "--quiet", "-r"]).arg(&requirements).run()
    })?;
    Ok(interpreter(&folder))
}

/// A folder with the content of the wheels in `ci/requirements/NAME.txt`.
pub(crate) fn wheels(name: &str) -> Result<PathBuf> {
    let requirements = requirements(name);
    cached(name, fs::read(&requirements)?, |folder| {
        let mut pip = python("lint")?;
        pip.args(["-m", "pip", "install", "--quiet", "--no-deps", "-r"])
            .arg(&requirements)
            .arg("--target")
            .arg(folder)
            .run()
    })
}

/// A folder with llama.cpp's `models` and `grammars`: its test vocabularies, chat templates and sample grammars.
pub(crate) fn llama_cpp_data() -> Result<PathBuf> {
    let requirements = requirements("llama-cpp-data");
    cached("llama-cpp-data", fs::read(&requirements)?, |folder| {
        let download = tempfile::tempdir()?;
        let mut pip = python("lint")?;
        pip.args(["-m", "pip", "download", "--quiet", "--no-deps", "-r"]).arg(&requirements);
        pip.arg("--dest").arg(download.path()).run()?;
        let archive = fs::read_dir(download.path())?.next().context("pip downloaded nothing")??;
        let top = archive.file_name().to_string_lossy().replace(".tar.gz", "");
        let wanted = ["models", "grammars"].map(|data| format!("{top}/vendor/llama.cpp/{data}"));
        command("tar")
            .arg("-xzf")
            .arg(archive.path())
            .arg("-C")
            .arg(folder)
            .arg("--strip-components=3")
            .args(wanted)
            .run()
    })
}

/// The prefix of an environment with these packages from conda-forge.
pub(crate) fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = cached(name, packages, |folder| {
        let advice = format!("micromamba is missing; put it on the PATH, since it installs {}", packages.join(", "));
        command("micromamba").arg("--version").read().context(advice)?;
        let mut create = command("micromamba");
        create.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
        create.arg(folder.join("prefix")).args(packages).run()
    })?;
    Ok(folder.join("prefix"))
}

fn requirements(name: &str) -> PathBuf {
    root().join(format!("ci/requirements/{name}.txt"))
}
