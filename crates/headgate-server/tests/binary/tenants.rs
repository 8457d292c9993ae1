//! Plans and tenants in the file, and the sign-in lockout.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Home, Server};

const PLANS: &str =
    "limits.api = 'window=2/h'\n[plans.pro]\nlimits.api = { window = '5/h' }\nlimits.ingest.burst = 300\n";

#[test]
fn a_reload_changes_a_plan_or_suspends_and_keeps_counts() {
    let server = Server::start(PLANS);
    let check = |name| server.post("/v1/check", json!({"tenant": "acme", "limits": [{"name": name}]}));
    let reload = |tenant: &str| {
        let reloads = server.logged("reloaded").len();
        server.home.configure(format!("{PLANS}[tenants.acme]\n{tenant}"));
        server.signal(Signal::HUP);
        crate::support::eventually("a reload", || (server.logged("reloaded").len() > reloads).then_some(()));
    };
    assert_eq!([(); 3].map(|()| check("api").status), [200, 200, 429]);
    reload("plan = 'pro'");
    assert_eq!(check("api").body["limits"][0]["used"], 3);
    assert_eq!(check("ingest").body["limits"][0]["limit"], 300);

    reload("plan = 'pro'\nsuspended = true");
    let refusal = check("api");
    assert_eq!((refusal.status, &refusal.body["reason"]), (429, &json!("suspended")));
    assert_eq!((&refusal.body["retry_after_ms"], refusal.header("retry-after")), (&Value::Null, None));
}

#[test]
fn a_mistake_in_a_plan_or_tenant_names_its_line() {
    let mistakes = [
        ("[tenants.acme]\nplan = 'gold'", "6: tenants.acme.plan: unknown plan \"gold\"; the plans are \"pro\""),
        ("[tenants.acme]\nbilling_day = 0", "6: tenants.acme.billing_day: must be a day of the month, from 1 to 31"),
        ("[tenants.acme]\ntimezone = 'Paris'", "6: tenants.acme.timezone: \"Paris\" is no time zone"),
        ("[tenants.acme]\nsuspend = true", "6: tenants.acme.suspend: unknown key; the keys here are plan, suspended,"),
        ("[tenants.'']", "5: tenants.\"\": its name: is empty"),
        ("[plans.max]\nlimits.ingset = '1/s'", "6: plans.max.limits.ingset: is not one of the default limits"),
        ("[plans.max]\nlimits.api = { rate = '1,000/s' }", "6: plans.max.limits.api.rate: \"1,000/s\" is ambiguous"),
        ("[plans.max]\nretention = '90'", "6: plans.max.retention: \"90\" needs a unit of time"),
        ("[lockout]\nrefuse_account = 0", "6: lockout.refuse_account: must be from 1"),
    ];
    for (text, message) in mistakes {
        Home::new(&format!("{PLANS}{text}")).run("validate").assert_error(message);
    }
}

fn sign_in(server: &Server, step: &str, account: &str, address: &str) -> Value {
    server.post(&format!("/v1/signin/{step}"), json!({"account": account, "address": address})).body
}

#[test]
fn two_hundred_parallel_wrong_passwords_get_ten_tries() {
    let server = Server::start("");
    let verdicts: Vec<_> = std::thread::scope(|scope| {
        let guess = |_| scope.spawn(|| sign_in(&server, "attempt", "alice", "203.0.113.9"));
        (0..200).map(guess).collect::<Vec<_>>().into_iter().map(|guess| guess.join().unwrap()).collect()
    });
    let count = |verdict: &str| verdicts.iter().filter(|answer| answer["verdict"] == verdict).count();
    assert_eq!((count("allow"), count("refuse")), (10, 190));
    assert_eq!(sign_in(&server, "attempt", " ALICE", "192.0.2.1"), json!({"verdict": "delay", "wait_ms": 2_000}));
    assert_eq!(sign_in(&server, "success", "alice", "192.0.2.1"), json!({"ok": true}));
    assert_eq!(sign_in(&server, "attempt", "alice", "192.0.2.1"), json!({"verdict": "allow", "wait_ms": 0}));
}

#[test]
fn the_lockout_has_settings_and_reads_addresses_as_frameworks_give_them() {
    let server = Server::start("[lockout]\nrefuse_account_at_address = 1\nwindow = '1h'");
    for spellings in
        [["192.0.2.1", "192.0.2.1:50000", "::ffff:192.0.2.1"], ["fe80::1", "[fe80::2]:443", "fe80::3%eth0"]]
    {
        let verdicts = spellings.map(|address| sign_in(&server, "attempt", "alice", address));
        assert_eq!(
            verdicts.each_ref().map(|answer| answer["verdict"].as_str().unwrap()),
            ["allow", "refuse", "refuse"]
        );
        assert!(verdicts[1]["wait_ms"].as_u64().unwrap() > 3_000_000);
    }
    let mistakes = [
        (
            json!({"account": "a", "address": "1.1.1.1, 2.2.2.2"}),
            "address: \"1.1.1.1, 2.2.2.2\" must be one IP address",
        ),
        (json!({"account": "a"}), "missing field `address`"),
        (json!({"account": "a".repeat(3_000), "address": "::1"}), "account: is 3000 bytes long"),
        (json!({"account": "a", "address": "::1", "user": "a"}), "unknown field `user`"),
    ];
    for (body, message) in mistakes {
        server.post("/v1/signin/attempt", body).assert_error(400, message);
    }
}
