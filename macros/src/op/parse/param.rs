//! What each parameter is for, told from its type and its marks.

use syn::{FnArg, Ident, Pat, Path, Type};

use super::header::scalar;
use super::marks::{self, Mark};
use super::misfit::check_arity;
use crate::mistakes::{listed, mistake, suggest};
use crate::op::model::{Arity, Attr, Buffer, Elem, Form, Kind, Param, Passing, Port, Role, TypeParam};
use crate::op::types::Scalar;
use crate::syntax::{doc_text, is_named, path_type, peel, pretty, referent, slice_item, wrapped};

pub(super) const PORTS: [(&str, Kind); 13] = [
    ("In", Kind::In),
    ("Strided", Kind::Strided),
    ("Known", Kind::Known),
    ("Meta", Kind::Meta),
    ("Host", Kind::Host),
    ("InOut", Kind::InOut),
    ("Overwrite", Kind::Overwrite),
    ("Out", Kind::Out),
    ("DynOut", Kind::DynOut),
    ("HostOut", Kind::HostOut),
    ("Scratch", Kind::Scratch),
    ("Value", Kind::Value),
    ("Expr", Kind::Value),
];
pub(super) const SERVICES: [&str; 7] = ["Rng", "Pool", "Remote", "Replica", "Graph", "Layout", "Epilogue"];
const HOST_VALUES: [&str; 4] = ["String", "Sequence", "Optional", "Tensor"];

/// What a parameter's meaning depends on.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub form: Form,
    pub type_params: &'a [TypeParam],
}

impl Scope<'_> {
    pub(super) fn param(self, input: &FnArg) -> syn::Result<Param> {
        let FnArg::Typed(input) = input else {
            return Err(mistake(
                input,
                "an op is a free function, with no `self`",
                "keep settings in `#[attr]`s",
            ));
        };
        let ident = match &*input.pat {
            Pat::Ident(pattern) if pattern.subpat.is_none() && is_usable_name(&pattern.ident) => {
                &pattern.ident
            }
            other => {
                let help = "the name appears in errors and documentation; start it with `_` if it is unused";
                return Err(mistake(other, "an op's parameter needs a plain name", help));
            }
        };
        let ty = &*input.ty;
        let (declaring, refining): (Vec<_>, Vec<_>) =
            marks::parse(&input.attrs)?.into_iter().partition(|(_, mark)| {
                matches!(
                    mark,
                    Mark::Attr { .. } | Mark::Dim | Mark::Prepare { .. } | Mark::Derived(_) | Mark::Outputs
                )
            });
        let mut declaring = declaring.into_iter();
        let mut role = match (declaring.next(), declaring.next()) {
            (Some((first, _)), Some((second, _))) => {
                let message = format!("`#[{}]` cannot go with `#[{}]`", pretty(&second), pretty(first));
                return Err(mistake(second, message, "remove one"));
            }
            (Some((name, mark)), None) => self.marked(&name, mark, ty)?,
            (None, _) => self.unmarked(ident, ty)?,
        };
        for (name, mark) in refining {
            self.refine(&mut role, &name, mark)?;
        }
        Ok(Param { ident: ident.clone(), ty: ty.clone(), docs: doc_text(&input.attrs), role })
    }

    /// The role of a parameter with a mark that declares one.
    fn marked(self, name: &Path, mark: Mark, ty: &Type) -> syn::Result<Role> {
        let (role, fits, help) = match mark {
            Mark::Attr { default, rename } => {
                let inner = wrapped(ty, "Option");
                if let (Some(_), Some(default)) = (inner, &default) {
                    let help = "it is `None` when it is not given; remove the default, or the `Option`";
                    return Err(mistake(default, "an optional attribute cannot have a default", help));
                }
                let passing = self.passing(inner.unwrap_or(ty))?;
                return Ok(Role::Attr(Box::new(Attr {
                    rename,
                    default,
                    optional: inner.is_some(),
                    passing,
                })));
            }
            Mark::Prepare { with, from, restore } => {
                if wrapped(ty, "Option").and_then(referent).is_none_or(|(_, mutable)| mutable) {
                    let help = format!("it is `None` unless `{from}` is a constant on the device");
                    return Err(mistake(ty, "prepared state has the type `Option<&S>`", help));
                }
                (
                    Role::Prepared { with, from, restore },
                    self.form == Form::Kernel,
                    "only a kernel has prepared state",
                )
            }
            Mark::Derived(with) => {
                if referent(ty).is_none_or(|(_, mutable)| mutable) {
                    let help = "take it by reference: every call of the node shares it";
                    return Err(mistake(ty, "derived state has the type `&S`", help));
                }
                (
                    Role::Derived(with),
                    matches!(self.form, Form::Kernel | Form::Composite),
                    "only a kernel or a composite has derived state",
                )
            }
            _ if !is_named(ty, "usize") => {
                let message = format!("a parameter marked `#[{}]` is a `usize`", pretty(name));
                return Err(mistake(ty, message, "change the type, and convert it in the body"));
            }
            Mark::Dim => {
                (Role::Dim, self.form != Form::Elementwise, "it sees one element at a time; write a kernel")
            }
            _ => {
                let help = "it is for views and composites; a kernel has the length of its `&mut [Out<T>]`";
                (Role::OutputCount, matches!(self.form, Form::View | Form::Composite), help)
            }
        };
        let message = format!("`#[{}]` cannot be used in {}", pretty(name), self.form.noun());
        if fits { Ok(role) } else { Err(mistake(name, message, help)) }
    }

    fn passing(self, ty: &Type) -> syn::Result<Passing> {
        let refuse =
            |help: &str| Err(mistake(ty, format!("an attribute cannot be taken as `{}`", pretty(ty)), help));
        let is_generic = |ty| self.type_param(ty).is_some();
        match (referent(ty), path_type(ty)) {
            (Some((_, true)), _) => refuse("attributes cannot be changed; remove the `mut`"),
            (Some((Type::Slice(slice), _)), _) if is_generic(&slice.elem) => {
                refuse("attributes have fixed types; take `&[f32]` and convert with `T::of`")
            }
            (Some((Type::Slice(slice), _)), _) if referent(&slice.elem).is_some() => {
                refuse("take `&[String]`")
            }
            (Some((Type::Slice(slice), _)), _) => Ok(Passing::Slice((*slice.elem).clone())),
            (Some((text, _)), _) if is_named(text, "str") => Ok(Passing::Str),
            (Some((other, _)), _) => Ok(Passing::Reference(other.clone())),
            _ if is_generic(ty) => refuse("attributes have fixed types; take `f32` and convert with `T::of`"),
            (_, Some((name, arguments))) => match (name.to_string().as_str(), arguments.as_slice()) {
                ("TypeOf", [of]) => self.type_param(of).map(Passing::TypeOf).ok_or_else(|| {
                    let message = format!("`{}` is not one of the op's type parameters", pretty(of));
                    mistake(of, message, "declare one, as in `<U: Number>`, for the attribute to choose")
                }),
                ("String", _) => refuse("borrow it: `&str`"),
                ("Vec", [item]) => refuse(&format!("borrow it: `&[{}]`", pretty(item))),
                ("Tensor" | "Subgraph", _) => refuse(&format!("borrow it: `&{name}`")),
                _ if PORTS.iter().any(|(port, _)| name == port) => {
                    refuse("this is a tensor; remove `#[attr]`")
                }
                _ => Ok(Passing::Value(ty.clone())),
            },
            _ => refuse(
                "take a number, `bool`, `&str`, a slice of them, `&Tensor`, `DataType` or an `Attr` enum",
            ),
        }
    }

    /// The role that a parameter's type gives it.
    fn unmarked(self, ident: &Ident, ty: &Type) -> syn::Result<Role> {
        if let Some(name) = simd_bound(ty) {
            self.check_form(&Role::Simd, name)?;
            return Ok(Role::Simd);
        }
        let (arity, item) = split_arity(ty);
        let (target, mutable) =
            referent(item).map_or((item, None), |(target, mutable)| (target, Some(mutable)));
        let Some((name, arguments)) = path_type(target) else { return Err(self.not_a_param(ident, ty)) };
        if name == "Simd" {
            return Err(mistake(ty, "`Simd` is not taken like this", "write `impl Simd`"));
        }
        let role = if let Some(&(_, kind)) = PORTS.iter().find(|(port, _)| name == port) {
            if mutable.is_some() {
                let what = if name == "Expr" { "`Copy`" } else { "a borrow already" };
                let help = format!("it is {what}; write `{}`", pretty(target));
                return Err(mistake(item, format!("`{name}` is taken by value"), help));
            }
            let expression = (name == "Expr").then(|| Box::new(target.clone()));
            Role::Port(Port { expression, ..Port::new(kind, self.port_elem(kind, name, &arguments)?, arity) })
        } else if SERVICES.iter().any(|service| name == service) {
            let (role, spelling, right) = match name.to_string().as_str() {
                "Rng" => (Role::Rng, "&mut Rng", mutable == Some(true)),
                "Graph" => (Role::Graph, "&mut Graph", mutable == Some(true)),
                "Pool" => (Role::Pool, "&Pool", mutable == Some(false)),
                "Replica" => (Role::Replica, "&Replica", mutable == Some(false)),
                "Layout" => {
                    (Role::Port(Port::new(Kind::Layout, Elem::Any, arity)), "&Layout", mutable == Some(false))
                }
                "Remote" => (
                    Role::Remote { writes: mutable == Some(true), buffer: Buffer::default() },
                    "&Remote",
                    mutable.is_some(),
                ),
                _ => (Role::Epilogue, "Epilogue<T>", mutable.is_none()),
            };
            if !right || arity != Arity::Required {
                return Err(mistake(
                    ty,
                    format!("`{name}` is not taken like this"),
                    format!("write `{spelling}`"),
                ));
            }
            role
        } else if self.form == Form::Elementwise && mutable.is_none() && self.is_scalar(item) {
            Role::Port(Port::new(Kind::Scalar, self.elem(item)?, arity))
        } else {
            return Err(self.not_a_param(ident, ty));
        };
        self.check_form(&role, name)?;
        if let Role::Port(port) = &role {
            check_arity(port, ty, name)?;
        }
        Ok(role)
    }

    /// Applies a mark that says more about a role.
    fn refine(self, role: &mut Role, name: &Path, mark: Mark) -> syn::Result<()> {
        let refuse = |help| {
            Err(mistake(name, format!("`#[{}]` does not apply to this parameter", pretty(name)), help))
        };
        match (mark, role) {
            (Mark::Shape(_), Role::Port(_)) if self.form == Form::Elementwise => {
                return refuse(
                    "the inputs of an elementwise op broadcast; to fix their shapes, write a kernel",
                );
            }
            (Mark::Shape(contract), Role::Port(port)) => port.contract = Some(contract),
            (Mark::Inplace { priority }, Role::Port(port))
                if port.kind.is_inplace() || matches!(port.kind, Kind::Layout | Kind::Scalar) =>
            {
                port.priority = priority.map(Box::new);
            }
            (Mark::PerThread, Role::Port(port)) if port.kind == Kind::Scratch => port.per_thread = true,
            (Mark::Saved, Role::Port(port))
                if self.form == Form::Kernel && port.kind == Kind::Out && port.arity == Arity::Optional =>
            {
                port.saved = true;
            }
            (Mark::Saved, _) => {
                return refuse(
                    "it goes on a kernel's `Option<Out<T>>`, which is `None` unless a gradient needs it",
                );
            }
            (Mark::Known, Role::Port(port)) if port.kind == Kind::Value => port.kind = Kind::KnownValue,
            (Mark::Sharded(_), Role::Port(_)) if !matches!(self.form, Form::Kernel | Form::View) => {
                return refuse("only a kernel or a view has to say which shards it takes; remove it");
            }
            (Mark::Sharded(set), Role::Port(port))
                if !matches!(port.kind, Kind::Scratch | Kind::Host | Kind::HostOut | Kind::DynOut) =>
            {
                port.sharded = Some(Box::new((name.clone(), set)));
            }
            (Mark::Sharded(_), _) => return refuse("it goes on an input or an output of fixed shape"),
            (Mark::Buffer(named), Role::Remote { buffer, .. }) => *buffer = named,
            (Mark::Shape(_), _) => return refuse("it goes on an input, an output or a `Scratch`"),
            (Mark::Inplace { .. }, _) => return refuse("it goes on an `InOut<T>` or an `Overwrite<T>`"),
            (Mark::PerThread, _) => return refuse("it goes on a `Scratch<T>`"),
            (Mark::Known, _) => return refuse("it goes on a composite's `Value`; a kernel takes `Known<T>`"),
            _ => return refuse("it goes on a `&Remote` or a `&mut Remote`"),
        }
        Ok(())
    }

    pub(super) fn port_elem(self, kind: Kind, name: &Ident, arguments: &[&Type]) -> syn::Result<Elem> {
        match (kind, arguments) {
            (Kind::Meta | Kind::Value, []) => Ok(Elem::Any),
            (Kind::Meta, [ty, ..]) => Err(mistake(ty, "`Meta` takes every type", "write `Meta` alone")),
            (Kind::Host | Kind::HostOut, [ty]) => match path_type(ty) {
                Some((value, _)) if HOST_VALUES.iter().any(|known| value == known) => {
                    Ok(Elem::Host(value.clone()))
                }
                _ => {
                    let help =
                        suggest(pretty(ty), HOST_VALUES, format!("use one of {}", listed(HOST_VALUES)));
                    Err(mistake(ty, format!("`{}` is not a host value", pretty(ty)), help))
                }
            },
            (Kind::Host | Kind::HostOut, _) => Err(mistake(
                name,
                format!("`{name}` needs one type"),
                format!("write it like `{name}<String>`"),
            )),
            (_, [ty]) if is_named(ty, "Any") => Ok(Elem::Any),
            (Kind::Value, [ty]) if is_named(ty, "String") => Ok(Elem::Fixed(Scalar::STRING)),
            (_, [ty])
                if self.form.is_kernel_like()
                    && let Some((position, name)) = self.associated(ty) =>
            {
                self.accumulator(position, name, ty)
            }
            (_, [ty]) => self.elem(ty),
            _ => Err(mistake(
                name,
                format!("`{name}` needs one element type"),
                format!("write it like `{name}<f32>`"),
            )),
        }
    }

    /// A type parameter, or a type of fixed size.
    pub(super) fn elem(self, ty: &Type) -> syn::Result<Elem> {
        if let Some(position) = self.type_param(ty) {
            return Ok(Elem::Param(position));
        }
        if self.associated(ty).is_some() {
            let message = format!("{} cannot have a tensor of `{}`", self.form.noun(), pretty(ty));
            return Err(mistake(
                ty,
                message,
                "only a kernel can; use a type parameter, or a type such as `f32`",
            ));
        }
        let params: Vec<_> = self.type_params.iter().map(|param| param.name.to_string()).collect();
        match scalar(ty, &params)? {
            Scalar::STRING => {
                let help = "a kernel takes them as `Host<String>` and gives them as `HostOut<String>`";
                Err(mistake(ty, "strings have no fixed size", help))
            }
            fixed => Ok(Elem::Fixed(fixed)),
        }
    }

    /// The position of `T`, and `Name`, in `T::Name` or `<T as Trait>::Name`.
    fn associated(self, ty: &Type) -> Option<(usize, &Ident)> {
        let Type::Path(written) = peel(ty) else { return None };
        let segments = &written.path.segments;
        let position = match &written.qself {
            Some(owner) => self.type_param(&owner.ty)?,
            None if segments.len() == 2 => {
                self.type_params.iter().position(|param| param.name == segments[0].ident)?
            }
            None => return None,
        };
        Some((position, &segments.last()?.ident))
    }

    fn accumulator(self, position: usize, name: &Ident, ty: &Type) -> syn::Result<Elem> {
        let param = &self.type_params[position];
        if name != "Acc" {
            let help = format!("the only associated type that it can hold is `{}::Acc`", param.name);
            return Err(mistake(ty, format!("`{}` is not a type that a tensor can hold", pretty(ty)), help));
        }
        // A bound of the author's own may imply `Number`, which the compiler then checks.
        if param.other_bounds.is_empty() && !param.bounds.iter().any(|(bound, _)| bound.has_accumulator()) {
            let help = "give it the bound `Number`, `Int` or `Float`";
            return Err(mistake(ty, format!("`{}` has no accumulator", param.name), help));
        }
        Ok(Elem::Accumulator(position))
    }

    pub(super) fn type_param(self, ty: &Type) -> Option<usize> {
        let Type::Path(path) = peel(ty) else { return None };
        self.type_params.iter().position(|param| path.path.is_ident(&param.name))
    }

    pub(super) fn is_scalar(self, ty: &Type) -> bool {
        self.elem(ty).is_ok()
    }
}

/// The trait's name in `impl Simd`.
fn simd_bound(ty: &Type) -> Option<&Ident> {
    let Type::ImplTrait(bounds) = peel(ty) else { return None };
    let Some(syn::TypeParamBound::Trait(bound)) = bounds.bounds.first() else { return None };
    bound.path.segments.last().map(|segment| &segment.ident).filter(|name| *name == "Simd")
}

/// Whether a field could have this name, once its leading underscores are gone.
fn is_usable_name(ident: &Ident) -> bool {
    syn::parse_str::<Ident>(&format!("r#{}", crate::syntax::plain_name(ident))).is_ok()
}

/// `Option<X>`, `&[X]` or `X`, as an arity and `X`.
pub(super) fn split_arity(ty: &Type) -> (Arity, &Type) {
    match (wrapped(ty, "Option"), slice_item(ty)) {
        (Some(item), _) => (Arity::Optional, peel(item)),
        (_, Some((item, _))) => (Arity::Variadic, item),
        _ => (Arity::Required, peel(ty)),
    }
}
