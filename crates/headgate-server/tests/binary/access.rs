use crate::support::{Response, Server, post_request};

const CHECK: &str = r#"{"limits": [{"window": "5/h"}]}"#;

fn check_with(server: &Server, header: &str) -> Response {
    server.connect().exchange(post_request("/v1/check", &format!("{header}\r\n"), CHECK))
}

#[test]
fn web_pages_and_unknown_keys_are_refused_and_charge_nothing() {
    let server = Server::start("");
    check_with(&server, "Origin: https://example.com").assert_error(403, "Origin");
    check_with(&server, "Origin: null").assert_error(403, "Origin");
    for header in ["Authorization: Bearer secret", "authorization: bearer secret", "Headgate-Key: secret"] {
        let response = check_with(&server, header);
        response.assert_error(401, "key");
        assert_eq!(response.header("www-authenticate"), Some("Bearer"));
    }
    let behind_a_proxy = check_with(&server, "Authorization: Basic dXNlcjpwYXNz");
    assert_eq!(behind_a_proxy.body["limits"][0]["used"], 1);
}

#[test]
fn a_key_is_required_off_loopback_unless_the_setting_says_otherwise() {
    let cases = [
        ("0.0.0.0:0", "", 401),
        ("0.0.0.0:0", "server.require_key = false", 200),
        ("127.0.0.1:0", "server.require_key = true", 401),
        ("localhost:0", "", 200),
    ];
    for (address, config, status) in cases {
        let server = Server::start_with(config, &[("HEADGATE_SERVER__HTTP", address)]);
        assert_eq!(server.post("/v1/check", CHECK).status, status, "{address} {config}");
        assert_eq!(server.post("/v1/reset", CHECK).status, status);
        assert_eq!(server.post("/v1/batch", r#"{"checks": []}"#).status, status);
        for probe in ["/healthz", "/readyz", "/openapi.json"] {
            assert_eq!(server.get(probe).status, 200);
        }
    }
}
