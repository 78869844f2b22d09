//! A short way to list the self-test's calls of many ops.

/// Defines a `samples` hook for each `name: Op => inputs, Op => inputs;`, where the inputs are calls of
/// [`Sample`](opweave::ir::Sample)'s methods.
macro_rules! samples {
    ($($name:ident: $($op:expr => $($method:ident $arguments:tt).*),+;)*) => {$(
        pub(super) fn $name() -> opweave::Result<Vec<opweave::ir::Sample>> {
            Ok(vec![$(opweave::ir::Sample::new($op)$(.$method $arguments)*),+])
        }
    )*};
}

pub(crate) use samples;
