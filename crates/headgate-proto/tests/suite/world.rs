//! One client and its fleet, with a network and a clock that skip to the next event.

use std::collections::BTreeMap;
use std::iter;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use headgate_core::{ApiKey, Check, Decision, Entry, Limit, Operation, Quotas};
use headgate_proto::{Answer, Client, ClientConfig, Completion, Discovery, Error, Handle, MAX_DATAGRAM};

use crate::server::Server;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn key_with(quotas: Quotas) -> ApiKey {
    ApiKey::new(None, quotas, [7; 32]).unwrap()
}

pub fn address(member: usize) -> SocketAddr {
    ([127, 0, 0, 1], 7_600 + member as u16).into()
}

pub fn inline(limit: &str) -> Entry<'static> {
    Entry::inline(Limit::parse(limit).unwrap())
}

/// A check of a limit that no test exhausts, and that never refills.
pub fn counted() -> Check<'static> {
    Check::new(inline("window=1000000/d"))
}

/// The way between the client and one member.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub delay: Duration,
    pub jitter_ms: u64,
    pub loss: f64,
    pub duplication: f64,
}

impl Link {
    pub const DEAD: Self = Self { delay: ms(0), jitter_ms: 0, loss: 1.0, duplication: 0.0 };

    pub fn taking(millis: u64) -> Self {
        Self { delay: ms(millis), ..Self::default() }
    }
}

enum Packet {
    ToServer(usize, Vec<u8>),
    ToClient(Vec<u8>),
}

pub struct World {
    pub client: Client<()>,
    /// From the oldest to the youngest.
    pub servers: Vec<Server>,
    pub links: Vec<Link>,
    pub elapsed: Duration,
    /// Every datagram that the client has sent: when, to whom, and its bytes.
    pub sent: Vec<(Duration, usize, Vec<u8>)>,
    pub completions: Vec<Completion<()>>,
    pub random: fastrand::Rng,
    origin: Instant,
    packets: BTreeMap<(Duration, u64), Packet>,
    packet_count: u64,
}

impl World {
    pub fn new(members: usize) -> Self {
        Self::with(members, false, |_| {})
    }

    pub fn with(members: usize, is_shared: bool, configure: impl FnOnce(&mut ClientConfig)) -> Self {
        let list = Discovery::List((0..members).map(address).collect());
        let mut config = ClientConfig::new(key_with(Quotas::UNLIMITED), list);
        configure(&mut config);
        let (origin, store) = (Instant::now(), is_shared.then(Rc::default));
        let start = |member| Server::new(&config.key, Self::epoch() - ms(60_000 - member as u64), store.clone());
        Self {
            servers: (0..members).map(start).collect(),
            client: Client::new(origin, config).unwrap(),
            links: vec![Link::taking(1); members],
            elapsed: Duration::ZERO,
            sent: Vec::new(),
            completions: Vec::new(),
            random: fastrand::Rng::with_seed(0),
            origin,
            packets: BTreeMap::new(),
            packet_count: 0,
        }
    }

    fn epoch() -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(1_800_000_000)
    }

    pub fn now(&self) -> Instant {
        self.origin + self.elapsed
    }

    pub fn wall(&self) -> SystemTime {
        Self::epoch() + self.elapsed
    }

    pub fn try_start(&mut self, operation: Operation, check: &Check<'_>) -> Result<Handle, Error> {
        self.client.start(self.now(), self.wall(), operation, check, ())
    }

    pub fn start(&mut self, check: &Check<'_>) -> Handle {
        self.try_start(Operation::Check, check).unwrap()
    }

    /// What the client wants sent, kept from the network.
    pub fn intercept(&mut self) -> Vec<(usize, Vec<u8>)> {
        let mut buffer = [0; MAX_DATAGRAM];
        let next = || {
            let transmit = self.client.poll_transmit(&mut buffer)?;
            Some((usize::from(transmit.to.port() - address(0).port()), buffer[..transmit.length].to_vec()))
        };
        iter::from_fn(next).collect()
    }

    /// Hands `datagram` to a member now, and gives its replies.
    pub fn deliver(&mut self, member: usize, datagram: &[u8]) -> Result<Vec<Vec<u8>>, headgate_proto::Dropped> {
        let wall = self.wall();
        self.servers[member].receive(wall, datagram)
    }

    /// Runs a request to its end, and says how long it took.
    pub fn ask(&mut self, operation: Operation, check: &Check<'_>) -> (Result<Answer, Error>, Duration) {
        let (began, handle) = (self.elapsed, self.try_start(operation, check).unwrap());
        while self.client.deadline(handle).is_some() {
            self.step(Duration::MAX);
        }
        let position = self.completions.iter().position(|completion| completion.handle == handle).unwrap();
        (self.completions.remove(position).result, self.elapsed - began)
    }

    pub fn check(&mut self, check: &Check<'_>) -> (Decision, Duration) {
        let (answer, took) = self.ask(Operation::Check, check);
        (answer.unwrap().decision().unwrap().clone(), took)
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.elapsed + span;
        while self.step(end) {}
        self.elapsed = end;
    }

    /// How much of the first limit of `check` each member has counted.
    pub fn used(&self, check: &Check<'_>) -> Vec<u64> {
        let peek = |server: &Server| server.decide(self.wall(), Operation::Peek, check).unwrap().limits()[0].used();
        self.servers.iter().map(peek).collect()
    }

    /// Handles the next event, if there is one by `end`.
    fn step(&mut self, end: Duration) -> bool {
        self.end_turn();
        let timer = self.client.poll_timeout().map(|deadline| deadline - self.origin);
        let arrival = self.packets.keys().next().map(|(at, _)| *at);
        let Some(next) = timer.into_iter().chain(arrival).min().filter(|next| *next <= end) else { return false };
        self.elapsed = self.elapsed.max(next);
        match arrival.filter(|at| *at == next).and_then(|_| self.packets.pop_first()) {
            None => self.client.handle_timeout(self.now()),
            Some((_, Packet::ToClient(mut bytes))) => self.client.handle_datagram(self.now(), &mut bytes).unwrap(),
            Some((_, Packet::ToServer(member, bytes))) => {
                for reply in self.deliver(member, &bytes).unwrap_or_default() {
                    self.carry(member, || Packet::ToClient(reply.clone()));
                }
            }
        }
        self.end_turn();
        true
    }

    fn end_turn(&mut self) {
        self.completions.extend(iter::from_fn(|| self.client.poll_completion()));
        for (member, bytes) in self.intercept() {
            self.carry(member, || Packet::ToServer(member, bytes.clone()));
            self.sent.push((self.elapsed, member, bytes));
        }
    }

    fn carry(&mut self, member: usize, packet: impl Fn() -> Packet) {
        let link = self.links[member];
        for _ in 0..1 + usize::from(self.random.f64() < link.duplication) {
            if self.random.f64() >= link.loss {
                let at = self.elapsed + link.delay + ms(self.random.u64(..=link.jitter_ms));
                self.packet_count += 1;
                self.packets.insert((at, self.packet_count), packet());
            }
        }
    }
}
