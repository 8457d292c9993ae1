//! Envoy's rate limit service.

mod access;
mod answers;
mod configuration;
mod connections;
mod frames;
mod hits;
mod matching;
mod mistakes;

use serde_json::Value;

use crate::support::{Envoy, Server, assert_contains, descriptor};

const CONFIG: &str = r#"
descriptors = [
    { domain = "edge", match = ["user"], limit = "five" },
    { domain = "edge", match = ["address"], limit = "two" },
    { domain = "edge", match = ["tenant"], limit = "five" },
    { domain = "edge", match = ["tenant", "user"], limit = "five" },
]
limits.five = { window = "5/h" }
limits.two = { window = "2/h" }
plans.pro.limits.five = { window = "50/h" }
tenants.acme.plan = "pro"
tenants.gone.suspended = true
"#;

fn start(config: &str) -> (Server, Envoy) {
    let server = Server::with_grpc(config);
    let envoy = server.envoy();
    (server, envoy)
}

/// A descriptor for each limit, whose one entry has the limit's name for a key.
fn start_with_limits(limits: &[(&str, &str)]) -> (Server, Envoy) {
    let limits = limits.iter().map(|(name, limit)| {
        format!("[limits.{name}]\n{limit}\n[[descriptors]]\ndomain = 'edge'\nmatch = ['{name}']\nlimit = '{name}'\n")
    });
    start(&limits.collect::<String>())
}

/// A [`descriptor`] with other `fields`.
fn with(entries: &str, mut fields: Value) -> Value {
    fields["entries"] = descriptor(entries)["entries"].take();
    fields
}

/// The overall code, then each status's code and what remains.
#[track_caller]
fn summary(answer: &Value) -> String {
    let statuses = answer["statuses"].as_array().unwrap_or_else(|| panic!("no decision: {answer}"));
    let statuses = statuses.iter().map(|status| format!("{} {}", status["code"], status["limit_remaining"]));
    format!("{}: {}", answer["overall_code"], statuses.collect::<Vec<_>>().join(", ")).replace('"', "")
}

#[track_caller]
fn assert_error(answer: &Value, code: &str, message: &str) {
    assert_eq!(answer["error"], code, "{answer}");
    assert_contains(answer["details"].as_str().unwrap(), message);
}
