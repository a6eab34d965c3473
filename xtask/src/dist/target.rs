//! What a row of the table says.

pub(super) struct Target {
    /// For `--target`, and in the names of archives.
    pub(super) name: &'static str,
    pub(super) platform: &'static str,
    /// Rust's names for it. Releases use the first; the others are for building on the platform itself.
    pub(super) triples: &'static [&'static str],
    /// Folders in `backends`, and what `ci --full` proves of each.
    pub(super) backends: &'static [(&'static str, Proof)],
    pub(super) linker: Linker,
    /// What runs its programs on Linux x64, if they need anything.
    pub(super) emulator: Option<Emulator>,
    /// The GitHub runner that builds releases.
    pub(super) runner: &'static str,
    /// The reason, if the target is neither released nor checked.
    pub(super) switched_off: Option<&'static str>,
}

/// How far a backend has come on a target. Each step includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Proof {
    TypeChecked,
    /// Into a static library, for an app's own linker.
    Compiled,
    Linked,
    /// It gave the reference models' perplexities.
    Run,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Linker {
    /// The system's own compiler, or on another system `PREFIX-gcc` from these Debian packages.
    Gcc {
        prefix: &'static str,
        packages: &'static str,
    },
    /// Zig, which brings the C library with it.
    Zig {
        glibc: Option<&'static str>,
    },
    /// Apple's tools on a Mac. Elsewhere Zig, which lacks Metal's framework.
    Xcode,
    Ndk {
        api_level: u32,
    },
    /// None of ours: the app links a static library.
    TheApps,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Emulator {
    Qemu,
    Wine,
}

impl Target {
    pub(super) fn is_windows(&self) -> bool {
        self.triples[0].contains("-windows-")
    }

    pub(super) fn is_apple(&self) -> bool {
        self.triples[0].contains("-apple-")
    }

    pub(super) fn glibc(&self) -> Option<&'static str> {
        if let Linker::Zig { glibc } = self.linker { glibc } else { None }
    }

    /// The backends that have come at least this far.
    pub(super) fn backends_from(&self, least: Proof) -> Vec<&'static str> {
        self.backends.iter().filter(|&&(_, proof)| proof >= least).map(|&(backend, _)| backend).collect()
    }

    /// The backends that have come just this far.
    pub(super) fn backends_at(&self, step: Proof) -> Vec<&'static str> {
        self.backends.iter().filter(|&&(_, proof)| proof == step).map(|&(backend, _)| backend).collect()
    }

    pub(super) fn all_backends(&self) -> Vec<&'static str> {
        self.backends_from(Proof::TypeChecked)
    }
}
