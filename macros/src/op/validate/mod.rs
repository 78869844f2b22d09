//! Whether the pieces of an op fit together. Only this stage makes the value that expansion takes.

mod contracts;
mod gradient;
mod header;
mod independent;
mod params;
mod types;

use std::ops::Deref;

use super::model::Op;
use crate::mistakes::Mistakes;

/// An op with no mistake in it.
pub(super) struct Valid(Op);

impl Deref for Valid {
    type Target = Op;

    fn deref(&self) -> &Op {
        &self.0
    }
}

pub(super) fn op(op: Op) -> syn::Result<Valid> {
    let mut mistakes = Mistakes::default();
    for check in
        [header::check, types::check, params::check, contracts::check, gradient::check, independent::check]
    {
        check(&op, &mut mistakes);
    }
    mistakes.finish_with(Ok(Valid(op)))
}
