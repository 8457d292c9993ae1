//! The paths of the API, and the method of each.

use headgate::Operation;
use hyper::Method;

use super::problem::Problem;
use super::signin::Step;

#[derive(Clone, Copy)]
pub enum Route {
    /// Takes one check as its body.
    Single(Operation),
    Batch,
    SignIn(Step),
    Health,
    Ready,
    OpenApi,
}

/// It takes any method and has its own rules of access, so it is no [`Route`].
pub const FORWARD_AUTH: &str = "/v1/auth";

const ROUTES: [(&str, Route); 12] = [
    ("/v1/check", Route::Single(Operation::Check)),
    ("/v1/batch", Route::Batch),
    ("/v1/peek", Route::Single(Operation::Peek)),
    ("/v1/settle", Route::Single(Operation::Settle)),
    ("/v1/release", Route::Single(Operation::Release)),
    ("/v1/reset", Route::Single(Operation::Reset)),
    ("/v1/report", Route::Single(Operation::Report)),
    ("/v1/signin/attempt", Route::SignIn(Step::Attempt)),
    ("/v1/signin/success", Route::SignIn(Step::Success)),
    ("/healthz", Route::Health),
    ("/readyz", Route::Ready),
    ("/openapi.json", Route::OpenApi),
];

impl Route {
    #[inline]
    pub fn find(method: &Method, path: &str) -> Result<Self, Problem> {
        let unknown = || Problem::unknown_path(path, &[&ROUTES.map(|(path, _)| path)[..], &[FORWARD_AUTH]].concat());
        let (_, route) = ROUTES.into_iter().find(|(known, _)| *known == path).ok_or_else(unknown)?;
        let (is_right, allowed) = match route {
            Self::Single(_) | Self::Batch | Self::SignIn(_) => (method == Method::POST, "POST"),
            Self::Health | Self::Ready | Self::OpenApi => (matches!(*method, Method::GET | Method::HEAD), "GET, HEAD"),
        };
        if !is_right {
            return Err(Problem::wrong_method(path, allowed, method));
        }
        Ok(route)
    }

    /// Probes carry no key.
    pub fn needs_access(self) -> bool {
        !matches!(self, Self::Health | Self::Ready | Self::OpenApi)
    }
}
