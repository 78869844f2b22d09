//! The ops that the runtime inserts or interprets. They are declared with `#[op]`, like any other.

mod append;
mod bits;
mod collective;
mod control;
mod copy;
mod descriptor;
mod exchange;
mod fused;
mod gradient;
mod guess;
mod loop_gradient;
mod parts;
mod restride;
mod samples;
mod stash;

pub(crate) use append::{Append, Stored};
pub use bits::UnpackBits;
pub use collective::{
    ReplicaIndex, ReplicatedAllGather, ReplicatedAllReduce, ReplicatedAllReduceInplace,
    ReplicatedReduceScatter,
};
pub(crate) use control::check_intrinsic;
pub use control::{Call, If, Loop};
pub(crate) use copy::DeviceCopy;
pub use copy::{Assign, AssignInplace, Duplicate, Init};
pub use descriptor::{Direction, ExchangeDescriptor, ExchangeTarget};
pub use exchange::{HostLoad, HostLoadInplace, HostStore, RemoteLoad, RemoteLoadInplace, RemoteStore};
pub(crate) use fused::{Fused, Region};
pub(crate) use gradient::{Accumulate, Chain, Fit, Same, SumAxes};
pub(crate) use guess::{Guess, Trial};
pub(crate) use loop_gradient::{AddWidened, NarrowLike, RowFromEnd};
pub(crate) use parts::{Insert, Part, Permute, RemoteGather, Reshaped};
pub use restride::Restride;
pub use stash::{Restore, RestoreInplace, Stash, StashInplace};
pub(crate) use stash::{Row, Stack};

use crate::ir::OPWEAVE_DOMAIN;
