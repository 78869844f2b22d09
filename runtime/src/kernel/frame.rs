//! One call of a whole-tensor kernel: everything that its parameters are made from.

use std::sync::Arc;

use smallvec::SmallVec;

use super::buffers::{Sink, Source};
use super::epilogue::{Epilogue, Tail};
use super::{Derived, Input, Output, Pool, Remote, Replica, Rng};
use crate::tensor::DataType;
use crate::{Error, Result, error};

/// State that an op computes once from a constant input, such as packed weights.
pub trait Prepared: std::any::Any + Send + Sync {
    /// The device memory that it takes.
    fn bytes(&self) -> usize;
}

impl<T: Copy + Send + Sync + 'static> Prepared for Vec<T> {
    fn bytes(&self) -> usize {
        size_of_val(self.as_slice())
    }
}

/// The tensors of a variadic parameter.
pub type Variadic<A> = super::List<A, 8>;

/// The arguments of one call of [`Op::run`](crate::ir::Op::run).
///
/// `#[op]` generates the code that takes them out; only a hand-written op uses this directly. Inputs,
/// outputs and scratch tensors are each numbered from 0 in the order of the definition. Each output can
/// be taken once. An `InOut` or `Overwrite` is taken as an output only: it already holds the input.
pub struct Frame<'a> {
    pub(crate) types: &'a [DataType],
    pub(crate) dims: &'a [usize],
    pub(crate) inputs: SmallVec<[Option<Source<'a>>; 8]>,
    /// The outputs, then the scratch tensors.
    pub(crate) sinks: SmallVec<[Option<Sink<'a>>; 8]>,
    pub(crate) output_count: usize,
    pub(crate) pool: &'a Pool,
    pub(crate) prepared: Option<&'a dyn Prepared>,
    pub(crate) derived: Option<&'a Derived>,
    pub(crate) remote: Option<LentRemote<'a>>,
    pub(crate) replica: Option<&'a Replica<'a>>,
    pub(crate) tail: Option<&'a dyn Tail>,
    /// The seed and the stream of the node's random numbers.
    pub(crate) random: (u64, u64),
}

/// Several kernels that only read the remote buffers can run at once.
pub(crate) enum LentRemote<'a> {
    Shared(&'a Remote),
    Exclusive(&'a mut Remote),
}

impl<'a> Frame<'a> {
    #[inline]
    pub(crate) fn new(types: &'a [DataType], dims: &'a [usize], output_count: usize, pool: &'a Pool) -> Self {
        Self {
            types,
            dims,
            inputs: SmallVec::new(),
            sinks: SmallVec::new(),
            output_count,
            pool,
            prepared: None,
            derived: None,
            remote: None,
            replica: None,
            tail: None,
            random: (0, 0),
        }
    }

    /// The data type of each type parameter. Strings appear as `U64`.
    pub fn types(&self) -> &'a [DataType] {
        self.types
    }

    /// The size of each name in the definition's `dims`.
    pub fn dims(&self) -> &'a [usize] {
        self.dims
    }

    /// How many outputs the node has.
    pub fn output_count(&self) -> usize {
        self.output_count
    }

    /// A required input.
    #[inline]
    pub fn input<A: Input<'a>>(&self, index: usize) -> Result<A> {
        self.optional_input(index)?.ok_or_else(|| missing("input", index))
    }

    /// An optional input.
    #[inline]
    pub fn optional_input<A: Input<'a>>(&self, index: usize) -> Result<Option<A>> {
        self.inputs.get(index).copied().flatten().map(A::from_source).transpose()
    }

    /// The inputs from `first` on.
    pub fn variadic_input<A: Input<'a>>(&self, first: usize) -> Result<Variadic<A>> {
        (first..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// A required output.
    #[inline]
    pub fn output<A: Output<'a>>(&mut self, index: usize) -> Result<A> {
        self.optional_output(index)?.ok_or_else(|| missing("output", index))
    }

    /// An optional output.
    #[inline]
    pub fn optional_output<A: Output<'a>>(&mut self, index: usize) -> Result<Option<A>> {
        self.sinks[..self.output_count].get_mut(index).and_then(Option::take).map(A::from_sink).transpose()
    }

    /// The outputs from `first` on.
    pub fn variadic_output<A: Output<'a>>(&mut self, first: usize) -> Result<Variadic<A>> {
        (first..self.output_count).map(|index| self.output(index)).collect()
    }

    /// A scratch tensor.
    pub fn scratch<A: Output<'a>>(&mut self, index: usize) -> Result<A> {
        let sink = self.sinks.get_mut(self.output_count + index).and_then(Option::take);
        A::from_sink(sink.ok_or_else(|| missing("scratch tensor", index))?)
    }

    /// The prepared state, if there is any.
    pub fn prepared<S: Prepared>(&self) -> Option<&'a S> {
        self.prepared.and_then(|state| (state as &dyn std::any::Any).downcast_ref())
    }

    /// What `derive` makes of the op's attributes. It is called once for a node.
    pub fn derived<S: Send + Sync + 'static>(&self, derive: impl FnOnce() -> Result<S>) -> Result<Arc<S>> {
        Derived::get(self.derived, derive)
    }

    /// The threads.
    pub fn pool(&self) -> &'a Pool {
        self.pool
    }

    /// The node's random numbers for this run.
    pub fn rng(&self) -> Rng {
        Rng::new(self.random.0, self.random.1)
    }

    /// The remote buffers. They can be taken once, by an op whose definition says that it writes them.
    pub fn remote(&mut self) -> Result<&'a mut Remote> {
        match self.take_remote()? {
            LentRemote::Exclusive(remote) => Ok(remote),
            LentRemote::Shared(_) => {
                Err(error!(Internal: "the op's definition says that it only reads remote buffers"))
            }
        }
    }

    /// The same, for an op that only reads them.
    pub fn remote_to_read(&mut self) -> Result<&'a Remote> {
        match self.take_remote()? {
            LentRemote::Exclusive(remote) => Ok(remote),
            LentRemote::Shared(remote) => Ok(remote),
        }
    }

    fn take_remote(&mut self) -> Result<LentRemote<'a>> {
        self.remote.take().ok_or_else(|| error!(Unsupported: "there are no remote buffers outside a session"))
    }

    /// The replica that it runs on, for an op whose definition says that it is `replicated`.
    pub fn replica(&self) -> Replica<'a> {
        self.replica.copied().unwrap_or_default()
    }

    /// The fused elementwise ops.
    pub fn epilogue<T>(&self) -> Epilogue<'a, T> {
        Epilogue::fused(self.tail)
    }

    /// The error for types that the op has no code for.
    #[cold]
    pub fn unsupported_types(&self) -> Error {
        error!(Internal: "the op has no kernel for the types {:?}", self.types)
    }
}

#[cold]
fn missing(what: &str, index: usize) -> Error {
    error!(Internal: "{what} {index} is absent, or was taken twice")
}
