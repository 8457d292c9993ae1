use std::sync::{Arc, Mutex};

use axum::routing::{get, post};

use super::*;

pub async fn a_slot_is_held_until_the_body_ends_or_is_dropped(url: &str) {
    let (rig, layer) = rig(url, "concurrent=1", own()).await;
    let senders = Arc::new(Mutex::new(Vec::new()));
    let kept = senders.clone();
    let streaming = move || async move {
        let (sender, body) = stream();
        kept.lock().unwrap().push(sender);
        body
    };
    let app = Router::new().route("/", get(streaming)).route("/never", get(std::future::pending::<()>)).layer(layer);

    let mut body = send(&app, request("GET", "/")).await.into_body();
    let mut sender = senders.lock().unwrap().pop().unwrap();
    sender.send_data("some".into()).await.unwrap();
    assert!(body.frame().await.is_some());
    assert_eq!(status(&app, "/").await, 429);
    drop(sender);
    assert!(body.frame().await.is_none());
    await_used(&rig, 0).await;

    let unfinished = send(&app, request("GET", "/")).await;
    await_used(&rig, 1).await;
    drop(unfinished);
    await_used(&rig, 0).await;

    let unanswered = tokio::spawn(async move { status(&app, "/never").await });
    await_used(&rig, 1).await;
    unanswered.abort();
    await_used(&rig, 0).await;
}

pub async fn a_streamed_body_is_refused_as_it_passes_its_size(url: &str) {
    let (_rig, layer) = rig(url, "size=10", own()).await;
    let (seen, mut pieces) = tokio::sync::mpsc::unbounded_channel();
    let count = move |mut body: Body| async move {
        while let Some(Ok(frame)) = body.frame().await {
            seen.send(frame.into_data().unwrap()).unwrap();
        }
    };
    let app = Router::new().route("/", post(count)).layer(layer);
    for (last, status) in [("67890", 200), ("678901", 413)] {
        let (mut sender, body) = stream();
        let response = tokio::spawn(app.clone().oneshot(request("POST", "/").body(body).unwrap()));
        sender.send_data("12345".into()).await.unwrap();
        assert_eq!(pieces.recv().await.unwrap(), "12345", "nothing is buffered");
        sender.send_data(last.into()).await.unwrap();
        // The body that is too large never ends.
        let _open = (status == 413).then_some(sender);
        assert_eq!(response.await.unwrap().unwrap().status(), status);
        assert_eq!(pieces.try_recv().is_ok(), status == 200);
    }
    let declared = send(&app, request("POST", "/").header("content-length", "11")).await;
    assert_eq!((declared.status().as_u16(), &*text(declared).await), (413, r#"{"error":"request too large"}"#));
}

#[tokio::test]
async fn a_shadow_size_refuses_no_body() {
    let (_rig, layer) = rig("memory", "size=1 shadow=true", own()).await;
    let app = Router::new().route("/", post(|body: String| async { body })).layer(layer);
    let response = app.oneshot(request("POST", "/").body(Body::from("abc")).unwrap()).await.unwrap();
    assert_eq!(text(response).await, "abc");
}
