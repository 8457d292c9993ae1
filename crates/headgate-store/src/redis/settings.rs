//! What a Redis URL says. No message quotes a part of it, since a mistyped URL can have its password anywhere.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

const DEFAULT_PORT: u16 = 6379;
const DEFAULT_PREFIX: &str = "headgate";

/// It has no `Debug`, which would show the password.
#[derive(Default)]
pub(super) struct Settings {
    pub is_cluster: bool,
    pub seeds: Vec<Address>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
    pub prefix: String,
    pub tls: Option<TlsFiles>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Default)]
pub(super) struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Settings {
    /// `scheme` is in lower case, and `rest` is what follows `://`.
    pub fn parse(scheme: &str, rest: &str) -> Result<Self, &'static str> {
        let protocol = scheme.trim_end_matches("+cluster");
        let mut settings = Self {
            is_cluster: protocol != scheme,
            prefix: DEFAULT_PREFIX.into(),
            tls: matches!(protocol, "rediss" | "valkeys").then(TlsFiles::default),
            ..Self::default()
        };
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if credentials.contains(['/', '?']) || rest.contains('#') {
            return Err("has a /, ?, # or @ out of place; percent-encode it if it is part of a password or a value");
        }
        // As for redis-cli, a lone word is a password.
        let (user, password) = credentials.split_once(':').unwrap_or(("", credentials));
        settings.user = Some(decode(user)?).filter(|user| !user.is_empty());
        settings.password = Some(decode(password)?).filter(|password| !password.is_empty());

        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        settings.seeds = hosts.split(',').map(Address::parse).collect::<Result<_, _>>()?;
        if settings.seeds.len() > 1 && !settings.is_cluster {
            return Err("names several hosts, which only a redis+cluster:// URL may");
        }
        if !database.is_empty() {
            settings.database = database.parse().map_err(|_| "has a path that is not the number of a database")?;
        }
        query.split('&').filter(|pair| !pair.is_empty()).try_for_each(|pair| settings.set(pair))?;
        Ok(settings)
    }

    fn set(&mut self, parameter: &str) -> Result<(), &'static str> {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let value = Some(decode(value)?).filter(|value| !value.is_empty()).ok_or("has a parameter with no value");
        match (name, &mut self.tls) {
            ("prefix", _) => self.prefix = value?,
            ("ca_file", Some(files)) => files.ca = Some(value?.into()),
            ("cert_file", Some(files)) => files.cert = Some(value?.into()),
            ("key_file", Some(files)) => files.key = Some(value?.into()),
            ("ca_file" | "cert_file" | "key_file", None) => {
                return Err("names a file for TLS, so it must start with rediss:// or rediss+cluster://");
            }
            _ => return Err("has an unknown parameter; there are prefix, ca_file, cert_file and key_file"),
        }
        Ok(())
    }
}

fn decode(text: &str) -> Result<String, &'static str> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| "has percent-encoding that is not UTF-8")
}

impl Address {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port > 0)),
            None => (text, Some(DEFAULT_PORT)),
        };
        let port = port.ok_or("has a port that is not a number from 1 to 65535")?;
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let ipv6 = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        match ipv6.filter(|address| address.parse::<std::net::Ipv6Addr>().is_ok()) {
            Some(address) => Ok(Self { host: address.into(), port }),
            None if is_name => Ok(Self { host: host.into(), port }),
            None => Err("needs a host: a name, an IPv4 address, or an IPv6 address in brackets"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Settings, &'static str> {
        let (scheme, rest) = url.split_once("://").unwrap();
        Settings::parse(scheme, rest)
    }

    #[test]
    fn every_part_of_a_url_is_read() {
        let settings =
            parse("valkeys+cluster://ann:p%2Fa:s@s@a.example,[::1]:7001/2?prefix=a%26b&ca_file=/ca").unwrap();
        let seeds: Vec<_> = settings.seeds.iter().map(Address::to_string).collect();
        assert_eq!(seeds, ["a.example:6379", "[::1]:7001"]);
        assert_eq!((settings.user.as_deref(), settings.password.as_deref()), (Some("ann"), Some("p/a:s@s")));
        assert_eq!((settings.is_cluster, settings.database, settings.prefix.as_str()), (true, 2, "a&b"));
        assert_eq!(settings.tls.unwrap().ca, Some("/ca".into()));
    }

    #[test]
    fn a_short_url_gets_the_defaults() {
        let settings = parse("redis://secret@[::1]/").unwrap();
        assert_eq!(settings.seeds, [Address { host: "::1".into(), port: 6379 }]);
        assert_eq!((settings.user, settings.password.as_deref()), (None, Some("secret")));
        assert_eq!((settings.is_cluster, settings.database, settings.prefix.as_str()), (false, 0, "headgate"));
        assert!(settings.tls.is_none());
    }

    #[test]
    fn a_wrong_url_is_told_why() {
        for (url, cause) in [
            ("redis://", "needs a host"),
            ("redis://::1", "needs a host"),
            ("redis://ann:secret", "port"),
            ("redis://a:0", "port"),
            ("redis://a,b", "several hosts"),
            ("redis://a/first", "number of a database"),
            ("redis://:se/cret@a", "percent-encode"),
            ("redis://a?prefix=me@b", "percent-encode"),
            ("rediss://a#insecure", "percent-encode"),
            ("redis://a?prefix=", "no value"),
            ("redis://a?prefix=%ff", "UTF-8"),
            ("redis://a?password=secret", "unknown parameter"),
            ("redis://a?ca_file=/ca", "rediss://"),
        ] {
            let message = parse(url).err().unwrap();
            assert!(message.contains(cause), "{url}: {message}");
        }
    }
}
