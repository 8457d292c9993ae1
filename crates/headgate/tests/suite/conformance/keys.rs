//! API keys in the store's own database.

use headgate::{Denied, Keys, Quotas};

use crate::support::*;

async fn open(clock: &TestClock, url: &str) -> Keys {
    connect(clock.builder().directory(), url).await.directory().unwrap().keys(&[])
}

pub async fn a_revocation_bites_at_once_here_and_within_the_period_elsewhere(url: &str) {
    let clock = TestClock::new();
    let here = open(&clock, url).await;
    let elsewhere = if url == "memory" { here.clone() } else { open(&clock, url).await };
    let (key, info) = here.create(Some("acme"), Quotas::TENANT, Some("edge")).await.unwrap();
    let is_unknown = async |keys: &Keys| matches!(keys.verify(key.reveal().as_bytes()).await, Err(Denied::UnknownKey));
    for keys in [&here, &elsewhere] {
        assert_eq!(keys.verify(key.reveal().as_bytes()).await.unwrap().key(), Some(&info));
        assert_eq!(keys.find(key.id()).await.unwrap().verifier(), Some(&key.verifier()));
        assert!(keys.verify(key.verifier().reveal()).await.is_err());
    }
    assert_eq!(elsewhere.list(None, 10).await.unwrap(), [info]);

    assert!(here.revoke(key.id()).await.unwrap());
    assert!(is_unknown(&here).await);
    clock.advance(secs(30));
    eventually("the replica hears", async || is_unknown(&elsewhere).await).await;
    assert!(!elsewhere.revoke(key.id()).await.unwrap());
}
