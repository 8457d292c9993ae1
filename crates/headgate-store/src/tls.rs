//! What every use of TLS has in common: the cryptography, files of certificates, and whom a client believes.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// When a server's certificate must have the name by which it was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameCheck {
    /// Any name will do.
    Never,
    /// Unless that very certificate is among the trusted ones.
    UnlessTrusted,
    /// Whatever the certificate.
    Always,
}

/// The provider is named, so that it does not matter which others the application has compiled in.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far quicker to build")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificates of the operating system's authorities.
pub fn system_certificates() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// The certificates in a PEM file, which has at least one. The error completes a sentence about the file.
pub fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) });
    found.map_err(|error| pem_problem(&error, "certificate"))
}

/// Completes a sentence about a file that should hold `wanted`. The parser's own message may quote a line of a private key.
pub fn pem_problem(error: &pem::Error, wanted: &str) -> String {
    match error {
        pem::Error::Io(cause) => format!("cannot be read: {cause}"),
        pem::Error::NoItemsFound => format!("has no {wanted} in PEM form"),
        _ => "is not valid PEM; it may be cut short, or encrypted".into(),
    }
}

/// A client that believes the `trusted` certificates and what they have signed or, with `None`, anybody.
pub fn client_config(trusted: Option<Vec<CertificateDer<'static>>>, name_check: NameCheck) -> ClientConfig {
    let (provider, mut authorities) = (crypto(), RootCertStore::empty());
    authorities.add_parsable_certificates(trusted.iter().flatten().cloned());
    let verifier =
        Verifier { trusted, authorities, name_check, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.expect("ring supports the default versions").dangerous();
    builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()
}

#[derive(Debug)]
struct Verifier {
    trusted: Option<Vec<CertificateDer<'static>>>,
    authorities: RootCertStore,
    name_check: NameCheck,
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
            let is_trusted = trusted.contains(certificate);
            // A self-signed certificate is often its own root, which the rules for chains would refuse.
            if !is_trusted {
                let algorithms = self.algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, &self.authorities, intermediates, now, algorithms)?;
            }
            if self.name_check == NameCheck::Always || (self.name_check == NameCheck::UnlessTrusted && !is_trusted) {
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
