//! HTTPS from a certificate file and a key file.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::Error;

pub(crate) fn acceptor(chain_file: &Path, key_file: &Path) -> Result<TlsAcceptor, Error> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(chain_file)?.as_bytes()).collect();
    let problem = "it holds no PEM certificate; give the file with BEGIN CERTIFICATE in it";
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| file_error(chain_file, problem))?;
    let problem = "it holds no PEM private key, or an encrypted one; `openssl pkey` converts and decrypts keys";
    let key = PrivateKeyDer::from_pem_slice(read(key_file)?.as_bytes()).map_err(|_| file_error(key_file, problem))?;

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is small and cross-compiles")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| {
            file_error(
                key_file,
                format!("it can't serve {}: {error}; give that certificate's key", chain_file.display()),
            )
        })?;
    Ok(Arc::new(config).into())
}

/// The file's text with each line trimmed, since the PEM parser rejects spaces around a line.
fn read(file: &Path) -> Result<String, Error> {
    let text = brisq_formats::read_text(file).map_err(|error| Error(error.to_string()))?;
    Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
}

fn file_error(file: &Path, problem: impl Display) -> Error {
    Error(format!("{}: {problem}", file.display()))
}
