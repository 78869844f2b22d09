//! Elementwise ops between the product of queries and keys and the softmax run inside the tiled kernel.

use opweave::Opt;
use opweave_ops::prelude::*;

use super::{Model, assert_agree, noise};

const NEVER: f32 = f32::NEG_INFINITY;

/// From the scores, the distance from each key to each query, and a number for each head.
type Change = fn(Expr<f32>, Expr<i64>, Expr<f32>) -> Expr<f32>;

const CHANGES: [(&str, Change); 9] = [
    ("soft cap", |s, _, _| (s / 3.0).tanh() * 3.0),
    ("ALiBi and a window", |s, gap, slope| {
        (gap.ge(0) & gap.lt(40)).select(s - slope.abs() * gap.cast::<f32>(), NEVER)
    }),
    ("a temperature for each head", |s, _, slope| s * slope.exp()),
    ("a finite fill", |s, gap, _| gap.lt(0).select(f32::MIN, s)),
    ("a fill that leaves some queries nothing", |s, gap, _| {
        (gap.gt(2) & (s.positions(-2) % 3).ne(2)).select(s, -1e35)
    }),
    ("an added mask", |s, gap, _| s + gap.abs().gt(20).cast::<f32>() * f32::MIN),
    ("a cap and an added mask", |s, gap, _| s.tanh() + gap.lt(0).select(Expr::<f32>::scalar(NEVER), 0.0)),
    ("first keys and a window", |s, gap, _| (s.positions(-1).lt(2) | gap.abs().lt(9)).select(s, NEVER)),
    ("a choice that the scores make", |s, _, _| s.gt(-9.0).select(s * s.sigmoid(), -9.0)),
];

/// `shape` is the batch, the heads, the queries and the keys. Returns the output, and the inputs.
fn attend(m: &mut Model, change: Change, shape: [usize; 4]) -> (Value<f32>, [Value<f32>; 4]) {
    let [batch, heads, queries, keys] = shape;
    let inputs =
        [&[batch, heads, queries, 8][..], &[batch, heads, keys, 8], &[batch, heads, keys, 5], &[heads, 1, 1]];
    let inputs = inputs.map(|shape| m.random(shape));
    let y = m.output(|| {
        let [q, k, v, slope] = inputs.map(Expr::from);
        let s = q.matmul(k.t()) * 0.25;
        let gap = s.positions(-2) + (keys - queries) - s.positions(-1);
        (change(s, gap, slope) + 0.0 * slope).softmax(-1).matmul(v)
    });
    (y, inputs)
}

#[track_caller]
fn assert_tiled(m: &Model, name: &str) {
    let steps = m.steps();
    let has_parts = steps.iter().any(|step| step.contains("Softmax") || step.contains("Linear"));
    assert!(!has_parts && steps.iter().any(|step| step == "ScaledDotProduct"), "{name}: {}", m.plan());
}

#[test]
fn any_change_to_the_scores_runs_in_the_kernel() {
    for (name, change) in CHANGES {
        for shape in [[2, 3, 5, 7], [1, 2, 1, 300], [1, 2, 70, 290]] {
            let mut m = Model::default();
            attend(&mut m, change, shape);
            assert_tiled(&m, name);
            m.check(1e-5);
        }
    }
}

#[test]
fn the_gradients_of_every_input_come_from_the_tiled_kernel() {
    for (name, change) in CHANGES {
        for (shape, inputs) in [([2, 2, 5, 7], 4), ([1, 2, 60, 290], 4), ([1, 1, 30, 520], 3)] {
            let model = |is_tiled: bool| {
                let mut m = Model::default();
                let (y, all) = attend(&mut m, change, shape);
                if !is_tiled {
                    for node in m.graph.nodes().map(|node| node.id()).collect::<Vec<_>>() {
                        m.graph.node_settings_mut(node).unwrap().excluded_patterns.push("attention".into());
                    }
                }
                m.differentiate(y, &all[..inputs]);
                m
            };
            let (tiled, parts) = (model(true), model(false));
            assert_tiled(&tiled, name);
            assert!(!parts.steps().contains(&"ScaledDotProduct".to_owned()), "{}", parts.plan());
            let got = tiled.run(Opt::Full, 1).unwrap();
            assert_agree(&got, &parts.run(Opt::None, 1).unwrap(), 2e-5, name);
            assert_agree(&tiled.run(Opt::Full, 3).unwrap(), &got, 0.0, name);
        }
    }
}

#[test]
fn memory_grows_with_the_length_and_not_its_square() {
    for with_gradients in [false, true] {
        let arena = |length| {
            let mut m = Model::default();
            let (y, inputs) = attend(&mut m, CHANGES[1].1, [1, 8, length, length]);
            if with_gradients {
                m.differentiate(y, &inputs);
            }
            let memory = m.plan().memory();
            memory.activation_bytes + memory.weight_bytes
        };
        let (short, long) = (arena(256), arena(1024));
        assert!(long < 4 * short && long < 1024 * 1024 * 4, "{short} and {long} bytes");
    }
}

#[test]
fn a_learnt_bias_gets_its_gradient() {
    for bias in [&[2, 30, 40][..], &[40], &[30, 1], &[3, 1, 1, 40]] {
        let model = |is_standard: bool| {
            let mut m = Model::default();
            let inputs =
                [&[3, 2, 30, 4][..], &[3, 1, 40, 4], &[3, 1, 40, 4], bias].map(|shape| m.random(shape));
            let y = m.output(|| {
                let [q, k, v, bias] = inputs.map(Expr::from);
                if is_standard {
                    let op = Attention { softcap: 2.0, ..Default::default() };
                    return op
                        .of(
                            q,
                            k,
                            v,
                            Some((bias + 0.0 * k.positions(2).cast::<f32>().t()).erase()),
                            None,
                            None,
                            None,
                        )
                        .0;
                }
                let [q, k, v, bias] = [q, k, v, bias].map(|x| x.cast::<f64>());
                ((q.matmul(k.t()) / 4.0).tanh() * 2.0 + bias).softmax(-1).matmul(v).cast()
            });
            m.differentiate(y, &inputs);
            m
        };
        assert_tiled(&model(true), "Attention");
        assert_agree(
            &model(true).run(Opt::Full, 2).unwrap(),
            &model(false).run(Opt::None, 1).unwrap(),
            2e-5,
            "a bias",
        );
    }
}

#[test]
fn scores_that_are_needed_elsewhere_are_left_alone() {
    let mut m = Model::default();
    let [q, k, v] = [(); 3].map(|()| m.random(&[2, 6, 4]));
    let capped = m.output(|| Expr::from(q).matmul(Expr::from(k).t()).tanh());
    m.output(|| (Expr::from(capped) * 2.0).softmax(-1).matmul(v.into()));
    assert!(!m.steps().contains(&"ScaledDotProduct".to_owned()), "{}", m.plan());
    m.check(1e-6);
}

#[test]
fn a_block_is_skipped_only_if_it_can_have_no_weight() {
    // Each puts NaN in a key and a value, far from the diagonal. A choice hides it, and an addition does not.
    for (change, is_hidden) in [(CHANGES[1].1, true), (CHANGES[5].1, false)] {
        let mut m = Model::default();
        attend(&mut m, change, [1, 1, 30, 300]);
        for (input, width) in [(1, 8), (2, 5)] {
            let mut values = noise(&[300, width], 9).data::<f32>().unwrap().to_vec();
            values[0] = f32::NAN;
            m.feeds[input].1 = Tensor::new([1, 1, 300, width], values).unwrap();
        }
        let y = m.run(Opt::Full, 1).unwrap()[0].to_f64s().unwrap();
        assert!(y.iter().all(|y| y.is_finite() == is_hidden), "{y:?}");
    }
}

#[test]
fn layers_share_what_is_known_of_their_masks() {
    let mut m = Model::default();
    let x = m.random(&[1, 2, 40, 8]);
    let keep = m.feed::<bool>(Tensor::vector((0..40).map(|key| key < 9).collect::<Vec<_>>()));
    m.output(|| {
        (0..3)
            .fold(Expr::from(x), |h, _| Expr::from(keep).select(h.matmul(h.t()), NEVER).softmax(-1).matmul(h))
    });
    assert_eq!(m.steps().iter().filter(|step| *step == "BlockKinds").count(), 1, "{}", m.plan());
    m.check(1e-5);
}

/// `2 * x`, whose gradient goes through a kernel.
#[op(domain = "test.fusion", elementwise, grad = doubled_gradient)]
fn doubled(x: f32) -> f32 {
    2.0 * x
}

#[op(domain = "test.fusion")]
fn twice(#[shape(..all)] mut x: InOut<f32>) {
    x.iter_mut().for_each(|x| *x *= 2.0);
}

fn doubled_gradient(_: &Doubled, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", Twice.apply(g, node.gradient("output")?)?)
}

#[test]
fn an_op_whose_gradient_cannot_run_on_a_tile_still_has_one() {
    let changes: [Change; 2] = [|s, _, _| Doubled.of(s.tanh()), |s, _, _| s.tanh() * 2.0];
    let [own, plain] = changes.map(|change| {
        let mut m = Model::default();
        let (y, inputs) = attend(&mut m, change, [1, 2, 5, 6]);
        m.differentiate(y, &inputs[..3]);
        m.run(Opt::Full, 1).unwrap()
    });
    assert_agree(&own, &plain, 1e-5, "the gradients");
}

#[test]
fn attention_has_second_derivatives() {
    let [tiled, parts] = [true, false].map(|is_standard| {
        let mut m = Model::default();
        let inputs = [(); 3].map(|()| m.random(&[1, 2, 5, 4]));
        let y = formula(&mut m.graph, || {
            let [q, k, v] = inputs.map(Expr::from);
            if is_standard {
                return Attention::default().of(q, k, v, None, None, None, None).0.square();
            }
            let [q, k, v] = [q, k, v].map(|x| x.cast::<f64>());
            (q.matmul(k.t()) / 2.0).softmax(-1).matmul(v).square().cast()
        });
        let dq = m.graph.gradients(y.unwrap(), &inputs[..1]).unwrap()[0];
        m.differentiate(dq, &inputs);
        m.run(Opt::Full, 1).unwrap()
    });
    assert_agree(&tiled, &parts, 1e-5, "the second derivatives");
}
