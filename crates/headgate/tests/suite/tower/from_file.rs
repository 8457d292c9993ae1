use axum::routing::get;
use headgate::config::Config;

use super::*;

fn load(text: &str) -> Result<Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Config::load(&file).map_err(|fault| fault.to_string())
}

#[tokio::test]
async fn the_servers_file_serves_the_layer_with_rules_that_forward_auth_cannot_honour() {
    let config = load(
        r#"
        server.http = "127.0.0.1:1"
        limits = { login = "window=1/h", exports = "concurrent=1" }
        rules = [{ path = "/login", limit = "login", failures_only = true }, { path = "/export", limit = "exports" }]
        "#,
    )
    .unwrap();
    let limiter = Limiter::builder().catalog(config.catalog).build().unwrap();
    let app = Router::new().route("/login", get("welcome")).route("/export", get("data"));
    let app = app.layer(RateLimitLayer::with_rules(limiter, config.rules).unwrap());
    assert_eq!(statuses(&app, ["/login", "/login", "/login/wrong", "/login"]).await, [200, 200, 404, 429]);
    let _running = send(&app, request("GET", "/export")).await;
    assert_eq!(status(&app, "/export").await, 429);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    assert!(load("[[rules]]\nlimit = 'nope'").unwrap_err().contains(":2: rules[0].limit: unknown limit"));
    assert!(load("[[rule]]\nlimit = 'requests'").unwrap_err().contains(":1: rule: unknown key"));
}
