use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Home, Response, Server, eventually};

const CONFIG: &str = r#"
limits = { requests = "3/h", login = "window=1/15m", backend = "latency=1s min_samples=1", payload = "size=10" }
identity = { trusted_proxies = ["127.0.0.1"], tenant_header = "X-Org-Id", exempt = ["198.51.100.0/24"] }
tenants.gone.suspended = true
rules = [
    { path = "/login", methods = ["POST"], limit = "login", key = ["ip"] },
    { path = "/upload", limit = "payload" },
    { path = "/search", limit = "backend", key = [] },
    { path = "/keyed", limit = "login", key = ["header:X-Api-Key", "query:key"] },
]
"#;

/// Asks about `line`, a method and a target. `more` are whole header lines.
fn question(client: &str, line: &str, more: &str) -> String {
    let (method, target) = line.split_once(' ').unwrap();
    let described = format!("X-Forwarded-For: {client}\r\nX-Forwarded-Method: {method}\r\nX-Forwarded-Uri: {target}");
    format!("GET /v1/auth HTTP/1.1\r\n{described}\r\n{more}\r\n")
}

fn ask(server: &Server, line: &str, more: &str) -> Response {
    server.connect().exchange(question("203.0.113.9", line, more))
}

#[test]
fn it_needs_no_configuration_and_takes_any_method_and_origin() {
    let server = Server::start("");
    for (method, remaining) in [("GET", "599"), ("POST", "599"), ("PROPFIND", "599")] {
        let client = format!("X-Forwarded-For: 203.0.113.{}\r\nOrigin: https://example.com", method.len());
        let response = server.connect().exchange(format!("{method} /v1/auth HTTP/1.1\r\n{client}\r\n\r\n"));
        assert_eq!((response.status, response.header("x-ratelimit-remaining")), (200, Some(remaining)));
        assert_eq!((response.header("origin"), response.header("content-length")), (None, Some("0")));
    }
    server.get("/v1/auth").assert_error(400, "X-Forwarded-For: is missing");
    server.await_log("forward auth cannot read a request");
}

#[test]
fn each_refusal_has_its_status_or_403_for_nginx() {
    let server = Server::start(CONFIG);
    assert_eq!(ask(&server, "POST /login", "").status, 200);
    server.ask("report", &json!({"name": "backend", "latency_ms": 5_000}));
    for (line, more, status, error) in [
        ("POST /x/../LOGIN", "", 429, "rate limit exceeded"),
        ("PUT /upload", "X-Forwarded-Content-Length: 11\r\n", 413, "request too large"),
        ("GET /", "X-Org-Id: gone\r\n", 403, "account suspended"),
        ("GET /search", "", 503, "service unavailable"),
    ] {
        let plain = ask(&server, line, more);
        plain.assert_error(status, error);
        assert_eq!(
            plain.header("retry-after").map(|wait| json!(wait.parse::<u64>().unwrap())),
            plain.body.get("retry_after").cloned()
        );
        assert_eq!(plain.header("retry-after").is_some(), [429, 503].contains(&status));
        let for_nginx =
            server.connect().exchange(question("203.0.113.9", line, more).replace("/v1/auth", "/v1/auth?deny=403"));
        assert_eq!((for_nginx.status, for_nginx.header("headgate-status")), (403, Some(&*status.to_string())));
    }
    assert_eq!(server.peek(&json!({"name": "requests", "key": "203.0.113.9"}))["used"], 1);
    assert_eq!(server.connect().exchange(question("198.51.100.7", "GET /search", "")).status, 200);
}

#[test]
fn the_tenant_header_counts_only_from_a_trusted_peer() {
    for (proxy, admitted) in [("127.0.0.1", 6), ("10.0.0.1", 3)] {
        let server = Server::start_with(CONFIG, &[("HEADGATE_IDENTITY__TRUSTED_PROXIES", &format!("::2, {proxy}"))]);
        let statuses = (0..10).map(|number| ask(&server, "GET /", &format!("X-Org-Id: {}\r\n", number % 2)).status);
        assert_eq!(statuses.filter(|status| *status == 200).count(), admitted);
    }
}

#[test]
fn only_a_service_key_in_its_own_header_is_taken() {
    let [open, closed] = ["", "server.require_key = true"].map(Server::start);
    for (server, keyless) in [(open, 200), (closed, 401)] {
        let [[service, _], [tenants, _]] = [json!({}), json!({"tenant": "acme"})].map(|body| server.create_key(body));
        for (more, status) in [
            ("Authorization: Bearer the-clients-own\r\n".to_owned(), keyless),
            (format!("Authorization: Bearer {service}\r\n"), keyless),
            (format!("Authorization: Bearer the-clients-own\r\nHeadgate-Key: {service}\r\n"), 200),
            (format!("Headgate-Key: {tenants}\r\n"), 403),
            ("Headgate-Key: wrong\r\n".to_owned(), 401),
        ] {
            let response = ask(&server, "GET /", &more);
            assert_eq!((response.status, response.header("headgate-key")), (status, None), "{more}");
        }
    }
}

#[test]
fn a_raw_token_appears_in_no_file_or_log() {
    fn assert_clean(path: &Path) -> usize {
        if path.is_dir() {
            return fs::read_dir(path).unwrap().map(|file| assert_clean(&file.unwrap().path())).sum();
        }
        assert!(!String::from_utf8_lossy(&fs::read(path).unwrap()).contains("s3cret"), "{path:?}");
        1
    }
    let mut server = Server::start_with(CONFIG, &[("HEADGATE_SERVER__LOG_LEVEL", "debug")]);
    let secrets = "Authorization: Bearer s3cret\r\nX-Api-Key: s3cret\r\n";
    let repeated = format!("{secrets}X-Forwarded-Uri: /?s3cret\r\n");
    for (more, status) in [(secrets, 200), (secrets, 429), (&repeated, 400)] {
        let response = ask(&server, "GET /keyed?key=s3cret", more);
        assert!(response.status == status && !format!("{response:?}").contains("s3cret"), "{response:?}");
    }
    let digest = "1ec1c26b50d5d3c58d9583181af8076655fe00756bf7285940ba3670f99fcba0";
    assert_eq!(server.peek(&json!({"name": "requests", "key": format!("token:{digest}")}))["used"], 1);
    assert_eq!(server.stop(Signal::TERM), Some(0));
    assert!(assert_clean(&server.home.path("")) >= 3, "there are the configuration, the log and the counts");
}

#[test]
fn rules_reload_together_with_their_limits() {
    let config = |round: usize| format!("limits.r{round} = '1000000/s'\n[[rules]]\nlimit = 'r{round}'");
    let server = Server::start(&config(0));
    std::thread::scope(|scope| {
        let reloading = scope.spawn(|| {
            for round in 1..=5 {
                fs::write(server.home.path("next"), config(round)).unwrap();
                fs::rename(server.home.path("next"), server.home.path("headgate.toml")).unwrap();
                server.signal(Signal::HUP);
                let is_new = |policy: &str| policy.starts_with(&format!("\"r{round}\""));
                eventually("the rule", || {
                    ask(&server, "GET /", "").header("ratelimit-policy").is_some_and(is_new).then_some(())
                });
            }
        });
        let mut client = server.connect();
        while !reloading.is_finished() {
            assert_eq!(client.exchange(question("::1", "GET /", "")).status, 200);
        }
    });
}

#[test]
fn validate_names_what_is_wrong_with_a_rule() {
    for (config, message) in [
        (
            "limits.c = 'concurrent=1'\n[[rules]]\nlimit = 'c'",
            ":3: rules[0].limit: \"c\" is a concurrent limit, and forward auth never sees a request end",
        ),
        ("limits.requests = 'concurrent=1'", "the built-in rule: \"requests\" is a concurrent limit"),
        (
            "[[rules]]\nlimit = 'ingest'\nfailures_only = true",
            ":3: rules[0].failures_only: forward auth never sees a response",
        ),
        ("rules = [{ limit = 'ingest' }, { limit = 'login' }]", "rules[1].limit: unknown limit \"login\""),
        ("rules = [{ limit = { rate = '1/s' } }]", "rules[0].limit: must be the name of a limit"),
        ("rules = [{ path = '/' }]", "rules[0]: needs a limit"),
        ("rules = [{ limit = 'ingest', method = 'GET' }]", "rules[0].method: unknown key"),
        ("rules = [{ limit = 'ingest', path = '/api/*' }]", "rules[0].path: \"/api/*\" looks like a pattern"),
        ("rules = [{ limit = 'ingest', path = 'api' }]", "must start with /"),
        ("rules = [{ limit = 'ingest', host = 'a.com:80' }]", "rules[0].host: \"a.com:80\" must be one name"),
        ("rules = [{ limit = 'ingest', methods = [] }]", "rules[0].methods: is empty"),
        ("rules = [{ limit = 'ingest', methods = ['*'] }]", "for all, leave methods out"),
        ("rules = [{ limit = 'ingest', key = ['user'] }]", "rules[0].key: \"user\" must be one of caller, ip"),
        ("[rules]\nlimit = 'ingest'", "under a heading [[rules]]"),
        ("[identity]\ntenant_header = 'X-Org'", ":2: identity.tenant_header: needs trusted_proxies"),
        ("identity.exempt = ['10.0.0/8']", "identity.exempt: \"10.0.0/8\" must be one IP address or network"),
        ("identity.ipv6_prefix = 129", "identity.ipv6_prefix: must be from 1 to 128"),
    ] {
        Home::new(config).run("validate").assert_error(message);
    }
}
