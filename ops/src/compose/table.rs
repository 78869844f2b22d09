//! Constants that a composite computes from shapes and attributes.

use opweave::prelude::*;

use super::arguments::product;

/// A table is filled while the graph is compiled, outside the device's memory budget.
const MAX_ENTRIES: usize = 1 << 27;

/// The number of entries in a table of this shape, if it is small enough to build.
pub(crate) fn entries(shape: &[usize]) -> Result<usize> {
    let fits = product(shape) <= MAX_ENTRIES && shape.iter().all(|&dim| dim <= MAX_ENTRIES);
    ensure!(fits, Limit: "the op needs a table of shape {shape:?}, but the limit is {MAX_ENTRIES} entries");
    Ok(product(shape))
}

/// A constant that holds `entry(i)` at each row-major position `i`.
pub(crate) fn table<T: Element>(
    g: &mut Graph,
    shape: &[usize],
    entry: impl Fn(usize) -> T,
) -> Result<Value<T>> {
    entries(shape)?;
    let mut tensor = Tensor::zeros(TensorInfo::new(T::DATA_TYPE, shape))?;
    interruptible(tensor.data_mut()?.iter_mut().enumerate()).for_each(|(at, slot)| *slot = entry(at));
    Ok(g.constant(tensor).assume())
}
