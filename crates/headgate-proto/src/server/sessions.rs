//! What a server remembers of each client instance.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use hashbrown::HashMap;
use headgate_core::time::{Micros, SECOND};
use headgate_core::{KeyId, Verifier};
use parking_lot::Mutex;

use super::ResponderConfig;
use super::kept::KeptAnswers;
use super::window::Window;
use crate::Dropped;
use crate::wire::envelope::{Name, RequestHeader, Subkey};

/// How long a session outlasts the freshness of its requests. It covers a thread that read the clock a while ago.
const LINGER: Micros = 5 * SECOND;
const SWEEP_INTERVAL: Micros = SECOND;
/// Sessions share this many stores of answers, so that threads seldom meet.
const ANSWER_SHARDS: usize = 8;

/// The part of a session that is used outside the table's lock.
pub(super) struct Channel {
    /// No other session has it, here or on any server, so neither has it the subkey for replies.
    pub name: Name,
    pub serial: u64,
    pub verifier: Verifier,
    pub opening: Subkey,
    pub sealing: Subkey,
    pub next_counter: AtomicU64,
    pub answers: Arc<Mutex<KeptAnswers>>,
}

pub(super) struct Session {
    pub channel: Arc<Channel>,
    pub datagrams: Window<64>,
    pub requests: Window<512>,
    pub fresh_until: Micros,
}

/// A session is never dropped while a request that it has seen is fresh: that would let a replay in.
pub(super) struct Sessions {
    table: HashMap<(KeyId, Name), Box<Session>>,
    count_by_key: HashMap<KeyId, usize>,
    answers: [Arc<Mutex<KeptAnswers>>; ANSWER_SHARDS],
    first_name: u128,
    next_serial: u64,
    swept_at: Micros,
    /// The latest time in the id of a request that was let in.
    pub newest_request: Micros,
}

impl Sessions {
    pub fn new(random: Name) -> Self {
        Self {
            table: HashMap::new(),
            count_by_key: HashMap::new(),
            answers: Default::default(),
            first_name: u128::from_be_bytes(random),
            next_serial: 0,
            swept_at: 0,
            newest_request: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn channel(&self, header: &RequestHeader) -> Option<Arc<Channel>> {
        self.table.get(&(header.key, header.instance)).map(|session| session.channel.clone())
    }

    /// The session of a datagram that has authenticated under `verifier`.
    pub fn find_or_add(
        &mut self,
        now: Micros,
        config: &ResponderConfig,
        header: &RequestHeader,
        verifier: &Verifier,
    ) -> Result<&mut Session, Dropped> {
        if now.abs_diff(self.swept_at) >= SWEEP_INTERVAL {
            self.sweep(now);
        }
        let is_full = self.table.len() >= config.max_clients;
        let vacant = match self.table.entry((header.key, header.instance)) {
            hashbrown::hash_map::Entry::Occupied(session) => return Ok(session.into_mut()),
            hashbrown::hash_map::Entry::Vacant(vacant) => vacant,
        };
        if is_full || self.count_by_key.get(&header.key).copied().unwrap_or(0) >= config.max_clients_per_key {
            return Err(Dropped::TooManyClients);
        }
        *self.count_by_key.entry(header.key).or_default() += 1;
        let serial = self.next_serial;
        self.next_serial += 1;
        let name = self.first_name.wrapping_add(serial.into()).to_be_bytes();
        let channel = Arc::new(Channel {
            name,
            serial,
            verifier: *verifier,
            opening: Subkey::for_requests(verifier, &header.instance),
            sealing: Subkey::for_replies(verifier, &header.instance, &name),
            next_counter: AtomicU64::new(0),
            answers: self.answers[serial as usize % ANSWER_SHARDS].clone(),
        });
        let session = Session { channel, datagrams: Window::EMPTY, requests: Window::EMPTY, fresh_until: now };
        Ok(vacant.insert(Box::new(session)))
    }

    fn sweep(&mut self, now: Micros) {
        self.swept_at = now;
        for ((key, _), _) in self.table.extract_if(|_, session| session.fresh_until + LINGER < now) {
            self.count_by_key.entry(key).and_modify(|count| *count -= 1);
        }
        self.count_by_key.retain(|_, count| *count > 0);
    }
}
