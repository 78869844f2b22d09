//! Passes from graph to graph. Those that a session runs after `specialize` see every shape.

mod autodiff;
mod batch;
mod cse;
mod fold;
mod fuse;
mod inline;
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
mod updates;
mod work;

pub use autodiff::{Autodiff, BackwardGraph, Connection, GRADIENT_PREFIX, Stitching};
pub(crate) use cse::merge_duplicates;
pub(crate) use fold::{Folder, Folding, Folds, fold_literals};
pub(crate) use fuse::fuse;
pub(crate) use memo::{Memo, Remembered};
pub(crate) use pattern::{Recipes, apply_patterns};
pub(crate) use place::place;
pub(crate) use prune::prune;
pub(crate) use recompute::{has_backward_pass, recomputations, recompute, recompute_marked};
pub(crate) use remote::settle_remote_buffers;
pub(crate) use shard::shard_located;
pub(crate) use specialize::{Cursor, Cut, Environment, Guard, Held, Knowledge, Segment, Source, specialize};
pub(crate) use tiles::cross_tile_sets;
pub(crate) use updates::without_updates;
