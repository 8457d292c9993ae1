//! The server's certificate, which all TCP listeners share and a reload replaces.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::anyhow;
use headgate_store::tls::{crypto, pem_problem, read_certificates};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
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
        let builder = ServerConfig::builder_with_provider(crypto());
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
        let (cert_file, key_file) = (self.cert.display(), self.key.display());
        let chain =
            read_certificates(&self.cert).map_err(|problem| anyhow!("server.tls_cert: {cert_file} {problem}"))?;
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|error| anyhow!("server.tls_key: {key_file} {}", pem_problem(&error, "unencrypted key")))?;
        CertifiedKey::from_der(chain, key, &crypto()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                anyhow!("server.tls_key: {key_file} is not the key of the first certificate in {cert_file}")
            }
            rustls::Error::InvalidCertificate(cause) => anyhow!("server.tls_cert: {cert_file} cannot be used: {cause}"),
            cause => anyhow!("server.tls_key: {key_file} cannot be used: {cause}"),
        })
    }
}
