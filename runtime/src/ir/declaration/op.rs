//! The trait that every op implements.
//!
//! `#[op]` generates a struct holding the attributes (`Clone`, `Debug`), an `impl Op` for it, a typed
//! `apply`, and `inventory::submit!(Registration::new(&DEFINITION))`. Of the trait it writes
//! `definition` and `attributes`, the hooks that the header names, and one method for the form:
//!
//! | Form | Method | Arguments come from |
//! |---|---|---|
//! | kernel | [`Op::run`] | [`Frame`]: match on `types()`, take each parameter, call the function |
//! | elementwise | [`Op::run_block`] | [`Block`]: match on `types()`, loop over the slices |
//! | view | [`Op::view`] | the layout, and a [`Frame`] for inputs 1 and later |
//! | composite | [`Op::expand`] | [`Expansion`]: match on `types()` |
//!
//! An op whose definition lists [`Inplace`](super::Inplace) pairs also gets the struct `XInplace`, with
//! the same fields, which converts into [`Operator::inplace`]. It needs no registration of its own.
//!
//! The hooks are plain functions, whose first parameter is the op's struct:
//!
//! | Key | Signature |
//! |---|---|
//! | `infer` | `fn(&X, &mut Infer) -> Result<()>` |
//! | `grad` | `fn(&X, &mut Graph, &mut Backward) -> Result<()>` |
//! | `split` | `fn(&X, &Infer) -> Result<Option<Split>>` |
//! | `collectives` | `fn(&X, &Infer) -> Result<Vec<Collective>>` |
//! | `prepare` | `fn(&X, Strided<T>) -> Result<Option<S>>`, where `S: Prepared` |
//! | `derived` | `fn(&X) -> Result<S>` |
//! | `restore` | `fn(&X, &S, Out<T>) -> Result<()>` |
//! | `opsets` | `fn(&X, &Graph, &Exported) -> Result<Opsets>` |
//! | `convert` | `fn(&X, &mut Graph, &Exported) -> Result<Vec<Value>>` |
//! | `samples` | `fn() -> Result<Vec<Sample>>` |

use std::fmt::{self, Debug};
use std::ops::Deref;
use std::sync::Arc;

use super::{Attr, AttrKind, Attributes, Backward, Exported, Graph, Infer, OpDefinition, Opsets, Value};
use crate::kernel::{Block, Derived, Frame, Prepared};
use crate::replica::{Collective, CommGroup};
use crate::tensor::{DataType, Layout};
use crate::{Result, error};

/// The layouts of a view's outputs.
pub type Layouts = crate::kernel::List<Layout, 1>;

/// An op with its attributes. Implement `definition` and the one method that its form calls for.
#[allow(unused_variables)]
pub trait Op: std::any::Any + Debug + Send + Sync {
    /// What is true of the op whatever its attributes.
    fn definition(&self) -> &'static OpDefinition;

    /// The attributes, under their outside names. The definition's `create` makes the op again from them.
    fn attributes(&self) -> Attributes {
        Attributes::new()
    }

    /// Sets what the shape contracts leave open. It runs after they are checked and computed.
    fn infer(&self, infer: &mut Infer<'_>) -> Result<()> {
        Ok(())
    }

    /// Runs a kernel over whole tensors.
    fn run(&self, frame: &mut Frame<'_>) -> Result<()> {
        Err(unimplemented(self.definition(), "run"))
    }

    /// Runs an elementwise op over a block.
    fn run_block(&self, block: Block<'_>) {
        no_such_loop(self.definition(), "run_block")
    }

    /// As [`run_block`](Self::run_block), for two inputs of `f32`. Each element of the second serves `repeats` positions,
    /// as a row's mean does.
    fn run_spread(&self, repeats: usize, block: Block<'_>) {
        no_such_loop(self.definition(), "run_spread")
    }

    /// With `grad = auto`, writes the partial derivative with respect to the input at index `input`.
    fn run_derivative(&self, input: usize, block: Block<'_>) {
        no_such_loop(self.definition(), "run_derivative")
    }

    /// Maps the layout of a view's first input to those of its outputs. An error on a strided layout
    /// that would be accepted if contiguous makes the planner copy the input first.
    fn view(&self, input: &Layout, frame: &mut Frame<'_>) -> Result<Layouts> {
        Err(unimplemented(self.definition(), "view"))
    }

    /// Builds a composite's subgraph, and returns its outputs. Every input's shape is known.
    fn expand(&self, graph: &mut Graph, expansion: &Expansion<'_>) -> Result<Vec<Option<Value>>> {
        Err(unimplemented(self.definition(), "expand"))
    }

    /// Computes state from the input that the definition's `prepared_from` names, which is the only one
    /// in the frame and may be strided.
    fn prepare(&self, frame: &mut Frame<'_>) -> Result<Option<Box<dyn Prepared>>> {
        Ok(None)
    }

    /// Writes, as the frame's only output, the input that its prepared state was made from.
    fn restore(&self, frame: &mut Frame<'_>) -> Result<()> {
        Err(unimplemented(self.definition(), "restore"))
    }

    /// With `grad = path`, builds the gradients of the inputs.
    fn gradient(&self, graph: &mut Graph, backward: &mut Backward) -> Result<()> {
        Err(unimplemented(self.definition(), "gradient"))
    }

    /// The floating-point operations in one call, given the size of each of the definition's `dims`.
    fn flops(&self, dims: &[usize]) -> Option<u64> {
        None
    }

    /// How the op can be run on part of a weight at a time.
    fn split(&self, infer: &Infer<'_>) -> Result<Option<Split>> {
        Ok(None)
    }

    /// The calls that the kernel makes of its replica.
    fn collectives(&self, infer: &Infer<'_>) -> Result<Vec<Collective>> {
        Ok(Vec::new())
    }

    /// The opsets in which a node with this op's name and attributes computes what this op does.
    fn opsets(&self, graph: &Graph, node: &Exported) -> Result<Opsets> {
        Ok(Opsets::Own)
    }

    /// Builds a node's outputs from other ops, for a model whose opset lacks this one. By default that is a
    /// composite's body.
    fn convert(&self, graph: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
        node.expand(&|| self.attributes(), &|graph, expansion| self.expand(graph, expansion), graph)
    }
}

// Every op has its own copy of each default method, so those only call these.
#[cold]
#[inline(never)]
fn no_such_loop(definition: &OpDefinition, method: &str) -> ! {
    panic!("{}", unimplemented(definition, method))
}

#[cold]
#[inline(never)]
fn unimplemented(definition: &OpDefinition, method: &str) -> crate::Error {
    error!(Unsupported: "{} does not implement `Op::{method}`", definition.name)
}

/// An op as a node holds it: shared, and marked if it is the inplace variant.
#[derive(Clone)]
pub struct Operator {
    shared: Arc<Shared<dyn Op>>,
    inplace: bool,
}

struct Shared<O: ?Sized> {
    derived: Derived,
    op: O,
}

impl Operator {
    /// The variant of `op` that changes its input for certain or, for a view, aliases it for certain.
    pub fn inplace(op: impl Op) -> Self {
        Self { inplace: true, ..op.into() }
    }

    /// Whether this is the inplace variant.
    pub fn is_inplace(&self) -> bool {
        self.inplace
    }

    /// The op's struct, if it is an `O`.
    pub fn downcast<O: Op>(&self) -> Option<&O> {
        (&self.shared.op as &dyn std::any::Any).downcast_ref()
    }

    #[inline]
    pub(crate) fn derived(&self) -> &Derived {
        &self.shared.derived
    }

    /// Its attributes that are groups of replicas.
    pub(crate) fn groups(&self) -> impl Iterator<Item = (&'static str, Result<CommGroup>)> + '_ {
        let declared =
            self.definition().attributes.iter().filter(|attribute| attribute.kind == AttrKind::Group);
        declared.filter_map(|attribute| {
            Some((attribute.name, CommGroup::from_value(self.attributes().get(attribute.name)?)))
        })
    }

    /// The same op, with each of its groups checked against the replicas and given a size.
    pub(crate) fn for_replicas(&self, replicas: usize) -> Result<Self> {
        let mut bound = None;
        for (name, group) in self.groups() {
            let group = CommGroup::from(group?.grouping(replicas)?);
            bound = Some(bound.unwrap_or_else(|| self.attributes()).with(name, &group));
        }
        let Some(attributes) = bound else { return Ok(self.clone()) };
        Ok((self.definition().create)(&attributes)?.with_inplace(self.inplace))
    }

    pub(crate) fn with_inplace(&self, inplace: bool) -> Self {
        Self { shared: self.shared.clone(), inplace }
    }
}

impl<O: Op> From<O> for Operator {
    fn from(op: O) -> Self {
        Self { shared: Arc::new(Shared { derived: Derived::default(), op }), inplace: false }
    }
}

impl Deref for Operator {
    type Target = dyn Op;
    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.shared.op
    }
}

/// The op's name, with `Inplace` after it for that variant.
impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.definition().name, if self.inplace { "Inplace" } else { "" })
    }
}

impl Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}{:?}", self.attributes())
    }
}

/// The arguments of one call of [`Op::expand`].
pub struct Expansion<'a> {
    pub(crate) types: &'a [DataType],
    pub(crate) dims: &'a [usize],
    pub(crate) inputs: &'a [Option<Value>],
    pub(crate) output_count: usize,
    pub(crate) derived: Option<&'a Derived>,
}

impl<'a> Expansion<'a> {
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

    /// What `derive` makes of the op's attributes. It is called once for a node.
    pub fn derived<S: Send + Sync + 'static>(&self, derive: impl FnOnce() -> Result<S>) -> Result<Arc<S>> {
        Derived::get(self.derived, derive)
    }

    /// A required input, whose type was checked against the definition.
    pub fn input<T>(&self, index: usize) -> Result<Value<T>> {
        self.optional_input(index).ok_or_else(|| error!(Internal: "input {index} is absent"))
    }

    /// An optional input.
    pub fn optional_input<T>(&self, index: usize) -> Option<Value<T>> {
        self.inputs.get(index).copied().flatten().map(Value::assume)
    }

    /// The inputs from `first` on.
    pub fn variadic_input<T>(&self, first: usize) -> Vec<Value<T>> {
        self.inputs.iter().skip(first).flatten().map(|value| value.assume()).collect()
    }

    /// The error for types that the op has no code for.
    pub fn unsupported_types(&self) -> crate::Error {
        error!(Internal: "the op has no expansion for the types {:?}", self.types)
    }
}

/// How an op can work on part of a weight at a time, so that the weight need not fit in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// Slicing each named input along its axis gives that slice of the first output along its own.
    Along {
        /// The axis of the output.
        output_axis: usize,
        /// The inputs to slice, each with its axis. Absent ones are skipped, and the name of a variadic one stands for
        /// all. An axis whose length divides the output's is sliced in proportion, and one of length 1 is shared.
        inputs: Vec<(&'static str, usize)>,
    },
    /// As `Along`. The output is also the sum of the results on slices of `summed`, as a product's is along its inner axis.
    /// Offloading takes that way if those slices lie together in the weight's file, and the output is small.
    AlongOrSummed {
        /// The axis of the output.
        output_axis: usize,
        /// The inputs to slice with it.
        inputs: Vec<(&'static str, usize)>,
        /// The inputs to slice for a sum, in proportion to the first of them.
        summed: Vec<(&'static str, usize)>,
        /// The optional inputs that only one term of a sum is given, such as a bias.
        once: Vec<&'static str>,
    },
    /// The output is the rows of one input, along its first axis, at the positions that another holds.
    Rows {
        /// The input that holds the rows.
        table: &'static str,
        /// The input that holds the positions; a negative one counts from the end.
        indices: &'static str,
    },
    /// As `Rows`, along a later axis, which the axes of the positions replace. Offloading leaves such an op whole; the
    /// gradient of a loop takes all its iterations' slices together.
    Slices {
        /// The input that holds the slices.
        table: &'static str,
        /// The input that holds the positions.
        indices: &'static str,
        /// The axis of `table`.
        axis: usize,
    },
}
