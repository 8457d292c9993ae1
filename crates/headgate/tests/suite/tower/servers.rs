//! The layer in real servers, on loopback.

use axum::routing::{get, post};
use headgate::Entry;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::*;

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Sends `request` on a new connection, which stays open, and reads the status.
async fn exchange(address: SocketAddr, request: &str) -> (u16, TcpStream) {
    let (mut socket, mut start) = (TcpStream::connect(address).await.unwrap(), [0; 12]);
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_exact(&mut start).await.unwrap();
    (str::from_utf8(&start[9..]).unwrap().parse().unwrap(), socket)
}

const GET: &str = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";

#[tokio::test]
async fn axum_frees_the_slot_of_a_client_that_leaves_and_cuts_a_chunked_body_short() {
    let (rig, _) = rig("memory", "concurrent=1", own()).await;
    rig.define("payload", "size=4");
    let endless = async || {
        let (sender, body) = stream();
        Body::new(body.map_frame(move |frame| (frame, &sender).0))
    };
    let app = Router::new()
        .route("/", get(endless))
        .route("/", post(async |_: Bytes| ()))
        .layer(layer_of(&rig, [own(), Rule::new("payload").unwrap()]));
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());

    let (status, socket) = exchange(address, GET).await;
    assert_eq!((status, exchange(address, GET).await.0), (200, 429));
    drop(socket);
    // The clock stands still, so the slot cannot have lapsed.
    let slot = all([Entry::named("own").key("127.0.0.1")]);
    drop(rig.hold(&slot, secs(20)).await.unwrap());

    let unfinished = "POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n2\r\nde\r\n";
    assert_eq!(exchange(address, unfinished).await.0, 413);
    assert!(rig.peek(&slot).await.unwrap().allowed());
}

#[tokio::test]
async fn hyper_connections_share_their_counts() {
    let (_rig, layer) = rig("memory", "1/h", own()).await;
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((socket, peer)) = listener.accept().await {
            let service = ::tower::ServiceBuilder::new()
                .map_request(move |mut request: Request<_>| {
                    request.extensions_mut().insert(peer);
                    request
                })
                .layer(&layer)
                .service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(service)));
        }
    });
    assert_eq!([exchange(address, GET).await.0, exchange(address, GET).await.0], [200, 429]);
}

#[tokio::test]
async fn tonic_gets_resource_exhausted_and_counts_failures_by_their_status() {
    let (_rig, layer) =
        rig("memory", "window=2/m", own().path("/grpc.health.v1.Health/Check").unwrap().failures_only()).await;
    let ((listener, address), (_reporter, health)) = (listen().await, tonic_health::server::health_reporter());
    tokio::spawn(Server::builder().layer(layer).add_service(health).serve_with_incoming(TcpIncoming::from(listener)));
    let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap();
    let mut client = HealthClient::new(channel);
    let mut ask = async |service: &str| client.check(HealthCheckRequest { service: service.into() }).await;
    for _ in 0..5 {
        assert_eq!(ask("").await.unwrap().metadata().get("x-ratelimit-limit").unwrap(), "2");
    }
    for _ in 0..2 {
        assert_eq!(ask("unknown").await.unwrap_err().code(), Code::NotFound);
    }
    let refusal = ask("").await.unwrap_err();
    assert_eq!((refusal.code(), refusal.message()), (Code::ResourceExhausted, "rate limit exceeded"));
    assert_eq!(refusal.metadata().get("grpc-retry-pushback-ms").unwrap(), "60000");
}
