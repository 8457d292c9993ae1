//! Which server has each shard.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::{Value, cmd, from_redis_value_ref};

use super::fault::Fault;
use super::keys::{SHARDS, Shard};
use super::node::{Access, Node, accept};
use super::settings::Address;

/// How long a node has to describe the cluster before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(10);

pub(super) struct Topology {
    access: Arc<Access>,
    map: Mutex<Map>,
    /// Nodes take turns to be asked first, so that one that is cut off from the rest is not believed for ever.
    turn: AtomicUsize,
}

struct Map {
    /// The seeds, and every node that the cluster last named.
    nodes: Vec<Arc<Node>>,
    owners: [Option<Arc<Node>>; SHARDS],
}

/// A row of `CLUSTER SLOTS`.
struct Range {
    slots: RangeInclusive<u16>,
    /// The primary, then its replicas.
    servers: Vec<Address>,
}

impl Topology {
    pub fn new(access: Access) -> Self {
        let access = Arc::new(access);
        let nodes: Vec<_> =
            access.settings.seeds.iter().map(|seed| Arc::new(Node::new(seed.clone(), access.clone()))).collect();
        let owners = std::array::from_fn(|_| (!access.settings.is_cluster).then(|| nodes[0].clone()));
        Self { access, map: Mutex::new(Map { nodes, owners }), turn: AtomicUsize::new(0) }
    }

    pub fn is_cluster(&self) -> bool {
        self.access.settings.is_cluster
    }

    pub fn owner(&self, shard: Shard) -> Option<Arc<Node>> {
        self.map.lock().owners[shard.index()].clone()
    }

    pub fn set_owner(&self, shard: Shard, node: Arc<Node>) {
        self.map.lock().owners[shard.index()] = Some(node);
    }

    /// The node that a MOVED or ASK from `sender` points to, given the error's `<slot> <host>:<port>`.
    pub fn redirected(&self, sender: &Node, details: &str) -> Option<Arc<Node>> {
        let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
        Some(self.node(&mut self.map.lock(), &announced(host, port.parse().ok()?, sender)))
    }

    /// Asks the cluster where its slots are.
    pub async fn refresh(&self) -> Result<(), Fault> {
        if !self.is_cluster() {
            return Ok(());
        }
        let ranges = self.ask_any_node().await?;
        let mut map = self.map.lock();
        let named = || ranges.iter().flat_map(|range| &range.servers).chain(&self.access.settings.seeds);
        map.nodes.retain(|node| named().any(|address| *address == node.address));
        named().for_each(|address| _ = self.node(&mut map, address));
        for shard in Shard::all() {
            let range = ranges.iter().find(|range| range.slots.contains(&shard.slot()));
            let primary = range.and_then(|range| range.servers.first());
            map.owners[shard.index()] = primary.map(|address| self.node(&mut map, address));
        }
        Ok(())
    }

    async fn ask_any_node(&self) -> Result<Vec<Range>, Fault> {
        let mut unasked = self.map.lock().nodes.clone();
        let turn = self.turn.fetch_add(1, Relaxed) % unasked.len();
        unasked.rotate_left(turn);
        let mut asked = FuturesUnordered::new();
        loop {
            asked.extend(unasked.pop().map(ask_for_slots));
            tokio::select! {
                Some(answer) = asked.next() => if answer.is_ok() || (asked.is_empty() && unasked.is_empty()) {
                    return answer;
                },
                () = tokio::time::sleep(HEAD_START), if !unasked.is_empty() => {}
            }
        }
    }

    fn node(&self, map: &mut Map, address: &Address) -> Arc<Node> {
        map.nodes
            .iter()
            .find(|node| node.address == *address)
            .cloned()
            .unwrap_or_else(|| map.nodes.push_mut(Arc::new(Node::new(address.clone(), self.access.clone()))).clone())
    }
}

async fn ask_for_slots(node: Arc<Node>) -> Result<Vec<Range>, Fault> {
    let reply = match node.send(&cmd("CLUSTER").arg("SLOTS").get_packed_command(), 1).await {
        Ok(mut replies) => accept(Ok(replies.remove(0))).map_err(|cause| node.refusal(&cause))?,
        Err(Fault::InDoubt(cause)) => return Err(Fault::Unapplied(cause)),
        Err(fault) => return Err(fault),
    };
    let ranges = reply.as_sequence().and_then(|rows| rows.iter().map(|row| read_range(row, &node)).collect());
    let ranges = ranges.filter(|ranges: &Vec<_>| !ranges.is_empty());
    ranges.ok_or_else(|| Fault::Unapplied(node.blame("it knows of no slots that are served")))
}

fn read_range(row: &Value, sender: &Node) -> Option<Range> {
    let [first, last, servers @ ..] = row.as_sequence()? else { return None };
    let number = |value| from_redis_value_ref::<u16>(value).ok();
    let servers = servers.iter().map(|server| {
        let [host, port, ..] = server.as_sequence()? else { return None };
        Some(announced(&from_redis_value_ref::<String>(host).unwrap_or_default(), number(port)?, sender))
    });
    Some(Range { slots: number(first)?..=number(last)?, servers: servers.collect::<Option<_>>()? })
}

/// A node that names no host means the one that it was reached at.
fn announced(host: &str, port: u16, sender: &Node) -> Address {
    Address { host: if host.is_empty() { &sender.address.host } else { host }.into(), port }
}
