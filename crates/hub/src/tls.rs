//! The certificate authorities to trust: Mozilla's, the system's, and those that the environment names.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ureq::tls::{Certificate, PemItem, TlsConfig, parse_pem};

/// Where Debian, Fedora, openSUSE, Alpine, macOS, the BSDs and Android keep their roots.
#[cfg(not(windows))]
const SYSTEM_ROOTS: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/usr/local/etc/ssl/cert.pem",
    "/system/etc/security/cacerts",
];

/// `extra` holds PEM files, and folders of them.
pub(crate) fn config(extra: &[PathBuf]) -> TlsConfig {
    let mut roots: Vec<_> = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|c| Certificate::from_der(c)).collect();
    roots.extend(system_roots());
    for path in extra {
        let found = read_certificates(path);
        if found.is_empty() {
            log::warn!("{} (from SSL_CERT_FILE or SSL_CERT_DIR) holds no PEM certificate", path.display());
        }
        roots.extend(found);
    }
    roots.sort_by(|a, b| a.der().cmp(b.der()));
    roots.dedup_by(|a, b| a.der() == b.der());
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is small and cross-compiles")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder().root_certs(roots.into()).unversioned_rustls_crypto_provider(provider).build()
}

#[cfg(not(windows))]
fn system_roots() -> Vec<Certificate<'static>> {
    SYSTEM_ROOTS
        .iter()
        .map(|path| read_certificates(Path::new(path)))
        .find(|found| !found.is_empty())
        .unwrap_or_default()
}

#[cfg(windows)]
fn system_roots() -> Vec<Certificate<'static>> {
    rustls_native_certs::load_native_certs().certs.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

fn read_certificates(path: &Path) -> Vec<Certificate<'static>> {
    let files = match fs::read_dir(path) {
        Ok(folder) => folder.flatten().map(|entry| entry.path()).collect(),
        Err(_) => vec![path.to_owned()],
    };
    let mut certificates = Vec::new();
    for pem in files.iter().filter(|file| file.is_file()).filter_map(|file| fs::read(file).ok()) {
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
        for item in parse_pem(pem).map_while(Result::ok) {
            if let PemItem::Certificate(certificate) = item {
                certificates.push(certificate);
            }
        }
    }
    certificates
}
