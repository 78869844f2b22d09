//! What each form of term and of parameter matches, and its near miss.

use opweave::Options;
use opweave::prelude::*;
use opweave_ops::{Add, Concat, Exp, MatMul, Mul, Neg, Softmax};

use super::declared::{Flip, High, Hold, Low, Mark, Squash, Stretch};
use super::{Model, check};

#[test]
fn a_rewrite_as_text() {
    let model = Model::of(|m| {
        let x = m.input(&[3]);
        m.op(
            Stretch { by: 2.0 },
            [m.op(Neg, [m.op(Mul, [m.number(4.0), m.op(Mul, [m.op(Squash, [x]), x])])])],
        )
    });
    let wanted = "\
graph(%x0: f32[3]) {
  %0: f32[3] = Fused<body = subgraph>(%x0)
    graph(%0: f32[3]) {
      %1: f32[3] = Gate(%0)
      %2: f32[3] = Stretch<by = -8.0>(%1, _)
      return %2
    }
  return %0
}
";
    assert_eq!(model.checked(Options::default()).graph_text(), wanted);
}

#[test]
fn terms_match_what_they_say() {
    let gate = |m: &Model, x, y| m.op(Mul, [x, m.op(Squash, [y])]);
    let stretch = |m: &Model, x, factor| m.op(Stretch { by: 1e300 }, [m.op(Mul, [x, factor])]);
    let hold = |m: &Model, x, factor| m.op(Hold, [m.op(Mul, [x, factor])]);
    check(&[
        ("a repeated name", &|m| [m.input(&[3])].map(|x| gate(m, x, x))[0], "Gate"),
        ("two values for one name", &|m| gate(m, m.input(&[3]), m.input(&[3])), "Squash+Mul"),
        (
            "a value that is computed twice",
            &|m| [m.input(&[3])].map(|x| gate(m, m.op(Exp, [x]), m.op(Exp, [x])))[0],
            "Exp+Gate",
        ),
        ("a number", &|m| hold(m, m.input(&[3]), m.number(0.1)), "Stretch"),
        ("the next number", &|m| hold(m, m.input(&[3]), m.number(0.1_f32.next_up())), "Mul+Hold"),
        ("a number that adds an axis", &|m| hold(m, m.input(&[3]), m.constant([[0.1_f32]])), "Mul+Hold"),
        ("one that does not", &|m| hold(m, m.input(&[3]), m.constant([0.1_f32])), "Stretch"),
        ("a constant is demanded", &|m| stretch(m, m.input(&[3]), m.input(&[])), "Mul+Stretch"),
        ("a type is demanded", &|m| stretch(m, m.feed([1.0_f64]), m.constant([0.5_f64])), "Mul+Stretch"),
        ("the function declines", &|m| stretch(m, m.input(&[3]), m.number(1e30)), "Mul+Stretch"),
        (
            "an optional input",
            &|m| m.op(Stretch { by: 2.0 }, [m.op(Mul, [m.input(&[3]), m.number(3.0)]), m.input(&[3])]),
            "Stretch",
        ),
        (
            "the other order after declining",
            &|m| m.op(Hold, [m.op(Add, [m.weight(&[3]), m.input(&[3])])]),
            "Stretch",
        ),
        (
            "declining leaves nothing",
            &|m| m.op(Hold, [m.op(Add, [m.input(&[3]), m.input(&[3])])]),
            "Add+Hold",
        ),
        (
            "a list",
            &|m| m.op(Hold, [m.op(Concat { axis: 0 }, [2, 3, 4].map(|len| m.input(&[len])))]),
            "Hold Concat",
        ),
        ("priority", &|m| m.op(Hold, [m.op(Neg, [m.input(&[3])])]), "Stretch"),
        (
            "a form",
            &|m| m.op(Flip, [m.op(Exp, [m.op(Squash, [m.op(Flip, [m.input(&[2, 3])])])])]),
            "Squash+Exp",
        ),
    ]);
}

#[test]
fn a_number_is_rounded_to_the_constant_s_type() {
    let model =
        Model::of(|m| m.op(Hold, [m.op(Mul, [m.feed([f16::ONE]), m.constant([f16::from_f64(0.1)])])]));
    assert_eq!(model.steps(), "Stretch");
}

#[test]
fn composites_are_matched_and_expanded() {
    let stretch = |m: &Model, a, b| m.op(Stretch { by: 3.0 }, [m.op(MatMul, [a, b])]);
    check(&[
        ("the weights are folded", &|m| stretch(m, m.input(&[2, 3]), m.weight(&[3, 4])), "Linear"),
        ("a composite of several nodes", &|m| stretch(m, m.input(&[3]), m.weight(&[3, 4])), "Linear"),
        (
            "what a pattern adds is matched",
            &|m| m.op(Stretch { by: 2.0 }, [stretch(m, m.input(&[2, 3]), m.weight(&[3, 4]))]),
            "Linear",
        ),
        (
            "a large view of a weight",
            &|m| stretch(m, m.input(&[2, 80]), m.transpose(m.weight(&[80, 80]), &[1, 0])),
            "Linear",
        ),
        ("no weight", &|m| stretch(m, m.input(&[2, 3]), m.input(&[3, 4])), "Linear+Stretch"),
    ]);
}

#[test]
fn a_pattern_can_opt_into_shared_values() {
    let model = Model::of(|m| {
        let soft = m.op(Softmax::default(), [m.input(&[3])]);
        m.output(soft);
        m.op(Hold, [soft])
    });
    assert_eq!(model.steps().matches("Softmax").count(), 2);
}

#[test]
fn siblings_are_replaced_together_unless_one_needs_the_other() {
    let build = |m: &Model, dependent: bool| {
        let x = m.input(&[3]);
        let low = m.op(Low, [x, m.input(&[3])]);
        m.output(low);
        m.op(High, [x, m.op(Mark { which: 0 }, [if dependent { low } else { m.input(&[3]) }])])
    };
    check(&[("apart", &|m| build(m, false), "Mark Both"), ("a cycle", &|m| build(m, true), "Low Mark High")]);
}

#[test]
fn equal_nodes_are_computed_once() {
    let twice = |m: &Model, ops: [Mark; 2], factors: [f32; 2]| {
        let (x, [first, second]) = (m.input(&[3]), ops);
        let one = m.op(first, [m.op(Mul, [x, m.number(factors[0])])]);
        let other = m.op(second, [m.op(Mul, [m.number(factors[1]), x])]);
        m.op(Low, [one, other])
    };
    let mark = |which| Mark { which };
    let count = |ops, factors| Model::of(|m| twice(m, ops, factors)).steps().split(' ').count();
    assert_eq!(count([mark(0), mark(0)], [2.0, 2.0]), 3);
    assert_eq!(count([mark(0), mark(-1)], [2.0, 2.0]), 4, "the attributes differ");
    assert_eq!(count([mark(0), mark(0)], [0.0, -0.0]), 5, "the constants differ");
}

#[test]
fn long_and_wide_graphs_are_rewritten_throughout() {
    let model = Model::of(|m| {
        let x = (0..2000).fold(m.input(&[2, 2]), |x, _| m.op(Flip, [x]));
        let gated = (0..200)
            .map(|which| m.op(Mark { which: -which }, [x]))
            .map(|x| m.op(Mul, [x, m.op(Squash, [x])]));
        gated.reduce(|sum, x| m.op(Add, [sum, x])).unwrap()
    });
    assert_eq!(model.steps().matches("Gate").count(), 200);
}
