//! The self-test of patterns. Each needs an op of this file, since it applies to every graph in the program.

use opweave::prelude::*;
use opweave::{FaultKind, PatternVerdict, SelfTest, check_ops};
use opweave_ops::{Add, Div, Mul, Pow, ReduceMean, RmsNormalization, Softmax, Sqrt, Sub, Transpose};

const DOMAIN: &str = "test.rewrites";

#[op(domain = DOMAIN, elementwise)]
fn tag<T: Real>(x: T) -> T {
    x
}

/// Takes from each row its mean.
#[op(domain = DOMAIN)]
fn centre_rows(mut x: InOut<f32>) {
    let d = x.shape().last().copied().unwrap_or(1);
    for row in x.chunks_mut(d.max(1)) {
        let mean = row.iter().sum::<f32>() / d as f32;
        row.iter_mut().for_each(|x| *x -= mean);
    }
}

// ANCHOR: ignores_axis
#[pattern(Tag(Sub(x, mean @ ReduceMean(x, _))))]
fn ignores_axis(g: &mut Graph, x: Value<f32>, mean: &ReduceMean) -> Result<Option<Value<f32>>> {
    if !mean.keepdims {
        return Ok(None);
    }
    CentreRows.apply(g, x).map(Some)
}
// ANCHOR_END: ignores_axis

#[pattern(Tag(Sub(x, mean @ ReduceMean(x, axes))))]
fn heeds_axis(g: &mut Graph, x: Value<f32>, mean: &ReduceMean, axes: &Tensor) -> Result<Option<Value<f32>>> {
    let last = g.rank(x)? as i64 - 1;
    if !mean.keepdims || !matches!(axes.to_i64s()?[..], [axis] if axis == -1 || axis == last) {
        return Ok(None);
    }
    CentreRows.apply(g, x).map(Some)
}

/// It checks all but which axis the mean is taken over.
#[pattern(Tag(Mul(Div(x, Sqrt(Add(mean @ ReduceMean(Pow(x, 2), axes), epsilon))), w)))]
fn norm_ignores_axis(
    g: &mut Graph,
    x: Value<f32>,
    mean: &ReduceMean,
    axes: &Tensor,
    epsilon: f64,
    w: Value<f32>,
) -> Result<Option<Value<f32>>> {
    let shape = g.shape(x)?;
    let is_row = !shape.is_empty() && *g.shape(w)? == shape[shape.len() - 1..];
    if !mean.keepdims || axes.len() != 1 || !is_row {
        return Ok(None);
    }
    RmsNormalization { epsilon: epsilon as f32, ..Default::default() }.apply(g, x, w).map(Some)
}

#[pattern(Softmax(Tag(x)))]
fn ignores_attribute(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    Softmax::default().apply(g, x).map(Some)
}

#[pattern(Tag(Add(x, epsilon)))]
fn ignores_constant(_: &mut Graph, x: Value, epsilon: f64) -> Result<Option<Value>> {
    Ok((epsilon > 0.0).then_some(x))
}

#[pattern(Transpose(Tag(Transpose(x))))]
fn ignores_permutation(_: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(x))
}

#[pattern(Mul(Tag(x), 1))]
fn ignores_type(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    let one = g.scalar(1.0_f32);
    Mul.apply(g, x, one).map(Some)
}

#[pattern(Tag(Tag(x)))]
fn never_applies(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok((g.count(x)? == 12_345).then_some(x))
}

fn verdict(name: &str) -> PatternVerdict {
    SelfTest::of(&[name]).unwrap().patterns().next().unwrap()
}

#[test]
fn each_faulty_pattern_is_found() {
    let cases = [
        ("ignores_axis", "of the result is", "ReduceMean"),
        ("norm_ignores_axis", "of the result is", "ReduceMean"),
        ("ignores_attribute", "of the result is", "Softmax<axis"),
        ("ignores_constant", "of the result is", "Add"),
        ("ignores_permutation", "", "Transpose<perm"),
        ("ignores_type", "but both have the type T", "Mul"),
    ];
    for (name, detail, sample) in cases {
        let verdict = verdict(name);
        let fault = verdict.fault.as_ref().filter(|fault| fault.kind == FaultKind::Rewrite);
        assert!(
            fault.is_some_and(|fault| fault.detail.contains(detail) && fault.sample.contains(sample)),
            "{verdict}"
        );
    }
}

#[test]
fn the_report_shows_the_graph() {
    assert_eq!(format!("{}\n", verdict("ignores_axis")), include_str!("pattern_report.txt"));
}

#[test]
fn sound_patterns_pass_and_are_really_tried() {
    let names = ["heeds_axis", "fuse_gate", "absorb_factor", "stretch_weights", "gelu", "two_transposes"];
    for name in names {
        let verdict = verdict(name);
        assert!(verdict.fault.is_none() && verdict.rewrites >= 3, "{verdict}");
    }
}

/// The contracts of its kernel have six axes, each of which may be guessed long.
#[test]
fn guessed_sizes_do_not_multiply_without_bound() {
    assert!(verdict("repeated_heads").fault.is_none());
}

#[test]
fn a_pattern_that_rewrites_nothing_is_untested_and_no_failure() {
    assert!(verdict("never_applies").to_string().starts_with("untested"));
    check_ops(&["never_applies"]).unwrap();
}

#[test]
fn a_domain_selects_the_patterns_beside_its_ops() {
    let count = |name: &str| SelfTest::of(&[name]).unwrap().patterns().len();
    assert_eq!(
        [count(DOMAIN), count(module_path!()), count("CentreRows"), count("test.sound")],
        [8, 8, 0, 0]
    );
    assert!(check_ops(&[DOMAIN]).unwrap_err().to_string().contains("ignores_axis"));
}
