//! What a kernel sees: its arguments, the bounds on element types, vector dispatch and threads.

mod block;
mod bounds;
mod buffers;
mod dual;
mod epilogue;
mod frame;
mod inputs;
mod interrupt;
mod isa;
mod list;
mod math;
mod outputs;
mod pool;
mod raw;
mod remote;
mod rng;
mod rows;
mod workers;

pub use block::Block;
pub use bounds::{Arith, Float, Int, Number, Primitive, Real};
pub use buffers::{Any, Stored};
pub(crate) use buffers::{Sink, Source, Target};
pub use dual::Dual;
pub use epilogue::Epilogue;
pub(crate) use epilogue::Tail;
pub use frame::{Frame, Prepared, Variadic};
pub use inputs::{Host, In, Input, Known, Meta, Optional, Sequence, Strided};
pub use interrupt::interruptible;
pub(crate) use isa::prefetch;
pub use isa::{Isa, vectorize};
pub use list::{Items, List};
pub use outputs::{DynOut, HostOut, InOut, Out, Output, Overwrite, Scratch};
pub use pool::Pool;
pub use remote::Remote;
pub use rng::Rng;
pub(crate) use rows::{FileRows, RamRows, Rows};
