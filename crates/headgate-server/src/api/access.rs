//! Who may call.

use std::net::SocketAddr;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, ORIGIN, WWW_AUTHENTICATE};

use super::problem::Problem;

static HEADGATE_KEY: HeaderName = HeaderName::from_static("headgate-key");

/// The rule of one listener.
#[derive(Clone, Copy)]
pub struct Access {
    pub requires_key: bool,
}

impl Access {
    /// A listener that other machines can reach requires a key, unless `require_key` says otherwise.
    pub fn new(address: SocketAddr, require_key: Option<bool>) -> Self {
        Self { requires_key: require_key.unwrap_or(!address.ip().to_canonical().is_loopback()) }
    }

    /// A key that is presented is verified even where none is required, and this server knows no keys.
    #[inline]
    pub(super) fn verify(self, headers: &HeaderMap) -> Result<(), Problem> {
        let message = match (presents_key(headers), self.requires_key) {
            (false, false) => return Ok(()),
            (true, _) => "the key is not one that this server knows",
            (false, true) => "this listener requires a key; to serve without, set require_key = false under [server]",
        };
        Err(Problem::new(StatusCode::UNAUTHORIZED, message).with_header(WWW_AUTHENTICATE, "Bearer"))
    }
}

fn presents_key(headers: &HeaderMap) -> bool {
    let is_bearer = |value: &[u8]| value.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"bearer"));
    headers.contains_key(&HEADGATE_KEY)
        || headers.get_all(AUTHORIZATION).iter().any(|value| is_bearer(value.as_bytes()))
}

/// Any page can make a browser post to loopback, but none can keep it from sending `Origin`.
#[inline]
pub(super) fn refuse_web_pages(headers: &HeaderMap) -> Result<(), Problem> {
    if headers.contains_key(ORIGIN) {
        let message = "a request with an Origin header comes from a web page; call from your server instead";
        return Err(Problem::new(StatusCode::FORBIDDEN, message));
    }
    Ok(())
}
