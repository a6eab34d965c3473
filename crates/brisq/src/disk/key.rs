//! The names of entries: digests of all that decides their content.

use std::fmt;

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(super) [u8; 32]);

impl Key {
    /// The key of all that this one stands for, followed by `bytes`.
    pub(crate) fn and(self, bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::new().chain_update(self.0).chain_update(bytes).finalize().into())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
