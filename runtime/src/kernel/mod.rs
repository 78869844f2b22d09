//! What a kernel sees: its arguments, the bounds on element types, vectors and threads.
//!
//! With [`tiles`] and [`product`], these are all the tools that the standard kernels have.

mod block;
mod bounds;
mod buffers;
mod derived;
mod dual;
mod epilogue;
mod file_rows;
mod forks;
mod frame;
mod inputs;
mod interrupt;
mod isa;
mod lanes;
mod list;
mod math;
mod outputs;
mod pool;
pub mod product;
mod raw;
mod reduction;
mod remote;
mod replica;
mod rng;
mod rows;
mod simd;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod tiles;
mod workers;

pub use block::Block;
pub use bounds::{Arith, Byte, Float, Int, Number, Primitive, Real};
pub use buffers::{Any, Stored};
pub(crate) use buffers::{Sink, Source, Target};
pub(crate) use derived::Derived;
pub use dual::Dual;
pub use epilogue::Epilogue;
pub(crate) use epilogue::Tail;
pub(crate) use file_rows::{FileRows, TempRows};
pub(crate) use frame::LentRemote;
pub use frame::{Frame, Prepared, Variadic};
pub use inputs::{Host, In, Input, Known, Meta, Optional, Sequence, Strided};
pub use interrupt::interruptible;
pub use isa::Isa;
pub(crate) use isa::prefetch;
pub use lanes::reduce_lanes;
pub use list::{Items, List};
pub use outputs::{DynOut, HostOut, InOut, Out, Output, Overwrite, Scratch};
pub use pool::Pool;
pub(crate) use reduction::reduce;
pub use remote::Remote;
pub use replica::Replica;
pub use rng::Rng;
pub(crate) use rows::{RamRows, Rows};
pub use simd::{Backend, MAX_LANES, Nibbles, Simd, Table, Vector, VectorOperand, dispatch, vectorize};
#[doc(hidden)]
pub use simd::{Portable, enable};
pub(crate) use workers::Host as ThreadHost;
