//! How the ranks come by their id.
//!
//! At a meeting point the first rank listens. Each other one sends a line with its job, rank and size, and gets the id or
//! the reason why not. That is before NCCL starts, which no rank can finish without the first, so the port is free again
//! before the next communicator needs it.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::ops::Range;
use std::time::Duration;

use super::Id;
use super::api::Api;
use super::launcher::RENDEZVOUS;
use crate::error::{Error, ErrorKind, Result};
use crate::exit;

/// Below those that the system hands out, and torchrun's usual ones.
const PORTS: Range<u16> = 20_000..29_000;
const PAUSE: Duration = Duration::from_millis(5);
const CONNECT: Duration = Duration::from_secs(1);
/// The longest message, and how many callers that have not finished theirs are kept.
const MESSAGE_BYTES: usize = 1024;
const UNHEARD: usize = 256;
/// How many missing ranks an error lists.
const LISTED: usize = 8;

const HELLO: &str = "cutask-rank";
const ID: &[u8] = b"cutask-id ";
const REFUSAL: &[u8] = b"cutask-no ";

/// Fails, with the reason that it is given, when the time is over.
pub(super) type GoOn<'a> = &'a dyn Fn(&dyn Fn() -> String) -> Result<()>;

#[derive(Clone, Debug)]
pub(super) enum Meeting {
    Given(Id),
    /// The rank is alone, or `NCCL_COMM_ID` gives all the same id.
    ByNccl,
    At(Point),
}

#[derive(Clone, Debug)]
pub(super) struct Point {
    host: String,
    port: u16,
    /// Keeps jobs apart that have come by the same port.
    job: u64,
}

impl Meeting {
    /// Blocks.
    pub fn id(&self, api: &Api, (rank, size): (usize, usize), go_on: GoOn<'_>) -> Result<Id> {
        match self {
            Self::Given(id) => Ok(*id),
            Self::ByNccl => Id::make(api),
            Self::At(point) if rank == 0 => {
                let (listener, id) = (point.listen()?, Id::make(api)?);
                exit::unguarded(|| point.hand_out(&listener, id, size, go_on)).map(|()| id)
            }
            Self::At(point) => exit::unguarded(|| point.fetch((rank, size), go_on)),
        }
    }
}

impl Point {
    pub fn parse(text: &str) -> Result<Self> {
        let parts = text
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
        let (host, port) = parts.filter(|&(host, port)| !host.is_empty() && port != 0).ok_or_else(|| {
            Error::invalid(format!(
                "{RENDEZVOUS} is {text:?}; set it to a host:port of the first rank's machine"
            ))
        })?;
        Ok(Self { host: host.into(), port, job: 0 })
    }

    /// Its port follows from the job's name, and is not `taken`.
    pub fn of_job(host: String, name: &str, taken: Option<u16>) -> Self {
        // It has to be the same in every build.
        let job = name.bytes().fold(0u64, |hash, byte| hash.wrapping_mul(131).wrapping_add(byte.into()));
        let port = PORTS.start + (job % PORTS.len() as u64) as u16;
        Self { host, port: port + u16::from(Some(port) == taken), job }
    }

    fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let found = (&self.host[..], self.port).to_socket_addrs();
        found.map(Vec::from_iter).map_err(|error| self.unusable("find", &error))
    }

    fn unusable(&self, what: &str, error: &io::Error) -> Error {
        let advice =
            format!("set {RENDEZVOUS} to a free host:port of the first rank's machine, on every rank");
        Error::new(
            ErrorKind::Unavailable,
            format!("cannot {what} the meeting point {self} ({error}); {advice}"),
        )
    }

    fn listen(&self) -> Result<TcpListener> {
        // A machine often knows its own name as a loopback address, where others could not reach it.
        let is_exact = self.host == "localhost" || self.host.parse::<IpAddr>().is_ok();
        let any = |it: SocketAddr| {
            if it.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
        };
        let mut addresses = self.addresses()?;
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let first =
            addresses.first().map(|&it| if is_exact { it } else { SocketAddr::new(any(it), self.port) });
        let listener =
            TcpListener::bind(first.as_slice()).and_then(|it| it.set_nonblocking(true).map(|()| it));
        listener.map_err(|error| self.unusable("listen at", &error))
    }

    fn hand_out(&self, listener: &TcpListener, id: Id, size: usize, go_on: GoOn<'_>) -> Result<()> {
        let (mut served, mut callers) = (BTreeSet::from([0]), Vec::new());
        while served.len() < size {
            go_on(&|| {
                let missing = Vec::from_iter((0..size).filter(|rank| !served.contains(rank)).take(LISTED));
                format!(
                    "{} never came to {self}, among them {missing:?}; see that all have started",
                    size - served.len()
                )
            })?;
            std::thread::sleep(PAUSE);
            callers.drain(..callers.len().saturating_sub(UNHEARD / 2));
            let new = listener.incoming().map_while(io::Result::ok).take(UNHEARD / 2);
            callers.extend(new.filter(|it| it.set_nonblocking(true).is_ok()).map(|it| (it, Vec::new())));
            let done = |(stream, heard): &mut (TcpStream, Vec<u8>)| {
                listen_to(stream, heard) || heard.ends_with(b"\n")
            };
            for (mut stream, heard) in Vec::from_iter(callers.extract_if(.., done)) {
                let Some((job, rank, theirs)) = parse_hello(&heard) else { continue };
                let refusal = match rank {
                    _ if job != self.job => format!("another job meets at {self}; set {RENDEZVOUS}"),
                    _ if theirs != size || rank >= size => {
                        format!("rank {rank} has the size {theirs}, and rank 0 has {size}; give all the same")
                    }
                    _ if served.contains(&rank) => {
                        format!("two processes have the rank {rank}; give each its own")
                    }
                    _ => {
                        served.extend(stream.write_all(&[ID, &id.to_bytes()].concat()).ok().map(|()| rank));
                        continue;
                    }
                };
                let _ = stream.write_all(&[REFUSAL, refusal.as_bytes()].concat());
                if job == self.job {
                    return Err(Error::invalid(refusal));
                }
            }
        }
        Ok(())
    }

    fn fetch(&self, (rank, size): (usize, usize), go_on: GoOn<'_>) -> Result<Id> {
        let (addresses, hello) = (self.addresses()?, format!("{HELLO} {} {rank} {size}\n", self.job));
        let silent =
            || format!("rank 0 does not answer at {self}; see that it has started and can be reached");
        let call = |address: &SocketAddr| {
            let mut stream = TcpStream::connect_timeout(address, CONNECT).ok()?;
            stream
                .write_all(hello.as_bytes())
                .and_then(|()| stream.set_nonblocking(true))
                .ok()
                .map(|()| stream)
        };
        loop {
            let (mut stream, mut heard) = (addresses.iter().find_map(call), Vec::new());
            while stream.as_mut().is_some_and(|stream| !listen_to(stream, &mut heard)) {
                go_on(&silent)?;
                std::thread::sleep(PAUSE);
            }
            if let Some(id) = heard.strip_prefix(ID).and_then(|it| it.try_into().ok()) {
                return Ok(Id::from_bytes(id));
            } else if let Some(why) = heard.strip_prefix(REFUSAL) {
                return Err(Error::invalid(String::from_utf8_lossy(why)));
            } else if !heard.is_empty() {
                return Err(self.unusable("use", &io::Error::other("another program listens there")));
            }
            go_on(&silent)?;
            std::thread::sleep(10 * PAUSE);
        }
    }
}

/// Adds what has arrived, and says whether that is all.
fn listen_to(stream: &mut TcpStream, heard: &mut Vec<u8>) -> bool {
    let read = stream.take((MESSAGE_BYTES - heard.len()) as u64).read_to_end(heard);
    !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// The job, the rank and the size.
fn parse_hello(line: &[u8]) -> Option<(u64, usize, usize)> {
    let mut words = str::from_utf8(line).ok()?.strip_prefix(HELLO)?.strip_suffix('\n')?.split_whitespace();
    Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?, words.next()?.parse().ok()?))
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
