//! The memory store.

mod allocation;
mod ceiling;
mod threads;

conformance_suite!("memory");

#[tokio::test]
async fn many_more_runs_match_the_model() {
    crate::differential::run(&crate::support::Rig::open("memory").await, 30..600).await;
}

/// Its bucket takes just over the longest time that a slot can hold to refill.
#[tokio::test]
async fn a_rate_at_the_edge_of_a_slot_works() {
    let rig = crate::support::Rig::open("memory").await;
    let burst = ((1 << 46) - 1) / 3;
    let entry = crate::support::inline(&format!("2000/3ms burst={burst}"));
    let handle = rig.handle(entry.limit.clone()).unwrap();
    assert!(handle.check("").unwrap().allowed() && handle.check_cost("", burst - 1).unwrap().allowed());
    assert_eq!(rig.used(&entry).await, burst);
}
