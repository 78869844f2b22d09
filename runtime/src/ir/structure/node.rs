//! Nodes: an op applied to values.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use cranelift_entity::EntityRef;
use cranelift_entity::packed_option::ReservedValue;
use smallvec::SmallVec;

use super::{AttrValue, Effects, Form, NodeSettings, OpDefinition, Operator, PortKind, Signature, ValueId};

/// The index of a node in its graph. A node made later has a higher one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

// Written out, since `entity_impl!` would make the index and the arena's traits public.
impl NodeId {
    #[inline]
    pub(crate) fn from_u32(index: u32) -> Self {
        Self(index)
    }

    #[inline]
    pub(crate) fn as_u32(self) -> u32 {
        self.0
    }
}

#[doc(hidden)]
impl EntityRef for NodeId {
    #[inline]
    fn new(index: usize) -> Self {
        debug_assert!(index < u32::MAX as usize);
        Self(index as u32)
    }

    #[inline]
    fn index(self) -> usize {
        self.0 as usize
    }
}

#[doc(hidden)]
impl ReservedValue for NodeId {
    #[inline]
    fn reserved_value() -> Self {
        Self(u32::MAX)
    }

    #[inline]
    fn is_reserved_value(&self) -> bool {
        self.0 == u32::MAX
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}", self.0)
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Where a node was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// At this call in Rust source.
    Rust(&'static Location<'static>),
    /// At this index among the nodes of an ONNX graph.
    Onnx(u32),
    /// At this `file:line` of a script.
    Script(&'static String),
    /// Nowhere: another library calls the op by itself.
    Call,
}

/// Who a node is. Passes hand it on to the nodes that they make from it.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub name: Option<Arc<str>>,
    pub origin: Origin,
    /// The composite that the node is part of.
    pub within: Option<&'static str>,
    pub settings: Option<Arc<NodeSettings>>,
    /// Selects its random numbers. It follows from the graph as written, so no pass changes a draw.
    pub stream: u64,
    /// The version of an op that a model named. A pass may have put another op in its place.
    pub imported: Option<super::Entry>,
    /// Whether the node was an inplace variant until its graph was made functional. The planner then lets it write
    /// over its input before any other.
    pub writes_in_place: bool,
}

impl Label {
    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            name: None,
            origin,
            within: None,
            settings: None,
            stream: 0,
            imported: None,
            writes_in_place: false,
        }
    }

    pub(crate) fn settings(&self) -> &NodeSettings {
        self.settings.as_deref().unwrap_or(NodeSettings::DEFAULT)
    }

    /// How an error names a node with this label.
    pub(crate) fn describe(&self, op: impl fmt::Display) -> String {
        let within = self.within.map(|outer| format!(", in {outer}")).unwrap_or_default();
        match (&self.name, self.origin) {
            (Some(name), _) => format!("node `{}` ({op}{within})", name.escape_debug()),
            (None, Origin::Script(line)) => format!("node at {line} ({op}{within})"),
            (None, Origin::Call) => format!("{op}{within}"),
            (None, Origin::Onnx(index)) => format!("node {index} ({op}{within})"),
            (None, Origin::Rust(call)) => format!("node at {}:{} ({op}{within})", call.file(), call.line()),
        }
    }
}

pub(crate) type Inputs = SmallVec<[Option<ValueId>; 3]>;
pub(crate) type Outputs = SmallVec<[Option<ValueId>; 2]>;

/// The attribute in which an intrinsic lists the inputs that its body changes for the caller.
const MODIFIED_INPUTS: &str = "modified_inputs";

/// What a graph stores for a node.
// `pub` only because `Graph: Index<NodeId>` names it; it is not exported, and has no public member.
#[derive(Clone)]
pub struct Node {
    pub(crate) op: Operator,
    /// `None` stands for an omitted optional input.
    pub(crate) inputs: Inputs,
    pub(crate) outputs: Outputs,
    /// Unknown until the inputs' shapes and `Known` values are.
    pub(crate) signature: Option<Signature>,
    pub(crate) effects: Effects,
    pub(crate) label: Label,
    /// For each input, the index of this use in the value's list, so that removing it takes no search.
    pub(in crate::ir) use_positions: SmallVec<[u32; 4]>,
}

impl Node {
    pub(crate) fn definition(&self) -> &'static OpDefinition {
        self.op.definition()
    }

    pub(crate) fn settings(&self) -> &NodeSettings {
        self.label.settings()
    }

    pub(crate) fn describe(&self) -> String {
        self.label.describe(&self.op)
    }

    pub(crate) fn input_values(&self) -> impl DoubleEndedIterator<Item = ValueId> + '_ {
        self.inputs.iter().flatten().copied()
    }

    pub(crate) fn output_values(&self) -> impl DoubleEndedIterator<Item = ValueId> + '_ {
        self.outputs.iter().flatten().copied()
    }

    pub(crate) fn indexed_inputs(&self) -> impl Iterator<Item = (usize, ValueId)> + '_ {
        self.inputs.iter().enumerate().filter_map(|(index, input)| Some((index, (*input)?)))
    }

    pub(crate) fn input(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    pub(crate) fn output(&self, index: usize) -> Option<ValueId> {
        self.outputs.get(index).copied().flatten()
    }

    pub(crate) fn wanted_outputs(&self) -> SmallVec<[bool; 8]> {
        self.outputs.iter().map(Option::is_some).collect()
    }

    /// Whether the node touches the memory of an input, rather than only its info.
    pub(crate) fn touches(&self, input: usize) -> bool {
        self.definition().input_kind(input) != PortKind::Meta
    }

    /// Whether it is a view whose outputs alias its input for certain.
    pub(crate) fn is_certain_view(&self) -> bool {
        self.op.is_inplace() && self.definition().form == Form::View
    }

    /// The inputs that it changes for certain.
    pub(crate) fn mutated_inputs(&self) -> SmallVec<[usize; 2]> {
        let definition = self.definition();
        match definition.form {
            Form::Intrinsic => match self.op.attributes().get(MODIFIED_INPUTS) {
                Some(AttrValue::Ints(inputs)) => inputs.iter().map(|&input| input as usize).collect(),
                _ => SmallVec::new(),
            },
            Form::View => SmallVec::new(),
            _ if self.op.is_inplace() => definition.inplace.iter().map(|pair| pair.input).collect(),
            _ => SmallVec::new(),
        }
    }

    /// The inputs that it changed for certain, until its graph was made functional.
    pub(crate) fn target_inputs(&self) -> impl Iterator<Item = usize> + use<> {
        let is_writer = self.label.writes_in_place && self.definition().form != Form::View;
        let pairs = if is_writer { self.definition().inplace } else { &[] };
        pairs.iter().map(|pair| pair.input)
    }

    /// The input whose memory an output shares for certain.
    pub(crate) fn certain_source(&self, output: usize) -> Option<ValueId> {
        if self.is_certain_view() {
            return self.input(0);
        }
        let pairs = if self.op.is_inplace() { self.definition().inplace } else { &[] };
        self.input(pairs.iter().find(|pair| pair.output == output)?.input)
    }

    /// Whether it can be replaced by its results, if its inputs are constants.
    pub(crate) fn can_fold(&self) -> bool {
        self.effects.is_pure() && self.signature.as_ref().is_none_or(|signature| !signature.is_transient)
    }

    /// Whether it must run even if nothing uses its outputs.
    pub(crate) fn has_side_effect(&self) -> bool {
        self.effects.writes_remote || !self.mutated_inputs().is_empty()
    }
}
