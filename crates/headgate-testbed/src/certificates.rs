//! Files for testing TLS.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// A new authority, and a certificate that it has signed, in PEM files.
#[derive(Debug)]
pub struct Certificates(TempDir);

impl Certificates {
    /// The certificate is for `host`, as a server or a client.
    pub fn new(host: &str) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Headgate test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();

        let files = Self(TempDir::new().unwrap());
        fs::write(files.authority(), authority.pem()).unwrap();
        fs::write(files.certificate(), certificate.pem()).unwrap();
        fs::write(files.key(), key.serialize_pem()).unwrap();
        files
    }

    /// The path of the authority's certificate.
    pub fn authority(&self) -> String {
        self.path("authority.pem")
    }

    /// The path of the host's certificate.
    pub fn certificate(&self) -> String {
        self.path("certificate.pem")
    }

    /// The path of the host's private key.
    pub fn key(&self) -> String {
        self.path("key.pem")
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }
}
