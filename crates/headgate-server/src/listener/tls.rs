//! The server's certificate, which all TCP listeners share and a reload replaces.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, anyhow, ensure};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use tracing::{error, info};

#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The server's certificate, then those that lead to its authority.
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug)]
pub struct Tls {
    files: TlsFiles,
    current: RwLock<Arc<CertifiedKey>>,
}

impl Tls {
    pub fn load(files: TlsFiles) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self { current: Arc::new(files.read()?).into(), files }))
    }

    /// Reads the files again. Connections that are open go on as they are.
    pub fn reload(&self) {
        match self.files.read() {
            Err(fault) => error!(fault = format!("{fault:#}"), "the certificate is wrong; the old one stays"),
            Ok(renewed) if renewed.cert == self.current().cert => {}
            Ok(renewed) => {
                *self.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(renewed);
                info!("certificate renewed");
            }
        }
    }

    /// For a listener whose protocol has this name in ALPN.
    pub(super) fn acceptor(self: &Arc<Self>, protocol: &str) -> TlsAcceptor {
        let builder = ServerConfig::builder_with_provider(crypto().into());
        let builder = builder.with_safe_default_protocol_versions().expect("ring has the default versions");
        let mut config = builder.with_no_client_auth().with_cert_resolver(self.clone());
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }

    fn current(&self) -> Arc<CertifiedKey> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ResolvesServerCert for Tls {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }
}

impl TlsFiles {
    fn read(&self) -> anyhow::Result<CertifiedKey> {
        let chain = read_certificates(&self.cert).context("server.tls_cert")?;
        let key = read_private_key(&self.key).context("server.tls_key")?;
        let (cert_file, key_file) = (self.cert.display(), self.key.display());
        CertifiedKey::from_der(chain, key, &crypto()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                anyhow!("server.tls_key: {key_file} is not the key of the first certificate in {cert_file}")
            }
            rustls::Error::InvalidCertificate(cause) => anyhow!("server.tls_cert: {cert_file} cannot be used: {cause}"),
            cause => anyhow!("server.tls_key: {key_file} cannot be used: {cause}"),
        })
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far quicker to build")]
pub fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The certificates in a PEM file, which has at least one.
pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    let chain = chain.map_err(|_| damaged(path))?;
    ensure!(!chain.is_empty(), "{} has no certificate; it should hold -----BEGIN CERTIFICATE-----", path.display());
    Ok(chain)
}

fn read_private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read(path)?).map_err(|error| match error {
        pem::Error::NoItemsFound => {
            anyhow!("{} has no unencrypted key; it should hold -----BEGIN PRIVATE KEY-----", path.display())
        }
        _ => damaged(path),
    })
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Leaves out the parser's own message, which may quote a line of a private key.
fn damaged(path: &Path) -> anyhow::Error {
    anyhow!("{} is not valid PEM; it may be cut short, or encrypted", path.display())
}
