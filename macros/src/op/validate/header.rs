//! The header's keys, against each other and the op's form.

use crate::mistakes::Mistakes;
use crate::op::model::{Arity, Form, Op, Role};

pub(super) fn check(op: &Op, mistakes: &mut Mistakes) {
    versions(op, mistakes);
    keys_of_other_forms(op, mistakes);
    commutative(op, mistakes);
    body(op, mistakes);
}

fn versions(op: &Op, mistakes: &mut Mistakes) {
    let since = &op.header.since;
    if let Some([(earlier, _), (later, at)]) = since.array_windows().find(|[a, b]| a.0 >= b.0) {
        mistakes.add(at, format!("opset {later} follows {earlier}"), "list each opset once, in rising order");
    } else if let (Some((last, _)), Some((until, at))) = (since.last(), &op.header.until)
        && until < last
    {
        let message = format!("the op ends at opset {until}, before it starts at {last}");
        mistakes.add(at, message, "`until` is the last opset that has the op");
    }
}

fn keys_of_other_forms(op: &Op, mistakes: &mut Mistakes) {
    let form = op.header.form;
    for key in &op.header.keys {
        let help = match (key.to_string().as_str(), form) {
            ("vectorize", Form::Elementwise) => "it is vectorised already; remove this",
            ("vectorize", Form::View | Form::Composite | Form::Intrinsic) => {
                "it has no loops of its own; remove this"
            }
            ("independent", Form::Elementwise) => "all its axes are independent already; remove this",
            ("independent", Form::View | Form::Composite | Form::Intrinsic) => {
                "only a kernel runs in pieces; remove this"
            }
            ("infer", Form::Elementwise) => "its output is the broadcast of its inputs; remove this",
            ("infer", Form::View) => "the layout that it returns gives the shape; remove this",
            _ => continue,
        };
        mistakes.add(key, format!("`{key}` does not apply to {}", form.noun()), help);
    }
    let has_replica = op.params.iter().any(|param| matches!(param.role, Role::Replica));
    if let (Some(key), false) = (op.header.key("collectives"), has_replica) {
        mistakes.add(key, "`collectives` needs a replica", "take `replica: &Replica`, or remove this");
    }
}

fn commutative(op: &Op, mistakes: &mut Mistakes) {
    let Some(key) = op.header.key("commutative") else { return };
    let swappable = match op.inputs().map(|(_, port)| port).collect::<Vec<_>>().as_slice() {
        [a, b] => a.elem == b.elem && a.arity == Arity::Required && b.arity == Arity::Required,
        [all] => all.arity == Arity::Variadic,
        _ => false,
    };
    if !swappable {
        mistakes.add(
            key,
            "`commutative` needs two inputs of one type",
            "it lets a pattern swap them; remove it",
        );
    }
}

fn body(op: &Op, mistakes: &mut Mistakes) {
    if op.function.body.is_none() && op.header.form != Form::Intrinsic {
        mistakes.add(&op.function.signature.ident, "the op has no body", "write one in braces");
    }
}
