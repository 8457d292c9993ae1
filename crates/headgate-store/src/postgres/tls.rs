//! What libpq's `sslmode` and `sslrootcert` mean, in rustls.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

/// The `sslrootcert` that stands for the operating system's authorities.
const SYSTEM: &str = "system";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) struct Tls {
    pub mode: Mode,
    root_file: Option<String>,
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "disable" => Ok(Self::Disable),
            "allow" => Ok(Self::Allow),
            "prefer" => Ok(Self::Prefer),
            "require" => Ok(Self::Require),
            "verify-ca" => Ok(Self::VerifyCa),
            "verify-full" => Ok(Self::VerifyFull),
            _ => Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
        }
    }
}

impl Tls {
    pub fn new(mode: Option<Mode>, root_file: Option<String>) -> Result<Self, String> {
        let trusts_system = root_file.as_deref() == Some(SYSTEM);
        let mode = mode.unwrap_or(if trusts_system { Mode::VerifyFull } else { Mode::Prefer });
        // Anyone can get a certificate from a public authority, so only the name on it means anything.
        if trusts_system && mode != Mode::VerifyFull {
            return Err("sslrootcert=system needs sslmode=verify-full".into());
        }
        Ok(Self { mode, root_file })
    }

    pub fn connector(&self) -> Result<MakeRustlsConnect, String> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far quicker to build")]
        let provider = Arc::new(ring::default_provider());
        let trusted = self.trusted_certificates()?;
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(trusted.iter().flatten().cloned());
        let verifier = Verifier {
            trusted,
            authorities,
            checks_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?.dangerous();
        let mut config = builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
        // A server insists on it with `sslnegotiation=direct`.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// `None` if any certificate will do, which is so only in a mode that does not verify and has no file of roots.
    fn trusted_certificates(&self) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
        let usual_file =
            std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|file| file.exists());
        match (self.root_file.as_deref(), usual_file) {
            _ if self.mode == Mode::Disable => Ok(None),
            (Some(SYSTEM), _) => Ok(Some(rustls_native_certs::load_native_certs().certs)),
            (Some(file), _) => read_certificates(file.as_ref()).map(Some),
            (None, Some(file)) => read_certificates(&file).map(Some),
            (None, None) if self.mode < Mode::VerifyCa => Ok(None),
            (None, None) => Err("this sslmode needs sslrootcert: a file of trusted certificates, or \"system\"".into()),
        }
    }
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => {
            Err(format!("sslrootcert {} has no certificate", file.display()))
        }
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(format!("cannot read sslrootcert {}: {error}", file.display())),
    }
}

#[derive(Debug)]
struct Verifier {
    trusted: Option<Vec<CertificateDer<'static>>>,
    authorities: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // A self-signed certificate is often its own root, which the rules for chains would refuse.
            if !trusted.contains(certificate) {
                let algorithms = self.algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, &self.authorities, intermediates, now, algorithms)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
