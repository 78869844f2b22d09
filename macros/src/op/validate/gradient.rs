//! `same_as` and `#[saved]`, against the rest of the op.

use crate::mistakes::Mistakes;
use crate::op::model::{Arity, Form, Grad, Op, Role};

pub(super) fn check(op: &Op, mistakes: &mut Mistakes) {
    same_as(op, mistakes);
    saved(op, mistakes);
}

/// The compiler checks the rest, since only it can see the composite.
fn same_as(op: &Op, mistakes: &mut Mistakes) {
    let Some(key) = op.header.key("same_as") else { return };
    let form = op.header.form;
    if form != Form::Kernel {
        let message = format!("`same_as` does not apply to {}", form.noun());
        return mistakes.add(key, message, "it names the formula of a kernel; remove it");
    }
    for param in &op.params {
        if matches!(param.role, Role::Rng | Role::Remote { .. }) {
            let message = format!("no composite means the same as a kernel that takes `{}`", param.name());
            let help = "it would draw other numbers, or repeat an effect; write `grad = a_function`";
            mistakes.add(key, message, help);
        }
    }
}

fn saved(op: &Op, mistakes: &mut Mistakes) {
    let Some((first, _)) = op.ports().find(|(_, port)| port.saved) else { return };
    let name = first.name();
    if !matches!(op.header.grad, Some(Grad::Custom(_))) {
        let help = "add `grad = a_function`, which reads it, or remove `#[saved]`";
        mistakes.add(
            &first.ident,
            format!("`{name}` is saved for a gradient hook, but the op has none"),
            help,
        );
    }
    let later = op.outputs().skip_while(|(_, port)| !port.saved).find(|(_, port)| !port.saved);
    if op.shown_outputs().next().is_none() {
        mistakes.add(&first.ident, "every output of the kernel is saved", "add one that its callers get");
    } else if op.outputs().any(|(_, port)| port.arity == Arity::Variadic) {
        let help = "a variadic output takes all the places that are left; let the hook compute it again";
        mistakes.add(&first.ident, format!("`{name}` cannot be saved beside a variadic output"), help);
    } else if let Some((Some(later), _)) = later {
        let message = format!("the output `{}` follows `{name}`, which is saved", later.name());
        mistakes.add(&later.ident, message, "move the saved outputs after the others");
    }
}
