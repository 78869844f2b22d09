//! Training: optimizers, and a [`Trainer`] that makes a training step of a forward graph and a loss.
//!
//! `options` and `optimizer` say what is wanted. `weights` finds what to train, and `step` adds the backward pass
//! and the updates, out of the ops in `update`, `control` and `replicas`. `batches` divides the inputs,
//! and `export` puts the trained weights into a model.

mod batches;
mod control;
mod export;
mod optimizer;
mod options;
mod replicas;
mod standard;
mod step;
mod trainer;
mod update;
mod weights;

pub use optimizer::{Hyper, Optimizer};
pub use options::Training;
pub use trainer::Trainer;
pub use update::{
    AdamUpdate, AdamUpdateInplace, MomentumUpdate, MomentumUpdateInplace, SgdUpdate, SgdUpdateInplace,
};
