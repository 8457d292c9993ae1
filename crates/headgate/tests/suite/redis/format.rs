//! The stored format, which running replicas of an earlier release share with this one.

use std::fmt::Write;

use super::*;

/// A line for each string and each entry of a sorted set: the key, the bytes in hex, and the entry's score.
const FIXTURE: &str = include_str!("../../formats/redis-v1.txt");

fn first_check() -> Check<'static> {
    let mut check = of_every_kind("first").tenant("acme").id("once");
    check.entries[..4].iter_mut().for_each(|entry| entry.cost = 2);
    check
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn open_default_store(server: &Redis) -> Rig {
    Rig::open(&format!("redis://127.0.0.1:{}", server.port())).await
}

#[tokio::test]
async fn version_1_is_still_written() {
    let server = Redis::start();
    let rig = open_default_store(&server).await;
    assert!(rig.check(&first_check()).await.unwrap().allowed());
    rig.clock.advance(ms(1_500));
    assert!(rig.check(&of_every_kind("second").tenant("acme")).await.unwrap().allowed());
    let mut dump = String::new();
    for key in keys(&server) {
        match server.try_run::<Vec<u8>>(&format!("GET {key}")) {
            Ok(value) => writeln!(dump, "{key} {}", hex(&value)).unwrap(),
            Err(_) => {
                for (entry, score) in server.run::<Vec<(Vec<u8>, f64)>>(&format!("ZRANGE {key} 0 -1 WITHSCORES")) {
                    writeln!(dump, "{key} {} {score}", hex(&entry)).unwrap();
                }
            }
        }
    }
    assert!(dump == FIXTURE, "the format has changed to:\n{dump}");
}

#[tokio::test]
async fn version_1_is_still_read() {
    let server = Redis::start();
    for line in FIXTURE.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let byte = |at| u8::from_str_radix(&words[1][at..at + 2], 16).unwrap();
        let bytes: Vec<_> = (0..words[1].len()).step_by(2).map(byte).collect();
        let mut command = ::redis::cmd(if words.len() == 2 { "SET" } else { "ZADD" });
        command.arg(words[0]).arg(words.get(2)).arg(bytes).exec(&mut server.connect().unwrap()).unwrap();
    }
    let rig = open_default_store(&server).await;
    rig.clock.advance(secs(2));
    assert_eq!(used(&rig.check(&first_check()).await.unwrap()), [2, 2, 2, 2, 1]);
    assert_eq!(used(&rig.check(&of_every_kind("second").tenant("acme")).await.unwrap()), [4, 4, 4, 3, 2]);
}
