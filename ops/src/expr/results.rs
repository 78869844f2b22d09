//! Expressions on a graph of the caller's own.

use opweave::prelude::*;

use super::{Expr, scope};

/// Adds the expressions of `body` to a graph, and returns their values, or else the first mistake among them.
///
/// It serves wherever there is a graph: in a gradient hook, in a pattern, or to build a model.
///
/// ```
/// use opweave_ops::prelude::*;
///
/// let g = &mut Graph::new();
/// let x = Expr::from(g.input::<f32>("x", [2, 3])?);
/// let y = formula(g, || x / x.norm(-1))?;
/// g.output("y", y)?;
/// # Ok::<(), opweave::Error>(())
/// ```
pub fn formula<R: ExprResults>(g: &mut Graph, body: impl FnOnce() -> R) -> Result<R::Values> {
    scope::within(g, || body().values())
}

/// What the body of a [`formula`] returns: an [`Expr`], or a tuple, an array, a `Vec`, an `Option` or a `Result` of
/// such things.
#[diagnostic::on_unimplemented(
    message = "a formula cannot return `{Self}`",
    label = "return an `Expr`, or a tuple, an array or a `Vec` of them"
)]
pub trait ExprResults {
    /// The same, with a `Value` for each `Expr`.
    type Values;

    #[doc(hidden)]
    fn values(self) -> Result<Self::Values>;
}

impl<T> ExprResults for Expr<T> {
    type Values = Value<T>;

    fn values(self) -> Result<Value<T>> {
        scope::finish(self.traced).map(Value::assume)
    }
}

impl<R: ExprResults> ExprResults for Result<R> {
    type Values = R::Values;

    fn values(self) -> Result<Self::Values> {
        self?.values()
    }
}

impl<R: ExprResults> ExprResults for Option<R> {
    type Values = Option<R::Values>;

    fn values(self) -> Result<Self::Values> {
        self.map(R::values).transpose()
    }
}

impl<R: ExprResults> ExprResults for Vec<R> {
    type Values = Vec<R::Values>;

    fn values(self) -> Result<Self::Values> {
        self.into_iter().map(R::values).collect()
    }
}

impl<R: ExprResults, const N: usize> ExprResults for [R; N] {
    type Values = [R::Values; N];

    fn values(self) -> Result<Self::Values> {
        let values = Vec::from(self).values()?;
        values.try_into().map_err(|_| opweave::error!(Internal: "an array changed its length"))
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: ExprResults),*> ExprResults for ($($part,)*) {
            type Values = ($($part::Values,)*);

            fn values(self) -> Result<Self::Values> {
                Ok(($(self.$index.values()?,)*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
