use serde_json::json;

use super::frames::{CALL, DATA, END_STREAM, HEADERS, Peer};
use super::{CONFIG, assert_error, start, summary};
use crate::support::{Finished, Server, assert_contains, descriptor};

#[test]
fn a_request_past_a_ceiling_is_refused_and_charges_nothing() {
    let (server, mut envoy) = start(CONFIG);
    let (user, other) = (descriptor("user=u"), descriptor("other=x"));
    assert_error(&envoy.send(&[]), "INVALID_ARGUMENT", "from 1 to 64");
    assert_error(&envoy.send(&vec![user.clone(); 65]), "INVALID_ARGUMENT", "from 1 to 64");
    let crowded = descriptor(&"k=v ".repeat(512));
    assert_error(&envoy.send(&[user.clone(), crowded.clone(), crowded]), "INVALID_ARGUMENT", "over 1024 entries");
    let huge = descriptor(&format!("k={}", "v".repeat(4 << 20)));
    assert_error(&envoy.send(&[user.clone(), huge]), "RESOURCE_EXHAUSTED", "the most is 4194304");
    let nowhere = envoy.call("ShouldRateLimit", json!({ "descriptors": [user] }));
    assert_error(&nowhere, "INVALID_ARGUMENT", "domain: is empty");
    assert_eq!(server.logged("got no decision").len(), 1);

    let most = [vec![user], vec![other; 63]].concat();
    assert_eq!(summary(&envoy.send(&most)), format!("OK: OK 4{}", ", OK 0".repeat(63)));
}

#[test]
fn a_body_that_is_not_one_plain_message_is_an_error() {
    let server = Server::with_grpc(CONFIG);
    let twice = [CALL, CALL].concat();
    let cases: [(&str, &[u8], _, _); 6] = [
        ("application/grpc", b"", "grpc-status: 3", "no whole message"),
        ("application/grpc", &CALL[..10], "grpc-status: 3", "no whole message"),
        ("application/grpc", &twice, "grpc-status: 3", "more than one"),
        ("application/grpc", b"\0\0\0\0\x02\x12\x7f", "grpc-status: 3", "not valid protobuf"),
        ("application/grpc", b"\x01\0\0\0\0", "grpc-status: 12", "compressed"),
        ("application/json", b"{}", "HTTP/2 415", "application/grpc"),
    ];
    let url = format!("http://{}{}", server.grpc_address().unwrap(), super::frames::PATH);
    for (content_type, body, status, message) in cases {
        std::fs::write(server.home.path("body"), body).unwrap();
        let mut curl = server.home.program("curl");
        curl.args(["-si", "--http2-prior-knowledge", "--data-binary", "@body", &url]);
        let answer = Finished::of(curl.args(["-H", &format!("content-type: {content_type}")])).stdout;
        assert_contains(&answer, status);
        assert_contains(&answer, message);
    }
    assert_eq!(summary(&server.envoy().ask("user=u")), "OK: OK 4");
}

#[test]
fn too_long_a_message_is_refused_by_its_prefix() {
    let server = Server::with_grpc(CONFIG);
    let mut peer = Peer::connect(&server);
    peer.begin(1).unwrap();
    peer.send(DATA, 0, 1, b"\0\xff\xff\xff\xff").unwrap();
    assert_eq!(peer.next(HEADERS).flags & END_STREAM, END_STREAM);
}
