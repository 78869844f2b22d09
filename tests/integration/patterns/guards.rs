//! What the engine refuses on an author's behalf.

use opweave::ir::NodeSettings;
use opweave::prelude::*;
use opweave::system::{Call, HostStore};
use opweave::{ErrorKind, Options};
use opweave_ops::{AddInplace, Exp, Mul, RandomUniformLike};

use super::Model;
use super::declared::{Low, Mark, Squash};

/// Whether the gate is fused once `change` has seen its input, its intermediate value and its output.
fn is_fused(change: impl FnOnce(&Model, [Value; 3])) -> bool {
    let model = Model::of(|m| {
        let x = m.op(Mark { which: 0 }, [m.input(&[3])]);
        let squashed = m.op(Squash, [x]);
        let y = m.op(Mul, [x, squashed]);
        change(m, [x, squashed, y]);
        y
    });
    model.steps().contains("Gate")
}

fn order(m: &Model, before: Value, after: Value) {
    let (before, after) = (m.node(before), m.node(after));
    m.graph.borrow_mut().run_before(before, after).unwrap();
}

fn set(m: &Model, values: &[Value], change: impl Fn(&mut NodeSettings)) {
    for node in values.iter().map(|&value| m.node(value)) {
        change(m.graph.borrow_mut().node_settings_mut(node).unwrap());
    }
}

/// An output that has nothing to do with the rest.
fn bystander(m: &Model, name: &str) -> Value {
    let value = m.op(Low, [m.input(&[1]), m.input(&[1])]);
    m.graph.borrow_mut().output(name, value).unwrap();
    value
}

#[test]
fn an_intermediate_value_that_is_needed_stays() {
    assert!(is_fused(|m, [x, ..]| m.output(x)));
    assert!(is_fused(|m, [_, squashed, _]| _ = m.op(Exp, [squashed])), "nothing needs that reader");
    assert!(!is_fused(|m, [_, squashed, _]| m.output(squashed)));
    assert!(!is_fused(|m, [_, squashed, _]| m.output(m.op(Exp, [squashed]))));
    assert!(!is_fused(|m, [_, squashed, _]| {
        let store = HostStore { stream: "log".to_owned() };
        m.graph.borrow_mut().apply(store, &[Some(squashed)], 0).unwrap();
    }));
    assert!(!is_fused(|m, [_, squashed, _]| {
        let mut body = Graph::new();
        let captured = body.capture(&m.graph.borrow(), squashed).unwrap();
        let y = Exp.apply(&mut body, captured).unwrap();
        body.add_output(y).unwrap();
        let callee = Subgraph::new(body).unwrap();
        m.output(m.op(Call { callee, modified_inputs: Vec::new() }, [squashed]));
    }));
}

#[test]
fn a_later_write_to_an_input_is_no_obstacle() {
    assert!(is_fused(|m, [x, _, y]| m.output(m.op(AddInplace, [x, y]))));
}

#[test]
fn random_draws_are_not_merged() {
    let model = Model::of(|m| {
        let x = m.input(&[3]);
        m.op(Low, [(); 2].map(|()| m.op(RandomUniformLike::default(), [x])))
    });
    assert_eq!(model.steps().matches("Uniform").count(), 2);
}

#[test]
fn settings_must_agree_and_allow_it() {
    let exclude = |name: &'static str| {
        move |settings: &mut NodeSettings| settings.excluded_patterns.push(name.to_owned())
    };
    assert!(is_fused(|m, values| set(m, &values[1..], |settings| settings.schedule_priority = 1.0)));
    assert!(!is_fused(|m, values| set(m, &values[2..], |settings| settings.schedule_priority = 1.0)));
    assert!(is_fused(|m, values| set(m, &values[1..], exclude("another"))));
    assert!(!is_fused(|m, values| set(m, &values[1..], exclude("fuse_gate"))));
}

#[test]
fn constraints_pass_to_the_replacement() {
    let model = Model::of(|m| {
        let (last, x) = (bystander(m, "last"), m.input(&[3]));
        let squashed = m.op(Squash, [x]);
        let y = m.op(Mul, [x, squashed]);
        m.graph.borrow_mut().set_name(y, "gate").unwrap();
        order(m, bystander(m, "first"), y);
        order(m, squashed, last);
        y
    });
    let steps = model.checked(Options::default()).steps();
    assert_eq!(steps.iter().map(|step| &step.name).collect::<Vec<_>>(), ["first", "gate", "last"]);
    assert_eq!(steps[1].op, "Gate");
}

#[test]
fn a_node_that_must_run_within_the_match_prevents_it() {
    assert!(is_fused(|m, [_, squashed, y]| order(m, squashed, y)));
    assert!(!is_fused(|m, [_, squashed, y]| {
        let between = bystander(m, "between");
        order(m, squashed, between);
        order(m, between, y);
    }));
}

#[test]
fn a_faulty_pattern_is_named() {
    let marked = |which| Model::of(|m| m.op(Mark { which }, [m.input(&[2, 3])]));
    let cases = [
        (1, ErrorKind::Graph, "(Mark): pattern `faulty`: it replaces f32[2, 3] by f32[3, 2]"),
        (2, ErrorKind::Panic, "pattern `faulty`: the op's code panicked: not today"),
        (3, ErrorKind::Limit, "patterns keep rewriting the graph; the latest to apply were `faulty`"),
        (4, ErrorKind::Graph, "pattern `faulty`: its replacement uses AddInplace, which has an effect"),
        (5, ErrorKind::Graph, "pattern `faulty`: it added an input or an output"),
        (6, ErrorKind::Graph, "pattern `faulty`: a pattern may only add to the graph"),
        (7, ErrorKind::Graph, "whose outputs cannot be planned before the run"),
        (8, ErrorKind::Invalid, "pattern `faulty`: no such luck"),
        (10, ErrorKind::Graph, "a pattern may only add to the graph"),
        (11, ErrorKind::Graph, "a pattern may only add to the graph"),
    ];
    for (which, kind, text) in cases {
        let error = marked(which).compile(Options::default()).expect_err(text);
        assert!(error.kind() == kind && error.to_string().contains(text), "{error}");
    }
    assert_eq!(marked(9).steps(), "Mark", "a replacement cannot read the value that it replaces");
}
