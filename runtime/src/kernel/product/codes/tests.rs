use super::*;
use crate::kernel::product::Matrix;
use crate::kernel::testing::{assert_close, on_every_cpu, poisoned, random};
use crate::kernel::tiles::Tile;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shift {
    None,
    Zero,
    Offset,
}

struct Case {
    format: CodeFormat,
    shape: [usize; 2],
    block: usize,
    shift: Shift,
    bytes: Vec<u8>,
    scales: Vec<f32>,
    shifts: Vec<f32>,
}

impl Case {
    fn new(
        packing: Packing,
        levels: &[f32],
        shape @ [lines, len]: [usize; 2],
        block: usize,
        shift: Shift,
    ) -> Self {
        let most = if packing.bits == 8 { levels.len() as f32 } else { 256.0 };
        let bytes = random(1, lines * len.div_ceil(packing.fields()))
            .iter()
            .map(|x| ((x + 1.0) * 0.499 * most) as u8)
            .collect();
        let [scales, shifts] = [2, 3].map(|seed| random(seed, lines * len.div_ceil(block)));
        Self { format: CodeFormat::new(packing, levels).unwrap(), shape, block, shift, bytes, scales, shifts }
    }

    fn codes(&self) -> Codes<'_> {
        let per_block = |data| Lines { data, stride: self.shape[1].div_ceil(self.block) };
        let shifts = match self.shift {
            Shift::None => Shifts::None,
            Shift::Zero => Shifts::Zeros(per_block(&self.shifts)),
            Shift::Offset => Shifts::Offsets(per_block(&self.shifts)),
        };
        let bytes = Lines { data: &self.bytes[..], stride: self.bytes.len() / self.shape[0] };
        Codes {
            format: &self.format,
            shape: self.shape,
            bytes,
            block: self.block,
            scales: per_block(&self.scales),
            shifts,
        }
    }

    fn weight(&self, line: usize, at: usize) -> f64 {
        let packing @ Packing { bits, run, .. } = self.format.packing;
        let byte = self.codes().bytes.from(line)[at / (run * packing.fields()) * run + at % run];
        let code = usize::from(byte) >> packing.shift(at / run % packing.fields()) & ((1 << bits) - 1);
        let block = line * self.shape[1].div_ceil(self.block) + at / self.block;
        let [level, scale, shift] =
            [self.format.levels()[code], self.scales[block], self.shifts[block]].map(f64::from);
        match self.shift {
            Shift::None => level * scale,
            Shift::Zero => (level - shift) * scale,
            Shift::Offset => level * scale + shift,
        }
    }

    /// One more than each row times each line.
    fn products(&self, x: &[f32]) -> Vec<f64> {
        let dot = |x: &[f32], line| {
            x.iter().enumerate().map(|(at, &x)| f64::from(x) * self.weight(line, at)).sum::<f64>()
        };
        x.chunks(self.shape[1]).flat_map(|x| (0..self.shape[0]).map(move |line| 1.0 + dot(x, line))).collect()
    }

    fn name(&self) -> impl std::fmt::Debug {
        (self.format.packing, self.format.count, self.format.linear, self.shape, self.block, self.shift)
    }
}

fn linear(bits: usize, is_signed: bool) -> Vec<f32> {
    let half = 1 << (bits - 1);
    (0..2 * half).map(|code| (if is_signed { code ^ half } else { code } - half) as f32).collect()
}

/// Floats with so many bits of mantissa, all of whose codes are numbers.
fn small_floats(bits: i32) -> Vec<f32> {
    let magnitude = |code: i32| {
        let (exponent, mantissa) = (code >> bits, code % (1 << bits));
        let leading = if exponent > 0 { 1 << bits } else { 0 };
        (leading + mantissa) as f32 * 2_f32.powi(exponent.max(1) - bits - (128 >> bits))
    };
    (0..256).map(|code| if code < 128 { magnitude(code) } else { -magnitude(code - 128) }).collect()
}

#[test]
fn small_floats_are_recognised_and_their_other_codes_keep_their_levels() {
    for (bits, others) in
        [(3, &[0x7f, 0xff][..]), (3, &[0x80]), (2, &[0x7c, 0x7d, 0x7e, 0x7f, 0xfc, 0xfd, 0xfe, 0xff])]
    {
        let mut levels = small_floats(bits);
        for &code in others {
            levels[code] = if code == 0x7c { f32::INFINITY } else { f32::NAN };
        }
        let mut case = Case::new(Packing::low_first(8), &levels, [256, 64], 64, Shift::None);
        assert!(case.format.floats.is_some(), "{others:?}");
        case.bytes = (0..=255).flat_map(|code| [[code], [0]].concat().repeat(32)).collect();
        let want: Vec<_> = (0..256).map(|line| case.weight(line, 0) as f32).collect();
        let same = |got: f32, want: f32| got == want || got.is_nan() && want.is_nan();
        for backend in crate::kernel::Backend::all() {
            for (line, &want) in want.iter().enumerate() {
                let (codes, mut got) = (case.codes().lines(line..line + 1), [0.0; 32]);
                codes.decode(backend, 0..1, 0..32, Tile::new(&mut got, [1, 32], 32));
                let (mut spare, mut y) = (poisoned(codes.arranged_len()), [0.0]);
                let x = codes.arrange(backend, Matrix::row_major(&[1.0; 64], [1, 64]), &mut spare).unwrap();
                codes.add_dots(&x, &spare, Tile::new(&mut y, [1, 1], 1));
                assert!(same(got[0], want), "code {line} of {others:?} on {backend:?}");
                assert!(
                    same(y[0], 32.0 * want) || (y[0] / want - 32.0).abs() < 1e-4,
                    "code {line} on {backend:?}"
                );
            }
        }
    }
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let packings = [
        (1, 1, false),
        (1, 1, true),
        (2, 1, false),
        (2, 1, true),
        (2, 32, false),
        (4, 1, false),
        (4, 1, true),
        (4, 16, false),
        (4, 32, true),
        (8, 1, false),
    ];
    for (bits, run, high_first) in packings {
        let mut tables = vec![linear(bits, false), linear(bits, true), random(4, 1 << bits)];
        tables.extend(
            (bits == 8).then(|| [random(4, 3), random(4, 16), small_floats(3)]).into_iter().flatten(),
        );
        for (levels, shift) in tables
            .iter()
            .flat_map(|levels| [Shift::None, Shift::Zero, Shift::Offset].map(|shift| (levels, shift)))
        {
            let ragged = if run == 1 { 77 } else { 128 };
            for (len, block) in [(640, 128), (384, 16), (384, 48), (ragged, ragged), (ragged, 1)] {
                cases.push(Case::new(Packing { bits, run, high_first }, levels, [3, len], block, shift));
            }
        }
    }
    cases
}

#[test]
fn every_format_decodes_and_multiplies_as_its_definition_says() {
    let mut arranged_cases = 0;
    for case in cases() {
        let (codes, [lines, len]) = (case.codes(), case.shape);
        let want: Vec<_> = (1..lines)
            .flat_map(|line| (32..len).map(move |at| (line, at)))
            .map(|(line, at)| case.weight(line, at))
            .collect();
        let x = random(5, 2 * len);
        let products = case.products(&x);
        for backend in crate::kernel::Backend::all() {
            let mut weights = poisoned(want.len());
            codes.decode(
                backend,
                1..lines,
                32..len,
                Tile::new(&mut weights, [lines - 1, len - 32], len - 32),
            );
            assert_close(&weights, &want, 1e-6, (case.name(), backend));

            let mut spare = poisoned(2 * codes.arranged_len());
            if let Some(x) = codes.arrange(backend, Matrix::row_major(&x, [2, len]), &mut spare) {
                let mut y = vec![1.0; 2 * lines];
                codes.add_dots(&x, &spare, Tile::new(&mut y, [2, lines], lines));
                assert_close(&y, &products, 2e-5, (case.name(), backend));
                arranged_cases += 1;
            }
        }
    }
    assert!(arranged_cases > 100);
}

#[test]
fn panels_get_the_weights_of_a_piece_and_nothing_else() {
    const UNTOUCHED: f32 = 12345.0;
    let mut tried = 0;
    for Case { format, shape: [_, len], block, shift, .. } in
        cases().into_iter().filter(|case| case.block > 1)
    {
        let case = Case::new(format.packing, format.levels(), [40, len], block, shift);
        for backend in crate::kernel::Backend::all() {
            for (lines, positions, first) in [(0..40, 0..len, 0), (3..24, 37..len - 5, 61)] {
                let (width, depth) = (backend.panel_width(), positions.len());
                let mut got = vec![UNTOUCHED; (first + lines.len()).next_multiple_of(width) * depth];
                let mut want = vec![f64::from(UNTOUCHED); got.len()];
                for (column, line) in (first..).zip(lines.clone()) {
                    for (row, at) in positions.clone().enumerate() {
                        want[(column / width * depth + row) * width + column % width] = case.weight(line, at);
                    }
                }
                case.codes().decode_panels(backend, [lines, positions], &mut got, [first, depth * width]);
                for (got, want) in got.iter().zip(want) {
                    let error = (f64::from(*got) - want).abs();
                    assert!(
                        error <= 2e-5 * want.abs().max(1.0),
                        "{got} for {want}: {:?}",
                        (case.name(), backend)
                    );
                }
                tried += 1;
            }
        }
    }
    assert!(tried > 100);
}

#[test]
fn lines_that_share_their_scales_are_summed_as_their_definition_says() {
    let mut summed_cases = 0;
    for Case { format, shift, .. } in cases().into_iter().filter(|case| case.block == 1) {
        let shape @ [lines, len] = [19, 384];
        let mut case = Case::new(format.packing, format.levels(), shape, 1, shift);
        (case.scales, case.shifts) = (case.scales[..len].repeat(lines), case.shifts[..len].repeat(lines));
        let shared = |list| Lines { stride: 0, ..list };
        let shifts = match case.codes().shifts {
            Shifts::None => Shifts::None,
            Shifts::Zeros(zeros) => Shifts::Zeros(shared(zeros)),
            Shifts::Offsets(offsets) => Shifts::Offsets(shared(offsets)),
        };
        let (codes, x) =
            (Codes { scales: shared(case.codes().scales), shifts, ..case.codes() }, random(5, 2 * lines));
        let sum =
            |x: &[f32], at| (0..lines).map(|line| f64::from(x[line]) * case.weight(line, at)).sum::<f64>();
        let want: Vec<_> = (0..2 * len).map(|at| 1.0 + sum(&x[at / len * lines..], at % len)).collect();
        for backend in crate::kernel::Backend::all() {
            let mut y = vec![1.0; 2 * len];
            if codes.add_lines(backend, Matrix::row_major(&x, [2, lines]), Tile::new(&mut y, [2, len], len)) {
                assert_close(&y, &want, 2e-5, (case.name(), backend));
                summed_cases += 1;
            }
        }
    }
    assert!(summed_cases > 30);
}

#[test]
fn rows_whose_unscaled_sums_could_overflow_are_not_arranged() {
    let case = Case::new(Packing::low_first(8), &linear(8, true), [1, 64], 64, Shift::None);
    let (x, mut spare) = ([1e35_f32; 64], poisoned(case.codes().arranged_len()));
    assert!(
        case.codes()
            .arrange(crate::kernel::Backend::current(), Matrix::row_major(&x, [1, 64]), &mut spare)
            .is_none()
    );
}

#[test]
fn a_code_beyond_the_levels_is_found() {
    let mut case = Case::new(Packing::low_first(8), &[1.0, 2.0, 4.0], [2, 40], 40, Shift::None);
    assert_eq!(case.codes().invalid_code(), None);
    case.bytes[79] = 3;
    assert_eq!(case.codes().invalid_code(), Some(3));
}

#[test]
fn rounded_rows_multiply_exactly_what_they_were_rounded_to() {
    for (bits, block, rows, shift) in [
        (4, 32, 1, Shift::None),
        (4, 32, 13, Shift::None),
        (4, 16, 5, Shift::Zero),
        (4, 32, 3, Shift::Zero),
        (4, 128, 1, Shift::None),
        (4, 512, 2, Shift::Zero),
        (4, 128, 7, Shift::Zero),
        (2, 16, 6, Shift::None),
        (2, 64, 2, Shift::Zero),
        (8, 16, 3, Shift::None),
        (8, 512, 8, Shift::Zero),
    ] {
        let (lines, len) = (70 + rows % 2, block * (544 / block + 1));
        let case =
            Case::new(Packing::low_first(bits), &linear(bits, rows % 2 == 0), [lines, len], block, shift);
        let mut x = random(5, rows * len);
        x[..block].fill(0.0);
        let mut rounded = x.clone();
        for block in rounded.chunks_mut(block).skip(1) {
            let largest = block.iter().fold(0.0, |largest, x| x.abs().max(largest));
            block
                .iter_mut()
                .for_each(|x| *x = (*x * (127.0 / largest)).round_ties_even() * (largest / 127.0));
        }
        let want = case.products(&rounded);
        on_every_cpu(|cpu| {
            let (mut scratch, mut y) =
                (poisoned(RoundedRows::scratch_len([rows, len])), vec![1.0; rows * lines]);
            let x =
                RoundedRows::new(cpu, Matrix::row_major(&x, [rows, len]), &case.format, block, &mut scratch);
            x.add_product(0, &case.codes(), Tile::new(&mut y, [rows, lines], lines));
            assert_close(&y, &want, 2e-5, (case.name(), cpu));
        });
    }
}
