//! The parameters, against each other: their order, their number, and the names that they refer to.

use std::mem::discriminant;

use syn::Ident;

use crate::mistakes::{Mistakes, listed, suggest};
use crate::op::model::{Arity, Elem, Form, Kind, Op, Param, Passing, Role};

pub(super) fn check(op: &Op, mistakes: &mut Mistakes) {
    leader(op, mistakes);
    repeats(op, mistakes);
    variadics(op, mistakes);
    outputs(op, mistakes);
    references(op, mistakes);
    priorities(op, mistakes);
    shards(op, mistakes);
}

/// What each form must start with.
fn leader(op: &Op, mistakes: &mut Mistakes) {
    let (form, function) = (op.header.form, &op.function.signature.ident);
    let is_leader = |param: &Param| match &param.role {
        Role::Port(port) => port.kind == Kind::Layout,
        role => matches!(role, Role::Graph),
    };
    let has_expression = op.ports().any(|(_, port)| port.expression.is_some());
    if has_expression || op.is_formula() {
        return only_expressions(op, mistakes);
    }
    let example = match form {
        Form::View => "x: &Layout",
        Form::Composite => "g: &mut Graph",
        Form::Elementwise if op.inputs().next().is_none() => {
            let help = "take one, as in `x: f32`, or write a kernel";
            return mistakes.add(function, "an elementwise op needs an input", help);
        }
        _ => return,
    };
    let message = format!("{} takes `{example}` once, as its first parameter", form.noun());
    match op.params.iter().enumerate().rfind(|(_, param)| is_leader(param)) {
        Some((0, _)) => {}
        Some((_, misplaced)) => mistakes.add(&misplaced.ident, message, "move it there, or remove it"),
        None => mistakes.add(function, message, "add it"),
    }
}

/// A composite is written in expressions or in values, and not in both.
fn only_expressions(op: &Op, mistakes: &mut Mistakes) {
    let help =
        "write `Expr` for every tensor; to mix the two, take only `Value`s and call `formula(g, || ..)`";
    for param in &op.params {
        match &param.role {
            Role::Graph => mistakes.add(&param.ident, "a composite of `Expr`s takes no graph", "remove it"),
            Role::Port(port) if port.expression.is_none() => {
                mistakes.add(&param.ty, "a composite of `Expr`s cannot take a `Value`", help);
            }
            _ => {}
        }
    }
    if op.returned.iter().any(|port| port.expression.is_none()) {
        mistakes.add(&op.function.signature.output, "a composite of `Expr`s cannot return a `Value`", help);
    }
}

fn repeats(op: &Op, mistakes: &mut Mistakes) {
    for (position, param) in op.params.iter().enumerate() {
        let mut earlier = op.params[..position].iter();
        if earlier.clone().any(|other| other.is(&param.ident)) {
            let help = "rename one; leading underscores are not part of a name";
            mistakes.add(&param.ident, format!("two parameters are named `{}`", param.name()), help);
            continue;
        }
        match &param.role {
            Role::Attr(attr) => {
                let name = attr.outside_name(param);
                if earlier
                    .any(|other| matches!(&other.role, Role::Attr(held) if held.outside_name(other) == name))
                {
                    let at: &dyn quote::ToTokens = attr.rename.as_ref().map_or(&param.ident, |rename| rename);
                    mistakes.add(at, format!("two attributes are named `{name}`"), "rename one");
                }
            }
            Role::Prepared { .. }
            | Role::Derived(_)
            | Role::Remote { .. }
            | Role::Epilogue
            | Role::Rng
            | Role::Replica
            | Role::Simd => {
                if let Some(first) =
                    earlier.find(|other| discriminant(&other.role) == discriminant(&param.role))
                {
                    let help = format!("use `{}` for both", first.name());
                    mistakes.add(&param.ident, "an op has at most one parameter of this kind", help);
                }
            }
            _ => {}
        }
    }
}

fn variadics(op: &Op, mistakes: &mut Mistakes) {
    let inputs: Vec<_> = op.inputs().map(|(param, port)| (Some(param), port)).collect();
    for (ports, what) in [(inputs, "input"), (op.shown_outputs().collect(), "output")] {
        if let Some((param, _)) = ports.iter().rev().skip(1).find(|(_, port)| port.arity == Arity::Variadic) {
            let at: &dyn quote::ToTokens = param.map_or(&op.function.signature.output, |param| &param.ident);
            let help = format!("it takes all the {what}s that are left, so move it after the others");
            mistakes.add(at, format!("a variadic {what} must be the last {what}"), help);
        }
    }
}

fn outputs(op: &Op, mistakes: &mut Mistakes) {
    let find = |wanted: fn(&Role) -> bool| op.params.iter().find(|param| wanted(&param.role));
    if op.header.form != Form::Kernel {
        return;
    }
    if op.outputs().next().is_none()
        && find(|role| matches!(role, Role::Remote { writes: true, .. })).is_none()
    {
        let help = "add one, as in `#[shape(n)] mut y: Out<T>`, or change an input to `InOut<T>`";
        return mistakes.add(&op.function.signature.ident, "the kernel has no output and no effect", help);
    }
    if let Some(epilogue) = find(|role| matches!(role, Role::Epilogue))
        && !op.outputs().next().is_some_and(|(_, port)| port.kind == Kind::Out || port.kind.is_inplace())
    {
        let help = "it applies to the first output, which must be an `Out<T>`";
        mistakes.add(&epilogue.ty, "the epilogue has nothing to apply to", help);
    }
    if op.header.infer.is_none() && op.inputs().all(|(_, port)| port.elem != Elem::Any) {
        // Without a contract, it is reported as having no shape, which `infer` also cures.
        for (param, _) in op.ports().filter(|(_, port)| port.elem == Elem::Any && port.contract.is_some()) {
            let help = "name its type, take an `In<Any>` for it to follow, or add `infer = path`";
            mistakes.add(&param.ty, format!("nothing says which type `{}` holds", param.name()), help);
        }
    }
}

fn priorities(op: &Op, mistakes: &mut Mistakes) {
    let pairs = op.inplace_pairs();
    for (number, (param, port)) in op.inputs().enumerate() {
        if port.priority.is_some() && pairs.iter().all(|&(input, ..)| input != number) {
            let help = "an elementwise op's inplace variant overwrites its first input, if that has the result's type";
            mistakes.add(
                &param.ident,
                format!("`{}` has a priority, but is never overwritten", param.name()),
                help,
            );
        }
    }
}

fn shards(op: &Op, mistakes: &mut Mistakes) {
    let has_input = |set: &String| {
        op.inputs().any(|(_, port)| port.sharded.as_deref().is_some_and(|(_, own)| own == set))
    };
    for (param, port) in op.ports() {
        if let Some((mark, _)) = port.sharded.as_deref().filter(|(_, set)| !has_input(set)) {
            let message = format!("`{}` is sharded like no input", param.name());
            mistakes.add(mark, message, "give the same mark to the input that it follows");
        }
    }
}

fn references(op: &Op, mistakes: &mut Mistakes) {
    for param in &op.params {
        match &param.role {
            Role::Prepared { from, .. } => input(op, from, mistakes),
            Role::Remote { buffer, .. } => {
                buffer.id.iter().for_each(|id| buffer_id(op, id, mistakes));
                buffer.row.iter().chain(&buffer.like).for_each(|name| input(op, name, mistakes));
            }
            _ => {}
        }
    }
}

fn input(op: &Op, name: &Ident, mistakes: &mut Mistakes) {
    match op.inputs().find(|(param, _)| param.is(name)) {
        None => unknown(name, "input", op.inputs().map(|(param, _)| param.name()).collect(), mistakes),
        Some((_, port)) if port.arity == Arity::Variadic || port.kind == Kind::Host => {
            mistakes.add(name, format!("`{name}` is not a single tensor on the device"), "name an `In<T>`");
        }
        Some(_) => {}
    }
}

fn buffer_id(op: &Op, name: &Ident, mistakes: &mut Mistakes) {
    match op.attr_named(name) {
        None => unknown(name, "attribute", op.attrs().map(|(param, _)| param.name()).collect(), mistakes),
        Some((_, attr)) if attr.is_integer() || matches!(attr.passing, Passing::Str) => {}
        Some(_) => {
            let help = "a buffer's id is an integer, and a stream's name is a `&str`";
            mistakes.add(name, format!("`{name}` cannot identify a buffer"), help);
        }
    }
}

fn unknown(name: &Ident, what: &str, known: Vec<String>, mistakes: &mut Mistakes) {
    let fallback = if known.is_empty() {
        "add it as a parameter".to_owned()
    } else {
        format!("it has {}", listed(&known))
    };
    mistakes.add(name, format!("the op has no {what} `{name}`"), suggest(name, &known, fallback));
}
