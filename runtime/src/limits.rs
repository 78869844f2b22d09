//! How far a small file may make opweave go.

use std::cell::Cell;
use std::fmt::Display;

use crate::{Error, Result, error};

macro_rules! limits {
    ($($(#[doc = $doc:literal])+ $name:ident = $default:expr,)*) => {
        /// Bounds on what a model or a file may ask for. The defaults are above what real models need.
        ///
        /// They hold within [`scope`](Self::scope), and for a session given [`Options::limits`](crate::Options::limits).
        ///
        /// ```
        /// use opweave::tensor::{DataType, Tensor, TensorInfo};
        ///
        /// let mut limits = opweave::Limits::default();
        /// limits.tensor_bytes = 1 << 20;
        /// let error = limits.scope(|| Tensor::zeros(TensorInfo::new(DataType::F32, [1024, 1024]))).unwrap_err();
        /// assert_eq!(error.kind(), opweave::ErrorKind::Limit);
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Limits {
            $($(#[doc = $doc])+ pub $name: u64,)*
        }

        /// One of the [`Limits`].
        #[derive(Clone, Copy)]
        pub(crate) struct Limit {
            name: &'static str,
            pub most: u64,
        }

        impl Limits {
            const DEFAULT: Self = Self { $($name: $default,)* };

            /// Sets the field of this name.
            pub fn set(&mut self, name: &str, value: u64) -> Result<()> {
                const NAMES: &[&str] = &[$(stringify!($name)),*];
                match name {
                    $(stringify!($name) => self.$name = value,)*
                    _ => {
                        return Err(error!("there is no limit `{}`", name.escape_debug())
                            .with_help(format!("the limits are {}", NAMES.join(", ")))
                            .suggest(name, NAMES.iter().copied()));
                    }
                }
                Ok(())
            }
        }

        /// Each as it is for this thread.
        impl Limit {
            $(pub(crate) fn $name() -> Self {
                Self { name: stringify!($name), most: Limits::current().$name }
            })*
        }
    };
}

limits! {
    /// The axes of a tensor: 64.
    rank = 64,
    /// How deep subgraphs and function calls may be nested, together: 64. Each level takes some of the stack.
    nesting = 64,
    /// The protobuf messages in one ONNX file, such as nodes, attributes and dimensions: 4,000,000.
    messages = 4_000_000,
    /// The nodes that a model's functions expand to, with one more for each KiB of their text: 1,000,000.
    function_nodes = 1_000_000,
    /// The nodes of a graph once its calls and composites are inlined: 4,000,000.
    nodes = 4_000_000,
    /// The bytes of one tensor that has to be allocated, other than a weight in a file: 32 GiB.
    tensor_bytes = 32 << 30,
    /// The bytes written and the operations done to fold constants for one plan: 2³⁵. What is left is not
    /// refused, but computed by each run.
    folding_work = 1 << 35,
    /// The bytes that the compressed or sparse data of one file expand to, or that are read from a pipe: 4 GiB.
    decompressed_bytes = 4 << 30,
}

thread_local! {
    static CURRENT: Cell<Limits> = const { Cell::new(Limits::DEFAULT) };
}

impl Limits {
    /// Puts these limits in force for all that `work` has opweave do from this thread: reading models and other
    /// files, building graphs, planning and running.
    pub fn scope<R>(self, work: impl FnOnce() -> R) -> R {
        struct Restore(Limits);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _restore = Restore(CURRENT.replace(self));
        work()
    }

    /// Those in force on this thread.
    #[inline]
    pub fn current() -> Self {
        CURRENT.get()
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Limit {
    /// Refuses a count beyond the limit. `fact` says what was found.
    #[inline]
    pub(crate) fn check<F: Display>(self, count: usize, fact: impl FnOnce() -> F) -> Result<()> {
        if count as u64 <= self.most { Ok(()) } else { Err(self.exceeded(&fact())) }
    }

    #[cold]
    pub(crate) fn exceeded(self, fact: &dyn Display) -> Error {
        let Self { name, most } = self;
        error!(Limit: "{fact}, but the limit `{name}` is {most}")
            .with_help(format!("if that is meant, raise it with `--limit {name}=N` or `Limits::{name}`"))
    }
}

/// Refuses a tensor of too many axes.
#[inline]
pub(crate) fn check_rank(rank: usize) -> Result<()> {
    Limit::rank().check(rank, || format!("it has {rank} axes"))
}

/// Refuses to allocate this much for one tensor.
#[inline]
pub(crate) fn check_tensor_bytes(bytes: usize) -> Result<()> {
    Limit::tensor_bytes().check(bytes, || format!("it needs {bytes} bytes"))
}
