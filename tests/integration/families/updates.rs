//! What is written in place gets patterns, fusion and views, and serves every size.

use opweave::prelude::*;
use opweave::system::AssignInplace;
use opweave::{Opt, Options, Session};
use opweave_ops as ops;

use crate::plans::{node, step_ops};

const HEADS: usize = 2;
const DEPTH: usize = 4;
const SLOTS: usize = 32;

/// Appends a key and a value to caches that are variables, and attends to all that they hold.
fn decode_step() -> Result<Graph> {
    let g = &mut Graph::new();
    let position = g.input::<i64>("position", [1])?;
    let [zero, one, axis] = [0_i64, 1, 2].map(|number| g.vector([number]));
    let end = ops::Add.apply(g, position, one)?;
    let mut appended = |name: &str| {
        let new = g.input::<f32>(name, [1, HEADS, 1, DEPTH])?;
        let zeros = Tensor::zeros(TensorInfo::new(DataType::F32, [1, HEADS, SLOTS, DEPTH]))?;
        let cache = g.variable(&format!("{name}_cache"), zeros)?;
        let slot = ops::SliceInplace.apply(g, cache, position, end, Some(axis), None)?;
        let written = AssignInplace.apply(g, slot, new.erase())?;
        let filled = ops::Slice.apply(g, cache, zero, end, Some(axis), None)?;
        g.run_before(node(g, written), node(g, filled))?;
        Ok::<_, opweave::Error>(filled)
    };
    let (keys, values) = (appended("k")?, appended("v")?);
    let q = g.input::<f32>("q", [1, HEADS, 1, DEPTH])?;
    let keys = ops::Transpose { perm: Some(vec![0, 1, 3, 2]) }.apply(g, keys)?;
    let scores = ops::MatMul.apply(g, q.erase(), keys)?;
    let weights = ops::Softmax::default().apply(g, scores)?;
    let y = ops::MatMul.apply(g, weights, values)?;
    g.output("y", y)?;
    Ok(g.clone())
}

#[test]
fn a_cache_in_a_variable_is_appended_to_in_place_and_read_by_fused_attention() -> Result<()> {
    let session = Session::new(decode_step()?)?;
    let plain = Session::with_options(decode_step()?, Options::default().opt(Opt::None))?;
    for position in 0..20_i64 {
        let token = |seed: i64| {
            let values: Vec<_> = (0..8).map(|index| ((position * 8 + index + seed) as f32).sin()).collect();
            Tensor::new([1, HEADS, 1, DEPTH], values)
        };
        let (at, q, k, v) = (Tensor::from([position]), token(1)?, token(200)?, token(500)?);
        let inputs = [("position", &at), ("q", &q), ("k", &k), ("v", &v)];
        let (found, wanted) = (session.run(inputs)?, plain.run(inputs)?);
        let mut pairs = found[0].data::<f32>()?.iter().zip(wanted[0].data::<f32>()?);
        assert!(pairs.all(|(found, wanted)| (found - wanted).abs() < 1e-5), "{found:?}, not {wanted:?}");

        // The same step again writes the same slot.
        let plan = session.run_timed(inputs)?;
        assert_eq!(step_ops(&plan), ["Add", "Insert", "Insert", "ScaledDotProduct"], "{plan}");
        assert!(plan.steps()[1..3].iter().all(|step| step.inplace), "{plan}");
        assert!(plan.memory().activation_bytes < HEADS * SLOTS * DEPTH * 4 + (64 << 10), "{plan}");
    }
    assert_eq!(session.read_variable("k_cache")?, plain.read_variable("k_cache")?);
    assert!(session.compile_counts().templates <= 6, "{:?}", session.compile_counts());
    Ok(())
}

#[test]
fn an_update_fuses_with_the_ops_before_it() -> Result<()> {
    let g = &mut Graph::new();
    let (x, mean) = (g.input::<f32>("x", [2])?, g.variable("mean", [8.0_f32, 16.0])?.typed::<f32>(g)?);
    let half = g.scalar(0.5_f32);
    let (kept, added) = (ops::MulInplace.apply(g, mean, half)?, ops::Mul.apply(g, x, half)?);
    ops::AddInplace.apply(g, kept, added)?;

    let (session, x) = (Session::new(g.clone())?, Tensor::from([2.0_f32, 4.0]));
    let steps = session.plan([("x", &x)])?.steps();
    assert_eq!(
        steps.iter().map(|step| (&*step.op, step.inplace)).collect::<Vec<_>>(),
        [("Mul+Mul+Add", true)]
    );
    session.run([("x", &x)])?;
    assert_eq!(session.read_variable("mean")?, Tensor::from([5.0_f32, 10.0]));
    Ok(())
}

#[test]
fn a_view_that_is_read_after_a_write_is_copied_and_the_variable_is_not() -> Result<()> {
    let g = &mut Graph::new();
    let totals = g.variable("totals", Tensor::vector([1.0_f32; 1024]))?.typed::<f32>(g)?;
    let [start, end] = [0_i64, 2].map(|bound| g.vector([bound]));
    let before = ops::Slice.apply(g, totals.erase(), start, end, None, None)?;
    let one = g.scalar(1.0_f32);
    let after = ops::AddInplace.apply(g, totals, one)?;
    g.run_before(node(g, before), node(g, after))?;
    let after = ops::Slice.apply(g, after.erase(), start, end, None, None)?;
    let both = g.apply(ops::Concat { axis: 0 }, &[Some(before), Some(after)], 1)?[0];
    g.output("both", both)?;

    let session = Session::new(g.clone())?;
    assert_eq!(step_ops(&session.plan([])?), ["Slice", "Add", "Concat"]);
    assert_eq!(session.run([])?[0], Tensor::from([1.0_f32, 1.0, 2.0, 2.0]));
    Ok(())
}
