//! What a kernel sees: its arguments, the bounds on element types, vector dispatch and threads.

mod bounds;
mod dual;
mod isa;
mod math;
mod pool;
mod rng;
mod workers;

pub use bounds::{Arith, Float, Int, Number, Primitive, Real};
pub use dual::Dual;
pub use isa::{Isa, vectorize};
pub use pool::Pool;
pub use rng::Rng;
