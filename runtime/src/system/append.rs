//! The ops to which the joining of a cache and its new entries comes, so that the cache grows in place.

use super::OPWEAVE_DOMAIN;
use crate::prelude::*;
use crate::tensor::{copy_strided, scatter_strided};

/// Joins `new` to `past` along an axis. Where those are an input and an output of a plan, the plan only copies `new`, into
/// memory that has that axis outermost and starts with `past`. Its other nodes read that through [`Stored`].
#[op(domain = OPWEAVE_DOMAIN, private, grad = none, infer = joined_shape, samples = append_samples)]
pub(crate) fn append(
    past: Strided<Any>,
    new: Strided<Any>,
    #[attr] axis: usize,
    mut present: Out<Any>,
) -> Result<()> {
    let (size, whole, mut start) = (present.element_size(), Layout::contiguous(present.shape()), 0);
    for part in [past, new] {
        let (place, mut bytes) =
            (whole.slice(axis, start, part.shape()[axis], 1)?, vec![0; part.layout().len() * size]);
        copy_strided(&mut bytes, part.bytes(), part.layout(), size);
        scatter_strided(present.bytes_mut(), &place, &bytes, size);
        start += part.shape()[axis];
    }
    Ok(())
}

impl Append {
    /// The new entries in the order in which they are stored.
    pub(crate) fn source(&self, new: &Layout) -> Result<Layout> {
        let others = (0..new.rank()).filter(|&other| other != self.axis);
        new.permute(&std::iter::once(self.axis).chain(others).collect::<Vec<_>>())
    }
}

fn joined_shape(op: &Append, infer: &mut Infer) -> Result<()> {
    let (past, new) = (infer.info("past")?.clone(), infer.info("new")?);
    let agrees = |axis: usize| axis == op.axis || past.shape()[axis] == new.shape()[axis];
    let fits = past.dtype() == new.dtype() && past.rank() == new.rank() && op.axis < past.rank();
    ensure!(fits && (0..past.rank()).all(agrees), Shape: "{new:?} cannot follow {past:?} along axis {}", op.axis);
    let mut shape = Shape::from(past.shape());
    shape[op.axis] = shape[op.axis].saturating_add(new.shape()[op.axis]);
    infer.set_dtype("present", past.dtype())?;
    infer.set_shape("present", shape)
}

fn append_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Append { axis: 1 }).random([2, 3, 2]).random([2, 1, 2])])
}

/// The result of an [`Append`], with its elements where they belong.
#[op(domain = OPWEAVE_DOMAIN, view, private, grad = none, samples = stored_samples)]
pub(crate) fn stored(x: &Layout, #[attr] axis: usize) -> Result<Layout> {
    ensure!(x.is_contiguous() && axis < x.rank(), Unsupported: "{x:?} is not stored along axis {axis}");
    Ok(Layout::with_outermost(x.shape(), axis).shifted(x.offset() as isize))
}

fn stored_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Stored { axis: 1 }).random([2, 3, 2])])
}
