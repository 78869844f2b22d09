//! Constants, `min` and `max` in contracts, and tensors of an accumulator's type.

use opweave::ir::{Declared, Extent, Op};
use opweave::prelude::*;
use opweave::{Session, eval};

use super::{DOMAIN, check, tensors};

// ANCHOR: block_sums
const BLOCK: usize = 4096;

/// The sum of each block of a vector. The last may be short.
#[op(domain = DOMAIN)]
fn block_sums<T: Number>(
    #[shape(n)] x: In<T>,
    #[shape(min(n, BLOCK))] mut wide: Scratch<T::Acc>,
    #[shape((n + BLOCK - 1) / BLOCK)] mut y: Out<T>,
) {
    for (block, sum) in x.chunks(BLOCK).zip(y.iter_mut()) {
        for (slot, value) in wide.iter_mut().zip(block) {
            *slot = value.widen();
        }
        *sum = T::narrow(wide[..block.len()].iter().copied().fold(T::Acc::ZERO, Arith::wrapping_add));
    }
}
// ANCHOR_END: block_sums

mod limits {
    pub(super) const LEAST: u8 = 3;
    pub(super) const MOST: i64 = 6;
}

const PAIR: i32 = 2;
const D: usize = 1;

/// The first of each pair, cut or padded with zeros to between 3 and 6 rows.
#[op(domain = DOMAIN, flops = n * PAIR as usize)]
fn clamp_rows(
    #[shape(n, PAIR)] x: In<f32>,
    #[shape(max(limits::LEAST, min(n, super::contracts::limits::MOST)), self::D)] mut y: Out<f32>,
) {
    for (row, slot) in y.iter_mut().enumerate() {
        *slot = x.get(2 * row).copied().unwrap_or(0.0);
    }
}

/// Adds the elements to a running total.
#[op(domain = DOMAIN)]
fn add_to_total<T: Float>(
    #[shape()] before: In<T::Acc>,
    #[shape(_)] x: In<T>,
    #[shape()] mut after: Out<<T as Number>::Acc>,
) {
    after[0] = x.iter().fold(before[0], |total, value| total + value.widen());
}

#[op(domain = DOMAIN)]
fn capital_axes(#[shape(..BATCH, M, K1)] x: In<f32>, #[shape(BATCH, K1 * M)] mut y: Out<f32>) {
    y.copy_from_slice(&x);
}

fn pairs(rows: usize) -> Tensor {
    let values: Vec<_> = (0..2 * rows).map(|index| (index / 2 + 1) as f32).collect();
    Tensor::new([rows, 2], values).unwrap()
}

#[test]
fn scratch_holds_the_accumulator() {
    // A sum in `f16` would stall at 2048.
    check(BlockSums, tensors![vec![f16::ONE; 4099]], [4096.0, 3.0].map(f16::from_f32));
    check(BlockSums, tensors![vec![bf16::ONE; 512]], [bf16::from_f32(512.0)]);
    check(BlockSums, tensors![[1e-9, 1.0]], [1e-9 + 1.0]);
    check(BlockSums, tensors![[100_u8, 27]], [127_u8]);
    check(BlockSums, tensors![Vec::<f32>::new()], Vec::<f32>::new());
}

#[test]
fn inputs_and_outputs_hold_the_accumulator() {
    check(AddToTotal, tensors![Tensor::scalar(2048_f32), [f16::ONE]], Tensor::scalar(2049_f32));
    check(AddToTotal, tensors![Tensor::scalar(0.5), [1.0]], Tensor::scalar(1.5));

    let error = eval(AddToTotal, tensors![Tensor::scalar(f16::ONE), [f16::ONE]]).unwrap_err().to_string();
    assert!(error.contains("`before` is f16") && error.contains("it takes f32"), "{error}");
}

#[test]
fn a_constant_on_an_input_is_checked() {
    let error = eval(ClampRows, tensors![[[1.0_f32, 2.0, 3.0]]]).unwrap_err().to_string();
    assert!(error.contains("`x` has an axis of 3 where 2 is needed"), "{error}");
}

#[test]
fn one_capital_is_an_axis() {
    check(CapitalAxes, tensors![[[1.0_f32, 2.0], [3.0, 4.0]]], [[1.0_f32, 2.0, 3.0, 4.0]]);
}

#[test]
fn a_listing_shows_the_values() {
    let shape = ClampRows.definition().outputs[0].shape.unwrap();
    assert_eq!(shape.iter().map(ToString::to_string).collect::<Vec<_>>(), ["max(3, min(n, 6))", "1"]);
}

#[test]
fn min_and_max_follow_a_size_that_varies() -> Result<()> {
    let mut g = Graph::new();
    let x = g.add_input("x", Declared::new(DataType::F32, [Extent::Unknown, Extent::Fixed(2)]))?;
    let y = ClampRows.apply(&mut g, x)?;
    g.output("y", y)?;
    let session = Session::new(g)?;

    // The first lengths all give 6 rows, which must not be taken to be fixed.
    for rows in [9, 8, 7, 5, 4, 2, 0, 1, 6, 20, 3] {
        let mut wanted: Vec<_> = (1..=rows.min(6)).map(|row| row as f32).collect();
        wanted.resize(wanted.len().max(3), 0.0);
        let outputs = session.run([("x", &pairs(rows))])?;
        assert_eq!(outputs[0], Tensor::new([wanted.len(), 1], wanted)?, "{rows} rows");
    }
    Ok(())
}

#[test]
fn the_self_test_finds_samples() -> Result<()> {
    opweave::check_ops(&["integration::dsl::contracts"])
}
