//! Parameters that do not fit their op, and the likeliest fix for each.

use syn::{Ident, Type};

use super::param::{PORTS, SERVICES, Scope, split_arity};
use crate::mistakes::{mistake, nearest};
use crate::op::model::{Arity, Form, Kind, Port, Role};
use crate::op::types::Scalar;
use crate::syntax::{is_named, path_type, pretty, referent, slice_item};

impl Scope<'_> {
    /// Refuses a role that belongs to another form.
    pub(super) fn check_form(self, role: &Role, name: &Ident) -> syn::Result<()> {
        let kind = if let Role::Port(port) = role { Some(port.kind) } else { None };
        let home = match (role, kind) {
            (Role::Graph, _) | (_, Some(Kind::Value)) => Form::Composite,
            (_, Some(Kind::Layout)) => Form::View,
            (_, Some(Kind::Known | Kind::Meta)) if self.form == Form::View => Form::View,
            (_, Some(Kind::Scalar)) => Form::Elementwise,
            _ if self.form == Form::Intrinsic => Form::Intrinsic,
            _ => Form::Kernel,
        };
        let help = match (self.form, home) {
            _ if self.form == home => return Ok(()),
            (Form::Kernel, Form::Composite) => {
                "add `composite` to `#[op(..)]`, or take `In<T>` to compute on data"
            }
            (Form::Kernel, _) => "add `view` to `#[op(..)]`, or take `Strided<T>` to compute on data",
            (Form::Elementwise, _) if kind.is_none() => {
                "it is a pure function of its elements; remove `elementwise` and write a kernel over `In<T>` and `Out<T>`"
            }
            (Form::Elementwise, _) => {
                "it takes and returns scalars, as in `fn(x: T) -> T`; or remove `elementwise`"
            }
            (Form::View, _) => "after its `&Layout`, a view takes `Known<T>`, `Meta` and attributes",
            (Form::Composite, _) => {
                "a composite takes `Expr<T>`s and attributes, or `&mut Graph` and then `Value<T>`s"
            }
            _ => "an intrinsic has the parameters of a kernel",
        };
        Err(mistake(name, format!("{} cannot take `{name}`", self.form.noun()), help))
    }

    pub(super) fn not_a_param(self, ident: &Ident, ty: &Type) -> syn::Error {
        let (written, item) = (pretty(ty), split_arity(ty).1);
        let as_attr = format!("mark it as an attribute, `#[attr] {ident}: {written}`");
        let help = match (self.form, slice_item(ty)) {
            _ if let Some((name, near)) = misspelling(ty) => {
                return mistake(
                    name,
                    format!("`{name}` is not a kind of parameter"),
                    format!("did you mean `{near}`?"),
                );
            }
            (Form::Kernel, Some((item, true))) => format!("an output is `Out<{}>`", pretty(item)),
            (Form::Kernel, _) if self.type_param(item).is_some() && slice_item(ty).is_none() => {
                format!("take a tensor, `In<{}>`, or add `elementwise` to `#[op(..)]`", pretty(item))
            }
            (Form::Kernel, _) if self.type_param(item).is_some() => {
                format!("an input is `In<{}>`", pretty(item))
            }
            (Form::Kernel, _) if is_named(ty, "usize") => {
                format!("{as_attr}, or as a contract's dimension, `#[dim]`")
            }
            (Form::Kernel, _) if self.is_scalar(item) => {
                format!("{as_attr}, or take a tensor, `In<{}>`", pretty(item))
            }
            (Form::Composite, _) if self.is_scalar(item) => {
                format!("{as_attr}, or take `Expr<{}>`", pretty(item))
            }
            _ => as_attr,
        };
        mistake(ty, format!("{} cannot take a plain `{written}`", self.form.noun()), help)
    }
}

pub(super) fn check_arity(port: &Port, ty: &Type, name: &Ident) -> syn::Result<()> {
    let is_single = port.kind.is_inplace() || port.kind == Kind::Scratch;
    match (slice_item(ty), port.arity) {
        (Some(_), _) if is_single => {
            Err(mistake(ty, format!("`{name}` cannot be variadic"), "take each as its own parameter"))
        }
        (_, Arity::Optional) if port.kind == Kind::Scratch => {
            Err(mistake(ty, "`Scratch` cannot be optional", "give it a size of zero when it is not needed"))
        }
        (Some((item, true)), _) if port.kind.is_input() => {
            Err(mistake(ty, "a variadic input cannot be changed", format!("write `&[{}]`", pretty(item))))
        }
        (Some((item, false)), _) if !port.kind.is_input() => {
            Err(mistake(ty, "a variadic output must be writable", format!("write `&mut [{}]`", pretty(item))))
        }
        _ => Ok(()),
    }
}

/// The name in a type that is nearly that of a kind of parameter, and that kind.
fn misspelling(ty: &Type) -> Option<(&Ident, &'static str)> {
    let item = split_arity(ty).1;
    let (name, _) = path_type(referent(item).map_or(item, |(target, _)| target))?;
    let kinds = PORTS.map(|(kind, _)| kind).into_iter().chain(SERVICES);
    let near = match name.to_string().as_str() {
        "Input" => "In",
        "Output" => "Out",
        _ if Scalar::named(name).is_some() => return None,
        _ => nearest(name, kinds)?,
    };
    Some((name, near))
}
