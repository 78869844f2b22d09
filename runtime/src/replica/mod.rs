//! Replicas: how they are grouped, how a variable is spread over them, and how they reach each other.
//!
//! A replica is one data-parallel copy of the whole program. [`Options::replicas`](crate::Options::replicas) sets
//! their number, and the collective ops of [`system`](crate::system) join them.

mod collective;
mod grouping;
mod hub;
mod mailbox;
mod operator;
mod shards;
mod variable;
#[cfg(feature = "mpi")]
mod world;

pub use collective::Collective;
pub use grouping::{CommGroup, MAX_REPLICAS, ReplicaGrouping};
pub(crate) use hub::{Hub, Peers};
pub(crate) use mailbox::Parcel;
pub use operator::CollectiveOperator;
pub use shards::Shards;
pub(crate) use shards::piece;
pub(crate) use variable::Spread;
pub use variable::{Retrieval, VariableSettings};
#[cfg(feature = "mpi")]
pub use world::World;
