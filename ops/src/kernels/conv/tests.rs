use super::*;
use crate::kernels::testing::{assert_close, mark, mark_of, on_every_cpu, poisoned, random, sources};

#[derive(Clone, Copy, Debug)]
struct Case {
    /// Groups, and the inputs and outputs of each.
    channels: [usize; 3],
    count: usize,
    input: [usize; 2],
    size: [usize; 2],
    strides: [usize; 2],
    dilations: [usize; 2],
    /// Before and after, for each axis.
    pads: [[usize; 2]; 2],
}

const SAME: Case = Case {
    channels: [1, 5, 7],
    count: 1,
    input: [5, 7],
    size: [3, 3],
    strides: [1, 1],
    dilations: [1, 1],
    pads: [[1, 1]; 2],
};
const POINTWISE: Case = Case { size: [1, 1], pads: [[0, 0]; 2], ..SAME };

impl Case {
    fn shapes(&self) -> (Filter, Images) {
        let Case { channels: [groups, inputs, outputs], count, input, size, strides, dilations, pads } =
            *self;
        let output = [0, 1].map(|i| {
            (input[i] + pads[i][0] + pads[i][1] - (size[i] - 1) * dilations[i] - 1) / strides[i] + 1
        });
        let filter = Filter { window: Window { size, strides, dilations }, groups, inputs, outputs };
        (filter, Images { count, input, output, pads: pads.map(|[before, _]| before) })
    }

    /// Checks plain weights and those that `pack` makes.
    fn check_with(&self, pack: impl Fn(Cpu<'_>, &Filter, Matrix<'_>) -> PackedFilter) {
        let (filter @ Filter { window, groups, inputs, outputs }, images) = self.shapes();
        let [channels, depth] = filter.weights_shape();
        let (x, w) = (random(1, images.input_pixels() * groups * inputs), random(2, channels * depth));
        let bias = (self.count == 1).then(|| random(3, channels));
        let limits = (self.input[1].is_multiple_of(2)).then_some([-0.5_f32, 1.5]);
        let want = (0..images.output_pixels() * channels).map(|position| {
            let channel = position % channels;
            let mut sum = bias.as_ref().map_or(0.0, |bias| bias[channel].into());
            for (tap, pixel) in sources(&window, &images, position / channels) {
                for input in 0..inputs {
                    let x = x[(pixel * groups + channel / outputs) * inputs + input];
                    sum += f64::from(x) * f64::from(w[channel * depth + input * window.taps() + tap]);
                }
            }
            mark_of(position) + limits.map_or(sum, |[low, high]| sum.clamp(low.into(), high.into()))
        });
        let want: Vec<_> = want.collect();
        on_every_cpu(|cpu| {
            let plain = Matrix::row_major(&w, [channels, depth]);
            let packed = pack(cpu, &filter, plain);
            let mut restored = poisoned(w.len());
            packed.unpack(&mut restored).unwrap();
            assert_eq!(restored, w, "{self:?}");
            for packed in [None, Some(&packed)] {
                let conv = Conv {
                    filter,
                    images,
                    x: &x,
                    weights: packed.map_or(Weights::Plain(plain), Weights::Packed),
                    bias: bias.as_deref(),
                    limits,
                    epilogue: Epilogue::new(&mark),
                };
                let mut y = poisoned(want.len());
                conv.run(cpu, &mut y, &mut poisoned(filter.scratch_len(&images, cpu.pool.threads())));
                assert_close(&y, &want, 5e-6, (self, packed.is_some(), cpu));
            }
        });
    }

    fn check(&self) {
        self.check_with(|cpu, filter, weights| PackedFilter::new(cpu, filter, weights).unwrap());
    }
}

#[test]
fn products_match_the_definition() {
    let cases = [
        SAME,
        POINTWISE,
        Case { channels: [3, 4, 18], count: 2, ..POINTWISE },
        Case { strides: [2, 2], ..POINTWISE },
        Case { pads: [[0, 2], [0, 1]], ..POINTWISE },
        Case {
            channels: [1, 3, 8],
            input: [9, 20],
            size: [7, 7],
            strides: [2, 2],
            pads: [[3, 3]; 2],
            ..SAME
        },
        Case { channels: [2, 3, 2], count: 2, dilations: [2, 3], pads: [[4, 0], [1, 9]], ..SAME },
        Case { channels: [4, 1, 2], ..SAME },
        Case { channels: [1, 50, 20], input: [3, 4], strides: [1, 2], ..SAME },
        Case {
            channels: [1, 9, 4],
            input: [1, 300],
            size: [1, 5],
            dilations: [1, 12],
            pads: [[0, 0], [24, 24]],
            ..SAME
        },
        Case { input: [1, 1], dilations: [3, 3], pads: [[5, 5]; 2], ..SAME },
        Case { channels: [1, 0, 3], ..SAME },
        Case { channels: [1, 3, 0], ..SAME },
        Case { input: [0, 2], pads: [[2, 2]; 2], ..SAME },
        Case { count: 0, ..SAME },
    ];
    cases.iter().for_each(Case::check);
}

#[test]
fn depthwise_matches_the_definition() {
    let cases = [
        Case { channels: [1, 1, 1], ..SAME },
        Case { channels: [83, 1, 1], input: [11, 10], ..SAME },
        Case {
            channels: [16, 1, 1],
            count: 2,
            input: [5, 33],
            strides: [2, 2],
            pads: [[0, 1], [0, 1]],
            ..SAME
        },
        Case { channels: [21, 1, 1], input: [2, 15], size: [5, 5], pads: [[6, 2], [7, 2]], ..SAME },
        Case {
            channels: [17, 1, 1],
            input: [9, 18],
            size: [5, 5],
            strides: [3, 2],
            pads: [[2, 2]; 2],
            ..SAME
        },
        Case { channels: [16, 1, 1], input: [3, 0], pads: [[1, 1], [4, 4]], ..SAME },
        Case { channels: [20, 1, 1], count: 2, size: [2, 5], strides: [2, 3], dilations: [2, 1], ..SAME },
        Case { channels: [12, 4, 4], input: [4, 10], ..SAME },
        Case { channels: [3, 4, 4], count: 2, ..POINTWISE },
        Case { channels: [7, 8, 8], input: [5, 12], strides: [2, 2], ..SAME },
        Case { channels: [2, 8, 8], size: [2, 3], dilations: [1, 2], ..SAME },
    ];
    cases.iter().for_each(Case::check);
}

#[test]
fn winograd_matches_the_definition_at_both_sizes() {
    let cases = [
        Case { channels: [1, 32, 80], input: [3, 5], ..SAME },
        Case { channels: [1, 16, 16], count: 2, input: [9, 14], pads: [[0, 3], [2, 0]], ..SAME },
        Case { channels: [1, 16, 16], input: [1, 1], ..SAME },
    ];
    for case in cases {
        case.check_with(|cpu, filter, weights| {
            let packed = PackedFilter::new(cpu, filter, weights).unwrap();
            assert!(matches!(packed.method, Method::Winograd(..)));
            packed
        });
        case.check_with(|cpu, &filter, weights| {
            let method = Winograd::suiting(&filter).unwrap().with_small_patches();
            PackedFilter { filter, method: Method::transformed(method, cpu, weights).unwrap() }
        });
    }
}
