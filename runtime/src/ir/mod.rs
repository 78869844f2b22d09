//! Ops and graphs: definitions, the registry, the graph itself, inference, and a one-node evaluator.

mod analysis;
pub(crate) mod blockwise;
mod declaration;
mod inference;
mod recorded;
pub(crate) mod rowwise;
mod structure;
mod text;

pub(crate) use analysis::effects::Effects;
pub(crate) use analysis::mutation::Mutations;
pub(crate) use analysis::order::{Precedence, cycle_error, positions};
pub use blockwise::{ElementMap, TileMap};
pub use declaration::attribute::{Attr, AttrKind, AttrValue, Attributes, TypeOf};
pub use declaration::backward::Backward;
#[cfg(any(feature = "cli", feature = "python"))]
pub(crate) use declaration::contract::written;
pub use declaration::contract::{Dim, Expr};
pub use declaration::definition::{
    Arity, AttrDefinition, Form, Gradient, Inplace, OpDefinition, Port, PortKind, PortType, RemoteUse,
    TypeParameter,
};
pub(crate) use declaration::derivative::Derivative;
pub use declaration::exported::{Exported, Opsets};
pub use declaration::expression::{Expression, Fractional, Numeric, Traced};
pub(crate) use declaration::independent::{Coverage, IndependentAxes, Slicing, slicings};
#[cfg(any(feature = "cli", feature = "python"))]
pub(crate) use declaration::listing;
pub use declaration::op::{Expansion, Layouts, Op, Operator, Split};
pub(crate) use declaration::registry::canonical as canonical_domain;
pub use declaration::registry::{
    Entry, GRAPHCORE_DOMAIN, ONNX_DOMAIN, OPWEAVE_DOMAIN, Registration, Registry,
};
pub use declaration::rows::ReductionKind;
pub(crate) use declaration::rows::RowRule;
pub use declaration::sample::Sample;
pub(crate) use declaration::sample::SampleInput;
#[doc(hidden)]
pub use declaration::support;
pub use declaration::typed::{Maybe, Operand, OptionalOperand};
#[cfg(feature = "onnxruntime")]
pub(crate) use inference::evaluate::left_unset;
pub(crate) use inference::evaluate::{Machine, evaluate, evaluate_inferred, evaluate_node, scratch_infos};
pub use inference::infer::Infer;
pub(crate) use inference::infer::{Inferred, OutputFacts, Signature, infer, infer_declared};
pub(crate) use inference::traversal::{Calls, Contents};
pub(crate) use inference::{composite, view};
pub(crate) use recorded::{Expansions, fold_varying, have_same_nodes, have_same_op};
pub use structure::build::Values;
pub use structure::edit::{Copied, Retain};
pub use structure::graph::Graph;
pub use structure::location::{Storage, TensorClass, TensorLocation};
pub use structure::metadata::Metadata;
pub(crate) use structure::metadata::{Annotations, Notes};
pub use structure::model::{Ir, RemoteBuffer, Return};
pub(crate) use structure::node::{Inputs, Label, Node, Outputs};
pub use structure::node::{NodeId, Origin};
pub use structure::query::{NodeRef, ValueRef};
pub(crate) use structure::seed::{RANDOM_SEED, seed_tensor, seed_words};
pub(crate) use structure::settings::Levels;
pub use structure::settings::{
    BatchAxis, ExchangeStrategy, ExecutionContext, NodeSettings, Recompute, Role, StreamMode, TileSet,
    Update, ValueSettings,
};
pub use structure::subgraph::Subgraph;
pub(crate) use structure::topo_cons::TopoCons;
pub use structure::value::{Declared, Extent, Value, ValueKind};
pub(crate) use structure::value::{Facts, Slot, ValueData, ValueId};

/// Derives a random stream from another and an index. Stored seeds depend on this staying as it is.
pub(crate) fn mix(stream: u64, index: u64) -> u64 {
    crate::kernel::Rng::new(stream, index).next_u64()
}
