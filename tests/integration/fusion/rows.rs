//! Regions of elementwise ops, reductions, picks and slices.

use opweave::ir::{Declared, Extent};
use opweave::{Opt, Options, Session};
use opweave_ops::prelude::*;

use super::{Model, assert_agree, labels, noise};

/// Tiny rows, ragged pieces, several tasks, wide rows, long rows, and rows that threads share.
const SHAPES: [[usize; 2]; 7] = [[700, 2], [1, 38], [67, 390], [9, 3000], [3, 5010], [5, 9002], [2, 270_002]];

type Formula = fn(Expr<f32>, Expr<f32>, Expr<i64>) -> Expr<f32>;

const FORMULAS: [(&str, Formula); 9] = [
    ("scale by the largest", |x, w, _| x / (x.abs().max(-1) + 1e-6) * w),
    ("RMS norm with 1 + w", |x, w, _| x * ((x * x).mean(-1) + 1e-6).rsqrt() * (1.0 + w)),
    ("layer norm from raw moments", |x, w, _| {
        (x - x.mean(-1)) / ((x * x).mean(-1) - x.mean(-1).square() + 1.0).sqrt() + w
    }),
    ("capped softmax", |x, _, _| ((x / 30.0).tanh() * 30.0).softmax(-1)),
    ("softmax from its parts", |x, _, _| {
        let powers = (x - x.max(-1)).exp();
        powers / powers.sum(-1)
    }),
    ("smoothed cross-entropy", |x, _, label| {
        let gaps = x - x.max(-1);
        (gaps.exp().sum(-1).ln() - 0.9 * gaps.pick(-1, label) - 0.1 * gaps.mean(-1)).squeeze(-1)
    }),
    ("cosine", |x, w, _| (x * w).sum(-1) / (x.square().sum(-1).sqrt() + 1.0)),
    ("gated halves of a norm", |x, _, _| {
        let (gate, value) = (x / x.abs().mean(-1)).halves(-1);
        gate.silu() * value
    }),
    ("rotated halves", |x, w, _| {
        let centred = x - x.min(-1);
        let (first, second) = centred.halves(-1);
        centred * w + concat(&[-second, first], -1)
    }),
];

/// One of the formulas, for a graph whose shapes are open.
#[op(domain = "test.fusion.open", composite)]
fn listed(x: Expr<f32>, w: Expr<f32>, label: Expr<i64>, #[attr] index: usize) -> Expr<f32> {
    FORMULAS[index % FORMULAS.len()].1(x, w, label)
}

fn model(formula: Formula, shape: [usize; 2]) -> Model {
    let mut m = Model::default();
    let (x, w) = (m.random(&shape), m.random(&shape[1..]));
    let label = m.feed::<i64>(labels(&[shape[0], 1], shape[1]));
    m.output(|| formula(x.into(), w.into(), label.into()));
    m
}

#[test]
fn each_formula_is_one_step_for_rows_of_any_length() {
    for (name, formula) in FORMULAS {
        for shape in &SHAPES[..6] {
            let m = model(formula, *shape);
            assert_eq!(m.steps().len(), 1, "{name} at {shape:?}: {}", m.plan());
            m.check(1e-5);
        }
    }
}

#[test]
fn threads_share_a_row_that_is_longer_than_the_cache() {
    for (_, formula) in [FORMULAS[0], FORMULAS[5]] {
        model(formula, SHAPES[6]).check_one_step(1e-5);
    }
}

#[test]
fn a_long_row_is_not_stored_if_it_is_cheap_to_compute_again() {
    // The first holds nothing but the chunks' maxima, and the second keeps its exponentials in its output.
    for (name, formula) in [FORMULAS[0], FORMULAS[4]] {
        let plan = model(formula, SHAPES[6]).plan();
        assert!(plan.memory().activation_bytes < 4096, "{name}: {plan}");
    }
}

#[test]
fn every_float_type_fuses() {
    fn check<T: Float>(tolerance: f64) {
        let mut m = Model::default();
        let x = m.feed::<T>(opweave::eval(Cast::to(T::DATA_TYPE), [noise(&[3, 5, 300], 1)]).unwrap());
        m.output(|| {
            let x = Expr::from(x);
            let powers = (x - x.max(-1)).exp();
            powers / powers.sum(-1) * (x * x).mean(-1)
        });
        m.check_one_step(tolerance);
    }
    check::<f16>(1e-3);
    check::<bf16>(1e-2);
    check::<f64>(1e-14);
}

#[test]
fn a_region_can_have_several_outputs_and_reduce_several_axes() {
    let mut m = Model::default();
    let (x, residual) = (m.random(&[4, 3, 5, 6]), m.random(&[4, 1, 5, 6]));
    let sum = m.output(|| Expr::from(x) + Expr::from(residual));
    let mean = m.output(|| Expr::from(sum).mean([2, 3]));
    m.output(|| (Expr::from(sum) - Expr::from(mean)).gt(0.5));
    m.check_one_step(1e-6);
}

#[test]
fn groups_within_a_row_fuse_through_their_reshapes() {
    let mut m = Model::default();
    let (x, w) = (m.random(&[10, 96]), m.random(&[96]));
    m.output(|| {
        let groups = (Expr::from(x) + 1.0).unflatten(-1, [3, 32]);
        (groups / groups.abs().max(-1)).flatten(1, 2) * Expr::from(w)
    });
    m.check_one_step(1e-6);
}

#[test]
fn a_transposed_input_is_gathered_piece_by_piece() {
    let mut m = Model::default();
    let (x, z) = (m.random(&[3, 40, 50]), m.random(&[3, 50, 40]));
    m.output(|| {
        let sum = Expr::from(x).t() + Expr::from(z);
        sum - sum.max(-1)
    });
    m.check_one_step(0.0);
}

#[test]
fn what_crosses_rows_stays_outside() {
    // The rows' maxima are broadcast along the other axis, and the rows are reversed.
    let crossings: [fn(Expr<f32>) -> Expr<f32>; 2] =
        [|x| x - x.abs().max(-1).squeeze(-1), |x| x.abs().t() / x.abs().sum(-1)];
    for crossing in crossings {
        let mut m = Model::default();
        let x = m.random(&[60, 60]);
        m.output(|| crossing(x.into()));
        assert!(m.steps().len() > 1, "{}", m.plan());
        m.check(1e-6);
    }
}

#[test]
fn a_region_writes_over_an_input_that_nothing_else_needs() {
    let mut m = Model::default();
    let x = m.random(&[64, 64]);
    m.output(|| {
        let h = Expr::from(x).matmul(x.into());
        (h / h.abs().max(-1)).matmul(x.into())
    });
    assert!(m.plan().steps()[1].inplace, "{}", m.plan());
    m.check(1e-5);
}

#[test]
fn a_mean_of_huge_numbers_does_not_overflow_in_any_row() {
    for width in [3, 100, 20_000] {
        let mut m = Model::default();
        let x = m.feed::<f32>(Tensor::new([2, width], vec![-3e38_f32; 2 * width]).unwrap());
        m.output(|| Expr::from(x).abs().mean(-1));
        let want = Tensor::new([2, 1], [3e38_f32; 2]).unwrap();
        assert_agree(&m.run(Opt::Full, 1).unwrap(), &[want], 1e-6, "the mean");
    }
}

#[test]
fn a_nan_anywhere_in_a_row_is_its_extreme() {
    for width in [1, 5, 16, 70] {
        let mut values = vec![-2.0; (width + 1) * width];
        for row in 0..width {
            values[row * width + row] = f32::NAN;
        }
        let mut m = Model::default();
        let x = m.feed::<f32>(Tensor::new([width + 1, width], values).unwrap());
        m.output(|| Expr::from(x).abs().max(-1));
        m.output(|| Expr::from(x).abs().min(-1));
        let want = Tensor::new([width + 1, 1], [vec![f32::NAN; width], vec![2.0]].concat()).unwrap();
        assert_agree(&m.run(Opt::Full, 1).unwrap(), &[want.clone(), want], 0.0, "the extremes");
    }
}

#[test]
fn an_index_out_of_range_is_still_an_error() {
    let mut m = Model::default();
    let x = m.random(&[3, 4]);
    let label = m.feed::<i64>(Tensor::new([3, 1], [0_i64, 4, 1]).unwrap());
    m.output(|| Expr::from(x).exp().pick(-1, Expr::from(label)));
    assert_eq!(m.steps(), ["Exp+GatherElements"]);
    assert_eq!(
        m.run(Opt::Full, 1).unwrap_err().message(),
        "index 4 is out of range for axis 1, whose size is 4"
    );
}

#[test]
fn one_template_serves_any_number_of_rows_of_any_length() -> Result<()> {
    for index in [0, 5, 8] {
        let name = FORMULAS[index].0;
        let mut g = Graph::new();
        let mut open =
            |name, dtype, shape: &[Extent]| g.add_input(name, Declared::new(dtype, shape.iter().cloned()));
        let x = open("x", DataType::F32, &[Extent::Unknown, Extent::Unknown])?;
        let w = open("w", DataType::F32, &[Extent::Unknown])?;
        let label = open("label", DataType::I64, &[Extent::Unknown, Extent::Fixed(1)])?;
        let y = g.apply(Listed { index }, &[x, w, label].map(Some), 1)?[0];
        g.add_output(y)?;
        let [fused, unfused] =
            [Opt::Full, Opt::None].map(|opt| Session::with_options(g.clone(), Options::default().opt(opt)));
        let (fused, unfused) = (fused?, unfused?);
        for [rows, width] in [[3, 10], [7, 14], [40, 600], [6, 6], [12, 24], [2, 4000]] {
            let feeds = [noise(&[rows, width], 1), noise(&[width], 2), labels(&[rows, 1], width)];
            let run = |session: &Session| session.run(["x", "w", "label"].into_iter().zip(&feeds));
            assert_agree(&run(&fused)?.into_vec(), &run(&unfused)?.into_vec(), 1e-5, name);
        }
        assert!(fused.compile_counts().templates <= 3, "{name}: {:?}", fused.compile_counts());
    }
    Ok(())
}
