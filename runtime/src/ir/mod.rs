//! Ops and graphs: definitions, the registry, the graph itself, inference, and a one-node evaluator.

mod attribute;
mod backward;
pub(crate) mod blockwise;
mod build;
mod check;
pub(crate) mod composite;
mod contract;
mod definition;
mod edit;
mod effects;
mod evaluate;
mod graph;
mod hazard;
mod infer;
mod lineage;
mod location;
mod model;
mod mutation;
mod node;
mod op;
mod order;
mod placement;
mod query;
mod regions;
mod registry;
mod roles;
mod sample;
mod seed;
mod settings;
mod subgraph;
#[doc(hidden)]
pub mod support;
mod text;
mod topo_cons;
mod traversal;
mod typed;
mod value;
mod verify;
pub(crate) mod view;

pub use attribute::{Attr, AttrKind, AttrValue, Attributes, TypeOf};
pub use backward::Backward;
pub use build::Values;
pub(crate) use contract::written;
pub use contract::{Dim, Expr};
pub use definition::{
    Arity, AttrDefinition, Form, Gradient, Inplace, OpDefinition, Port, PortKind, PortType, RemoteUse,
    TypeParameter,
};
pub use edit::{Copied, Retain};
pub(crate) use effects::Effects;
pub(crate) use evaluate::{Machine, evaluate, evaluate_inferred, scratch_infos};
pub use graph::Graph;
pub use infer::Infer;
pub(crate) use infer::{Inferred, OutputFacts, Signature, infer, infer_declared};
pub(crate) use lineage::{Expanded, Lineage};
pub use location::{Storage, TensorClass, TensorLocation};
pub use model::{Ir, RemoteBuffer, Return};
pub(crate) use mutation::Mutations;
pub(crate) use node::{Inputs, Label, Node, Outputs};
pub use node::{NodeId, Origin};
pub use op::{Expansion, Layouts, Op, Operator, Split};
pub(crate) use order::{Precedence, cycle_error, positions};
pub use query::{NodeRef, ValueRef};
pub(crate) use registry::canonical as canonical_domain;
pub use registry::{Entry, GRAPHCORE_DOMAIN, ONNX_DOMAIN, Registration, Registry};
pub use sample::Sample;
pub(crate) use sample::SampleInput;
pub(crate) use seed::{RANDOM_SEED, seed_tensor, seed_words};
pub(crate) use settings::Levels;
pub use settings::{
    BatchAxis, ExchangeStrategy, ExecutionContext, NodeSettings, Recompute, Role, StreamMode, TileSet,
    Update, ValueSettings,
};
pub use subgraph::Subgraph;
pub(crate) use topo_cons::TopoCons;
pub use typed::{Maybe, Operand, OptionalOperand};
pub use value::{Declared, Extent, Value, ValueKind};
pub(crate) use value::{Facts, Slot, ValueData, ValueId};

/// Derives a random stream from another and an index. Stored seeds depend on this staying as it is.
pub(crate) fn mix(stream: u64, index: u64) -> u64 {
    crate::kernel::Rng::new(stream, index).next_u64()
}
