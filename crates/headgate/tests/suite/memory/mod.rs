//! The memory store.

mod allocation;
mod ceiling;
mod threads;

conformance_suite!("memory");

#[tokio::test]
async fn many_more_runs_match_the_model() {
    crate::differential::run(&crate::support::Rig::open("memory").await, 30..600).await;
}
