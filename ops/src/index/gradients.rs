//! The gradients of the gathers and the scatters, which are made of one another.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::{
    CacheMode, Gather, GatherElements, GatherNd, Reduction, ScatterElements, ScatterNd, TensorScatter,
};
use crate::compose::arguments::{product, with_dim};
use crate::compose::math::{cast, scalar_like};
use crate::compose::shape::{concat, expand, reshape, sum_into, zeros};
use crate::compose::table::table;
use crate::{Add, Div, Equal, Mod, Mul};

pub(super) fn gather(op: &Gather, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let shape = g.shape(back.input("data")?)?;
    let axis = normalize_axis(op.axis, shape.len())?;
    back.set("data", sum_into(g, back.gradient("y")?, axis, back.input("indices")?, &shape)?)
}

pub(super) fn gather_elements(op: &GatherElements, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let blank = zeros_like(g, back.input("data")?)?;
    let scatter = ScatterElements { axis: op.axis, reduction: Reduction::Add };
    back.set("data", scatter.apply(g, blank, back.input("indices")?, back.gradient("y")?)?)
}

pub(super) fn gather_nd(op: &GatherNd, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let (blank, indices) = (zeros_like(g, back.input("data")?)?, back.input("indices")?);
    // A scatter has no batch axes, so each tuple first gains its own position on those.
    let last = g.info(indices)?.rank() - 1;
    let (shape, mut columns) = (with_dim(&g.shape(indices)?, last, 1), Vec::new());
    for axis in 0..op.batch_dims {
        let positions = positions_along(g, &shape, axis)?;
        columns.push(expand(g, positions, &shape)?);
    }
    columns.push(cast(g, indices, DataType::I64)?);
    let tuples = concat(g, &columns, last)?;
    back.set("data", ScatterNd { reduction: Reduction::Add }.apply(g, blank, tuples, back.gradient("y")?)?)
}

pub(super) fn scatter_elements(op: &ScatterElements, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let (axis, indices) = (op.axis, back.input("indices")?);
    let read = |g: &mut Graph, data| GatherElements { axis }.apply(g, data, indices);
    let write = |g: &mut Graph, data, updates, reduction| {
        ScatterElements { axis, reduction }.apply(g, data, indices, updates)
    };
    scatter(op.reduction, &read, &write, g, back)
}

pub(super) fn scatter_nd(op: &ScatterNd, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let indices = back.input("indices")?;
    let read = |g: &mut Graph, data| GatherNd { batch_dims: 0 }.apply(g, data, indices);
    let write =
        |g: &mut Graph, data, updates, reduction| ScatterNd { reduction }.apply(g, data, indices, updates);
    scatter(op.reduction, &read, &write, g, back)
}

/// `read` and `write` gather and scatter at the node's own indices.
fn scatter(
    reduction: Reduction,
    read: &dyn Fn(&mut Graph, Value) -> Result<Value>,
    write: &dyn Fn(&mut Graph, Value, Value, Reduction) -> Result<Value>,
    g: &mut Graph,
    back: &mut Backward,
) -> Result<()> {
    let (data, updates, gradient) = (back.input("data")?, back.input("updates")?, back.gradient("data")?);
    // Each element's gradient is shared equally among the terms that weigh 1.
    let (data_weight, update_weight) = match reduction {
        Reduction::None | Reduction::Add => {
            let blank = zeros_like(g, updates)?;
            let kept =
                if reduction == Reduction::Add { gradient } else { write(g, gradient, blank, reduction)? };
            back.set("data", kept)?;
            return back.set("updates", read(g, gradient)?);
        }
        Reduction::Mean => (ones_like(g, data)?, ones_like(g, updates)?),
        Reduction::Max | Reduction::Min => {
            let result = back.output("data")?;
            let winners = read(g, result)?;
            (ones_where_equal(g, data, result)?, ones_where_equal(g, updates, winners)?)
        }
        Reduction::Mul => bail!(Unsupported: "a scatter that multiplies has no gradient"),
    };
    let terms = write(g, data_weight, update_weight, Reduction::Add)?;
    let share = Div.apply(g, gradient, terms)?;
    let update_share = read(g, share)?;
    back.set("data", Mul.apply(g, share, data_weight)?)?;
    back.set("updates", Mul.apply(g, update_share, update_weight)?)
}

pub(super) fn tensor_scatter(op: &TensorScatter, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let (update, gradient) = (back.input("update")?, back.gradient("cache")?);
    let (shape, starts) = (g.shape(update)?, back.optional_input("write_indices")?);
    let axis = normalize_axis(op.axis, shape.len())?;
    let blank = zeros_like(g, update)?;
    back.set("cache", g.apply(op.clone(), &[Some(gradient), Some(blank), starts], 1)?[0])?;

    let mut written = positions_along(g, &shape, axis)?;
    if let Some(starts) = starts {
        let starts = reshape(g, starts, &with_dim(&vec![1; shape.len()], 0, shape[0]))?;
        written = Add.apply(g, starts, written)?;
    }
    if op.mode == CacheMode::Circular && product(&shape) > 0 {
        let capacity = g.scalar(g.info(gradient)?.dim(axis)? as i64);
        written = Mod::default().apply(g, written, capacity.erase())?;
    }
    let written = expand(g, written, &shape)?;
    back.set("update", GatherElements { axis: op.axis }.apply(g, gradient, written)?)
}

/// 0, 1, 2 and so on along one axis, ready to broadcast to `shape`.
fn positions_along(g: &mut Graph, shape: &[usize], axis: usize) -> Result<Value> {
    Ok(table(g, &with_dim(&vec![1; shape.len()], axis, shape[axis]), |i| i as i64)?.erase())
}

fn zeros_like(g: &mut Graph, x: Value) -> Result<Value> {
    zeros(g, x, &g.shape(x)?)
}

fn ones_like(g: &mut Graph, x: Value) -> Result<Value> {
    let one = scalar_like(g, x, 1.0)?;
    expand(g, one, &g.shape(x)?)
}

fn ones_where_equal(g: &mut Graph, a: Value, b: Value) -> Result<Value> {
    let equal = Equal.apply(g, a, b)?;
    cast(g, equal, g.dtype(a)?)
}
