//! Shape contracts: every size that is read must be one that something gives.

use syn::visit::{self, Visit};
use syn::{Expr, Ident};

use crate::mistakes::{Mistakes, suggest};
use crate::op::model::{Arity, Form, Kind, Op, Param, Port, Role, Size, Term};
use crate::syntax::plain_name;

pub(super) fn check(op: &Op, mistakes: &mut Mistakes) {
    let mut names = Names { op, mistakes, reported: Vec::new() };
    for (param, port) in op.ports() {
        names.port(param, port);
    }
    for param in op.params.iter().filter(|param| matches!(param.role, Role::Dim)) {
        names.dimension(&param.ident, true);
    }
    if let Some(flops) = &op.header.flops {
        names.visit_expr(flops);
    }
}

struct Names<'a> {
    op: &'a Op,
    mistakes: &'a mut Mistakes,
    /// A name that nothing binds is one mistake, however often it is used.
    reported: Vec<String>,
}

impl Names<'_> {
    fn port(&mut self, param: &Param, port: &Port) {
        let is_input = port.kind.is_input();
        let needs_shape = !is_input && port.kind != Kind::HostOut && self.op.header.form == Form::Kernel;
        if needs_shape && port.contract.is_none() && self.op.header.infer.is_none() {
            let help =
                "give it a contract, as in `#[shape(..rows, d)]`, or add `infer = path` to `#[op(..)]`";
            self.mistakes.add(&param.ident, format!("nothing says which shape `{}` has", param.name()), help);
        }
        // What only an optional input binds is there whenever that input is.
        let may_be_absent = is_input && port.arity == Arity::Optional;
        for term in port.terms() {
            match term {
                Term::Any(any) if !is_input && !matches!(port.kind, Kind::DynOut | Kind::HostOut) => {
                    let help = "name the size; if it depends on the data, use `DynOut<T>`";
                    self.mistakes.add(any, format!("`_` leaves the shape of `{}` open", param.name()), help);
                }
                Term::Any(_) => {}
                Term::Rest(name) => self.rest(name, may_be_absent),
                Term::Size(size) => {
                    for leaf in size.leaves() {
                        match leaf {
                            Size::Name(name) => self.size(name, may_be_absent),
                            Size::Path(path) => self.path(path),
                            _ => {}
                        }
                    }
                }
            }
        }
    }

    fn rest(&mut self, name: &Ident, may_be_absent: bool) {
        let first = self.op.bindings().find(|(bound, ..)| plain_name(bound) == plain_name(name));
        if self.op.attr_named(name).is_some() {
            let help = "`..` takes axes from an input; to compute a shape from a list, use `infer = path`";
            self.mistakes.add(name, format!("`{name}` is an attribute, not a run of axes"), help);
        } else if let Some((_, Term::Size(_), _)) = first {
            let help = "remove the `..`, or use another name";
            self.mistakes.add(name, format!("`{name}` is one axis, not a run of axes"), help);
        } else {
            self.dimension(name, may_be_absent);
        }
    }

    fn size(&mut self, name: &Ident, may_be_absent: bool) {
        match self.op.attr_named(name) {
            Some((_, attr)) if attr.is_integer() => {}
            Some(_) => {
                let help = "only an integer that is not an `Option` can; otherwise use `infer = path`";
                self.mistakes.add(name, format!("the attribute `{name}` cannot be a size"), help);
            }
            None if self.op.is_constant(name) => {}
            None => self.dimension(name, may_be_absent),
        }
    }

    /// An op has one contract for all its types, so a constant cannot belong to one of them.
    fn path(&mut self, path: &syn::ExprPath) {
        let mut starts = PathStarts(Vec::new());
        starts.visit_expr_path(path);
        if let Some(param) = self.op.type_params.iter().find(|param| starts.0.contains(&&param.name)) {
            let message = format!("a size cannot depend on the type `{}`", param.name);
            self.mistakes.add(path, message, "use a constant that holds for every type, or `infer = path`");
        }
    }

    /// Checks a name that an input's contract must bind.
    fn dimension(&mut self, at: &Ident, may_be_absent: bool) {
        let name = plain_name(at);
        let arities: Vec<_> = self
            .op
            .bindings()
            .filter(|(bound, ..)| plain_name(bound) == name)
            .map(|(.., arity)| arity)
            .collect();
        if arities.iter().any(|&arity| may_be_absent || arity != Arity::Optional)
            || self.reported.contains(&name)
        {
            return;
        }
        if arities.is_empty() {
            let dims = self.op.bindings().map(|(bound, ..)| plain_name(bound));
            let known = dims.chain(self.op.attrs().map(|(param, _)| param.name()));
            let help = if name.starts_with(char::is_uppercase) {
                format!(
                    "write `{name}` alone in an input's `#[shape(..)]`; if it is a constant, write `self::{name}`"
                )
            } else {
                format!("write `{name}` alone in an input's `#[shape(..)]`, or take `#[attr] {name}: usize`")
            };
            self.mistakes.add(at, format!("nothing gives the size `{name}`"), suggest(&name, known, help));
        } else {
            let help = "bind it in a required input, or use `infer = path`";
            self.mistakes.add(at, format!("only an optional input gives the size `{name}`"), help);
        }
        self.reported.push(name);
    }
}

/// The first name of each path that it visits.
struct PathStarts<'a>(Vec<&'a Ident>);

impl<'a> Visit<'a> for PathStarts<'a> {
    fn visit_path(&mut self, path: &'a syn::Path) {
        self.0.extend(path.segments.first().map(|segment| &segment.ident));
        visit::visit_path(self, path);
    }
}

/// Checks the names in `flops`, as far as it is plain arithmetic.
impl Visit<'_> for Names<'_> {
    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Path(path) => {
                let is_variable = |name: &&Ident| plain_name(name).starts_with(char::is_lowercase);
                if let Some(name) = path.path.get_ident().filter(is_variable)
                    && self.op.attr_named(name).is_none()
                {
                    self.dimension(name, true);
                }
            }
            Expr::Binary(_) | Expr::Paren(_) | Expr::Group(_) | Expr::Cast(_) => {
                visit::visit_expr(self, expr)
            }
            _ => {}
        }
    }
}
