//! The requests in hand on one HTTP/2 connection. The oldest sets the connection's deadline, and all count towards its
//! memory, so the bounds of [`Connections`](crate::listener::Connections) hold as they do for one request at a time.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use hyper::Request;

use crate::listener::Connection;
use crate::listener::connection::Phase;

/// About what a request costs before its headers and body.
const REQUEST_OVERHEAD: usize = 2_048;
const HEADER_OVERHEAD: usize = 128;

pub(super) struct Ledger {
    connection: Arc<Connection>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    /// In order of their numbers.
    requests: VecDeque<Line>,
    next_number: u64,
    bytes: usize,
}

struct Line {
    number: u64,
    since: u64,
    phase: Phase,
    bytes: usize,
}

/// One request, from its head to the last byte of its answer.
pub struct Ticket {
    ledger: Arc<Ledger>,
    number: u64,
    must_finish: AtomicBool,
}

impl Ledger {
    pub fn open(connection: Arc<Connection>) -> Arc<Self> {
        connection.enter(Phase::Resting, connection.now());
        Arc::new(Self { connection, open: Mutex::default() })
    }

    pub fn begin<B>(self: &Arc<Self>, request: &Request<B>) -> Ticket {
        let headers = request.headers().iter().map(|(name, value)| HEADER_OVERHEAD + name.as_str().len() + value.len());
        let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
        let bytes = REQUEST_OVERHEAD + target + headers.sum::<usize>();
        let mut open = self.lock();
        let number = open.next_number;
        open.next_number += 1;
        open.bytes += bytes;
        open.requests.push_back(Line { number, since: self.connection.now(), phase: Phase::Receiving, bytes });
        self.publish(open);
        Ticket { ledger: self.clone(), number, must_finish: false.into() }
    }

    pub fn is_empty(&self) -> bool {
        self.lock().requests.is_empty()
    }

    fn publish(&self, open: MutexGuard<'_, Open>) {
        match open.requests.front() {
            Some(oldest) => self.connection.enter(oldest.phase, oldest.since),
            None => self.connection.enter(Phase::Resting, self.connection.now()),
        }
        let bytes = open.bytes;
        drop(open);
        self.connection.hold(bytes);
    }

    fn lock(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ticket {
    /// Says that `bytes` more of the body are in memory.
    pub fn received(&self, bytes: usize) {
        self.advance(Phase::Receiving, bytes);
    }

    /// Says that the request has arrived whole, and waits for the server.
    pub fn working(&self) {
        self.advance(Phase::Working, 0);
    }

    /// Has the request worked on to its end, even if its caller gives up.
    pub fn insist(&self) {
        self.must_finish.store(true, Relaxed);
    }

    pub(super) fn must_finish(&self) -> bool {
        self.must_finish.load(Relaxed)
    }

    /// Keeps the request in hand until `answer` has been written, which a peer can put off by not reading.
    pub(super) fn until_sent(self, answer: Vec<u8>) -> Bytes {
        // The socket's flush would end `Answering`, and says nothing about a stream that flow control holds back.
        self.advance(Phase::Receiving, answer.len());
        Bytes::from_owner(Unsent { answer, _ticket: self })
    }

    fn advance(&self, phase: Phase, bytes: usize) {
        let mut open = self.ledger.lock();
        let position = self.position(&open);
        let line = &mut open.requests[position];
        (line.phase, line.bytes) = (phase, line.bytes + bytes);
        open.bytes += bytes;
        self.ledger.publish(open);
    }

    fn position(&self, open: &Open) -> usize {
        open.requests.partition_point(|line| line.number < self.number)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut open = self.ledger.lock();
        let position = self.position(&open);
        open.bytes -= open.requests.remove(position).map_or(0, |line| line.bytes);
        self.ledger.publish(open);
    }
}

struct Unsent {
    answer: Vec<u8>,
    _ticket: Ticket,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}
