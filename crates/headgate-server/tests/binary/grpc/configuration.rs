use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{CONFIG, start, summary};
use crate::support::{Finished, Home, Server, assert_contains, python, repository};

#[test]
fn the_listener_is_off_unless_set() {
    let server = Server::start(CONFIG);
    assert_eq!(server.grpc_address(), None);
    assert_contains(&server.home.run("validate").stderr, "[[descriptors]] is ignored; set grpc");
}

#[test]
fn a_mistake_is_named_with_its_place_and_its_fix() {
    let cases = [
        ("match = ['a'], limit = 'requests'", "descriptors[0]: needs a domain"),
        ("domain = 'edge', limit = 'requests'", "descriptors[0]: needs a match"),
        ("domain = 'edge', match = ['a']", "descriptors[0]: needs a limit"),
        ("domain = ''", "descriptors[0].domain: is empty"),
        ("limits = 'requests'", "descriptors[0].limits: unknown key"),
        ("match = []", "descriptors[0].match: must list the entries"),
        ("match = 'a'", "descriptors[0].match: must list the entries"),
        ("match = ['a, b']", "descriptors[0].match[0]: \"a, b\" must be one entry"),
        ("match = ['a', 'b=']", "descriptors[0].match[1]: \"b=\" has no value"),
        ("match = ['path=/api/*']", "there are no wildcards"),
        ("match = ['Tenant']", "would not name the tenant"),
        ("limit = '5/s'", "descriptors[0].limit: \"5/s\" is not in [limits], which has"),
        ("limit = 'series'", "is a distinct limit, and a descriptor has no member"),
        ("limit = 'slots'", "is a concurrent limit, and Envoy never says which slot to release"),
        ("limit = 'ingest'", "is a concurrent limit on the plan \"pro\""),
        ("limit = 'payload'", "is a latency limit for the tenant \"acme\""),
    ];
    let limits = "limits.slots.concurrent = 4\nplans.pro.limits.ingest.concurrent = 4\n\
                  tenants.acme.limits.payload.latency = '1s'";
    for (fields, message) in cases {
        let finished = Home::new(&format!("{limits}\ndescriptors = [{{ {fields} }}]")).run("validate");
        finished.assert_error("headgate.toml:4: ");
        finished.assert_error(message);
    }
    Home::new("[descriptors]\ndomain = 'edge'").run("validate").assert_error("with two brackets");
    let twins =
        ["a=1", " a = 1"].map(|entry| format!("[[descriptors]]\ndomain='edge'\nmatch=['{entry}']\nlimit='ingest'\n"));
    let message = "descriptors[1]: has the same domain and match as descriptors[0]";
    Home::new(&twins.concat()).run("validate").assert_error(message);
}

#[test]
fn descriptors_reload_and_keep_their_counts() {
    let (server, mut envoy) = start(CONFIG);
    assert_eq!(summary(&envoy.ask("user=u, address=a, region=r")), "OK: OK 4, OK 1, OK 0");
    server.home.configure(CONFIG.replace("\"address\"", "\"region\"").replace("5/h", "9/h").replace("two", "pair"));
    server.await_log("configuration reloaded");
    assert_eq!(summary(&envoy.ask("user=u, address=a, region=r")), "OK: OK 7, OK 0, OK 1");
    server.home.configure(CONFIG.replace("limits.two", "limits.other"));
    server.await_log("the old settings stay");
    assert_eq!(summary(&envoy.ask("region=r")), "OK: OK 0");
}

#[test]
fn no_call_fails_while_a_reload_renames_its_limit() {
    let server = Server::with_grpc(CONFIG);
    let load = format!("--domain edge --match address --connections 8 --url {}", server.grpc_address().unwrap());
    let mut bench = server.home.headgate(&format!("bench --protocol grpc --json --duration 1s {load}"));
    let bench = std::thread::spawn(move || Finished::of(&mut bench));
    for round in (0..).take_while(|_| !bench.is_finished()) {
        fs::write(server.home.path("next"), CONFIG.replace("two", &format!("two{round}"))).unwrap();
        fs::rename(server.home.path("next"), server.home.path("headgate.toml")).unwrap();
        server.signal(Signal::HUP);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    let finished = bench.join().unwrap();
    assert_eq!(finished.code, 0, "{finished:?}");
    server.await_log("configuration reloaded");
}

#[test]
fn bench_says_when_it_would_measure_nothing() {
    let server = Server::with_grpc("server.request_timeout = '1s'");
    let unmatched = server.home.run(&format!("bench --protocol grpc --url {}", server.grpc_address().unwrap()));
    unmatched.assert_error("matches nothing");
    server.run("bench --protocol grpc").assert_error("is that the address of its grpc listener?");
}

#[test]
fn the_example_fits_envoys_schema_and_its_descriptors_all_match() {
    let example = repository().join("examples/envoy");
    let finished = Finished::of(python("read_config.py").arg(example.join("envoy.yaml")));
    let config: Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
    let manager = &config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"];
    let entry_for = |action: &Value| {
        let (name, action) = action.as_object().unwrap().iter().next().unwrap();
        let (key, value) = (action["descriptor_key"].as_str(), action["descriptor_value"].as_str());
        json!({ "key": key.unwrap_or(name), "value": value.unwrap_or("any") })
    };
    let descriptors = manager["route_config"]["virtual_hosts"][0]["rate_limits"].as_array().unwrap().iter();
    let descriptors: Vec<_> = descriptors
        .map(
            |limit| json!({ "entries": limit["actions"].as_array().unwrap().iter().map(entry_for).collect::<Value>() }),
        )
        .collect();

    let (_server, mut envoy) = start(&fs::read_to_string(example.join("headgate.toml")).unwrap());
    let domain = &manager["http_filters"][0]["typed_config"]["domain"];
    let answer = envoy.call("ShouldRateLimit", json!({ "domain": domain, "descriptors": descriptors }));
    assert_eq!(summary(&answer), "OK: OK 599, OK 9, OK 199");
}
