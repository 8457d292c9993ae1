//! The header of a datagram, its subkeys, and sealing and opening it.

use headgate_core::time::Micros;
use headgate_core::{KeyId, Verifier};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SecureRandom, SystemRandom};

use super::bytes::{Reader, flag};
use crate::{Dropped, Error, ErrorKind};

/// The most bytes in a datagram. Receive into a buffer that is longer, so that an oversized one shows as such.
pub const MAX_DATAGRAM: usize = 1_200;
/// Room for one datagram to send.
pub type Datagram = [u8; MAX_DATAGRAM];

const VERSION: u8 = 1;
const REQUESTS: u8 = 0;
const REPLIES: u8 = 1;
const TAG: usize = 16;
const CHANGE_PORT: u8 = 1;

/// The random name of a client instance, or of one server's session with it.
pub(crate) type Name = [u8; 16];

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::new(ErrorKind::Io, "the system gave no random bytes"))?;
    Ok(bytes)
}

/// The key of one sender. No two datagrams may be sealed under it with one counter.
pub(crate) struct Subkey(LessSafeKey);

impl Subkey {
    pub fn for_requests(verifier: &Verifier, instance: &Name) -> Self {
        Self::derive(verifier, &[b"requests", instance])
    }

    pub fn for_replies(verifier: &Verifier, instance: &Name, session: &Name) -> Self {
        Self::derive(verifier, &[b"replies", instance, session])
    }

    fn derive(verifier: &Verifier, info: &[&[u8]]) -> Self {
        let secret = Salt::new(HKDF_SHA256, b"headgate udp 1").extract(verifier.reveal());
        let material = secret.expand(info, &AES_256_GCM).expect("one block is within what HKDF gives");
        Self(LessSafeKey::new(UnboundKey::from(material)))
    }

    /// Seals the first `length` bytes of `datagram`, of which `clear` stay readable, and gives its new length.
    fn seal(&self, counter: u64, datagram: &mut Datagram, clear: usize, length: usize) -> usize {
        let (header, body) = datagram[..length].split_at_mut(clear);
        let tag = self.0.seal_in_place_separate_tag(nonce(counter), Aad::from(header), body);
        datagram[length..length + TAG].copy_from_slice(tag.expect("a datagram is short enough to seal").as_ref());
        length + TAG
    }

    fn open<'a>(&self, counter: u64, datagram: &'a mut [u8], clear: usize) -> Result<Reader<'a>, Dropped> {
        let (header, body) = datagram.split_at_mut(clear);
        let body = self.0.open_in_place(nonce(counter), Aad::from(header), body).map_err(|_| Dropped::Unauthentic)?;
        Ok(Reader(body))
    }
}

fn nonce(counter: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter.to_be_bytes());
    Nonce::assume_unique_for_key(nonce)
}

/// The id of the key that a client's datagram claims to be sealed under. Anybody can make that claim.
pub fn key_id(datagram: &[u8]) -> Result<KeyId, Dropped> {
    RequestHeader::read(datagram).map(|header| header.key)
}

/// What is readable of a client's datagram.
#[derive(Clone, Copy)]
pub(crate) struct RequestHeader {
    pub key: KeyId,
    pub instance: Name,
    pub counter: u64,
}

impl RequestHeader {
    const CLEAR: usize = 34;
    const FRAMES: usize = Self::CLEAR + 4;
    /// The bytes that are left for requests.
    pub const ROOM: usize = MAX_DATAGRAM - Self::FRAMES - TAG;

    pub fn read(datagram: &[u8]) -> Result<Self, Dropped> {
        read_header(datagram, REQUESTS, Self::FRAMES, |reader| {
            Some(Self { key: KeyId(*reader.array()?), instance: *reader.array()?, counter: reader.u64()? })
        })
    }

    /// Where the requests go before [`seal`](Self::seal).
    pub fn room(datagram: &mut Datagram) -> &mut [u8] {
        &mut datagram[Self::FRAMES..][..Self::ROOM]
    }

    pub fn seal(&self, subkey: &Subkey, member: u32, datagram: &mut Datagram, filled: usize) -> usize {
        let counter = self.counter.to_be_bytes();
        write_fields(datagram, [&[VERSION, REQUESTS], &self.key.0, &self.instance, &counter, &member.to_be_bytes()]);
        subkey.seal(self.counter, datagram, Self::CLEAR, Self::FRAMES + filled)
    }

    /// Gives the client's number for this member, and the requests.
    pub fn open<'a>(&self, subkey: &Subkey, datagram: &'a mut [u8]) -> Result<(u32, Reader<'a>), Dropped> {
        let mut reader = subkey.open(self.counter, datagram, Self::CLEAR)?;
        Ok((reader.u32().ok_or(Dropped::Malformed)?, reader))
    }
}

/// What is readable of a server's datagram.
#[derive(Clone, Copy)]
pub(crate) struct ReplyHeader {
    pub session: Name,
    pub counter: u64,
}

/// What a server says under seal, ahead of its answers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Preamble {
    /// The client's number for the member, so that a reply counts for no other, whatever address it comes from.
    pub member: u32,
    /// The counter of the datagram that is answered, so that an old reply is no sign of life.
    pub echo: u64,
    pub started_at: Micros,
    pub change_port: bool,
}

impl ReplyHeader {
    const CLEAR: usize = 26;
    const FRAMES: usize = Self::CLEAR + 21;
    /// The bytes that are left for answers.
    pub const ROOM: usize = MAX_DATAGRAM - Self::FRAMES - TAG;

    pub fn read(datagram: &[u8]) -> Result<Self, Dropped> {
        read_header(datagram, REPLIES, Self::FRAMES, |reader| {
            Some(Self { session: *reader.array()?, counter: reader.u64()? })
        })
    }

    pub fn seal(&self, subkey: &Subkey, preamble: &Preamble, answers: &[u8], datagram: &mut Datagram) -> usize {
        let [counter, echo, started_at] = [self.counter, preamble.echo, preamble.started_at].map(u64::to_be_bytes);
        let (member, flags) = (preamble.member.to_be_bytes(), [flag(preamble.change_port, CHANGE_PORT)]);
        let kind = [VERSION, REPLIES];
        write_fields(datagram, [&kind, &self.session, &counter, &member, &echo, &started_at, &flags, answers]);
        subkey.seal(self.counter, datagram, Self::CLEAR, Self::FRAMES + answers.len())
    }

    pub fn open<'a>(&self, subkey: &Subkey, datagram: &'a mut [u8]) -> Result<(Preamble, Reader<'a>), Dropped> {
        let mut reader = subkey.open(self.counter, datagram, Self::CLEAR)?;
        let mut read = || {
            let (member, echo, started_at) = (reader.u32()?, reader.u64()?, reader.u64()?);
            Some(Preamble { member, echo, started_at, change_port: reader.u8()? & CHANGE_PORT != 0 })
        };
        Ok((read().ok_or(Dropped::Malformed)?, reader))
    }
}

fn read_header<H>(
    datagram: &[u8],
    direction: u8,
    frames_at: usize,
    read: impl FnOnce(&mut Reader<'_>) -> Option<H>,
) -> Result<H, Dropped> {
    match datagram {
        _ if datagram.len() > MAX_DATAGRAM => Err(Dropped::Oversized),
        [version, ..] if *version != VERSION => Err(Dropped::Version),
        [_, kind, fields @ ..] if *kind == direction && datagram.len() > frames_at + TAG => {
            read(&mut Reader(fields)).ok_or(Dropped::Malformed)
        }
        _ => Err(Dropped::Malformed),
    }
}

#[inline]
fn write_fields<const N: usize>(datagram: &mut Datagram, fields: [&[u8]; N]) {
    let mut at = 0;
    for field in fields {
        datagram[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
}
