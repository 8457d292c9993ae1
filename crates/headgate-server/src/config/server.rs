//! The `[server]` section, which is read once, at the start.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use headgate_core::time::{DAY, MINUTE, Micros};
use headgate_core::{Invalid, OnStoreError, amount, quoted};
use tracing::level_filters::LevelFilter;

use super::fault::Fault;
use super::tree::Fields;
use crate::logging::LogFormat;

const MIB: u64 = 1 << 20;

/// Lists each key once, with its type, its default and its reader.
macro_rules! server_settings {
    ($($key:ident: $type:ty = $default:expr, $parse:expr;)*) => {
        /// The keys of `[server]`, which `docs/configuration.md` explains.
        #[derive(Clone, Debug)]
        pub struct ServerSettings {
            $(pub $key: $type,)*
        }

        impl ServerSettings {
            pub(super) fn read(mut fields: Fields<'_>) -> Result<Self, Fault> {
                let settings = Self { $($key: fields.value(stringify!($key), $parse)?.unwrap_or_else(|| $default),)* };
                fields.finish().map(|()| settings)
            }

            /// The keys whose values differ in `other`.
            pub(super) fn differences(&self, other: &Self) -> Vec<&'static str> {
                let keys = [$((self.$key != other.$key).then_some(stringify!($key)),)*];
                keys.into_iter().flatten().collect()
            }
        }
    };
}

server_settings! {
    http: SocketAddr = (Ipv4Addr::LOCALHOST, 7600).into(), address;
    store: Secret = Secret("memory".into()), store;
    store_timeout: Duration = Duration::from_secs(1), |text| span_up_to(text, MINUTE);
    on_store_error: OnStoreError = OnStoreError::Local, str::parse;
    data_dir: PathBuf = "headgate-data".into(), directory;
    max_memory: u64 = 1024 * MIB, |text| bytes_from(text, MIB);
    dedup_ttl: Duration = Duration::from_secs(10), span;
    shadow: bool = false, amount::flag;
    require_key: Option<bool> = None, |text| amount::flag(text).map(Some);
    threads: usize = thread::available_parallelism().map_or(1, NonZero::get), |text| count_in(text, 1..=1_024);
    max_connections: usize = 10_000, |text| count_in(text, 1..=1_000_000);
    max_body_memory: u64 = 128 * MIB, |text| bytes_from(text, 8 * MIB);
    request_timeout: Duration = Duration::from_secs(10), span;
    // Longer than the minute for which proxies keep a connection, so that they close first and lose no request.
    idle_timeout: Duration = Duration::from_secs(75), span;
    log_format: LogFormat = LogFormat::Text, |text| choice(text, &[("text", LogFormat::Text), ("json", LogFormat::Json)]);
    log_level: LevelFilter = LevelFilter::INFO, |text| choice(text, &LOG_LEVELS);
}

const LOG_LEVELS: [(&str, LevelFilter); 4] = [
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
];

/// Text that is, or may hold, a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

fn store(text: &str) -> Result<Secret, Invalid> {
    match headgate_store::shared::backend_for_store(text) {
        Ok(_) => Ok(Secret(text.trim().into())),
        Err(headgate::StoreError::Url(problem)) => Err(Invalid::new(problem)),
        Err(error) => Err(Invalid::new(error.to_string())),
    }
}

fn address(text: &str) -> Result<SocketAddr, Invalid> {
    text.trim().to_ascii_lowercase().replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
        let examples = "\"127.0.0.1:7600\", \"[::1]:7600\" or, for every interface, \"0.0.0.0:7600\"";
        Invalid::new(format!("{} must be an IP address and a port, such as {examples}", quoted(text)))
    })
}

fn directory(text: &str) -> Result<PathBuf, Invalid> {
    match text.trim() {
        "" => Err(Invalid::new("is empty; name a directory, such as \"/var/lib/headgate\"")),
        // A Windows path in double quotes turns its backslashes into these.
        path if path.contains(char::is_control) => Err(Invalid::new("has a control character; write paths with /")),
        path => Ok(path.into()),
    }
}

fn span(text: &str) -> Result<Duration, Invalid> {
    span_up_to(text, DAY)
}

fn span_up_to(text: &str, most: Micros) -> Result<Duration, Invalid> {
    let allowed = Duration::from_millis(1)..=Duration::from_micros(most);
    let span = Some(amount::duration(text)?).filter(|span| allowed.contains(span));
    span.ok_or_else(|| Invalid::new(format!("{} must be from 1ms to {}", quoted(text), amount::format_duration(most))))
}

fn bytes_from(text: &str, least: u64) -> Result<u64, Invalid> {
    let size = Some(amount::bytes(text)?).filter(|size| *size >= least);
    size.ok_or_else(|| Invalid::new(format!("{} must be at least {}", quoted(text), amount::format_bytes(least))))
}

fn count_in(text: &str, allowed: RangeInclusive<usize>) -> Result<usize, Invalid> {
    let count = usize::try_from(amount::count(text)?).ok().filter(|count| allowed.contains(count));
    count.ok_or_else(|| Invalid::new(format!("{} must be from {} to {}", quoted(text), allowed.start(), allowed.end())))
}

fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Invalid::new(format!("{} must be one of {}", quoted(text), names.join(", ")))
    })
}
