//! What shows only in a session: strided inputs, threads and writing in place.

use opweave::ir::Operator;
use opweave::prelude::*;
use opweave::{Options, Session, eval};
use opweave_ops::{Concat, Gather, ScatterNdInplace, Slice, Transpose};

#[test]
fn gather_and_concat_read_views_in_one_step_on_several_threads() -> Result<()> {
    let x = Tensor::new([40, 50, 60], (0..120_000).collect::<Vec<i32>>())?;
    let indices = Tensor::from((0..37).map(|i| i * 7 % 40 - 20).collect::<Vec<i64>>());
    let backwards = [-1, i64::MIN, 0, -1].map(|value| Tensor::from([value]));
    for (perm, axis) in [([0, 1, 2], 0), ([1, 0, 2], 1), ([2, 1, 0], 0), ([0, 2, 1], 1), ([1, 2, 0], 2)] {
        let transpose = Transpose { perm: Some(perm.to_vec()) };
        let reversed = eval(Slice, [std::slice::from_ref(&x), &backwards[..]].concat())?;
        let copy = eval(transpose.clone(), [reversed])?;
        for (op, other) in [(Operator::from(Gather { axis }), Some(&indices)), (Concat { axis }.into(), None)]
        {
            let mut g = Graph::new();
            let mut inputs = vec![Some(g.add_input("x", x.info().clone())?)];
            inputs.extend(backwards.iter().map(|bound| Some(g.constant(bound.clone()))));
            let reversed = g.apply(Slice, &inputs, 1)?[0];
            let view = transpose.apply(&mut g, reversed)?;
            let second = other.map_or(view, |other| g.constant(other.clone()));
            let y = g.apply(op.clone(), &[Some(view), Some(second)], 1)?[0];
            g.output("y", y)?;

            let session = Session::with_options(g, Options::default().threads(3))?;
            let wanted = eval(op, [copy.clone(), other.unwrap_or(&copy).clone()])?;
            assert_eq!(*session.run([("x", &x)])?.get("y")?, wanted, "{perm:?}, axis {axis}");
            assert_eq!(session.plan([("x", &x)])?.steps().len(), 1, "{perm:?}, axis {axis}");
        }
    }
    Ok(())
}

#[test]
fn a_scatter_with_a_bad_index_writes_nothing() -> Result<()> {
    let mut g = Graph::new();
    let (table, indices, updates) =
        (g.variable("table", [1, 2, 3])?, g.input::<i64>("at", [2, 1])?, g.vector([8, 9]));
    let y = ScatterNdInplace::default().apply(&mut g, table, indices, updates)?;
    g.output("y", y)?;
    let session = Session::new(g)?;

    assert!(session.run([("at", &Tensor::from([[0_i64], [3]]))]).is_err());
    assert_eq!(session.read_variable("table")?, Tensor::from([1, 2, 3]));
    session.run([("at", &Tensor::from([[0_i64], [2]]))])?;
    assert_eq!(session.read_variable("table")?, Tensor::from([8, 2, 9]));
    Ok(())
}
