//! A tensor op is one annotated function, and graphs of such ops run fast in bounded memory.
//!
//! ```
//! use opweave::prelude::*;
//!
//! /// `x` where it is positive, `alpha * x` elsewhere.
//! #[op(domain = "com.example", elementwise, grad = auto)]
//! fn leaky<T: Real>(x: T, #[attr(default = 0.01)] alpha: f32) -> T {
//!     if x < T::ZERO { x * T::of(alpha) } else { x }
//! }
//!
//! fn main() -> Result<()> {
//!     let mut g = Graph::new();
//!     let x = g.input::<f32>("x", [2])?;
//!     let y = Leaky { alpha: 0.5 }.apply(&mut g, x)?;
//!     g.output("y", y)?;
//!
//!     let outputs = opweave::Session::new(g)?.run([("x", &[-2.0_f32, 3.0].into())])?;
//!     assert_eq!(outputs["y"].data::<f32>()?, [-1.0, 3.0]);
//!     Ok(())
//! }
//! ```
//!
//! Start from [`op`], [`Graph`] and [`Session`]. The standard ONNX ops are in the crate `opweave-ops`, and
//! [`format::onnx`] reads and writes models. The design comes from Graphcore's PopART.
//!
//! The API shows the types of five other crates, on purpose: `half` and `num-complex` for elements, `bytemuck` to
//! cast them, [`ndarray`] for views and [`inventory`] for registration. The feature `python` adds `pyo3`.

// The macros name this crate by absolute path, and the system ops use them from inside it.
extern crate self as opweave;

#[cfg(feature = "cli")]
pub mod cli;
mod device;
mod error;
pub mod format;
pub mod ir;
pub mod kernel;
mod limits;
#[cfg(any(feature = "cli", feature = "onnxruntime"))]
#[doc(hidden)]
pub mod onnxruntime;
mod plan;
pub mod profile;
#[cfg(feature = "python")]
pub mod python;
pub mod replica;
mod report;
mod session;
mod sizes;
pub mod system;
pub mod tensor;
pub mod transform;
mod watch;

pub use device::{Estimate, Lane, MemoryUsage};
pub use error::{Context, Error, ErrorKind, Result};
pub use inventory;
#[doc(hidden)]
pub use ir::support as __private;
pub use ir::{Graph, Ir, Value};
pub use limits::Limits;
pub use ndarray;
pub use opweave_macros::{Attr, op, pattern};
pub use plan::{Scheduler, ViewChanger};
pub use profile::Profile;
#[doc(hidden)]
pub use session::run_passes as __run_passes;
pub use session::{
    CompileCounts, DeviceTensor, Fault, FaultKind, InputDefault, MultiExchange, Opt, Options, Outputs,
    OverlappedStream, Parameter, PatternVerdict, Plan, Residence, SelfTest, Session, Snapshot, Step,
    SyncState, TensorTable, Verdict, check_ops, eval, eval_all,
};
pub use sizes::{Size, SizedLayout};
pub use transform::pattern::Site;
#[doc(hidden)]
pub use transform::pattern::support as __pattern;
pub use watch::{Cancel, RunOptions};

/// All that the author of an op needs.
pub mod prelude {
    pub use crate::ir::{
        Attr, Backward, Exported, Graph, Infer, Maybe, Operator, Opsets, Sample, Subgraph, TypeOf, Value,
    };
    pub use crate::kernel::{
        Any, Arith, DynOut, Epilogue, Float, Host, HostOut, In, InOut, Int, Known, Meta, Number, Out,
        Overwrite, Pool, Prepared, Real, Remote, Replica, Rng, Scratch, Simd, Strided, interruptible,
        vectorize,
    };
    pub use crate::tensor::{DataType, Element, Layout, Shape, Tensor, TensorInfo, bf16, f16};
    pub use crate::{Attr, Result, Site, bail, ensure, op, pattern};
}
