//! The admin listener, on each kind of directory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::thread;

use headgate_testbed::Database;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Client, Finished, Home, Server, bearer, eventually, request};

const CONFIG: &str = r#"
    limits.api = "window=2/h"
    limits.bucket = "rate=1/h burst=3"
    [plans.pro]
    retention = "90d"
    limits.api = "window=5/h"
    limits.bucket = "rate=2/h burst=30"
    [tenants.listed]
    plan = "pro"
    limits.payload = "size=1MiB"
"#;

/// Runs each test on the embedded directory, and on a new store in each database.
macro_rules! on_each_directory {
    ($tests:tt on $($module:ident: $database:expr,)*) => {
        mod embedded {
            on_each_directory!(@tests $tests, (), |_| "memory".to_owned());
        }
        $(mod $module {
            on_each_directory!(@tests $tests, $database, headgate_testbed::Database::new_store);

            #[test]
            fn replicas_share_a_working_directory_and_their_keys() {
                super::replicas(&$database);
            }

            #[test]
            fn a_key_that_cannot_be_verified_is_never_accepted() {
                super::outage(&mut $database);
            }
        })*
    };
    (@tests [$($test:ident)*], $database:expr, $url:expr) => {$(
        #[test]
        fn $test() {
            let database = &$database;
            super::$test(super::start(&super::home(&($url)(database), "30s")));
        }
    )*};
}

on_each_directory! {
    [
        a_change_bites_at_once_and_keeps_tokens_and_counts
        put_merges_and_get_says_where_each_part_comes_from
        an_acknowledged_write_survives_a_kill
        odd_ids_are_kept_faithfully_and_paged
        keys_are_paged_and_revoked
    ] on
    postgres: headgate_testbed::Postgres::start(),
    redis: headgate_testbed::Redis::start(),
    redis_cluster: headgate_testbed::RedisCluster::start(),
}

fn home(store: &str, timeout: &str) -> Arc<Home> {
    Home::new(&format!("server = {{ store = '{store}', store_timeout = '{timeout}' }}\n{CONFIG}")).into()
}

fn start(home: &Arc<Home>) -> Server {
    Server::launch(home.clone(), home.headgate("serve"))
}

fn escaped(id: &str) -> String {
    id.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

#[track_caller]
fn put(server: &Server, id: &str, patch: Value) -> Value {
    let response = server.admin("PUT", &format!("/admin/tenants/{}", escaped(id)), patch);
    assert_eq!(response.status, 200, "{response:?}");
    response.body
}

fn check(server: &Server, tenant: &str, name: &str) -> Value {
    server.post("/v1/check", json!({"tenant": tenant, "limits": [{"name": name}]})).body
}

fn status_with(server: &Server, key: &str) -> u16 {
    server.post_as(key, "/v1/peek", json!({"limits": [{"name": "api"}]})).status
}

/// The ids in a list, fetched three at a time.
fn ids_by_pages(server: &Server, list: &str) -> Vec<String> {
    let (mut ids, mut after) = (Vec::new(), Some(String::new()));
    while let Some(last) = after {
        let page = server.admin("GET", &format!("/admin/{list}?limit=3&after={}", escaped(&last)), "").body;
        let items = page[list].as_array().unwrap();
        after = page["next"].as_str().map(String::from);
        assert!(if after.is_some() { items.len() == 3 } else { (1..=3).contains(&items.len()) }, "{page}");
        ids.extend(items.iter().map(|item| item["id"].as_str().unwrap().to_owned()));
    }
    ids
}

fn a_change_bites_at_once_and_keeps_tokens_and_counts(server: Server) {
    let status = |name, field: &str| check(&server, "acme", name)["limits"][0][field].take();
    assert_eq!([(); 3].map(|()| status("api", "allowed")), [true, true, false]);
    assert_eq!(status("bucket", "remaining"), 2);
    put(&server, "acme", json!({"plan": "pro"}));
    assert_eq!((status("api", "used"), status("bucket", "remaining")), (json!(3), json!(1)));

    put(&server, "acme", json!({"suspended": true}));
    assert_eq!(check(&server, "acme", "api")["reason"], "suspended");
    assert_eq!(check(&server, "globex", "api")["allowed"], true);
    put(&server, "acme", json!({"suspended": false}));
    assert_eq!(status("api", "used"), 4);

    assert_eq!(server.admin("DELETE", "/admin/tenants/acme", "").status, 200);
    assert_eq!(status("api", "limit"), 2);
    let changes: Vec<_> = server.logged("tenant changed").into_iter().map(|mut line| line["change"].take()).collect();
    assert_eq!(changes, [r#"{"plan":"pro"}"#, r#"{"suspended":true}"#, r#"{"suspended":false}"#]);
    assert_eq!(server.await_log("tenant deleted")["tenant"], "acme");
}

fn put_merges_and_get_says_where_each_part_comes_from(server: Server) {
    let get = || server.admin("GET", "/admin/tenants/listed", "").body;
    assert_eq!((&get()["plan"], &get()["directory"]), (&json!("pro"), &Value::Null));
    server.admin("DELETE", "/admin/tenants/listed", "").assert_error(409, "only in the configuration file");
    server.admin("DELETE", "/admin/tenants/nobody", "").assert_error(404, "nothing is set");
    server.admin("GET", "/admin/tenants/nobody", "").assert_error(404, "nothing is set");

    put(&server, "listed", json!({"billing_day": 31, "limits": {"series": "unlimited", "ingest": "5/s"}}));
    let tenant = put(&server, "listed", json!({"timezone": "Europe/Paris", "limits": {"ingest": null}}));
    assert_eq!(tenant, get());
    assert_eq!((&tenant["billing_day"], &tenant["timezone"]), (&json!(31), &json!("Europe/Paris")));
    let sources = ["series", "payload", "api", "ingest"].map(|name| tenant["limits"][name]["source"].clone());
    assert_eq!(sources, ["directory", "file", "plan", "default"]);
    assert_eq!(tenant["limits"]["api"]["value"], json!({"window": "5/h"}));
    assert_eq!(tenant["retention"], json!({"value": "90d", "source": "plan"}));
    assert_eq!(put(&server, "listed", json!({"retention": "2d"}))["retention"]["source"], "directory");

    let cleared = put(&server, "listed", json!({"billing_day": null, "retention": null, "limits": null}));
    assert_eq!(cleared["directory"], json!({"suspended": false, "timezone": "Europe/Paris"}));
}

fn an_acknowledged_write_survives_a_kill(mut server: Server) {
    let ([kept, _], [revoked, revoked_id]) = (server.create_key(json!({})), server.create_key(json!({})));
    put(&server, "gone", json!({}));
    assert_eq!(server.admin("DELETE", "/admin/tenants/gone", "").status, 200);
    assert_eq!(server.admin("DELETE", &format!("/admin/keys/{revoked_id}"), "").status, 200);
    let token = server.token();
    put(&server, "acme", json!({"suspended": true}));
    assert_eq!(server.stop(Signal::KILL), None);

    let server = server.successor();
    assert_eq!(check(&server, "acme", "api")["reason"], "suspended");
    assert_eq!(ids_by_pages(&server, "tenants"), ["acme", "listed"]);
    assert_eq!((status_with(&server, &kept), status_with(&server, &revoked), server.token()), (200, 401, token));
}

fn odd_ids_are_kept_faithfully_and_paged(server: Server) {
    let long = "x".repeat(256);
    let mut ids = vec!["a/b", "a%2Fb", "100%", "a\0b", "🚦", "..", ".", "a b+c?#", "\u{1b}[2J\n", "<b>\"", &long];
    for id in &ids {
        assert_eq!(put(&server, id, json!({"suspended": true}))["id"], *id);
        assert_eq!(check(&server, id, "api")["reason"], "suspended", "{id:?}");
    }
    assert_eq!(server.admin("GET", "/admin/tenants/?id=..", "").body["id"], "..");
    ids.push("listed");
    ids.sort_unstable();
    assert_eq!(ids_by_pages(&server, "tenants"), ids);
    put(&server, "listed", json!({}));
    assert_eq!(ids_by_pages(&server, "tenants"), ids);

    let listing = server.manage("tenant list").stdout;
    assert_eq!(listing.lines().count(), 1 + ids.len());
    assert!(!listing.contains(['\0', '\u{1b}']) && listing.contains(r"\u001b[2J\u000a"), "{listing}");
}

fn keys_are_paged_and_revoked(server: Server) {
    let mut keys: Vec<_> = (0..7).map(|_| server.create_key(json!({"tenant": "a\0/🚦"}))).collect();
    keys.sort_by_key(|[_, id]| id.clone());
    let [revoked, id] = keys.remove(2);
    assert_eq!(status_with(&server, &revoked), 200);
    assert_eq!(server.admin("DELETE", &format!("/admin/keys/{id}"), "").status, 200);
    assert_eq!((status_with(&server, &revoked), status_with(&server, &keys[0][0])), (401, 200));
    server.admin("DELETE", &format!("/admin/keys/{id}"), "").assert_error(404, "revoked already");
    assert!(ids_by_pages(&server, "keys").iter().eq(keys.iter().map(|[_, id]| id)));
    assert_eq!(server.admin("GET", "/admin/keys", "").body["keys"][0]["tenant"], "a\0/🚦");
    assert_eq!((server.logged("key created").len(), &server.await_log("key revoked")["id"]), (7, &json!(id)));
}

fn replicas(database: &impl Database) {
    let home = home(&database.new_store(), "30s");
    let servers = thread::scope(|scope| [(); 4].map(|()| scope.spawn(|| start(&home))).map(|it| it.join().unwrap()));
    for (position, server) in servers.iter().enumerate() {
        let [key, _] = server.create_key(json!({}));
        assert_eq!(status_with(&servers[(position + 1) % servers.len()], &key), 200);
    }
    assert_eq!(fs::read_dir(home.path("headgate-data")).unwrap().count(), 1);
    check(&servers[1], "acme", "api");
    put(&servers[0], "acme", json!({"plan": "pro"}));
    assert_eq!(servers[1].admin("GET", "/admin/tenants/acme", "").body["limits"]["api"]["source"], "plan");
}

fn outage(database: &mut impl Database) {
    let server = start(&home(&database.new_store(), "3s"));
    let ([seen, _], [unseen, unseen_id]) = (server.create_key(json!({})), server.create_key(json!({})));
    assert_eq!(status_with(&server, &seen), 200);
    database.kill();
    assert_eq!([&seen, &unseen, "garbage"].map(|key| status_with(&server, key)), [200, 503, 401]);
    server.admin("DELETE", &format!("/admin/keys/{unseen_id}"), "").assert_error(503, "unavailable");
    server.admin("PUT", "/admin/tenants/acme", "{}").assert_error(503, "unavailable");
    assert_eq!(server.logged("not confirmed").len(), 2);
    database.restart();
    eventually("the key to be verified", || (status_with(&server, &unseen) == 200).then_some(()));
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let server = Server::start(CONFIG);
    let before = put(&server, "acme", json!({"billing_day": 3}));
    let patches = [
        (r#""plan": "gold""#, "plan: unknown plan \"gold\""),
        (r#""plan": 7"#, "plan: invalid type"),
        (r#""suspend": true"#, "unknown field \"suspend\""),
        (r#""billing_day": 32"#, "billing_day: must be"),
        (r#""billing_day": 300"#, "billing_day: must be"),
        (r#""timezone": "Paris""#, "timezone: \"Paris\" is no time zone"),
        (r#""retention": "90""#, "retention: \"90\" needs a unit"),
        (r#""limits": {"api": "9/h", "ingset": "1/s"}"#, "limits.ingset: is not one of"),
        (r#""limits": {"ingset": null}"#, "limits.ingset: is not one of"),
        (r#""limits": {"api": {"rate": "fast"}}"#, "limits.api: "),
        (r#""limits": []"#, "limits: invalid type"),
        ("oops", "not a valid JSON object"),
    ];
    for (patch, message) in patches {
        for id in ["acme", "new"] {
            let body = format!(r#"{{"suspended": true, {patch}}}"#);
            server.admin("PUT", &format!("/admin/tenants/{id}"), body).assert_error(400, message);
        }
    }
    let too_long = format!("/admin/tenants/{}", "x".repeat(257));
    let requests = [
        ("PUT", "/admin/tenants/", "", 400, "id: is empty"),
        ("PUT", &too_long, "", 400, "the most is 256"),
        ("PUT", "/admin/tenants/a/b", "", 400, "%2F"),
        ("PUT", "/admin/tenants/100%", "", 400, "%25"),
        ("PUT", "/admin/tenants/%FF", "", 400, "UTF-8"),
        ("GET", "/admin/tenants?limit=0", "", 400, "limit: must be"),
        ("GET", "/admin/keys?after=x", "", 400, "after: is not the id"),
        ("POST", "/admin/tenants", "", 405, "takes GET"),
        ("POST", "/admin/keys?tenant=acme", "", 400, "unknown parameter"),
        ("POST", "/admin/keys", r#"{"tenat": "acme"}"#, 400, "unknown field"),
        ("POST", "/admin/keys", r#"{"tenant": ""}"#, 400, "tenant: is empty"),
        ("POST", "/admin/keys", r#"{"quotas": {"keys": 1}}"#, 400, "quotas: unknown quota"),
        ("POST", "/admin/keys", r#"{"quotas": {"labels": -1}}"#, 400, "quotas.labels: "),
        ("POST", "/admin/keys", &" ".repeat(2 << 20), 413, "1 MiB"),
    ];
    for (method, path, body, status, message) in requests {
        server.admin(method, path, body).assert_error(status, message);
    }
    assert_eq!(server.admin("GET", "/admin/tenants/acme", "").body, before);
    assert_eq!(ids_by_pages(&server, "tenants"), ["acme", "listed"]);
    assert_eq!(server.admin("GET", "/admin/keys", "").body["keys"], json!([]));
    assert_eq!(server.logged("tenant changed").len(), 1);
}

#[test]
fn the_token_is_generated_for_its_owner_alone_unless_it_is_set() {
    let generated = Server::start("");
    let mode = generated.home.path("headgate-data/admin-token").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    let set = Server::start("server.admin_token = 'chosen'");
    assert!(!set.home.path("headgate-data/admin-token").exists());
    assert_eq!(set.manage("tenant list").code, 0);
    set.manage(&format!("tenant list --token {}", generated.token())).assert_error("the admin token is wrong");
    Home::new("").run("key list").assert_error("no admin token");
    Home::new("server.admin_token = ' '").run("validate").assert_error("server.admin_token: is empty");

    let mut second = set.home.headgate("serve");
    second.env("HEADGATE_SERVER__HTTP", "127.0.0.1:0");
    Finished::of(second.env("HEADGATE_SERVER__ADMIN", set.admin_address.to_string()))
        .assert_error("server.admin: cannot listen on");
}

#[test]
fn a_stalled_connection_is_closed_as_on_the_other_listener() {
    let server = Server::start("server.request_timeout = '1s'");
    let mut client = Client::connect(server.admin_address);
    let whole = request("PUT", "/admin/tenants/acme", &bearer(&server.token()), "{}");
    client.send(&whole[..whole.len() - 1]).unwrap();
    client.assert_closed();
    assert!(server.logged("tenant changed").is_empty());
}

#[test]
fn an_id_cannot_forge_a_line_of_a_text_log() {
    let home = Arc::new(Home::new(""));
    let mut command = home.program("sh");
    // The harness reads the first line, which has the ports, as JSON.
    let as_json =
        r#"s/.* listening http=\([^ ]*\) admin=\([^ ]*\).*/{"message":"listening","http":"\1","admin":"\2"}/"#;
    let script = format!(
        "mkfifo pipe; sed -u '{as_json}' <pipe >&2 & HEADGATE_SERVER__LOG_FORMAT=text exec headgate serve 2>pipe"
    );
    command.args(["-c", &script]);
    let server = Server::launch(home, command);
    put(&server, "a\nforged\u{1b}[2J", json!({}));
    let log = eventually("the change", || Some(server.log()).filter(|log| log.contains("tenant changed")));
    assert!(log.contains(r#"tenant="a\nforged\u{1b}[2J""#), "{log}");
}
