//! Type parameters: their bounds, their tables, what binds them, and whether `grad = auto` can use them.

use crate::mistakes::{Mistakes, listed, suggest};
use crate::op::model::{Elem, Form, Grad, Kind, Op, Passing, TypeParam};
use crate::op::types::{Bound, Scalar};
use crate::syntax::pretty;

/// Past this many instantiations, an op takes minutes to compile.
const MOST_INSTANTIATIONS: usize = 1000;

pub(super) fn check(op: &Op, mistakes: &mut Mistakes) {
    let names = || op.type_params.iter().map(|param| param.name.to_string());
    for table in op.header.tables.iter().filter(|table| names().all(|name| table.param != name)) {
        let help = match names().next() {
            Some(_) => suggest(&table.param, names(), format!("the function has {}", listed(names()))),
            None => "the function has none; remove the table".to_owned(),
        };
        mistakes.add(&table.param, format!("`{}` is not a type parameter of the op", table.param), help);
    }
    for (position, param) in op.type_params.iter().enumerate() {
        bounds(op, position, param, mistakes);
        binding(op, position, param, mistakes);
    }
    let count = op.compiled_types().iter().fold(1usize, |count, types| count.saturating_mul(types.len()));
    if count > MOST_INSTANTIATIONS && op.type_params.iter().all(|param| has_table(op, param)) {
        let message = format!("the op would be compiled for {count} combinations of types");
        let help = "narrow the tables with `types(..)`, or take `In<Any>` where the data is only moved";
        mistakes.add(&op.function.signature.generics, message, help);
    }
    if let Some(Grad::Auto(auto)) = &op.header.grad {
        derivable(op, auto, mistakes);
    }
}

fn has_table(op: &Op, param: &TypeParam) -> bool {
    op.header.table(&param.name).is_some() || (!param.bounds.is_empty() && own_bound(param).is_none())
}

/// The first bound that is the author's own, and so admits types that the macro cannot know.
fn own_bound(param: &TypeParam) -> Option<&syn::Path> {
    const IMPLIED: [&str; 8] = ["Copy", "Clone", "Debug", "Default", "PartialEq", "Send", "Sync", "Sized"];
    let is_implied = |last: &syn::PathSegment| IMPLIED.iter().any(|name| last.ident == name);
    param.other_bounds.iter().find(|path| !path.segments.last().is_some_and(is_implied))
}

fn bounds(op: &Op, position: usize, param: &TypeParam, mistakes: &mut Mistakes) {
    let name = &param.name;
    let known = Bound::ALL.map(Bound::name);
    if !has_table(op, param) {
        let Some(own) = own_bound(param) else {
            let help = format!("add one of {}, as in `{name}: Float`", listed(known));
            return mistakes.add(name, format!("`{name}` has no bound that says which types it takes"), help);
        };
        let help =
            suggest(pretty(own), known, format!("list them in `#[op(..)]`: `types({name} = [f32, f16])`"));
        return mistakes.add(
            own,
            format!("the macro cannot tell which types `{}` admits", pretty(own)),
            help,
        );
    }
    if let (true, Some((_, last))) = (op.table(param).is_empty(), param.bounds.last()) {
        let help = "`Number` admits both floats and integers";
        return mistakes.add(last, format!("no type satisfies every bound of `{name}`"), help);
    }
    for (scalar, written) in op.header.table(name).iter().flat_map(|table| &table.types) {
        if let Some((bound, _)) = param.bounds.iter().find(|(bound, _)| !bound.admits(*scalar)) {
            let wider = if Bound::Number.admits(*scalar) { "Number" } else { "Element" };
            let message = format!("`{}` is outside the bound `{name}: {}`", scalar.name(), bound.name());
            mistakes.add(written, message, format!("remove it, or widen the bound to `{wider}`"));
        }
    }
    let in_tensors = op.header.form.is_kernel_like() || op.header.form == Form::View || op.is_formula();
    if in_tensors
        && param.bounds.iter().all(|(bound, _)| bound.admits_duals())
        && param.other_bounds.is_empty()
        && op.ports().any(|(_, port)| port.elem == Elem::Param(position))
        && let Some((bound, at)) = param.bounds.last()
    {
        let stored = if *bound == Bound::Real { "Float" } else { "Number" };
        let message = format!("`{at}` admits dual numbers, which a tensor cannot hold");
        mistakes.add(at, message, format!("use `{stored}`; `{at}` is for elementwise ops"));
    }
}

fn binding(op: &Op, position: usize, param: &TypeParam, mistakes: &mut Mistakes) {
    let name = &param.name;
    let choosers =
        op.attrs().filter(|(_, attr)| matches!(attr.passing, Passing::TypeOf(of) if of == position));
    for (second, _) in choosers.skip(1) {
        mistakes.add(&second.ty, format!("another attribute chooses `{name}` already"), "remove one");
    }
    let by_input = op.inputs().any(|(_, port)| port.elem == Elem::Param(position));
    if !by_input && op.type_attr(position).is_none() && op.table(param).len() != 1 {
        let help = format!("use it in an input, or let an attribute choose it: `#[attr] to: TypeOf<{name}>`");
        mistakes.add(name, format!("nothing says which type `{name}` is"), help);
    }
}

fn derivable(op: &Op, auto: &syn::Ident, mistakes: &mut Mistakes) {
    match op.header.form {
        Form::Elementwise => {}
        Form::View | Form::Composite => return,
        form @ (Form::Kernel | Form::Intrinsic) => {
            let help =
                "it works on `elementwise` ops over `Real`; here, write `grad = path` or `grad = none`";
            return mistakes.add(
                auto,
                format!("`grad = auto` cannot derive the gradient of {}", form.noun()),
                help,
            );
        }
    }
    let is_output = |position| op.returned.iter().any(|port| port.elem == Elem::Param(position));
    if !(0..op.type_params.len()).any(is_output) {
        let help = "return a type parameter `T: Real`; if the result is not a float, write `grad = none`";
        return mistakes.add(auto, "`grad = auto` needs a result that can be a dual number", help);
    }
    for (position, param) in op.type_params.iter().enumerate() {
        let has_floats = op.table(param).into_iter().any(Scalar::is_float);
        if let Some((bound, at)) = param.bounds.iter().find(|(bound, _)| !bound.admits_duals())
            && (has_floats || is_output(position))
        {
            let message = format!("`grad = auto` runs the body on dual numbers, which are not `{at}`");
            let help = match bound {
                Bound::Int => "integers have no gradient; use the bound `Real`, or write `grad = none`",
                Bound::Number => "use the bound `Real`, or `Arith` to keep the integers",
                _ => "use the bound `Real`",
            };
            mistakes.add(at, message, help);
        }
    }
    for (param, port) in op.inputs() {
        if matches!((port.kind, &port.elem), (Kind::Scalar, Elem::Fixed(scalar)) if scalar.is_float()) {
            let message =
                format!("`grad = auto` would drop the derivative with respect to `{}`", param.name());
            mistakes.add(&param.ty, message, "give it the result's `Real` type, or make it an `#[attr]`");
        }
    }
}
