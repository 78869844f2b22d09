//! The kernels of the book's chapter on speed. They use only the public API, and no `unsafe`.

#![forbid(unsafe_code)]

use opweave::kernel::Nibbles;
use opweave::kernel::product::{Decoded, GEMM_SCRATCH, Gemm, Matrix, PackedB, Right};
use opweave::kernel::tiles::{Cpu, Parts, Tiling};
use opweave::prelude::*;

pub const DOMAIN: &str = "com.example.fast";

// ANCHOR: rms_norm
#[op(domain = DOMAIN, independent(rows))]
pub fn rms_norm<T: Float>(
    #[shape(..rows, d)] mut x: InOut<T>,
    #[shape(d)] scale: In<T>,
    #[attr(default = 1e-6)] epsilon: f32,
    simd: impl Simd,
) {
    for row in x.rows_mut() {
        let factor = (simd.mean_of(row, |x| x * x) + T::Acc::of(epsilon)).sqrt().recip();
        simd.update_with(row, [&scale], |x, [scale]| x * factor * scale);
    }
}
// ANCHOR_END: rms_norm

// ANCHOR: softmax
#[op(domain = DOMAIN, independent(rows))]
pub fn row_softmax<T: Float>(#[shape(..rows, d)] mut x: InOut<T>, simd: impl Simd) {
    for row in x.rows_mut() {
        let top = simd.max(row);
        let factor = simd.update_and_sum(row, |x| (x - top).exp()).recip();
        simd.update(row, |x| x * factor);
    }
}
// ANCHOR_END: softmax

/// The softmax of `cap * tanh(x / cap)`.
#[op(domain = DOMAIN, independent(rows))]
pub fn capped_softmax(
    #[shape(..rows, d)] mut x: InOut<f32>,
    #[attr(default = 30.0)] cap: f32,
    simd: impl Simd,
) {
    let shrink = cap.recip();
    for row in x.rows_mut() {
        simd.update(row, |x| (x * shrink).tanh() * cap);
        let top = simd.max(row);
        let factor = simd.update_and_sum(row, |x| (x - top).exp()).recip();
        simd.update(row, |x| x * factor);
    }
}

// ANCHOR: codebook
/// `x` times the transpose of a weight of 4-bit codes, in blocks of 32 that each have a scale.
#[op(domain = DOMAIN, independent(rows, n), flops = 64 * rows * n * blocks)]
pub fn codebook_product(
    #[shape(..rows, 32 * blocks)] x: In<f32>,
    #[shape(n, blocks, 16)] codes: In<u8>,
    #[shape(n, blocks)] scales: In<f32>,
    #[shape(16)] codebook: In<f32>,
    #[dim] rows: usize,
    #[dim] n: usize,
    #[dim] blocks: usize,
    #[shape(GEMM_SCRATCH)]
    #[per_thread]
    mut scratch: Scratch<f32>,
    #[shape(..rows, n)] mut y: Out<f32>,
    epilogue: Epilogue<f32>,
    pool: &Pool,
    simd: impl Simd,
) {
    let table = simd.table(&codebook, Nibbles::LowFirst);
    let weight = Decoded::new(simd, [n, 32 * blocks], move |row, block, values: &mut [f32; 32]| {
        let at = row * blocks + block;
        table.decode(&codes[16 * at..], values);
        scales[at]
    });
    let weight = weight.reading(codes.as_slice()).reading(scales.as_slice());
    let x = Matrix::row_major(&x, [rows, 32 * blocks]);
    Gemm { epilogue, ..Gemm::new(&x, &weight) }.run(Cpu::new(pool), &mut y, n, &mut scratch);
}
// ANCHOR_END: codebook

// ANCHOR: prepare
/// `x` times the transpose of `w`, plus a bias.
#[op(domain = DOMAIN, independent(rows, n))]
pub fn dense(
    #[shape(..rows, k)] x: In<f32>,
    #[shape(n, k)] w: In<f32>,
    #[shape(n)] bias: In<f32>,
    #[dim] rows: usize,
    #[dim] n: usize,
    #[dim] k: usize,
    #[prepare(pack, from = w, restore = unpack)] packed: Option<&PackedB>,
    #[shape(GEMM_SCRATCH)]
    #[per_thread]
    mut scratch: Scratch<f32>,
    #[shape(..rows, n)] mut y: Out<f32>,
    epilogue: Epilogue<f32>,
    pool: &Pool,
) {
    let plain;
    let weight: &dyn Right = match packed {
        // It has taken the place of the elements of `w`.
        Some(packed) => packed,
        None => {
            plain = Matrix::row_major(&w, [n, k]).transposed();
            &plain
        }
    };
    let x = Matrix::row_major(&x, [rows, k]);
    let product = Gemm { bias: Some(&bias), epilogue, ..Gemm::new(&x, weight) };
    product.run(Cpu::new(pool), &mut y, n, &mut scratch);
}

fn pack(_: &Dense, w: Strided<f32>) -> Result<Option<PackedB>> {
    // With no state, the kernel packs a block at a time as it runs.
    let (&[n, k], true) = (w.shape(), w.layout().is_contiguous()) else { return Ok(None) };
    let plain = Matrix::row_major(&w.storage()[w.layout().span()], [n, k]).transposed();
    PackedB::new(Cpu::new(&Pool::serial()), plain).map(Some)
}

fn unpack(_: &Dense, packed: &PackedB, mut w: Out<f32>) -> Result<()> {
    let k = w.shape()[1];
    packed.unpack(&mut w, [1, k]);
    Ok(())
}
// ANCHOR_END: prepare

// ANCHOR: tiles
/// The squared distance from each row of `a` to each row of `b`.
#[op(domain = DOMAIN, independent(m, n), flops = 3 * m * n * d)]
pub fn distances(
    #[shape(m, d)] a: In<f32>,
    #[shape(n, d)] b: In<f32>,
    #[dim] m: usize,
    #[dim] n: usize,
    #[dim] d: usize,
    #[shape(m, n)] mut y: Out<f32>,
    epilogue: Epilogue<f32>,
    pool: &Pool,
    simd: impl Simd,
) {
    // The rows of `b` that a tile needs stay in cache while its rows of `a` go by.
    let tiling = Tiling::new(Parts::new(m, 1, 64), Parts::new(n, 1, 32));
    tiling.for_each_tile(pool, &mut y, |rect, mut tile| {
        for (i, row) in rect.rows.zip(tile.rows()) {
            for (j, y) in rect.cols.clone().zip(row) {
                *y = simd.dot_of([&a[i * d..][..d], &b[j * d..][..d]], |[a, b]| (a - b) * (a - b));
            }
        }
        tile.finish(epilogue);
    });
}
// ANCHOR_END: tiles

#[inline(always)]
fn mish<T: Real>(x: T) -> T {
    x * x.exp().ln_1p().tanh()
}

/// What the next two are measured against.
#[op(domain = DOMAIN, elementwise)]
pub fn mish_of_element(x: f32) -> f32 {
    mish(x)
}

// ANCHOR: closure
#[op(domain = DOMAIN, vectorize, independent(all))]
pub fn mish_in_closure(#[shape(..all)] x: In<f32>, #[shape(..all)] mut y: Out<f32>) {
    y.iter_mut().zip(x.iter()).for_each(|(y, &x)| *y = mish(x));
}
// ANCHOR_END: closure

// ANCHOR: pool
#[op(domain = DOMAIN, vectorize)]
pub fn mish_in_tasks(#[shape(..all)] x: In<f32>, #[shape(..all)] mut y: Out<f32>, pool: &Pool) {
    pool.for_each(y.chunks_mut(8192).zip(x.chunks(8192)), |(y, x)| {
        for (y, &x) in y.iter_mut().zip(x) {
            *y = mish(x);
        }
    });
}
// ANCHOR_END: pool
