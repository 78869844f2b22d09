//! Joins the replicas of a session, in this process and in others.
//!
//! Sending never blocks, and a replica stops waiting once its sender can no longer send, so a failure or a
//! difference between replicas is an error and not a hang. Processes *meet* before and after each run. Mail from one
//! process keeps its order, so all its parcels are here once its report is.

use std::ops::Range;
use std::sync::Arc;

use super::mailbox::{Mail, Mailbox, Parcel, Report};
use crate::watch::Watch;
use crate::{Error, Result, error};

/// The way to the other processes of one session. What they send arrives in its mailbox.
pub(super) trait Line: Send + Sync {
    fn send(&self, rank: usize, from: usize, to: usize, parcel: Parcel);
    fn report(&self, rank: usize, report: &Report);
    /// Has mail fetched for the length of `work`.
    fn listen(&self, work: &mut dyn FnMut());
}

/// The processes that a session runs in.
pub(crate) struct Peers {
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) line: Option<Arc<dyn Line>>,
}

impl Peers {
    /// This process alone.
    pub(crate) fn none() -> Self {
        Self { rank: 0, ranks: 1, mailbox: Arc::default(), line: None }
    }
}

pub(crate) struct Hub {
    peers: Peers,
    /// The replicas in each process.
    per_rank: usize,
}

impl Hub {
    pub(crate) fn new(peers: Peers, per_rank: usize) -> Self {
        Self { peers, per_rank }
    }

    /// The replicas in all processes.
    pub(crate) fn count(&self) -> usize {
        self.per_rank.saturating_mul(self.peers.ranks)
    }

    pub(crate) fn rank(&self) -> usize {
        self.peers.rank
    }

    pub(crate) fn ranks(&self) -> usize {
        self.peers.ranks
    }

    pub(crate) fn replicas_of(&self, rank: usize) -> Range<usize> {
        rank * self.per_rank..(rank + 1) * self.per_rank
    }

    /// The replicas in this process.
    pub(crate) fn local(&self) -> Range<usize> {
        self.replicas_of(self.rank())
    }

    pub(crate) fn send(&self, from: usize, to: usize, label: u64, bytes: &[u8]) -> Result<()> {
        let mut parcel = self.peers.mailbox.lock().spare.pop().unwrap_or_default();
        parcel.label = label;
        parcel.resize(bytes.len())?.copy_from_slice(bytes);
        match self.peers.line.as_ref().filter(|_| !self.local().contains(&to)) {
            Some(line) => line.send(to / self.per_rank, from, to, parcel),
            None => {
                self.peers.mailbox.post(|mail| mail.parcels.entry((from, to)).or_default().push_back(parcel))
            }
        }
        Ok(())
    }

    /// The next parcel from one replica to another, which must have this label and length.
    pub(crate) fn receive(&self, from: usize, to: usize, label: u64, len: usize) -> Result<Parcel> {
        let (watch, mut received) = (Watch::current(), None);
        let take = |mail: &mut Mail| {
            let parcel = mail.parcels.get_mut(&(from, to)).and_then(|queue| queue.pop_front());
            mail.waiting.insert(to, from);
            let taken = parcel.map(Ok).or_else(|| self.hopeless(mail, from, to).map(Err));
            taken.inspect(|_| _ = mail.waiting.remove(&to))
        };
        let mut wait = || received = Some(self.peers.mailbox.wait(take, || watch.check()));
        match self.peers.line.as_ref().filter(|_| !self.local().contains(&from)) {
            Some(line) => line.listen(&mut wait),
            None => wait(),
        }
        let parcel = received.ok_or_else(|| error!(Internal: "nobody waited for a parcel"))??;
        if (parcel.label, parcel.bytes().len()) != (label, len) {
            return Err(
                error!(Replica: "replica {from} is in another collective, or has another type or shape")
                    .with_help(SAME_ORDER),
            );
        }
        Ok(parcel)
    }

    /// Why a parcel will never come.
    fn hopeless(&self, mail: &Mail, from: usize, to: usize) -> Option<Error> {
        let rank = from / self.per_rank;
        let has_reported = mail.reports.get(&rank).is_some_and(|reports| !reports.is_empty());
        if mail.finished.contains(&from) || has_reported || mail.gone.contains(&rank) {
            return Some(
                error!(Replica: "replica {from} ended its run without joining this").with_help(SAME_ORDER),
            );
        }
        let blocker = |&replica: &usize| {
            let sender = *mail.waiting.get(&replica)?;
            mail.parcels.get(&(sender, replica)).is_none_or(|queue| queue.is_empty()).then_some(sender)
        };
        let is_circle =
            std::iter::successors(Some(from), blocker).take(self.per_rank).any(|other| other == to);
        is_circle.then(|| {
            error!(Replica: "replicas {to} and {from} wait for each other in different collectives")
                .with_help(SAME_ORDER)
        })
    }

    /// Takes back a parcel that has been read.
    pub(crate) fn recycle(&self, parcel: Parcel) {
        let mut mail = self.peers.mailbox.lock();
        if mail.spare.len() < self.per_rank * 4 {
            mail.spare.push(parcel);
        }
    }

    /// Notes that a replica will send nothing more in this run.
    pub(crate) fn finish(&self, replica: usize) {
        self.peers.mailbox.post(|mail| _ = mail.finished.insert(replica));
    }

    /// Waits until every replica of this process has finished, or the watch stops them.
    pub(crate) fn await_local(&self, watch: &Watch) {
        let all = |mail: &mut Mail| (mail.finished.len() == self.per_rank).then_some(Ok(()));
        self.peers.mailbox.wait(all, || watch.check()).ok();
    }

    /// Forgets a run, once the processes have met after it. A parcel that nobody took is an error.
    pub(crate) fn reset(&self) -> Result<()> {
        let mut mail = self.peers.mailbox.lock();
        mail.finished.clear();
        mail.waiting.clear();
        let stray = mail.parcels.iter().filter(|(_, queue)| !queue.is_empty()).map(|(&pair, _)| pair).min();
        mail.parcels.values_mut().for_each(|queue| queue.clear());
        stray.map_or(Ok(()), |(from, to)| {
            Err(error!(Replica: "replica {to} never joined a collective of replica {from}")
                .with_help(SAME_ORDER))
        })
    }

    /// Waits for every process to come here with the same `purpose`, and returns what each shares. If any brings an
    /// error, all get one.
    pub(crate) fn meet(&self, purpose: &str, own: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let Some(line) = &self.peers.line else { return own.map(|shared| vec![shared]) };
        let label = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, purpose);
        let report = Report { label, outcome: own.as_ref().cloned().map_err(ToString::to_string) };
        let others = || (0..self.ranks()).filter(|&rank| rank != self.rank());
        others().for_each(|rank| line.report(rank, &report));
        let hear = |rank: usize| {
            let take = |mail: &mut Mail| {
                let left =
                    || Err(error!(Replica: "rank {rank} has closed the session, and will not {purpose}"));
                let report = mail.reports.get_mut(&rank).and_then(|reports| reports.pop_front());
                report.map(Ok).or_else(|| mail.gone.contains(&rank).then(left))
            };
            // No deadline applies: to leave now would put every later meeting out of step.
            let report = self.peers.mailbox.wait(take, || Ok(()))?;
            if report.label != label {
                return Err(error!(Replica: "this rank is to {purpose}, but rank {rank} made another call")
                    .with_help("every rank must make the same calls in the same order"));
            }
            report.outcome.map_err(|fault| error!(Replica: "rank {rank} failed: {fault}"))
        };
        let mut heard = Vec::new();
        line.listen(&mut || heard.extend(others().map(hear)));
        // A failure here that only follows from one elsewhere is the less useful to report.
        let is_cause = own.as_ref().is_err_and(|error| error.kind() != crate::ErrorKind::Replica);
        if !is_cause && let Some(error) = heard.iter().find_map(|other| other.as_ref().err()) {
            return Err(error.clone());
        }
        heard.insert(self.rank(), Ok(own?));
        heard.into_iter().collect()
    }
}

const SAME_ORDER: &str = "the members of a group must run the same collectives in the same order";
