//! A graph with the plans that have been made for it.

use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::budget::Standing;
use super::commit::Commit;
use super::lock;
use crate::device::{Executable, MemoryUsage};
use crate::ir::{NodeId, Subgraph, ValueId};
use crate::tensor::Tensor;
use crate::transform::{Cursor, Cut, Environment, Guard, Remembered, Source};

/// A compiled segment. Its fields are those of [`Segment`](crate::transform::Segment).
pub(super) struct Stage {
    pub executable: Executable,
    pub imports: Vec<ValueId>,
    pub exports: Vec<ValueId>,
    pub guards: Vec<Guard>,
    pub end: usize,
    pub cut: Option<(NodeId, Cut)>,
    /// The program of the cut's subgraph.
    pub body: Option<Arc<Program>>,
    pub uses_remote: bool,
    pub standing: Standing,
    /// Found when the stage first ends a run that has state.
    pub commit: OnceLock<Option<Commit>>,
    pub _folded: Vec<Arc<Remembered<Vec<Option<Tensor>>>>>,
}

impl Stage {
    /// The values of its source that it or its cut reads or writes, with repeats.
    pub(super) fn touched<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = ValueId> {
        let cut = self.cut.iter().map(|(id, _)| &source.subgraph.graph()[*id]);
        let own = self.guards.iter().map(|guard| guard.value).chain(self.exports.iter().copied());
        own.chain(cut.flat_map(|node| node.input_values().chain(node.output_values())))
    }
}

pub(super) struct Program {
    pub source: Source,
    /// For each start, the stages from it, most recently used last.
    stages: Mutex<FxHashMap<Cursor, Vec<Arc<Stage>>>>,
}

impl Program {
    pub(super) fn new(subgraph: Subgraph) -> Self {
        Self { source: Source::new(subgraph), stages: Mutex::default() }
    }

    /// A stage whose guards hold.
    pub(super) fn find(&self, cursor: &Cursor, environment: &Environment) -> Option<Arc<Stage>> {
        let mut all = lock(&self.stages);
        let stages = all.get_mut(cursor)?;
        let found =
            stages.iter().rposition(|stage| stage.guards.iter().all(|guard| guard.holds(environment)))?;
        stages[found..].rotate_left(1);
        stages.last().cloned()
    }

    /// Keeps a stage. At least one always stays, since it holds what the next will share, such as packed weights.
    /// The others stay only while the weights of all fit `memory`.
    pub(super) fn remember(&self, cursor: &Cursor, stage: Arc<Stage>, most: usize, memory: Option<usize>) {
        let mut all = lock(&self.stages);
        let stages = all.entry(cursor.clone()).or_default();
        stages.push(stage);
        stages.drain(..stages.len().saturating_sub(most.max(1)));
        let usage =
            |stages: &[Arc<Stage>]| MemoryUsage::together(stages.iter().map(|stage| &stage.executable));
        if memory.is_some_and(|memory| stages.len() > 1 && usage(stages).peak_bytes() > memory) {
            stages.drain(..stages.len() - 1);
        }
    }

    /// Forgets the stages that share the device with others, and so frees their weights.
    pub(super) fn forget_shared(&self) {
        lock(&self.stages)
            .values_mut()
            .for_each(|stages| stages.retain(|stage| stage.standing.shared.is_none()));
    }
}
