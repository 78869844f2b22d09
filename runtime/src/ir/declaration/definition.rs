//! What is true of an op whatever its attributes. Every pass reads this, never the op's name.
//!
//! The structs will grow, so each is made by a `const fn new` and then filled in:
//! `static DEFINITION: OpDefinition = { let mut d = OpDefinition::new(…); d.inputs = …; d };`

use super::{AttrKind, AttrValue, Attributes, Dim, Operator, Sample};
use crate::Result;
use crate::tensor::DataType;

/// The declaration of an op.
#[derive(Debug)]
#[non_exhaustive]
pub struct OpDefinition {
    /// The namespace of the name, such as `ai.onnx`.
    pub domain: &'static str,
    /// The name.
    pub name: &'static str,
    /// The opsets in which this form first appeared; at least one.
    pub since: &'static [u32],
    /// The last opset that has it, if it was withdrawn.
    pub until: Option<u32>,
    /// The documentation, in Markdown.
    pub doc: &'static str,
    /// How the op is computed.
    pub form: Form,
    /// The type table.
    pub types: &'static [TypeParameter],
    /// The inputs. An `InOut` or `Overwrite` is both here and among the outputs.
    pub inputs: &'static [Port],
    /// The outputs.
    pub outputs: &'static [Port],
    /// The outputs for its gradient hook alone. A node has them, after the others, once it is differentiated.
    pub saved: &'static [Port],
    /// The working memory.
    pub scratch: &'static [Port],
    /// The attributes.
    pub attributes: &'static [AttrDefinition],
    /// The names in shape contracts whose sizes the op's code reads, through `#[dim]` or `flops`.
    pub dims: &'static [&'static str],
    /// The names in shape contracts along which a kernel gives the same on any slice. Every output has each of them
    /// alone, and in one order.
    pub independent: &'static [&'static str],
    /// The inputs that the inplace variant turns into outputs; none if there is no such variant.
    ///
    /// A kernel has a pair for each `InOut` and `Overwrite`. A view has `(0, 0)`. So has an elementwise op
    /// whose first input is required and of its output's type; the planner may also pick another input.
    pub inplace: &'static [Inplace],
    /// The input that [`Op::prepare`](super::Op::prepare) reads.
    pub prepared_from: Option<usize>,
    /// Whether it has [`Op::restore`](super::Op::restore), so that its state stands in for that input.
    pub restores: bool,
    /// What it does to remote buffers.
    pub remote: Option<RemoteUse>,
    /// Whether it draws random numbers.
    pub random: bool,
    /// Whether it takes a `&Replica`, and so may depend on its replica and on the others.
    pub replicated: bool,
    /// Whether it takes a `&Pool`.
    pub threaded: bool,
    /// Whether it takes an `Epilogue`.
    pub epilogue: bool,
    /// Whether its two inputs can be swapped.
    pub commutative: bool,
    /// Whether it is elementwise and takes only a few instructions, so that computing it twice beats storing it.
    pub cheap: bool,
    /// Whether it implements [`Op::run_spread`](super::Op::run_spread).
    pub spreads: bool,
    /// Whether its code can return an error.
    pub fallible: bool,
    /// Whether it does so only before it changes an input, and only for its shapes, its attributes, or inputs that
    /// are integers or single numbers.
    pub checks_first: bool,
    /// Whether it is left out of listings.
    pub private: bool,
    /// Whether it gives way to another op of the same domain and name.
    pub overridable: bool,
    /// Where its gradient comes from.
    pub gradient: Gradient,
    /// A composite that means the same. It takes the same inputs, and the attributes by name.
    pub same_as: Option<&'static OpDefinition>,
    /// Inputs for the self-test.
    pub samples: Option<fn() -> Result<Vec<Sample>>>,
    /// The Rust module that declares it.
    pub module: &'static str,
    /// Makes the op from attributes, each read with [`Attributes::read`] or [`Attributes::read_or`].
    pub create: fn(&Attributes) -> Result<Operator>,
}

impl OpDefinition {
    /// An op at opset 1 with no inputs, outputs or attributes.
    pub const fn new(
        domain: &'static str,
        name: &'static str,
        form: Form,
        create: fn(&Attributes) -> Result<Operator>,
    ) -> Self {
        Self {
            domain,
            name,
            since: &[1],
            until: None,
            doc: "",
            form,
            types: &[],
            inputs: &[],
            outputs: &[],
            saved: &[],
            scratch: &[],
            attributes: &[],
            dims: &[],
            independent: &[],
            inplace: &[],
            prepared_from: None,
            restores: false,
            remote: None,
            random: false,
            replicated: false,
            threaded: false,
            epilogue: false,
            commutative: false,
            cheap: false,
            spreads: false,
            fallible: true,
            checks_first: false,
            private: false,
            overridable: false,
            gradient: Gradient::Missing,
            same_as: None,
            samples: None,
            module: "",
            create,
        }
    }

    /// The port of a node's input. Every index from a variadic port on is that port's.
    pub fn input(&self, index: usize) -> Option<&'static Port> {
        port_at(self.inputs, index)
    }

    /// The port of a node's output, which may be a saved one.
    pub fn output(&self, index: usize) -> Option<&'static Port> {
        port_at(self.outputs, index).or_else(|| self.saved.get(index - self.outputs.len()))
    }

    /// The ports of the outputs, and then of the saved ones.
    pub(crate) fn all_outputs(&self) -> impl Iterator<Item = &'static Port> + Clone + use<> {
        self.outputs.iter().chain(self.saved)
    }

    /// Each set of inputs and outputs that may be shards, sharded alike. An elementwise op has one, of them all.
    pub fn sharding_indices(&self) -> Vec<(Vec<usize>, Vec<usize>)> {
        let set_of = |port: &Port| port.sharded.or((self.form == Form::Elementwise).then_some(""));
        let sets: std::collections::BTreeSet<_> = self.inputs.iter().filter_map(set_of).collect();
        let indices =
            |ports: &[Port], set| (0..ports.len()).filter(|&at| set_of(&ports[at]) == Some(set)).collect();
        sets.into_iter().map(|set| (indices(self.inputs, set), indices(self.outputs, set))).collect()
    }

    pub(crate) fn input_kind(&self, index: usize) -> PortKind {
        self.input(index).map_or(PortKind::In, |port| port.kind)
    }

    /// Whether an input can arrive in any layout.
    pub(crate) fn takes_strided(&self, index: usize) -> bool {
        use PortKind::{InOut, Meta, Overwrite, Strided};
        self.form == Form::Elementwise || matches!(self.input_kind(index), Strided | Meta | InOut | Overwrite)
    }

    /// Whether elementwise ops can be fused onto its first output.
    pub(crate) fn can_have_epilogue(&self) -> bool {
        self.epilogue || !self.independent.is_empty()
    }

    /// Whether each thread has one of this scratch tensor to itself.
    pub(crate) fn is_per_thread(&self, scratch: &Port) -> bool {
        scratch.kind == PortKind::ThreadScratch || (!self.independent.is_empty() && !self.threaded)
    }

    pub(crate) fn has_subgraphs(&self) -> bool {
        self.attributes.iter().any(|attribute| matches!(attribute.kind, AttrKind::Graph | AttrKind::Graphs))
    }

    /// Whether it has host values or outputs of data-dependent shape, and so runs between plans.
    pub(crate) fn runs_on_host(&self) -> bool {
        use PortKind::{DynOut, Host, HostOut};
        self.inputs.iter().chain(self.outputs).any(|port| matches!(port.kind, Host | HostOut | DynOut))
    }
}

fn port_at(ports: &'static [Port], index: usize) -> Option<&'static Port> {
    ports.get(index).or_else(|| ports.last().filter(|port| port.arity == Arity::Variadic))
}

/// How an op is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// By a function over whole tensors.
    Kernel,
    /// By a function over scalars.
    Elementwise,
    /// By a change of layout. Its first input and its outputs have [`PortType::Any`].
    View,
    /// By other ops.
    Composite,
    /// By the session itself.
    Intrinsic,
}

/// One line of the type table.
#[derive(Debug)]
#[non_exhaustive]
pub struct TypeParameter {
    /// The name, such as `T`.
    pub name: &'static str,
    /// The types that it may be. If nothing binds it (its only input is absent), it is the first.
    pub allowed: &'static [DataType],
    /// The outside name of the `TypeOf` attribute that binds it.
    pub attribute: Option<&'static str>,
}

impl TypeParameter {
    /// A parameter that inputs bind.
    pub const fn new(name: &'static str, allowed: &'static [DataType]) -> Self {
        Self { name, allowed, attribute: None }
    }
}

/// An input, an output or a scratch tensor.
#[derive(Debug)]
#[non_exhaustive]
pub struct Port {
    /// The parameter's name.
    pub name: &'static str,
    /// Its documentation.
    pub doc: &'static str,
    /// What the op does with it. The plain ports of elementwise ops, views and composites are `In` and `Out`.
    pub kind: PortKind,
    /// Its data type.
    pub ty: PortType,
    /// How many tensors it stands for. Only the last input and the last output can be variadic.
    pub arity: Arity,
    /// Its shape contract.
    pub shape: Option<&'static [Dim]>,
    /// If it may be a shard, the name of the set of ports that are sharded alike.
    pub sharded: Option<&'static str>,
}

impl Port {
    /// A required port with no contract.
    pub const fn new(name: &'static str, kind: PortKind, ty: PortType) -> Self {
        Self { name, doc: "", kind, ty, arity: Arity::Required, shape: None, sharded: None }
    }

    /// Sets the documentation.
    pub const fn doc(mut self, doc: &'static str) -> Self {
        self.doc = doc;
        self
    }

    /// Sets the arity.
    pub const fn arity(mut self, arity: Arity) -> Self {
        self.arity = arity;
        self
    }

    /// Lets it be a shard, like the other ports of a set.
    pub const fn sharded(mut self, set: &'static str) -> Self {
        self.sharded = Some(set);
        self
    }

    /// Sets the shape contract.
    pub const fn shape(mut self, shape: &'static [Dim]) -> Self {
        self.shape = Some(shape);
        self
    }
}

/// What an op does with a port. Each is named after its parameter type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortKind {
    /// Reads it, in row-major order.
    In,
    /// Reads it, in any layout.
    Strided,
    /// Reads it, during shape inference too.
    Known,
    /// Reads only its type and shape.
    Meta,
    /// Reads it, outside the arena.
    Host,
    /// Reads it, and writes it where it lies.
    InOut,
    /// Writes all of it where it lies, and reads none.
    Overwrite,
    /// Writes it.
    Out,
    /// Writes it, with a shape that depends on the data.
    DynOut,
    /// Gives it, outside the arena.
    HostOut,
    /// Uses it as working memory, for the length of one call.
    Scratch,
    /// `Scratch` marked `#[per_thread]`: its shape gains a leading axis, as long as there are threads.
    ThreadScratch,
}

/// The data type of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortType {
    /// The type parameter at this index.
    Parameter(usize),
    /// `T::Acc`: the [accumulator](DataType::accumulator) of the type parameter at this index.
    Accumulator(usize),
    /// One type.
    Fixed(DataType),
    /// Any type. A kernel's or a view's output has that of its first such input, unless `infer` says
    /// otherwise; a `HostOut<Tensor>` and a composite's output have whatever they are given.
    Any,
}

/// How many tensors a port stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    /// One.
    Required,
    /// None or one.
    Optional,
    /// One or more; for an intrinsic, any number.
    Variadic,
}

/// An input whose memory can become an output.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Inplace {
    /// The index of the input.
    pub input: usize,
    /// The index of the output.
    pub output: usize,
    /// Higher priorities are tried first; zero or less is never tried.
    pub priority: f32,
}

impl Inplace {
    /// The priority of an op that states none.
    pub const DEFAULT_PRIORITY: f32 = 10.0;

    /// A pair.
    pub const fn new(input: usize, output: usize, priority: f32) -> Self {
        Self { input, output, priority }
    }
}

/// What an op does to remote buffers: `#[buffer(id = …, row = …, like = …)]`, each key optional.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RemoteUse {
    /// Whether it takes `&mut Remote`.
    pub writes: bool,
    /// The outside name of the attribute that holds the buffer's id (an integer) or a host stream's name
    /// (a string). Without one, the op touches them all.
    pub id: Option<&'static str>,
    /// The input that holds the row; if that input is absent, row 0. Without one, it touches every row.
    pub row: Option<usize>,
    /// The input that has the type and shape of a row, so that this can be checked before the run.
    pub like: Option<usize>,
}

impl RemoteUse {
    /// A use of every buffer.
    pub const fn new(writes: bool) -> Self {
        Self { writes, id: None, row: None, like: None }
    }
}

/// Where an op's gradient comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gradient {
    /// It has none, unless it is a composite: differentiating through it is an error.
    Missing,
    /// `grad = none`: it contributes zero.
    Zero,
    /// `grad = auto`: [`Op::run_derivative`](super::Op::run_derivative).
    Auto,
    /// `grad = path`: [`Op::gradient`](super::Op::gradient).
    Custom,
    /// With no `grad`, that of the composite that [`OpDefinition::same_as`] names.
    SameAs,
}

/// The declaration of an attribute.
#[derive(Debug)]
#[non_exhaustive]
pub struct AttrDefinition {
    /// Its outside name.
    pub name: &'static str,
    /// Its documentation.
    pub doc: &'static str,
    /// Its type.
    pub kind: AttrKind,
    /// Whether a node must give it: it has no default, and is not an `Option`.
    pub required: bool,
    /// Gives its default.
    pub default: Option<fn() -> Option<AttrValue>>,
}

impl AttrDefinition {
    /// An attribute with no default, held in a field of type `A`.
    pub const fn new<A: super::Attr>(name: &'static str, doc: &'static str) -> Self {
        Self { name, doc, kind: A::KIND, required: !A::OPTIONAL, default: None }
    }

    /// Sets the default.
    pub const fn default(mut self, default: fn() -> Option<AttrValue>) -> Self {
        self.required = false;
        self.default = Some(default);
        self
    }
}
