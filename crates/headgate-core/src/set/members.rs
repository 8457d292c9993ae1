//! The members of one set, found by id and listed by expiry, both in constant time.

use std::iter::successors;

use hashbrown::HashTable;

use crate::time::Micros;
use crate::{Fingerprint, Member};

const NONE: u32 = u32::MAX;

/// The stored state of a sliding, concurrent or distinct limit.
#[derive(Clone, Debug)]
pub struct MemberSet {
    nodes: Vec<Node>,
    index: HashTable<u32>,
    soonest: u32,
    latest: u32,
    /// The node placed last. The next one belongs right after it, unless the limit's `ttl` has just changed.
    finger: u32,
    total: u64,
    /// The last time that the set was read at.
    at: Micros,
    /// Whether a member has been taken out early since [`MemberSet::take_changes`], so that additions alone do not
    /// describe the change.
    lost_members: bool,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    member: Member,
    expires: Micros,
    earlier: u32,
    later: u32,
    changed: bool,
}

impl Default for MemberSet {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            index: HashTable::new(),
            soonest: NONE,
            latest: NONE,
            finger: NONE,
            total: 0,
            at: 0,
            lost_members: true,
        }
    }
}

impl MemberSet {
    /// The sum of the weights.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// When the last member expires, or 0 if there is none.
    pub fn expires(&self) -> Micros {
        self.node(self.latest).map_or(0, |node| node.expires)
    }

    /// The bytes held on the heap.
    pub fn heap_bytes(&self) -> usize {
        self.nodes.capacity() * size_of::<Node>() + self.index.allocation_size()
    }

    /// Adds `member`, or gives it a new weight and expiry.
    pub fn put(&mut self, member: Member, expires: Micros) {
        let node = Node { member, expires, earlier: NONE, later: NONE, changed: true };
        let position = match self.find(member.id) {
            Some(position) => {
                self.unlink(position);
                self.nodes[position as usize] = node;
                position
            }
            None => {
                let position = self.nodes.len() as u32;
                if self.nodes.capacity() == 0 {
                    // Most sets stay at one member, and a vector would start with room for four.
                    self.nodes.reserve_exact(1);
                }
                self.nodes.push(node);
                let nodes = &self.nodes;
                self.index.insert_unique(hash(member.id), position, |&other| hash(nodes[other as usize].member.id));
                position
            }
        };
        self.link(position);
    }

    /// The members, with their expiries, that a saved copy of the set lacks; and whether they replace that copy rather
    /// than add to it. With `all`, they always replace it.
    pub fn take_changes(&mut self, all: bool) -> (Vec<(Member, Micros)>, bool) {
        let replaces = std::mem::take(&mut self.lost_members) || all;
        let mut changes = Vec::new();
        for node in &mut self.nodes {
            if std::mem::take(&mut node.changed) || replaces {
                changes.push((node.member, node.expires));
            }
        }
        changes.sort_unstable_by_key(|&(_, expires)| expires);
        (changes, replaces)
    }

    /// Drops the members that have expired by `now`.
    pub fn advance(&mut self, now: Micros) {
        if now < self.at {
            // The clock stepped back, so the members move with it and keep the time that they had left.
            let step = self.at - now;
            self.nodes.iter_mut().for_each(|node| node.expires = node.expires.saturating_sub(step));
            self.lost_members = true;
        }
        self.at = now;
        while self.node(self.soonest).is_some_and(|node| node.expires <= now) {
            self.remove(self.soonest);
        }
        if self.nodes.len() * 4 + 16 < self.nodes.capacity() {
            self.nodes.shrink_to(self.nodes.len() * 2);
            let nodes = &self.nodes;
            self.index.shrink_to(nodes.len() * 2, |&position| hash(nodes[position as usize].member.id));
        }
    }

    /// The weight of a member, or 0 if it is not in the set.
    pub(crate) fn weight(&self, id: Fingerprint) -> u64 {
        self.find(id).map_or(0, |position| self.nodes[position as usize].member.weight)
    }

    /// Takes up to `amount` off a member's weight, and removes a member that has none left.
    pub(crate) fn lighten(&mut self, id: Fingerprint, amount: u64) {
        let Some(position) = self.find(id) else { return };
        let node = &mut self.nodes[position as usize];
        if amount < node.member.weight {
            node.member.weight -= amount;
            node.changed = true;
            self.total -= amount;
        } else {
            self.remove(position);
            self.lost_members = true;
        }
    }

    /// Takes weight off the members that expire soonest, until no more than `total` is left.
    pub(crate) fn trim_to(&mut self, total: u64) {
        while let Some(soonest) = self.node(self.soonest).filter(|_| self.total > total) {
            self.lighten(soonest.member.id, self.total - total);
        }
    }

    /// When expiry brings the members that are not `excluded`, which weigh `weight` now, down to `target`.
    pub(crate) fn shrinks_at(&self, weight: u64, target: u64, excluded: impl Fn(Fingerprint) -> bool) -> Micros {
        // The answer is one member's expiry. Walk to it from the nearer end.
        let excess = weight - target;
        let (start, to_pass) = if excess <= target { (self.soonest, excess - 1) } else { (self.latest, target) };
        let next = |node: &&Node| self.node(if excess <= target { node.later } else { node.earlier });
        let mut passed = 0;
        let mut counted = successors(self.node(start), next).filter(|node| !excluded(node.member.id));
        let deciding = counted.find(|node| {
            passed += node.member.weight;
            passed > to_pass
        });
        deciding.map_or(self.expires(), |node| node.expires)
    }

    fn node(&self, position: u32) -> Option<&Node> {
        self.nodes.get(position as usize)
    }

    fn find(&self, id: Fingerprint) -> Option<u32> {
        self.index.find(hash(id), |&position| self.nodes[position as usize].member.id == id).copied()
    }

    /// Makes `earlier` and `later` neighbours. Either may be an end of the list.
    fn join(&mut self, earlier: u32, later: u32) {
        *self.nodes.get_mut(earlier as usize).map_or(&mut self.soonest, |node| &mut node.later) = later;
        *self.nodes.get_mut(later as usize).map_or(&mut self.latest, |node| &mut node.earlier) = earlier;
    }

    fn link(&mut self, position: u32) {
        let Node { expires, member, .. } = self.nodes[position as usize];
        let mut earlier = if self.expires() <= expires { self.latest } else { self.finger };
        while let Some(node) = self.node(earlier).filter(|node| node.expires > expires) {
            earlier = node.earlier;
        }
        let mut later = self.node(earlier).map_or(self.soonest, |node| node.later);
        while let Some(node) = self.node(later).filter(|node| node.expires <= expires) {
            (earlier, later) = (later, node.later);
        }
        self.join(earlier, position);
        self.join(position, later);
        self.finger = position;
        self.total += member.weight;
    }

    fn unlink(&mut self, position: u32) {
        let Node { earlier, later, member, .. } = self.nodes[position as usize];
        self.join(earlier, later);
        self.total -= member.weight;
        if self.finger == position {
            self.finger = earlier;
        }
    }

    /// Removes a node, and moves the last one into its place so that the vector stays dense.
    fn remove(&mut self, position: u32) {
        self.unlink(position);
        let removed = self.nodes.swap_remove(position as usize);
        if let Ok(entry) = self.index.find_entry(hash(removed.member.id), |&other| other == position) {
            entry.remove();
        }
        let Some(&moved) = self.node(position) else { return };
        let former = self.nodes.len() as u32;
        if let Some(indexed) = self.index.find_mut(hash(moved.member.id), |&other| other == former) {
            *indexed = position;
        }
        self.join(moved.earlier, position);
        self.join(position, moved.later);
        if self.finger == former {
            self.finger = position;
        }
    }
}

/// Members are random already, but slices are round numbers and need mixing.
fn hash(id: Fingerprint) -> u64 {
    let product = u128::from(id.low) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}
