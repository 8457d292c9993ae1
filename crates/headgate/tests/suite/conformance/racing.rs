//! Many callers at once, on several replicas.

use headgate::{Check, Limiter, Reason};

use crate::support::*;

async fn three_replicas(rig: &Rig) -> [Limiter; 3] {
    [rig.limiter.clone(), rig.replica().await, rig.replica().await]
}

pub async fn callers_on_a_new_key_get_exactly_the_limit(rig: Rig) {
    let replicas = three_replicas(&rig).await;
    for round in 0..5 {
        for text in ["10/h", "window=10/h", "sliding=10/h", "concurrent=10", "distinct=10"] {
            let check = |caller: usize| {
                let entry = inline(text).key(round.to_string());
                Check::new(if text.starts_with("distinct") { entry.member(caller.to_string()) } else { entry })
            };
            let decisions = at_once(&replicas, (0..25).map(check)).await;
            let admitted = decisions.iter().filter(|decision| decision.allowed());
            let mut counts: Vec<_> = admitted.map(|decision| decision.limits()[0].used()).collect();
            counts.sort();
            assert_eq!(counts, (1..=10).collect::<Vec<_>>(), "{text}");
            assert!(decisions.iter().all(|decision| matches!(decision.reason(), None | Some(Reason::Limit))));
        }
    }
}

pub async fn opposite_orders_do_not_deadlock(rig: Rig) {
    let entries = [inline("window=150/h"), inline("900/h"), inline("sliding=900/h")];
    let rotated =
        |caller: usize| all((0..3).map(|position| entries[(caller + position * (1 + caller % 2)) % 3].clone()));
    let decisions = at_once(&three_replicas(&rig).await, (0..300).map(rotated)).await;
    assert!(decisions.iter().all(|decision| matches!(decision.reason(), None | Some(Reason::Limit))));
    assert_eq!(count_allowed(&decisions), 150);
    for entry in &entries {
        assert_eq!(rig.used(entry).await, 150);
    }
}

pub async fn one_id_on_several_replicas_is_one_charge(rig: Rig) {
    let replicas = three_replicas(&rig).await;
    let entries = [inline("window=99/h"), inline("concurrent=99")];
    for round in 1..=10 {
        let decisions = at_once(&replicas, vec![all(entries.clone()).id(round.to_string()); 9]).await;
        assert!(decisions[0].allowed() && decisions.iter().all(|decision| *decision == decisions[0]), "{decisions:?}");
        assert_eq!((rig.used(&entries[0]).await, rig.used(&entries[1]).await), (round, round));
    }
}
