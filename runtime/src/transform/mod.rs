//! Passes from graph to graph. Those that a session runs after `specialize` see every shape.

mod autodiff;
mod batch;
mod caches;
mod context;
mod cse;
mod elaborate;
mod fold;
mod functional;
mod fuse;
mod memo;
pub(crate) mod offload;
pub(crate) mod pattern;
mod pipeline;
mod place;
mod prune;
mod recompute;
mod remote;
mod settle;
mod shard;
mod sources;
mod specialize;
mod tiles;
mod unpack;
mod work;

pub(crate) use autodiff::forgotten_inputs;
pub use autodiff::{Autodiff, BackwardGraph, Connection, GRADIENT_PREFIX, Stitching};
pub(crate) use caches::grow_caches;
pub(crate) use context::PassContext;
pub(crate) use cse::merge_duplicates;
pub(crate) use elaborate::Cut;
pub(crate) use fold::{Folded, Folder, Folding, SharedCopy, fold_literals, fold_weights};
pub(crate) use functional::make_functional;
pub(crate) use fuse::fuse;
pub(crate) use memo::{Memo, Operand, Remembered};
pub(crate) use pattern::apply_patterns;
pub(crate) use place::place;
pub(crate) use prune::prune;
pub(crate) use recompute::{has_backward_pass, recomputations, recompute, recompute_marked};
pub(crate) use remote::settle_remote_buffers;
pub(crate) use shard::shard_located;
pub(crate) use specialize::{
    Boundary, Cursor, Environment, Given, Held, Knowledge, Sample, Segment, Source, specialize,
};
pub(crate) use tiles::{IoStream, cross_tile_sets};
pub(crate) use unpack::expose_bit_streams;
