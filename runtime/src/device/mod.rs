//! The device: it lowers a plan to a flat list of launches, and runs that with no look-up and no allocation.

mod clock;
mod executable;
mod execute;
mod lower;
mod memory;
mod narrow;
mod own_remote;
mod prepare;
mod streamed;
mod transfer;
mod twins;
mod usage;
mod warm;

pub(crate) use clock::{Clock, Cost};
pub use clock::{Estimate, Lane};
pub(crate) use executable::{Executable, Provision, Returned};
pub(crate) use execute::{CommitPoint, Launcher, Tensors};
pub(crate) use memory::Arena;
pub(crate) use narrow::check_types;
pub(crate) use prepare::{Preparation, Request};
pub(crate) use streamed::StreamedWeight;
pub(crate) use transfer::has_spare_core;
pub use usage::MemoryUsage;
pub(crate) use usage::Residency;
