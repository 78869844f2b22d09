//! A tour: define an op, build a graph that keeps its weights off the device, run it, and look at the plan.

use opweave::prelude::*;
use opweave::system::{Init, RemoteLoad};
use opweave::{Ir, Options, Session};
use opweave_ops::MatMul;

// ANCHOR: op
/// `x` where it is positive, `alpha * x` elsewhere.
#[op(domain = "com.example", elementwise, grad = auto)]
fn leaky<T: Real>(x: T, #[attr(default = 0.01)] alpha: f32) -> T {
    if x < T::ZERO { x * T::of(alpha) } else { x }
}
// ANCHOR_END: op

const LAYERS: usize = 4;
const WIDTH: usize = 256;
const WEIGHTS: i64 = 0;

fn main() -> Result<()> {
    // ANCHOR: graph
    let weight = TensorInfo::new(DataType::F32, [WIDTH, WIDTH]);
    let mut g = Graph::new();
    let mut x = g.input::<f32>("x", [1, WIDTH])?;
    for layer in 0..LAYERS as i32 {
        // Each layer's weights are one row of a remote buffer.
        let (template, row) = (Init::like(&weight).apply(&mut g)?, g.scalar(layer).erase());
        let w = RemoteLoad { bufferid: WEIGHTS }.apply(&mut g, template, Some(row))?;
        let product = MatMul.apply(&mut g, x, w)?;
        x = Leaky { alpha: 0.5 }.apply(&mut g, product)?;
    }
    g.output("y", x)?;
    // ANCHOR_END: graph

    // ANCHOR: run
    let mut ir = Ir::from(g);
    ir.add_remote_buffer(WEIGHTS, weight, LAYERS)?;
    let session = Session::with_options(ir, Options::default().threads(1))?;
    for layer in 0..LAYERS as i64 {
        session.write_remote(WEIGHTS, layer, &doubling()?)?;
    }

    let x = Tensor::new([1, WIDTH], (0..WIDTH).map(|i| i as f32 - 2.0).collect::<Vec<_>>())?;
    let outputs = session.run([("x", &x)])?;
    let y = &outputs["y"].data::<f32>()?[..6];
    println!("x starts {:?}\ny starts {y:?}\n", &x.data::<f32>()?[..6]);
    println!("{}", session.plan([("x", &x)])?);
    // ANCHOR_END: run

    // Each layer doubles, and then halves what is negative.
    assert_eq!(y, [-2.0, -1.0, 0.0, 16.0, 32.0, 48.0]);
    Ok(())
}

/// Twice the identity matrix.
fn doubling() -> Result<Tensor> {
    let entry = |index: usize| if index / WIDTH == index % WIDTH { 2.0_f32 } else { 0.0 };
    Tensor::new([WIDTH, WIDTH], (0..WIDTH * WIDTH).map(entry).collect::<Vec<_>>())
}
