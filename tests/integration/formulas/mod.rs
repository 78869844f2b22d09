//! Composites that are written in expressions.

#[path = "../../outside/formulas.rs"]
mod listings;

mod export;
mod forms;
mod layers;
mod methods;
mod mistakes;
mod precision;
mod scans;

use opweave::ir::{Declared, Extent};
use opweave::{Opt, Options, Session};
use opweave_ops::prelude::*;

/// Numbers between -1 and 1, which differ by `seed`.
fn wave(shape: &[usize], seed: usize) -> Tensor {
    let count: usize = shape.iter().product();
    let values: Vec<_> = (0..count).map(|index| ((index + 17 * seed) as f32 * 0.73).sin()).collect();
    Tensor::new(shape, values).expect("the values fit the shape")
}

/// An input whose axes of size 0 are open.
fn open_input(g: &mut Graph, name: &str, dtype: DataType, shape: &[usize]) -> Result<Value> {
    let extent = |&size: &usize| if size == 0 { Extent::Unknown } else { Extent::Fixed(size) };
    g.add_input(name, Declared::new(dtype, shape.iter().map(extent)))
}

#[track_caller]
fn assert_close(found: &Tensor, wanted: &[f64], tolerance: f64) {
    let values = found.to_f64s().unwrap();
    let is_close = |(found, wanted): (&f64, &f64)| (found - wanted).abs() <= tolerance * (1.0 + wanted.abs());
    assert!(
        values.len() == wanted.len() && values.iter().zip(wanted).all(is_close),
        "{values:?}, not {wanted:?}"
    );
}

/// The outputs with and without optimisation.
fn both_ways(g: &Graph, inputs: &[(&str, Tensor)]) -> Result<[Vec<Tensor>; 2]> {
    let run = |opt| -> Result<_> {
        let session = Session::with_options(g.clone(), Options::default().threads(1).opt(opt))?;
        Ok(session.run(inputs.iter().map(|(name, tensor)| (*name, tensor)))?.into_vec())
    };
    Ok([run(Opt::None)?, run(Opt::Full)?])
}
