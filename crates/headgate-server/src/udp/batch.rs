//! The datagrams of one read, whose requests go to the store together.

use std::time::SystemTime;
use std::{mem, slice};

use headgate::{Check, Credential, Decision, Denied, Error, Operation};
use headgate_proto::{Fault, Replies, Ticket};

use super::drops::Cause;
use super::lane::Lane;
use super::socket::{Packet, Route, Socket};
use crate::api::store_failed;

/// It is used again and again, so that its vectors are allocated once.
pub struct Batch {
    pub arrivals: Vec<Packet>,
    /// For each arrival, the credential that it claims, or `None` if it is not to be answered here.
    pub credentials: Vec<Option<Credential>>,
    /// Only its room is kept: requests borrow from the arrivals.
    requests: Vec<(Operation, Check<'static>)>,
    /// For each request, its place in `replies`.
    tickets: Vec<(usize, Ticket)>,
    replies: Vec<(Route, Replies)>,
    departures: Vec<Packet>,
}

impl Batch {
    pub fn new(datagrams: usize) -> Self {
        Self {
            arrivals: vec![Packet::default(); datagrams],
            credentials: Vec::new(),
            requests: Vec::new(),
            tickets: Vec::new(),
            replies: Vec::new(),
            departures: vec![Packet::default(); datagrams],
        }
    }

    pub async fn answer(&mut self, lane: &Lane) {
        let (service, now) = (&*lane.service, SystemTime::now());
        let mut requests = emptied(mem::take(&mut self.requests));
        for (packet, credential) in self.arrivals.iter_mut().zip(&self.credentials) {
            let Some(credential) = credential else { continue };
            let Some((key, verifier)) = credential.key().zip(credential.verifier()) else { continue };
            let route = packet.route;
            let (fresh, replies) = match service.responder.open(now, verifier, &key.quotas, packet.datagram_mut()) {
                Ok(opened) => opened,
                Err(dropped) => {
                    service.drops.note(Cause::Protocol(dropped), Some(key.id), route.peer());
                    continue;
                }
            };
            let place = self.replies.len();
            let (_, replies) = self.replies.push_mut((route, replies));
            if lane.load.note(route.peer().port(), fresh.len()) {
                replies.ask_to_change_port();
            }
            for request in fresh {
                let (operation, check) = requests.push_mut((request.operation(), Check::default()));
                let admitted = match request.read_into(credential.default_tenant(), check) {
                    Ok(()) => service.keys.authorize(credential, *operation, slice::from_mut(check)).await,
                    Err(invalid) => Err(invalid.into()),
                };
                match admitted {
                    Ok(()) => self.tickets.push((place, request.ticket())),
                    Err(denied) => {
                        requests.pop();
                        replies.failed(request.ticket(), fault_of(&denied), denied);
                    }
                }
            }
        }

        let (tickets, replies) = (&self.tickets, &mut self.replies);
        let write = |position: usize, result: Result<Option<&Decision>, Error>| {
            let (place, ticket) = tickets[position];
            let (_, replies) = &mut replies[place];
            match result {
                Ok(Some(decision)) => replies.decided(ticket, decision),
                Ok(None) => replies.done(ticket),
                Err(Error::Invalid(invalid)) => replies.failed(ticket, Fault::Invalid, invalid),
                Err(error) => replies.failed(ticket, Fault::Unavailable, store_failed(&error)),
            }
        };
        service.limiter.perform_each(&requests, write).await;
        self.requests = emptied(requests);
        self.send(&lane.socket);
        self.credentials.clear();
        self.tickets.clear();
        self.replies.clear();
    }

    fn send(&mut self, socket: &Socket) {
        let mut filled = 0;
        for (route, replies) in &mut self.replies {
            while self.departures[filled].fill(route, |datagram| replies.poll_transmit(datagram)) {
                filled += 1;
                if filled == self.departures.len() {
                    socket.send(&self.departures[..mem::take(&mut filled)]);
                }
            }
        }
        socket.send(&self.departures[..filled]);
    }
}

fn fault_of(denied: &Denied) -> Fault {
    match denied {
        Denied::Invalid(_) => Fault::Invalid,
        Denied::Unverifiable => Fault::Unavailable,
        _ => Fault::Forbidden,
    }
}

/// The same allocation under another lifetime, since collecting a vector's own iterator reuses it.
fn emptied<'a>(mut requests: Vec<(Operation, Check<'_>)>) -> Vec<(Operation, Check<'a>)> {
    requests.clear();
    requests.into_iter().map(|_| unreachable!("it is empty")).collect()
}
