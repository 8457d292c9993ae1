//! `headgate tenant` and `headgate key`.

use serde_json::{Value, json};

use crate::support::{Finished, Server, assert_contains};

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_tenant_is_set_shown_suspended_and_deleted() {
    let server = Server::start("plans.pro.limits.requests = '900/m'\ntenants.blocked.suspended = true");
    let steps = [
        ("set a/b --plan pro --billing-day 15 --limit payload=size=1MiB", "limits.payload size=1MiB (directory)"),
        ("set a/b --timezone Asia/Tokyo --retention 7d", "billing_day 15 timezone Asia/Tokyo retention 7d (directory)"),
        ("set a/b --clear billing-day --clear limits.payload", "billing_day 1 "),
        ("show a/b", "limits.payload size=4MiB (default) limits.requests rate=900/m (plan)"),
        ("suspend a/b", "suspended a/b"),
        ("list", "TENANT PLAN STATE SET IN a/b pro suspended directory blocked - suspended file"),
        ("resume a/b", "resumed a/b"),
        ("show a/b --json", r#""suspended":false"#),
        ("delete a/b", "deleted a/b"),
    ];
    for (arguments, output) in steps {
        let finished = server.manage(&format!("tenant {arguments}"));
        assert_eq!((finished.code, &*finished.stderr), (0, ""), "{arguments}");
        assert_contains(&words(&finished.stdout), output);
    }
    let mistakes = [
        ("show a/b", "nothing is set for the tenant"),
        ("resume typo", "nothing is set for the tenant"),
        ("resume blocked", "the configuration file suspends"),
        ("set acme --plan gold", "unknown plan \"gold\""),
        ("set acme --limit 5/s", "needs a name"),
        ("set acme --clear colour", "unknown field \"colour\""),
        ("set acme --plan pro --clear plan", "overlaps another option"),
    ];
    for (arguments, message) in mistakes {
        server.manage(&format!("tenant {arguments}")).assert_error(message);
    }
}

#[test]
fn a_list_goes_on_past_one_page() {
    let tenants: String = (0..1_001).map(|number| format!("tenants.t{number} = {{}}\n")).collect();
    let server = Server::start(&tenants);
    assert_eq!(server.manage("tenant list --json").stdout.lines().count(), 1_001);
    assert_eq!(server.admin("GET", "/admin/tenants", "").body["tenants"].as_array().unwrap().len(), 100);
}

#[test]
fn a_key_is_printed_alone_used_listed_and_revoked() {
    let server = Server::start("server.require_key = true");
    let created = server.manage("key create --tenant acme --note edge --live-keys 50k --longest-period unlimited");
    let key = created.stdout.strip_suffix('\n').unwrap();
    assert!(key.starts_with("hgk_") && !key.contains(char::is_whitespace) && !created.stderr.contains(key));
    let listed: Value = serde_json::from_str(&server.manage("key list --json").stdout).unwrap();
    let quotas = json!({
        "live_keys": 50_000, "latency_trackers": 100, "labels": 32, "samples_per_tracker": 256,
        "longest_period": "unlimited", "longest_dedup": "10s",
    });
    assert_eq!((&listed["quotas"], &listed["note"]), (&quotas, &json!("edge")));
    let id = listed["id"].as_str().unwrap();
    assert_contains(&words(&server.manage("key list").stdout), &format!("ID TENANT CREATED NOTE {id} acme 20"));

    server.run("check requests").assert_error("requires a key");
    assert_eq!(server.run(&format!("check requests --api-key {key}")).stdout, "allowed: 599 of 600 left\n");
    let mut bench = server.home.headgate(&format!("bench -d 20ms --url {}", server.address));
    assert_contains(&Finished::of(bench.env("HEADGATE_KEY", key)).stdout, "checks a second");
    assert_eq!(server.manage(&format!("key revoke {id}")).stdout, format!("revoked {id}\n"));
    server.run(&format!("peek requests --api-key {key}")).assert_error("401");
    server.manage("key revoke nonsense").assert_error("16 hexadecimal digits");
    server.manage("key create --labels many").assert_error("labels: ");
}

#[test]
fn the_listener_and_its_token_are_found_through_the_configuration() {
    let server = Server::start("");
    server.home.configure(format!("server.admin = '{}'", server.admin_address));
    let finished = Finished::of(server.home.headgate("tenant suspend acme").env_remove("HEADGATE_SERVER__ADMIN"));
    assert_eq!(finished.stdout, "suspended acme\n", "{finished:?}");
}
