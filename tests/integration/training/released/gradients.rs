//! A backward pass that holds private ops.

use opweave::prelude::*;
use opweave::system::ReplicatedAllGather;
use opweave_ops::{Add, Attention, ConvTranspose, Mul};

pub fn graph() -> Result<Graph> {
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [1, 1, 3, 2])?;
    let mut y = x.erase();
    for left_window_size in [-1, 1] {
        let op = Attention { is_causal: true, left_window_size, ..Default::default() };
        y = g.apply(op, &[Some(y), Some(x.erase()), Some(y)], 1)?[0];
    }
    let y = Add.apply(g, y, x.erase())?;
    let y = ReplicatedAllGather { shape: Some(vec![1, 1, 2, 3]), ..Default::default() }.apply(g, y)?;
    g.bind_replicas(1)?;
    let w = g.constant(Tensor::new([1, 1, 2, 2], [0.5_f32, -1.0, 0.25, 2.0])?);
    let y = ConvTranspose { strides: Some(vec![2, 1]), ..Default::default() }.apply(g, y, w, None)?;
    let y = Mul.apply(g, y, y)?;
    let gradient = g.gradients(y, &[x])?[0];
    g.add_output(gradient)?;
    Ok(g.clone())
}
