//! Masks select.

use opweave::Opt;
use opweave::prelude::*;
use opweave_ops::{Add, Attention, IsNan, MatMul, Mul, Softmax, Where};

use super::{INF, Model, NAN, assert_near, check, filled, gradients, results, steps, tensor};

/// Attention from its parts, with heads of size 1. `adjust` masks the scores.
fn attend(m: &Model, [q, k, v]: [&[f32]; 3], guarded: bool, adjust: impl Fn(Value) -> Value) -> Value {
    let q = m.feed(tensor(&[q.len(), 1], q));
    let kt = m.feed(tensor(&[1, k.len()], k));
    let v = m.feed(tensor(&[v.len(), 1], v));
    weigh(m, adjust(m.op(MatMul, [q, kt])), v, guarded)
}

fn weigh(m: &Model, scores: Value, v: Value, guarded: bool) -> Value {
    let mut weights = m.op(Softmax::default(), [scores]);
    if guarded {
        weights = m.op(Where, [m.op(IsNan, [weights]), m.number(0.0), weights]);
    }
    m.op(MatMul, [weights, v])
}

#[test]
fn where_hides_any_score() {
    for q in [&[1.0][..], &[1.0; 7]] {
        for fill in [-INF, f32::MIN, -1e20, -1e4] {
            for hidden in [NAN, INF, -INF, f32::MAX, 1e20] {
                let build = |m: &Model| {
                    let hide = |scores| m.op(Where, [m.feed([true, false]), scores, m.number(fill)]);
                    attend(m, [q, &[1.0, hidden], &[5.0, 7.0]], false, hide)
                };
                check(&format!("{hidden} under {fill}"), &[5.0], 0.0, build);
                assert_eq!(steps(&Model::of(build)), "BlockKinds ScaledDotProduct");
            }
        }
    }
}

#[test]
fn an_added_mask_hides_only_what_it_outweighs() {
    let cases = [(NAN, -INF, f64::NAN), (INF, f32::MIN, f64::NAN), (1e35, -1e31, 7.0), (1e20, f32::MIN, 5.0)];
    for q in [&[1.0][..], &[1.0; 7]] {
        for (score, low, want) in cases {
            // There are enough masked keys for the kernel to want to skip them.
            let (mut k, mut v, mut mask) = ([0.0; 300], [7.0; 300], [low; 300]);
            (k[299], v[0], mask[0]) = (score, 5.0, 0.0);
            check(&format!("{score} plus {low}"), &[want], 0.0, |m| {
                attend(m, [q, &k, &v], false, |scores| m.op(Add, [scores, m.feed(mask)]))
            });
        }
    }
}

#[test]
fn two_masks_are_added_in_their_order() {
    check("the first rounds the scores away", &[6.0], 0.0, |m| {
        let adjust = |scores| m.op(Add, [m.op(Add, [scores, m.feed([1e9_f32; 2])]), m.feed([-1e9_f32; 2])]);
        attend(m, [&[1.0], &[1.0, 2.0], &[5.0, 7.0]], false, adjust)
    });
}

#[test]
fn the_guard_clears_every_row_that_is_nan() {
    let build =
        |guarded| move |m: &Model| attend(m, [&[NAN, 0.0, INF], &[1.0, 2.0], &[5.0, 7.0]], guarded, |s| s);
    check("guarded", &[0.0, 6.0, 0.0], 0.0, build(true));
    check("unguarded", &[f64::NAN, 6.0, f64::NAN], 0.0, build(false));
    assert_eq!(steps(&Model::of(build(true))), "ScaledDotProduct");
}

#[test]
fn a_value_counts_unless_its_weight_is_zero() {
    for q in [&[1.0][..], &[1.0; 7]] {
        for odd in [NAN, INF] {
            check("a small weight", &[odd.into()], 0.0, |m| {
                attend(m, [q, &[0.0, -80.0], &[5.0, odd]], true, |s| s)
            });
            let model = Model::of(|m| {
                let hide = |scores| m.op(Where, [m.feed([false, true]), scores, m.number(-INF)]);
                attend(m, [q, &[NAN, 0.0], &[odd, 5.0]], false, hide)
            });
            assert_near("no weight", &results(&model, Opt::Full), &[5.0], 0.0);
        }
        check("huge values", &[3e38], 1e-6, |m| attend(m, [q, &[0.0; 2], &[3e38; 2]], false, |s| s));
    }
}

#[test]
fn a_scale_before_the_product_keeps_it_in_range() {
    let build = |m: &Model| {
        let q = m.op(Mul, [m.feed(filled(&[2, 1], 4e19)), m.number(0.25)]);
        let kt = m.op(Mul, [m.feed(tensor(&[1, 2], &[4e19, 2e19])), m.number(0.25)]);
        weigh(m, m.op(MatMul, [q, kt]), m.feed(tensor(&[2, 1], &[5.0, 7.0])), false)
    };
    check("from parts", &[5.0], 0.0, build);
    assert_eq!(steps(&Model::of(build)), "ScaledDotProduct");
    check("the op", &[5.0], 0.0, |m| {
        let inputs =
            [[4e19; 2], [4e19, 2e19], [5.0, 7.0]].map(|values| m.feed(tensor(&[1, 1, 2, 1], &values)));
        m.op(Attention { scale: Some(0.0625), ..Default::default() }, inputs)
    });
}

/// The result, then the gradients of the three inputs.
fn with_gradients(m: &Model, y: Value, inputs: [Value; 3]) {
    m.output(y);
    for gradient in gradients(m, y, &inputs) {
        m.output(gradient);
    }
}

#[test]
fn a_wholly_masked_row_behind_the_guard_has_finite_gradients() {
    for selects in [false, true] {
        let m = &Model::new();
        let q = m.feed(tensor(&[2, 1], &[0.0, 1.0]));
        let kt = m.feed(tensor(&[1, 2], &[1.0, 3.0]));
        let v = m.feed(tensor(&[2, 1], &[5.0, 7.0]));
        let scores = m.op(MatMul, [q, kt]);
        let scores = if selects {
            m.op(Where, [m.feed([[true], [false]]), scores, m.number(-INF)])
        } else {
            m.op(Add, [scores, m.feed([[0.0], [-INF]])])
        };
        with_gradients(m, weigh(m, scores, v, true), [q, kt, v]);
        for opt in [Opt::Full, Opt::None] {
            assert_near("y, dq, dk, dv", &results(m, opt), &[6.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.5, 0.5], 1e-6);
        }
    }
}

#[test]
fn unused_slots_of_a_cache_spoil_neither_attention_nor_its_gradients() {
    // A cap takes the op off the tiled kernel.
    for softcap in [0.0, 1e4] {
        for how in ["bools", "a short mask", "lengths"] {
            let m = &Model::new();
            let q = m.feed(filled(&[1, 1, 1, 1], 0.0));
            let k = m.feed(tensor(&[1, 1, 4, 1], &[1.0, 3.0, NAN, INF]));
            let v = m.feed(tensor(&[1, 1, 4, 1], &[5.0, 7.0, INF, NAN]));
            let mut inputs = vec![Some(q), Some(k), Some(v)];
            match how {
                "bools" => inputs.push(Some(m.feed([true, true, false, false]))),
                "a short mask" => inputs.push(Some(m.feed([0.0_f32; 2]))),
                _ => inputs.extend([None, None, None, Some(m.feed([2_i64]))]),
            }
            let y =
                m.graph.borrow_mut().apply(Attention { softcap, ..Default::default() }, &inputs, 1).unwrap()
                    [0];
            with_gradients(m, y, [q, k, v]);
            let want = [6.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.5, 0.5, 0.0, 0.0];
            for opt in [Opt::Full, Opt::None] {
                assert_near(&format!("{how}, cap {softcap}"), &results(m, opt), &want, 1e-6);
            }
        }
    }
}

#[test]
fn a_causal_query_is_not_spoilt_by_a_later_key() {
    check("causal", &[5.0, 6.0, f64::NAN], 0.0, |m| {
        let inputs =
            [[0.0; 3], [1.0, 1.0, NAN], [5.0, 7.0, NAN]].map(|values| m.feed(tensor(&[1, 1, 3, 1], &values)));
        m.op(Attention { is_causal: true, ..Default::default() }, inputs)
    });
}
