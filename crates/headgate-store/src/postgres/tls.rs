//! What libpq's `sslmode` and `sslrootcert` mean, in rustls.

use std::path::Path;
use std::str::FromStr;

use rustls::pki_types::CertificateDer;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls::{self, NameCheck};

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
        let name_check = if self.mode == Mode::VerifyFull { NameCheck::Always } else { NameCheck::Never };
        let mut config = tls::client_config(self.trusted_certificates()?, name_check);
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
            (Some(SYSTEM), _) => Ok(Some(tls::system_certificates())),
            (Some(file), _) => read_certificates(file.as_ref()).map(Some),
            (None, Some(file)) => read_certificates(&file).map(Some),
            (None, None) if self.mode < Mode::VerifyCa => Ok(None),
            (None, None) => Err("this sslmode needs sslrootcert: a file of trusted certificates, or \"system\"".into()),
        }
    }
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    tls::read_certificates(file).map_err(|problem| format!("sslrootcert {} {problem}", file.display()))
}
