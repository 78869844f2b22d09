//! The replicas that a session has in this process, and a run of them all.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::thread;

use super::execute::Execution;
use super::run::Runner;
use super::state::State;
use super::workspace::Workspace;
use super::{Feeds, Session, lock};
use crate::error::guard;
use crate::ir::{Graph, Ir};
use crate::kernel::Pool;
use crate::replica::Hub;
use crate::tensor::Tensor;
use crate::transform::{Environment, Knowledge};
use crate::watch::Watch;
use crate::{Cancel, Context, Error, Limits, Result, RunOptions, error};

/// That of a main thread, since a replica compiles and recurses as the first does.
const STACK_BYTES: usize = 8 << 20;
const RUN: &str = "start a run";

/// What one replica has to itself.
pub(super) struct Local {
    pub state: Mutex<State>,
    /// Those of the runs that are not under way.
    pub workspaces: Mutex<Vec<Workspace>>,
    /// The first replica has the compiler's.
    pub pool: Option<Pool>,
}

impl Session {
    /// How many replicas there are, in all processes.
    pub fn replicas(&self) -> usize {
        self.hub.count()
    }

    /// The replicas in this process, whose inputs and outputs a run takes and gives.
    pub fn local_replicas(&self) -> std::ops::Range<usize> {
        self.hub.local()
    }

    /// Tells the other processes that this one will not start the run that they are waiting for.
    pub(super) fn refuse_run(&self, error: Error) -> Error {
        let _turn = lock(&self.turn);
        self.hub.meet(RUN, Err(error.clone())).err().unwrap_or(error)
    }

    /// One execution of the graph by every replica. `first` runs the first of this process, on this thread.
    pub(super) fn execute_all(
        &self,
        first: &mut Runner<'_>,
        feeds: &Feeds<'_>,
        execution: Execution,
    ) -> Result<Vec<Tensor>> {
        let environment = |local| self.environment(feeds, execution.part, local, Knowledge::Runtime);
        let environments = (0..self.locals.len()).map(environment).collect::<Result<Vec<_>>>();
        self.hub.meet(RUN, environments.as_ref().map(|_| Vec::new()).map_err(Error::clone))?;

        let results = self.side_by_side(first, execution, environments?);
        let met = self.hub.meet("end a run", results.as_ref().map(|_| Vec::new()).map_err(Error::clone));
        met.and(self.hub.reset())?;

        let mut results = results?;
        if results.len() == 1 {
            return Ok(results.swap_remove(0));
        }
        let stacked = |(index, output): (usize, &super::Parameter)| {
            let parts: Vec<_> = results.iter().map(|outputs| outputs[index].clone()).collect();
            Tensor::stack(&[parts.len()], &parts).at(|| format!("output `{}`", output.name.escape_debug()))
        };
        self.outputs.iter().enumerate().map(stacked).collect()
    }

    /// Gives each replica's outputs or else the first failure.
    fn side_by_side(
        &self,
        first: &mut Runner<'_>,
        execution: Execution,
        environments: Vec<Environment>,
    ) -> Result<Vec<Vec<Tensor>>> {
        let (watch, stop, failure) = (Watch::current(), Cancel::new(), Mutex::new(None));
        let (run, base) = (self.next_run_number(first), self.hub.local().start);
        let limits = Limits::current();
        let end = |local: usize, outputs: Result<Vec<Tensor>>| {
            // The cause is recorded before the others can fail for want of this replica.
            let outputs = outputs.unwrap_or_else(|error| {
                lock(&failure).get_or_insert(error.at(format_args!("replica {}", base + local)));
                stop.cancel();
                Vec::new()
            });
            self.hub.finish(base + local);
            outputs
        };
        let execute = |runner: &mut Runner<'_>, environment| {
            let stoppable = RunOptions::default().cancel(stop.clone());
            stoppable.scope(|| guard(|| self.execute(runner, execution, environment, run)))
        };
        let results = thread::scope(|scope| {
            let mut environments = environments.into_iter().enumerate();
            let own = environments.next();
            let spawn = |(local, environment)| {
                let (watch, end, execute) = (&watch, &end, &execute);
                let run = move || self.with_runner(local, |runner| execute(runner, environment));
                let work = move || end(local, limits.scope(|| watch.enter(run)));
                let builder = thread::Builder::new().name(format!("opweave-replica-{}", base + local));
                let spawned =
                    builder.stack_size(STACK_BYTES).spawn_scoped(scope, work).at(|| "starting its thread");
                spawned.map_err(|error| end(local, Err(error))).ok()
            };
            let others: Vec<_> = environments.map(spawn).collect();
            let own = own.map(|(local, environment)| end(local, execute(first, environment)));
            // Only this thread can ask the caller whether to cancel.
            self.hub.await_local(&watch);
            own.into_iter()
                .chain(others.into_iter().flatten().filter_map(|other| other.join().ok()))
                .collect()
        });
        let failure = lock(&failure).take();
        failure.map_or(Ok(results), Err)
    }
}

/// Refuses a grouping that the replicas cannot form, wherever in the program it is.
pub(super) fn check_groups(graph: &Graph, replicas: usize) -> Result<()> {
    let (mut seen, mut bodies) = (rustc_hash::FxHashSet::default(), Vec::new());
    let mut check = |graph: &Graph, bodies: &mut Vec<_>| {
        for (_, node) in graph.iter_nodes().filter(|(_, node)| node.effects.replicated) {
            node.op.for_replicas(replicas).at(|| node.describe())?;
            bodies.extend(
                node.op.attributes().subgraphs().filter(|body| seen.insert(body.identity())).cloned(),
            );
        }
        Ok::<_, Error>(())
    };
    check(graph, &mut bodies)?;
    while let Some(body) = bodies.pop() {
        check(body.graph(), &mut bodies)?;
    }
    Ok(())
}

/// What must be the same in every process, in the order of their digests.
const SHARED: [&str; 3] = ["number of replicas", "graph", "set of weights"];

/// A digest of each of [`SHARED`].
pub(super) fn fingerprint(ir: &Ir, replicas: usize) -> Result<Vec<u8>> {
    let (mut structure, mut weights) = (DefaultHasher::new(), DefaultHasher::new());
    // A graph's text shows small weights, which have a digest of their own.
    let mut bare = ir.graph.clone();
    for data in bare.values.values_mut().filter_map(|value| value.data.as_mut()) {
        if data.byte_len() > 0 {
            *data = Tensor::in_own_pages(data.info().clone(), |_| Ok(()))?;
        }
    }
    (bare.to_string(), ir.batches_per_step, ir.accumulation_factor).hash(&mut structure);
    for value in ir.graph.values() {
        (value.settings().variable.group, value.settings().variable.retrieval as u8).hash(&mut structure);
        ir.location(value.handle()).ok().map(|location| location.sharding).hash(&mut structure);
        // A copy, so that under a budget the weight does not stay in memory.
        let copy = value.stored().data.as_ref().map(Tensor::in_memory).transpose()?;
        copy.as_ref().map(Tensor::bytes).hash(&mut weights);
    }
    Ok([replicas as u64, structure.finish(), weights.finish()]
        .into_iter()
        .flat_map(u64::to_le_bytes)
        .collect())
}

/// Has the processes compare their fingerprints, or tell each other that they have no session.
pub(super) fn agree(hub: &Hub, own: Result<Vec<u8>>) -> Result<()> {
    let all = hub.meet("make a session", own)?;
    for (rank, other) in all.iter().enumerate() {
        let mut digests =
            SHARED.iter().zip(all[0].chunks(size_of::<u64>()).zip(other.chunks(size_of::<u64>())));
        if let Some((what, _)) = digests.find(|(_, (first, other))| first != other) {
            return Err(error!(Replica: "rank {rank} has another {what} than rank 0")
                .with_help("run the same program on every rank, with the same first weights"));
        }
    }
    Ok(())
}
