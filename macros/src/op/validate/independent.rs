//! `independent(..)`: the kernel must make sense on any slice along those axes.

use syn::Ident;

use crate::mistakes::{Mistakes, suggest};
use crate::op::model::{Form, Kind, Op, Param, Port, Role, Size, Term};
use crate::syntax::plain_name;

pub(super) fn check(op: &Op, mistakes: &mut Mistakes) {
    let Some(key) = op.header.key("independent").filter(|_| op.header.form == Form::Kernel) else { return };
    let mut names = Vec::new();
    for axis in &op.header.independent {
        let name = plain_name(axis);
        let known = || op.bindings().map(|(bound, ..)| plain_name(bound));
        if names.contains(&name) {
            mistakes.add(axis, format!("`{name}` is listed twice"), "remove one");
        } else if known().any(|bound| bound == name) {
            names.push(name);
        } else {
            let help = suggest(&name, known(), "name an axis of an input's `#[shape(..)]`".to_owned());
            mistakes.add(axis, format!("no input has an axis `{name}`"), help);
        }
    }
    let mut order = None;
    for param in &op.params {
        match &param.role {
            Role::Port(port) => check_port(op, param, port, &names, &mut order, mistakes),
            Role::Rng | Role::Remote { .. } | Role::Replica => {
                let help = "its result would depend on how it is cut; remove `independent`, and take `&Pool` for threads";
                mistakes.add(
                    &param.ty,
                    format!("a kernel with independent axes cannot take `{}`", param.name()),
                    help,
                );
            }
            _ => {}
        }
    }
    if op.header.key("checks_first").is_some()
        && op.fallible
        && !op.takes_pool()
        && !op.inplace_pairs().is_empty()
    {
        let help = "one piece may be refused when another has been changed; remove one of the two keys";
        mistakes.add(key, "a kernel that runs in pieces cannot promise `checks_first`", help);
    }
}

/// `order` is the first output, and the independent axes as it has them.
fn check_port<'a>(
    op: &Op,
    param: &'a Param,
    port: &Port,
    names: &[String],
    order: &mut Option<(&'a Param, Vec<String>)>,
    mistakes: &mut Mistakes,
) {
    let own = param.name();
    if matches!(port.kind, Kind::DynOut | Kind::Host | Kind::HostOut) {
        let help = "only tensors of known shapes can be cut into pieces; remove `independent`";
        return mistakes.add(&param.ty, format!("a kernel with independent axes cannot take `{own}`"), help);
    }
    if port.per_thread && !op.takes_pool() {
        let help = "each piece has a `Scratch` of its own; remove the mark";
        mistakes.add(&param.ident, format!("`{own}` needs no `#[per_thread]`"), help);
    }
    let mut found = Vec::new();
    for (axis, is_alone) in uses(port).into_iter().filter(|(axis, _)| names.contains(&plain_name(axis))) {
        let name = plain_name(axis);
        if port.kind == Kind::Scratch {
            if !op.takes_pool() {
                let help = "each piece has a `Scratch` of its own; size it for one position";
                mistakes.add(
                    axis,
                    format!("the size of `{own}` cannot depend on the independent axis `{name}`"),
                    help,
                );
            }
        } else if !is_alone {
            let help = "a piece is a slice of each tensor that has the axis, so write it alone";
            mistakes.add(axis, format!("the independent axis `{name}` cannot be part of a formula"), help);
        } else if found.contains(&name) {
            let help = "a position then depends on the others, so the axis is not independent";
            mistakes.add(axis, format!("`{own}` has the independent axis `{name}` twice"), help);
        }
        found.push(name);
    }
    if !port.kind.is_output() {
        return;
    }
    found.dedup();
    if let Some(missing) = names.iter().find(|name| !found.contains(name)) {
        let help = "every piece would write all of it; put the axis in its `#[shape(..)]`, or take it out of `independent(..)`";
        return mistakes.add(&param.ident, format!("`{own}` lacks the independent axis `{missing}`"), help);
    }
    let (first, wanted) = order.get_or_insert((param, found.clone()));
    if *wanted != found {
        let message = format!("`{own}` has the independent axes in another order than `{}`", first.name());
        mistakes.add(&param.ident, message, "give them one order, or declare only one of them");
    }
}

/// Each name in a contract, and whether it stands alone.
fn uses(port: &Port) -> Vec<(&Ident, bool)> {
    let mut uses = Vec::new();
    for term in port.terms() {
        match term {
            Term::Rest(name) | Term::Size(Size::Name(name)) => uses.push((name, true)),
            Term::Size(size) => {
                for leaf in size.leaves() {
                    if let Size::Name(name) = leaf {
                        uses.push((name, false));
                    }
                }
            }
            Term::Any(_) => {}
        }
    }
    uses
}
