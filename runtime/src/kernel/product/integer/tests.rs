use super::*;
use crate::kernel::testing::{on_every_cpu, poisoned, random};

fn bytes(seed: u32, len: usize) -> Vec<u8> {
    random(seed, len).iter().map(|x| (x * 128.0 + 128.0) as u8).collect()
}

fn value(byte: u8, signed: bool) -> i32 {
    if signed { byte.cast_signed().into() } else { byte.into() }
}

fn add_position(first: usize, stride: usize, rows: &mut dyn Iterator<Item = &mut [i32]>) {
    for (i, row) in rows.enumerate() {
        row.iter_mut().zip(first + i * stride..).for_each(|(c, position)| *c += position as i32);
    }
}

fn check(a: ByteMatrix<'_>, a_zero: &[u8], b: ByteMatrix<'_>, b_zero: &[u8]) {
    let ([m, k], n) = (a.shape, b.shape[1]);
    let centred = |x: ByteMatrix<'_>, row: usize, col: usize, zero: u8| {
        value(x.bytes[row * x.strides[0] + col * x.strides[1]], x.signed) - value(zero, x.signed)
    };
    let want = (0..m * n).map(|position| {
        let (row, col) = (position / n, position % n);
        let terms = (0..k).map(|i| {
            centred(a, row, i, zero_point(a_zero, row)) * centred(b, i, col, zero_point(b_zero, col))
        });
        terms.sum::<i32>() + position as i32
    });
    let want: Vec<_> = want.collect();
    let decode = |col: usize, first: usize, values: &mut [i8]| {
        for (row, value) in (first..).zip(values) {
            *value = b.bytes[row * b.strides[0] + col * b.strides[1]].cast_signed();
        }
    };
    let decoded = if b.signed { IntRight::Decoded { shape: [n, k], decode: &decode } } else { b.into() };
    on_every_cpu(|cpu| {
        let packed = [b.into(), decoded].map(|b| PackedBytes::new(cpu, b).unwrap());
        let mut restored = vec![0_u8; b.bytes.len()];
        packed[0].unpack(&mut restored, b.strides);
        assert_eq!(restored, b.bytes, "on {cpu:?}");
        for rhs in [b.into(), decoded, IntRight::Packed(&packed[0]), IntRight::Packed(&packed[1])] {
            let mut scratch = poisoned(GemmShape { batch: 1, m, n, k }.int_scratch_len(cpu.pool.threads()));
            let mut c = vec![-1; m * n];
            let product =
                IntGemm { a_zero, b_zero, epilogue: Epilogue::new(&add_position), ..IntGemm::new(&a, rhs) };
            product.run(cpu, &mut c, n, &mut scratch);
            assert_eq!(c, want, "{m} by {n} by {k} on {cpu:?}");
        }
    });
}

#[test]
fn every_shape_sign_and_zero_point_is_exact() {
    let heights = (1..=8).map(|m| [m, 9 * m, 3 + m]);
    for (case, [m, n, k]) in heights
        .chain([[140, 70, 14], [300, 130, 64], [13, 70, 4200], [2, 3, 0], [2, 3, 515], [0, 3, 2], [2, 0, 2]])
        .enumerate()
    {
        let (a, b) = (bytes(1, m * k), bytes(2, k * n));
        let [a_strides, b_strides] = if case % 3 == 1 { [[1, m], [1, k]] } else { [[k, 1], [n, 1]] };
        check(
            ByteMatrix { bytes: &a, signed: case & 1 != 0, shape: [m, k], strides: a_strides },
            &bytes(3, [m, 1, 0][case % 3]),
            ByteMatrix { bytes: &b, signed: case & 2 != 0, shape: [k, n], strides: b_strides },
            &bytes(4, [n, 0, 1][case % 3]),
        );
    }
}

#[test]
fn the_largest_products_do_not_saturate() {
    let a = ByteMatrix { bytes: &[255], signed: false, shape: [2, 100], strides: [0, 0] };
    check(a, &[], ByteMatrix { bytes: &[0x80, 0x7f], signed: true, shape: [100, 2], strides: [0, 1] }, &[]);
}

/// Rows or columns of 64 bytes, in which the pairs of a step sum to the limit, or to one more, in every way.
fn near_the_limit(limit: i32, largest: i32) -> Vec<Vec<i32>> {
    let mut lines = Vec::new();
    for (run, total) in [1, 2, 4].into_iter().flat_map(|run| [(run, limit), (run, limit + 1)]) {
        for first in (0..16).step_by(run) {
            let mut line = vec![0; 64];
            let places: Vec<_> = (first..first + run)
                .flat_map(|step| [0, 1].map(|at| 4 * step + first / 8 * 2 + at))
                .collect();
            for (index, &place) in places.iter().enumerate() {
                line[place] = (total + index as i32) / places.len() as i32;
            }
            assert!(line.iter().sum::<i32>() == total && line.iter().all(|&byte| byte <= largest));
            lines.push(line);
        }
    }
    lines
}

#[test]
fn small_bytes_on_either_side_are_exact_up_to_and_beyond_their_limits() {
    let extremes = ByteMatrix { bytes: &[0x80, 0x7f], signed: true, shape: [64, 2], strides: [0, 1] };
    for row in near_the_limit(256, 255) {
        let bytes: Vec<_> = row.iter().map(|&byte| byte as u8).collect();
        check(ByteMatrix::row_major(&bytes, [1, 64]), &[], extremes, &[]);
    }
    let largest = ByteMatrix { bytes: &[255], signed: false, shape: [2, 64], strides: [0, 0] };
    for (column, sign) in near_the_limit(128, 127).iter().zip([1, -1, -1].into_iter().cycle()) {
        let bytes: Vec<_> = column.iter().map(|&byte| (sign * byte) as i8).collect();
        check(largest, &[], ByteMatrix::row_major(&bytes, [64, 1]), &[]);
    }
}

#[test]
fn steps_are_sorted_into_the_longest_runs_that_fit() {
    let mut row = [0_u8; 4 * 13];
    row[..16].fill(32);
    row[16..24].fill(64);
    row[24..28].fill(128);
    row[28..32].fill(129);
    for backend in Backend::all() {
        let mut room = vec![u16::MAX; Runs::room(13)];
        dispatch!(backend, |simd| runs::sort_by_rows(simd, (&row, 0), [2, 13], &mut room));
        let runs = Runs::read(&room, 13);
        assert_eq!([runs.fours, runs.twos, runs.ones, runs.wide], [&[0, 8][..], &[4], &[6], &[7]]);
    }
}

#[test]
fn rows_and_weights_of_mixed_sizes_are_exact() {
    let [m, n, k] = [27, 70, 301];
    let shrunk = |bytes: Vec<u8>, seed| -> Vec<u8> {
        let shifts = random(seed, bytes.len());
        bytes.iter().zip(shifts).map(|(&byte, shift)| if shift > 0.98 { byte } else { byte >> 3 }).collect()
    };
    let (small, large) = (shrunk(bytes(1, m * k), 2), bytes(3, k * n));
    let weights: Vec<_> = shrunk(large.clone(), 4).iter().map(|byte| byte.wrapping_sub(16)).collect();
    for (a, b) in [(&small, &large), (&large, &weights), (&small, &weights)] {
        check(
            ByteMatrix::row_major(a, [m, k]),
            &[2],
            ByteMatrix { signed: true, ..ByteMatrix::row_major(b, [k, n]) },
            &[],
        );
    }
}

#[test]
fn a_filter_is_taken_tap_by_tap_and_its_sums_are_quantised_again() {
    for [channels, taps] in [[3, 49], [8, 9], [5, 1]] {
        let [m, n, k] = [9, 21, channels * taps];
        let (a, w) = (bytes(1, m * k), bytes(2, n * k));
        let bias: Vec<_> = (0..n as i32).map(|col| 900 * col - 7000).collect();
        let factors: Vec<_> = (0..n).map(|col| 1.0 / (512 << (col % 3)) as f32).collect();
        let want = (0..m * n).map(|at| {
            let (row, col) = (at / n, at % n);
            let term = |i: usize| {
                (value(a[row * k + i], false) - 7)
                    * value(w[col * k + i % channels * taps + i / channels], true)
            };
            let real = ((0..k).map(term).sum::<i32>() + bias[col]) as f32 * factors[col] + 0.25;
            (real.round_ties_even() as i32 - 3).clamp(-100, 127) as i8
        });
        let want: Vec<_> = want.collect();
        let a = ByteMatrix::row_major(&a, [m, k]);
        let weights = ByteMatrix { signed: true, ..ByteMatrix::row_major(&w, [n, k]) }.transposed();
        let rescale = Rescale {
            bias: &bias,
            factors: &factors,
            addends: &[0.25],
            grid: Grid { zero: -3, low: -100, high: 300 },
        };
        on_every_cpu(|cpu| {
            let plain = IntRight::Filter { weights, taps };
            let packed = PackedBytes::new(cpu, plain).unwrap();
            let mut restored = vec![0_u8; w.len()];
            packed.unpack(&mut restored, [1, k]);
            assert_eq!(restored, w);
            for b in [plain, IntRight::Packed(&packed)] {
                let mut scratch =
                    poisoned(GemmShape { batch: 1, m, n, k }.int_scratch_len(cpu.pool.threads()));
                let mut c = vec![0_i8; m * n];
                IntGemm { a_zero: &[7], rescale, ..IntGemm::new(&a, b) }.run(cpu, &mut c, n, &mut scratch);
                assert_eq!(c, want, "{channels} by {taps} on {cpu:?}");
            }
        });
    }
}
