//! Ensembles of decision trees.
//!
//! `ensembles` has the ops, `lists` reads their attributes as a `Forest`, `forest` lays that out in tables, and `walk` runs them.

mod ensembles;
mod forest;
mod lists;
mod walk;

pub use ensembles::{TreeEnsemble, TreeEnsembleClassifier, TreeEnsembleRegressor};
pub use walk::Aggregate;
