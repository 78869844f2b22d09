//! State that an op derives from its attributes, and expansions that several nodes share.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use opweave::Session;
use opweave::ir::Declared;
use opweave_ops::prelude::*;

static SETS_MADE: AtomicUsize = AtomicUsize::new(0);
const DOMAIN: &str = "test.derived";

/// Whether each element is one of some numbers.
#[op(domain = DOMAIN, independent(all), grad = none)]
fn is_among(
    #[shape(..all)] x: In<i64>,
    #[attr(default = &[1])] _numbers: &[i64],
    #[derived(as_set)] set: &HashSet<i64>,
    #[shape(..all)] mut y: Out<bool>,
) {
    for (y, x) in y.iter_mut().zip(x.iter()) {
        *y = set.contains(x);
    }
}

fn as_set(op: &IsAmong) -> Result<HashSet<i64>> {
    SETS_MADE.fetch_add(usize::from(op.numbers.len() == 2), Ordering::Relaxed);
    Ok(op.numbers.iter().copied().collect())
}

#[test]
fn derived_state_is_made_once_for_all_runs_and_shapes() -> Result<()> {
    let mut g = Graph::new();
    let x = g.add_input("x", Declared::new(DataType::I64, ["n".into()]))?;
    let y = IsAmong { numbers: vec![2, 5] }.apply(&mut g, x)?;
    g.add_output(y)?;
    let session = Session::new(g)?;
    for len in [3, 6, 3, 40_000] {
        let x: Vec<i64> = (0..len).collect();
        let wanted: Vec<_> = x.iter().map(|x| [2, 5].contains(x)).collect();
        assert_eq!(session.run([("x", &Tensor::vector(x))])?[0], Tensor::vector(wanted));
    }
    assert_eq!(SETS_MADE.load(Ordering::Relaxed), 1);
    Ok(())
}

/// `x + w`, perhaps through a step whose shape depends on the data.
#[op(domain = DOMAIN, composite, grad = none, private)]
fn shifted(x: Expr<f32>, w: Expr<f32>, #[attr(default = false)] is_cut: bool) -> Expr<f32> {
    let all = x.positions(0).ge(0) & !x.is_nan();
    if is_cut { Compress::default().of(x + w, all).typed() } else { x + w }
}

/// `x` plus the first element of a constant, which it reads.
#[op(domain = DOMAIN, composite, grad = none, private)]
fn plus_first(g: &mut Graph, x: Value<f32>, w: Value<f32>) -> Result<Value<f32>> {
    let first = g.constant_of(w).map_or(Ok(None), |w| w.data::<f32>().map(|w| w.first().copied()))?;
    formula(g, || Expr::from(x) + first.unwrap_or(0.0))
}

#[test]
fn layers_that_share_an_expansion_keep_their_own_weights() -> Result<()> {
    const LEN: usize = 5000;
    let ops: [Operator; 3] =
        [Shifted { is_cut: false }.into(), Shifted { is_cut: true }.into(), PlusFirst.into()];
    for op in ops {
        let mut g = Graph::new();
        let x = g.add_input("x", TensorInfo::new(DataType::F32, [LEN]))?;
        for weight in [1.0_f32, 10.0] {
            let w = g.vector(vec![weight; LEN]).erase();
            let y = g.apply(op.clone(), &[Some(x), Some(w)], 1)?[0];
            g.add_output(y)?;
        }
        let outputs = Session::new(g)?.run([("x", &Tensor::vector(vec![0.5_f32; LEN]))])?;
        assert_eq!(
            [&outputs[0], &outputs[1]],
            [1.5_f32, 10.5].map(|sum| Tensor::vector(vec![sum; LEN])).each_ref(),
            "{op:?}"
        );
    }
    Ok(())
}
