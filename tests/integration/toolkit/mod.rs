//! What makes an author's kernel fast: vectors, independent axes, tiles and products.

#![forbid(unsafe_code)]

mod chapter;
#[path = "../../outside/fast_kernels.rs"]
mod fast_kernels;
mod pieces;

use opweave::prelude::*;

fn wave(shape: &[usize]) -> Tensor {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|index: usize| (index as f32 * 0.37).sin()).collect();
    Tensor::new(shape, values).expect("the values fit the shape")
}

#[track_caller]
fn assert_close(found: &Tensor, wanted: &Tensor) {
    assert_eq!(found.info(), wanted.info());
    let (found, wanted) = (found.to_f64s().unwrap(), wanted.to_f64s().unwrap());
    let largest = wanted.iter().fold(0.0, |largest, y| y.abs().max(largest));
    for (at, (found, wanted)) in found.iter().zip(&wanted).enumerate() {
        assert!((found - wanted).abs() <= 1e-5 * largest, "element {at} is {found}, not {wanted}");
    }
}
