//! A decision on one or two limits allocates nothing, once the sets that it names exist.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use headgate::{Check, Entry};

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[tokio::test]
async fn decisions_do_not_allocate() {
    let rig = Rig::open("memory").await;
    let handle = rig.handle("requests").unwrap();
    let checks = [
        all([Entry::named("ingest"), Entry::named("payload").cost(9)]),
        all([inline("window=500/month"), inline("sliding=5/s")]),
        all([Entry::named("series").member("cpu"), inline("latency=1s")]),
    ];
    let fresh_keys: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    let decide = async |checks: &[Check<'_>], key: &str| {
        for check in checks {
            _ = rig.check(check).await.unwrap();
        }
        _ = handle.check(key).unwrap();
        handle.check_each(&["a", "b"], 1, drop).unwrap();
    };
    let before = ALLOCATIONS.get();
    decide(&checks, "warm").await;
    let warm = ALLOCATIONS.get();
    assert!(warm > before, "new sets are allocated, and the count must see that");
    for key in fresh_keys.iter().cycle().take(1_000) {
        decide(&checks, key).await;
    }
    assert_eq!(ALLOCATIONS.get(), warm);
}
