//! Whom a `rediss://` connection trusts, and who it says it is.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::settings::TlsFiles;
use crate::tls;

/// The error completes a sentence about the URL.
pub(super) fn connector(files: &TlsFiles) -> Result<TlsConnector, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &files.ca {
        Some(path) => certificates("ca_file", path)?,
        None => tls::system_certificates(),
    });
    let config = ClientConfig::builder_with_provider(tls::crypto())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots);
    let config = match (&files.cert, &files.key) {
        (Some(cert), Some(key)) => {
            let secret = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable("key_file", key, cause))?;
            let config = config.with_client_auth_cert(certificates("cert_file", cert)?, secret);
            config.map_err(|cause| unusable("key_file", key, cause))?
        }
        (None, None) => config.with_no_client_auth(),
        _ => return Err("must have both cert_file and key_file, or neither".into()),
    };
    Ok(Arc::new(config).into())
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    tls::read_certificates(path).map_err(|problem| unusable(parameter, path, format_args!("it {problem}")))
}

fn unusable(parameter: &str, path: &Path, cause: impl Display) -> String {
    format!("has {parameter} {}, which cannot be used: {cause}", path.display())
}
