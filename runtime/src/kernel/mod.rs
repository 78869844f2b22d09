//! What a kernel sees: its arguments, the bounds on element types, vector dispatch and threads.

mod isa;
mod pool;
mod workers;

pub use isa::{Isa, vectorize};
pub use pool::Pool;
