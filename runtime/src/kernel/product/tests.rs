use half::{bf16, f16};

use super::*;
use crate::kernel::testing::{assert_close, mark, mark_of, on_every_cpu, poisoned, random};
use crate::kernel::{Epilogue, Nibbles, Prepared, Simd};
use crate::tensor::DataType;

#[derive(Clone, Copy, Debug)]
enum Order {
    Rows,
    Columns,
    Scattered,
}

/// A batch of matrices stored one byte off alignment, and their values.
struct Operand {
    bytes: Vec<u8>,
    values: Vec<f32>,
    format: DataType,
    shape: [usize; 2],
    strides: [usize; 2],
    each: usize,
}

impl Operand {
    fn new(format: DataType, order: Order, batch: usize, shape @ [rows, cols]: [usize; 2]) -> Self {
        fn stored<T: MatrixElement>(values: &[f32], narrow: fn(f32) -> T) -> Vec<u8> {
            let values: Vec<T> = values.iter().map(|&value| narrow(value)).collect();
            [&[0], bytemuck::cast_slice(&values)].concat()
        }
        let strides = match order {
            Order::Rows => [cols + 1, 1],
            Order::Columns => [1, rows],
            Order::Scattered => [2 * cols, 2],
        };
        let each = crate::kernel::tiles::extent(shape, strides);
        // Every format holds these values exactly.
        let values: Vec<_> =
            random(rows as u32, batch * each).iter().map(|x| (x * 100.0).round() / 128.0).collect();
        let bytes = match format {
            DataType::F32 => stored(&values, |value| value),
            DataType::F16 => stored(&values, f16::from_f32),
            _ => stored(&values, bf16::from_f32),
        };
        Self { bytes, values, format, shape, strides, each }
    }

    fn first(&self) -> Matrix<'_> {
        Matrix::from_bytes(&self.bytes[1..], self.format, self.shape, self.strides)
    }

    fn at(&self, matrix: usize, row: usize, col: usize) -> f64 {
        self.values[matrix * self.each + row * self.strides[0] + col * self.strides[1]].into()
    }
}

fn check([batch, m, n, k]: [usize; 4], format: DataType, order: Order, packed: bool) {
    let (a, b) = (Operand::new(format, order, batch, [m, k]), Operand::new(format, order, batch, [k, n]));
    let (bias, stride) = ((k % 2 == 0).then(|| random(3, n)), n + 2);
    let want: Vec<_> = (0..batch * m * stride)
        .map(|position| {
            let (matrix, row, col) = (position / stride / m, position / stride % m, position % stride);
            if col >= n {
                return f64::NAN;
            }
            let terms = (0..k).map(|i| a.at(matrix, row, i) * b.at(if packed { 0 } else { matrix }, i, col));
            0.5 * terms.sum::<f64>() + bias.as_ref().map_or(0.0, |bias| bias[col].into()) + mark_of(position)
        })
        .collect();
    on_every_cpu(|cpu| {
        let (a_offset, b_offset) = (|i| i * a.each, |i| i * b.each);
        let weights = packed.then(|| PackedB::new(cpu, b.first()).unwrap());
        let (left, plain) = (Matrices::new(a.first(), &a_offset), Matrices::new(b.first(), &b_offset));
        let right = weights.as_ref().map_or(&plain as &dyn Right, |packed| packed);
        let epilogue = Epilogue::new(&mark);
        let gemm = Gemm { batch, alpha: 0.5, bias: bias.as_deref(), epilogue, ..Gemm::new(&left, right) };
        let mut c = poisoned(want.len());
        gemm.run(cpu, &mut c, stride, &mut poisoned(gemm.shape().scratch_len(cpu.pool.threads())));
        assert_close(&c, &want, 1e-6, (gemm.shape(), format, order, packed, cpu));
    });
}

#[test]
fn every_tile_shape_is_right() {
    for m in 1..=7 {
        for n in [1, 8, 13, 16, 27, 32, 41, 48, 57, 64, 70] {
            check([1, m, n, 5 + m % 2], DataType::F32, Order::Rows, true);
        }
    }
}

#[test]
fn every_layout_and_format_is_right() {
    for format in [DataType::F32, DataType::F16, DataType::BF16] {
        for order in [Order::Rows, Order::Columns, Order::Scattered] {
            for shape in [[2, 9, 19, 18], [2, 1, 75, 35], [1, 2, 3, 1]] {
                check(shape, format, order, false);
                check(shape, format, order, true);
            }
        }
    }
}

#[test]
fn empty_axes_are_right() {
    for shape in [[1, 3, 70, 0], [1, 1, 70, 0], [1, 0, 4, 5], [1, 3, 0, 5], [1, 1, 0, 5]] {
        check(shape, DataType::F32, Order::Rows, false);
        check(shape, DataType::F32, Order::Columns, true);
        check(shape, DataType::F16, Order::Rows, true);
    }
}

#[test]
fn products_of_many_blocks_and_tasks_are_right() {
    check([1, 2, 140, 790], DataType::F32, Order::Rows, true);
    check([1, 2, 140, 391], DataType::BF16, Order::Rows, true);
    check([1, 3, 270, 200], DataType::F32, Order::Rows, false);
    check([2, 230, 17, 18], DataType::F32, Order::Columns, false);
    check([1, 1, 200, 1030], DataType::F16, Order::Columns, false);
    check([1, 1, 300, 260], DataType::F32, Order::Columns, true);
}

#[test]
fn packing_keeps_halves_narrow() {
    let b = vec![f16::ONE; 64 * 64];
    on_every_cpu(|cpu| {
        assert_eq!(PackedB::new(cpu, Matrix::row_major(&b, [64, 64])).unwrap().bytes(), 2 * b.len());
    });
}

#[test]
fn weights_too_large_to_pack_are_an_error() {
    let broadcast = Matrix::new(&[1.0f32], [1 << 30, 1 << 30], [0, 0]);
    on_every_cpu(|cpu| {
        let error = PackedB::new(cpu, broadcast).err().unwrap();
        assert_eq!(error.kind(), crate::ErrorKind::OutOfMemory);
    });
}

#[test]
fn scratch_stays_small_however_large_the_product() {
    // A very long inner axis also needs room for the totals of a task.
    for (k, kibibytes) in [(1, 300), (64, 300), (385, 300), (24 << 10, 300), (1 << 20, 550)] {
        let shape = GemmShape { batch: 1 << 10, m: 1 << 20, n: 1 << 20, k };
        assert!(shape.scratch_len(1) * size_of::<f32>() < kibibytes << 10, "{shape:?}");
    }
    for k in (1..800).chain([1 << 20]) {
        let shape = GemmShape { batch: 1, m: 1 << 20, n: 1 << 20, k };
        assert!(
            shape.scratch_len(3) <= 3 * GEMM_SCRATCH && shape.scratch_len(1) <= GEMM_SCRATCH,
            "{shape:?}"
        );
    }
}

/// Multiplies by a weight of 4-bit codes with a scale for each block, directly and once it is packed.
fn check_decoded<const BLOCK: usize>([m, n, k]: [usize; 3]) {
    let blocks = k.div_ceil(BLOCK);
    let (x, values, scales) = (random(1, m * k), random(2, 16), random(3, n * blocks));
    let codes: Vec<_> = random(4, n * blocks * BLOCK / 2).iter().map(|x| (x * 128.0 + 128.0) as u8).collect();
    let weight = |row: usize, i: usize| {
        let code = codes[(row * blocks * BLOCK + i) / 2] >> (i % 2 * 4) & 15;
        f64::from(values[usize::from(code)] * scales[row * blocks + i / BLOCK])
    };
    let product = |at: usize| (0..k).map(|i| f64::from(x[at / n * k + i]) * weight(at % n, i)).sum::<f64>();
    let want: Vec<_> = (0..m * n).map(|at| product(at) + mark_of(at)).collect();
    on_every_cpu(|cpu| {
        crate::__select!(cpu.backend, |simd| {
            let table = simd.table(&values, Nibbles::LowFirst);
            let decoded = Decoded::new(simd, [n, k], |row, block, to: &mut [f32; BLOCK]| {
                let at = row * blocks + block;
                table.decode(&codes[at * BLOCK / 2..], to);
                // What lies beyond the row must not matter.
                to[BLOCK.min(k - block * BLOCK)..].fill(f32::NAN);
                scales[at]
            });
            let left = Matrix::row_major(&x, [m, k]);
            for right in [&decoded as &dyn Right, &PackedB::of(cpu, &decoded, 0).unwrap()] {
                let gemm = Gemm { epilogue: Epilogue::new(&mark), ..Gemm::new(&left, right) };
                let mut c = poisoned(want.len());
                gemm.run(cpu, &mut c, n, &mut poisoned(gemm.shape().scratch_len(cpu.pool.threads())));
                assert_close(&c, &want, 2e-6, (BLOCK, gemm.shape(), cpu));
            }
        });
    });
}

#[test]
fn decoded_weights_are_right_at_any_height_and_block() {
    for m in [1, 3, 9] {
        check_decoded::<32>([m, 70, 96]);
        check_decoded::<6>([m, 9, 41]);
        check_decoded::<96>([m, 3, 4200]);
    }
    check_decoded::<32>([2, 5, 0]);
    check_decoded::<32>([9, 5, 0]);
}
