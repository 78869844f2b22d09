//! A whole program: the main graph, its remote buffers, and what each run returns.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Graph, TensorClass, TensorLocation, Value, ValueId};
use crate::tensor::{Tensor, TensorInfo};
use crate::{Result, ensure};

/// What a [`Session`](crate::Session) runs. A [`Graph`] converts into one with nothing else set.
#[derive(Clone, Debug)]
pub struct Ir {
    pub(crate) graph: Graph,
    pub(crate) remote_buffers: BTreeMap<i64, RemoteBuffer>,
    /// The buffer and the row of each variable that is kept in one.
    pub(crate) remote_variables: BTreeMap<ValueId, (i64, i64)>,
    pub(crate) class_locations: BTreeMap<TensorClass, TensorLocation>,
    pub(crate) min_sharded_elements: usize,
    pub(crate) batches_per_step: usize,
    pub(crate) accumulation_factor: usize,
    pub(crate) anchors: Vec<(Value, Return)>,
}

/// Memory off the device, in rows of one type and shape.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RemoteBuffer {
    /// The type and shape of a row.
    pub row: TensorInfo,
    /// How many rows there are.
    pub rows: usize,
    /// The file that holds them, if it was given one.
    pub file: Option<PathBuf>,
    /// The constant that is its one row.
    pub(crate) constant: Option<Tensor>,
}

/// Which of a step's values of an anchor go back to the host.
///
/// With B batches per step of A micro-batches each, the result has the leading axes given here, less any
/// of size 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Return {
    /// Every one: B, A.
    #[default]
    All,
    /// Those of the last batch in each run of N, which must divide B: B / N, A.
    EveryN(usize),
    /// The last.
    Final,
    /// Their sum.
    Sum,
}

impl From<Graph> for Ir {
    fn from(graph: Graph) -> Self {
        Self {
            graph,
            remote_buffers: BTreeMap::new(),
            remote_variables: BTreeMap::new(),
            class_locations: BTreeMap::new(),
            min_sharded_elements: TensorLocation::MIN_SHARDED_ELEMENTS,
            batches_per_step: 1,
            accumulation_factor: 1,
            anchors: Vec::new(),
        }
    }
}

impl Ir {
    /// The main graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The main graph, to change.
    pub fn graph_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }

    /// Registers a remote buffer of `rows` rows. An id that an op uses and nobody registers gets one row.
    pub fn add_remote_buffer(&mut self, id: i64, row: TensorInfo, rows: usize) -> Result<()> {
        ensure!(id >= 0 && rows > 0, "remote buffer {id} needs an id of 0 or more and at least one row");
        ensure!(!self.remote_buffers.contains_key(&id), Graph: "remote buffer {id} is already registered");
        row.bytes()?;
        self.remote_buffers.insert(id, RemoteBuffer { row, rows, file: None, constant: None });
        Ok(())
    }

    /// A registered remote buffer.
    pub fn remote_buffer(&self, id: i64) -> Option<&RemoteBuffer> {
        self.remote_buffers.get(&id)
    }

    /// Makes one run execute the graph for `batches` batches of `micro_batches` each. Inputs gain those two
    /// leading axes, less any of size 1.
    pub fn set_batches_per_step(&mut self, batches: usize, micro_batches: usize) -> Result<()> {
        ensure!(
            batches.checked_mul(micro_batches).is_some_and(|all| all > 0),
            "a step cannot have {batches} batches of {micro_batches}"
        );
        self.anchors.iter().try_for_each(|&(_, returned)| returned.check(batches))?;
        (self.batches_per_step, self.accumulation_factor) = (batches, micro_batches);
        Ok(())
    }

    /// Returns a value, intermediate or not, after the graph's outputs; or says how an output is returned.
    pub fn anchor<T>(&mut self, value: Value<T>, returned: Return) -> Result<()> {
        self.graph.id_of(value)?;
        returned.check(self.batches_per_step)?;
        match self.anchors.iter_mut().find(|(anchored, _)| *anchored == value) {
            Some((_, held)) => *held = returned,
            None => self.anchors.push((value.erase(), returned)),
        }
        Ok(())
    }

    /// Whether a value is anchored.
    pub fn is_anchored<T>(&self, value: Value<T>) -> bool {
        self.anchors.iter().any(|(anchored, _)| *anchored == value)
    }
}

impl Return {
    fn check(self, batches: usize) -> Result<()> {
        if let Self::EveryN(period) = self {
            ensure!(
                period > 0 && batches.is_multiple_of(period),
                "the period {period} does not divide the {batches} batches of a step; set those first"
            );
        }
        Ok(())
    }
}
