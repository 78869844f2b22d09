//! `MatMulNBits`, against its definition.

use opweave::prelude::*;
use opweave::{Options, Session};
use opweave_ops::MatMulNBits;

use super::{assert_near, codes, floats};
use crate::plans::step_ops;

const N: usize = 150;

fn field(bytes: &[u8], at: usize, bits: usize) -> f64 {
    f64::from(bytes[at * bits / 8] >> (at * bits % 8) & (u8::MAX >> (8 - bits)))
}

/// What an accuracy level of 4 makes of a block.
fn rounded(block: &[f32]) -> impl Iterator<Item = f32> {
    let largest = block.iter().fold(0.0_f32, |largest, x| x.abs().max(largest));
    block.iter().map(move |x| (x * (127.0 / largest)).round_ties_even() * (largest / 127.0))
}

#[test]
fn it_is_one_step_that_rounds_the_activations_only_if_asked() -> Result<()> {
    for (bits, block_size, k, rows) in
        [(4_usize, 32_usize, 960_usize, 1), (4, 128, 512, 17), (2, 16, 320, 3), (8, 64, 256, 9)]
    {
        for (accuracy_level, has_zeros) in [(0, false), (0, true), (4, false), (4, true)] {
            let blocks = k / block_size;
            let zero_bytes = (blocks * bits).div_ceil(8);
            let (b, zeros) = (
                codes(DataType::U8, &[N, blocks, block_size * bits / 8], 1),
                codes(DataType::U8, &[N, zero_bytes], 2),
            );
            let (x, scales, bias) = (floats(&[rows, k], 3), floats(&[N * blocks], 4), floats(&[N], 5));
            let mut g = Graph::new();
            let input = g.add_input("x", x.info().clone())?;
            let given = [Some(&b), Some(&scales), has_zeros.then_some(&zeros), None, Some(&bias)];
            let inputs: Vec<_> = [Some(input)]
                .into_iter()
                .chain(given.map(|tensor| tensor.map(|tensor| g.constant(tensor.clone()))))
                .collect();
            let y = g.apply(
                MatMulNBits { k, n: N, bits, block_size, accuracy_level, weight_prepacked: 0 },
                &inputs,
                1,
            )?[0];
            g.output("y", y)?;

            let exact = x.data::<f32>()?;
            let seen: Vec<_> = if accuracy_level == 4 {
                exact.chunks(block_size).flat_map(rounded).collect()
            } else {
                exact.to_vec()
            };
            let (scales, bias) = (scales.to_f64s()?, bias.to_f64s()?);
            let weight = |n: usize, at: usize| {
                let zero = if has_zeros {
                    field(&zeros.bytes()[n * zero_bytes..], at / block_size, bits)
                } else {
                    f64::from(1 << (bits - 1))
                };
                (field(b.bytes(), n * k + at, bits) - zero) * scales[n * blocks + at / block_size]
            };
            let dot = |x: &[f32], n| (0..k).map(|at| f64::from(x[at]) * weight(n, at)).sum::<f64>() + bias[n];
            let wanted: Vec<_> = seen.chunks(k).flat_map(|x| (0..N).map(move |n| dot(x, n) as f32)).collect();

            let why = format!("{bits} bits by {block_size} at level {accuracy_level}, zeros: {has_zeros}");
            let session = Session::with_options(g.clone(), Options::default().threads(2))?;
            let plan = session.plan([("x", &x)])?;
            assert_eq!(step_ops(&plan), ["DecodedProduct"], "{why}");
            let streamed = Session::with_options(
                g,
                Options::default().threads(1).memory(plan.memory().peak_bytes() - b.len() / 2),
            )?;
            for session in [session, streamed] {
                assert_near(
                    &session.run([("x", &x)])?[0],
                    &Tensor::new([rows, N], wanted.clone())?,
                    2e-5,
                    &why,
                )?;
            }
        }
    }
    Ok(())
}
