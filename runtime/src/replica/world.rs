//! Replicas in several processes, through MPI.
//!
//! One thread makes every MPI call of the process, so any library that allows threads at all will do. It polls
//! only while something is being sent or awaited.

use std::fmt;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};
use rustc_hash::{FxHashMap, FxHashSet};

use super::hub::{Line, Peers};
use super::mailbox::{Mailbox, Parcel, Report};
use crate::{Result, error};

/// MPI counts in 32 bits, so a longer body goes in several messages.
const MOST_BYTES: usize = 1 << 30;
/// How long after the last message the thread polls without a pause.
const EAGER: Duration = Duration::from_millis(2);
const PAUSE: Duration = Duration::from_micros(100);

/// The processes that `mpirun` started. Give it to [`Options::world`](crate::Options::world).
///
/// Every rank must make the same sessions in the same order. When the last clone and the last session are dropped,
/// it waits for the other ranks to do likewise, and ends MPI.
#[derive(Clone)]
pub struct World(Arc<Office>);

struct Office {
    rank: usize,
    ranks: usize,
    orders: Sender<Order>,
    /// How many sessions have been opened.
    sessions: Mutex<u64>,
    clerk: Option<JoinHandle<()>>,
}

impl World {
    /// Starts MPI, which a process can do only once. Without `mpirun`, the world is this process alone.
    ///
    /// It is an error if the library does not grant `MPI_THREAD_FUNNELED`.
    pub fn join() -> Result<Self> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock();
        let ((orders, inbox), (started, start)) = (mpsc::channel(), mpsc::channel());
        let serve = move || {
            let Some((universe, granted)) = mpi::initialize_with_threading(Threading::Funneled) else {
                return;
            };
            if let Err(error) = check_threading(granted) {
                drop(universe);
                started.send(Err(error)).ok();
                return;
            }
            // A communicator of our own keeps these messages apart from any that the program sends.
            let communicator = universe.world().duplicate();
            started.send(Ok((communicator.rank() as usize, communicator.size() as usize))).ok();
            Clerk { communicator, inbox, sorter: Sorter::default(), listeners: 0 }.serve();
        };
        let clerk = thread::Builder::new().name("opweave-mpi".to_owned()).spawn(serve)?;
        let (rank, ranks) = start.recv().map_err(|_| {
            error!(Unsupported: "MPI has been started before in this process")
                .with_help("call `World::join` once, and clone the result")
        })??;
        Ok(Self(Arc::new(Office { rank, ranks, orders, sessions: Mutex::new(0), clerk: Some(clerk) })))
    }

    /// The number of this process.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many processes there are.
    pub fn size(&self) -> usize {
        self.0.ranks
    }

    /// The peers of the next session.
    pub(crate) fn open(&self) -> Peers {
        let mut sessions = self.0.sessions.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        *sessions += 1;
        let (line, (reply, mailbox)) =
            (SessionLine { world: self.clone(), session: *sessions }, mpsc::channel());
        line.order(Order::Open(line.session, reply));
        let mailbox = mailbox.recv().unwrap_or_default();
        Peers { rank: self.rank(), ranks: self.size(), mailbox, line: Some(Arc::new(line)) }
    }
}

/// A library may grant less than it was asked for. At the lowest level, the process may have no second thread.
fn check_threading(granted: Threading) -> Result<()> {
    if granted == Threading::Single {
        let error =
            error!(Unsupported: "the MPI library grants only MPI_THREAD_SINGLE, but opweave uses threads");
        return Err(error.with_help("use a build of MPI that supports MPI_THREAD_FUNNELED"));
    }
    Ok(())
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(rank {} of {})", self.rank(), self.size())
    }
}

impl Drop for Office {
    fn drop(&mut self) {
        self.orders.send(Order::Leave).ok();
        self.clerk.take().map(JoinHandle::join);
    }
}

/// What precedes each body.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Header {
    kind: u64,
    session: u64,
    from: u64,
    to: u64,
    label: u64,
    len: u64,
}

impl Header {
    const PARCEL: u64 = 0;
    const SUCCESS: u64 = 1;
    const FAILURE: u64 = 2;
    /// The sender has closed the session.
    const CLOSED: u64 = 3;
    /// The sender will send nothing more.
    const LEFT: u64 = 4;
}

enum Order {
    Open(u64, Sender<Arc<Mailbox>>),
    Close(u64),
    Send(Letter),
    /// One more, or one fewer, is waiting for mail.
    Listen(isize),
    Leave,
}

struct Letter {
    rank: usize,
    header: Header,
    body: Body,
}

enum Body {
    Parcel(Parcel),
    Bytes(Vec<u8>),
}

impl Body {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Parcel(parcel) => parcel.bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

struct SessionLine {
    world: World,
    session: u64,
}

impl SessionLine {
    fn order(&self, order: Order) {
        // The thread outlives every line, since each holds the world.
        self.world.0.orders.send(order).ok();
    }

    fn post(&self, rank: usize, header: Header, body: Body) {
        let header = Header { session: self.session, len: body.bytes().len() as u64, ..header };
        self.order(Order::Send(Letter { rank, header, body }));
    }
}

impl Line for SessionLine {
    fn send(&self, rank: usize, from: usize, to: usize, parcel: Parcel) {
        let (from, to, label) = (from as u64, to as u64, parcel.label);
        self.post(
            rank,
            Header { kind: Header::PARCEL, from, to, label, ..Header::default() },
            Body::Parcel(parcel),
        );
    }

    fn report(&self, rank: usize, report: &Report) {
        let (kind, bytes) = match &report.outcome {
            Ok(shared) => (Header::SUCCESS, shared.clone()),
            Err(fault) => (Header::FAILURE, fault.clone().into_bytes()),
        };
        self.post(rank, Header { kind, label: report.label, ..Header::default() }, Body::Bytes(bytes));
    }

    fn listen(&self, work: &mut dyn FnMut()) {
        self.order(Order::Listen(1));
        work();
        self.order(Order::Listen(-1));
    }
}

impl Drop for SessionLine {
    fn drop(&mut self) {
        self.order(Order::Close(self.session));
    }
}

/// The thread that calls MPI.
struct Clerk {
    communicator: SimpleCommunicator,
    inbox: Receiver<Order>,
    sorter: Sorter,
    listeners: isize,
}

impl Clerk {
    fn serve(mut self) {
        let mut last_news = Instant::now();
        loop {
            let order = match self.listeners {
                0 => self.inbox.recv().map_err(RecvTimeoutError::from),
                _ => {
                    self.inbox.recv_timeout(if last_news.elapsed() < EAGER { Duration::ZERO } else { PAUSE })
                }
            };
            let has_news = order.is_ok();
            match order {
                Ok(Order::Open(session, reply)) => _ = reply.send(self.sorter.open(session)),
                Ok(Order::Close(session)) => {
                    self.sorter.mailboxes.remove(&session);
                    self.tell_all(Header { kind: Header::CLOSED, session, ..Header::default() });
                }
                Ok(Order::Send(letter)) => self.deliver(&letter),
                Ok(Order::Listen(change)) => self.listeners += change,
                Ok(Order::Leave) | Err(RecvTimeoutError::Disconnected) => return self.leave(),
                Err(RecvTimeoutError::Timeout) => thread::yield_now(),
            }
            if self.sorter.fetch(&self.communicator) || has_news {
                last_news = Instant::now();
            }
        }
    }

    /// Goes on taking mail until every rank has left, so that none is stuck in a send.
    fn leave(mut self) {
        self.tell_all(Header { kind: Header::LEFT, ..Header::default() });
        while self.sorter.left.len() + 1 < self.communicator.size() as usize {
            if !self.sorter.fetch(&self.communicator) {
                thread::sleep(EAGER);
            }
        }
    }

    fn tell_all(&mut self, header: Header) {
        let own = self.communicator.rank() as usize;
        for rank in (0..self.communicator.size() as usize).filter(|&rank| rank != own) {
            self.deliver(&Letter { rank, header, body: Body::Bytes(Vec::new()) });
        }
    }

    /// Takes mail meanwhile, since the receiver may itself be sending to this rank.
    fn deliver(&mut self, Letter { rank, header, body }: &Letter) {
        let (receiver, since) = (self.communicator.process_at_rank(*rank as i32), Instant::now());
        mpi::request::scope(|scope| {
            let messages = std::iter::once(bytemuck::bytes_of(header)).chain(body.bytes().chunks(MOST_BYTES));
            for mut request in messages.map(|bytes| receiver.immediate_send(scope, bytes)).collect::<Vec<_>>()
            {
                while let Err(pending) = request.test() {
                    request = pending;
                    if !self.sorter.fetch(&self.communicator) {
                        if since.elapsed() < EAGER { thread::yield_now() } else { thread::sleep(PAUSE) }
                    }
                }
            }
        });
    }
}

/// Puts what arrives in the mailbox of its session.
#[derive(Default)]
struct Sorter {
    /// Those of the open sessions, and of sessions that another rank has opened first.
    mailboxes: FxHashMap<u64, Arc<Mailbox>>,
    last_opened: u64,
    left: FxHashSet<usize>,
}

impl Sorter {
    fn open(&mut self, session: u64) -> Arc<Mailbox> {
        self.last_opened = session;
        let mailbox = self.mailboxes.entry(session).or_default();
        mailbox.post(|mail| mail.gone.extend(&self.left));
        mailbox.clone()
    }

    /// Takes one letter, if any has come.
    fn fetch(&mut self, communicator: &SimpleCommunicator) -> bool {
        let Some((message, status)) = communicator.any_process().immediate_matched_probe() else {
            return false;
        };
        let (mut header, sender) = (Header::default(), communicator.process_at_rank(status.source_rank()));
        message.matched_receive_into(bytemuck::bytes_of_mut(&mut header));
        let rank = status.source_rank() as usize;
        if header.kind == Header::LEFT {
            self.left.insert(rank);
            self.mailboxes.values().for_each(|mailbox| mailbox.post(|mail| _ = mail.gone.insert(rank)));
            return true;
        }
        let is_closed = header.session <= self.last_opened && !self.mailboxes.contains_key(&header.session);
        let mailbox = if is_closed {
            Arc::default()
        } else {
            self.mailboxes.entry(header.session).or_default().clone()
        };
        let mut parcel = mailbox.lock().spare.pop().unwrap_or_default();
        parcel.label = header.label;
        let Ok(body) = parcel.resize(header.len as usize) else {
            // A message cannot be refused, and those behind it cannot be reached.
            eprintln!("error: there is no memory for a message of {} bytes from rank {rank}", header.len);
            communicator.abort(1)
        };
        body.chunks_mut(MOST_BYTES).for_each(|part| _ = sender.receive_into(part));
        mailbox.post(|mail| {
            let outcome = match header.kind {
                Header::PARCEL => {
                    let pair = (header.from as usize, header.to as usize);
                    return mail.parcels.entry(pair).or_default().push_back(parcel);
                }
                Header::SUCCESS => Ok(parcel.bytes().to_vec()),
                Header::FAILURE => Err(String::from_utf8_lossy(parcel.bytes()).into_owned()),
                _ => return mail.gone.extend([rank]),
            };
            mail.reports.entry(rank).or_default().push_back(Report { label: header.label, outcome });
        });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_allows_no_threads_is_refused() {
        assert!(check_threading(Threading::Single).unwrap_err().message().contains("MPI_THREAD_SINGLE"));
        for granted in [Threading::Funneled, Threading::Serialized, Threading::Multiple] {
            assert!(check_threading(granted).is_ok());
        }
    }
}
