//! The op's `OpDefinition`, and its registration.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident};
use syn::Ident;

use super::{contract, cost, docs, elementwise, fields, outside_name, struct_name};
use crate::op::model::{Arity, Buffer, Elem, Form, Grad, Kind, Op, Param, Port, Role};
use crate::op::types::Scalar;
use crate::syntax::plain_name;

pub(super) fn definition(op: &Op) -> TokenStream {
    let (name, outside, domain) = (struct_name(op), outside_name(op), &op.header.domain);
    let form = format_ident!("{}", format!("{:?}", op.header.form));
    let (fields, constants) = fields::fields_and_constants(op);
    let settings = lists(op).into_iter().chain(properties(op)).map(|(field, value)| {
        let field = format_ident!("{field}");
        code!(definition.#field = #value;)
    });
    code! {
        static __DEFINITION: __rt::OpDefinition = {
            let mut definition = __rt::OpDefinition::new(#domain, #outside, __rt::Form::#form, |attributes| {
                __rt::Ok(::core::convert::From::from(#name { #(#fields: #constants.read(attributes)?),* }))
            });
            #(#settings)*
            definition
        };
        __rt::submit!(__rt::Registration::new(&__DEFINITION));
        impl #name {
            #[doc(hidden)]
            pub const __DEFINITION: __rt::Option<&'static __rt::OpDefinition> = __rt::Some(&__DEFINITION);
        }
    }
}

/// The fields that are slices, except the empty ones.
fn lists(op: &Op) -> Vec<(&'static str, TokenStream)> {
    let scratch = op.ports().filter(|(_, port)| port.kind == Kind::Scratch);
    let saved = op.ports().filter(|(_, port)| port.saved);
    let outputs = op.shown_outputs().enumerate().map(|(number, (param, declared))| match param {
        Some(param) => port(op, &param.name(), &param.docs, declared),
        None => port(op, &docs::returned_name(op, number), "", declared),
    });
    let pairs = op.inplace_pairs().into_iter().map(|(input, output, priority)| {
        let priority =
            priority.map_or(code!(__rt::Inplace::DEFAULT_PRIORITY), |stated| code!((#stated) as f32));
        code!(__rt::Inplace::new(#input, #output, #priority))
    });
    let attributes = op.attrs().enumerate().map(|(number, (param, attr))| {
        let (constant, doc) = (fields::constant(number), &param.docs);
        let default = attr.default.is_some().then(|| code!(.default(|| #constant.default_value())));
        code!(#constant.definition(#doc) #default)
    });
    let declared = |(param, declared): (&Param, &Port)| port(op, &param.name(), &param.docs, declared);
    let lists: [(_, Vec<_>); 10] = [
        ("since", op.header.since.iter().map(|(number, _)| code!(#number)).collect()),
        ("types", (0..op.type_params.len()).map(|position| type_parameter(op, position)).collect()),
        ("inputs", op.inputs().map(declared).collect()),
        ("outputs", outputs.collect()),
        ("saved", saved.map(declared).collect()),
        ("scratch", scratch.map(declared).collect()),
        ("attributes", attributes.collect()),
        ("dims", dims(op).iter().map(plain_name).map(|name| code!(#name)).collect()),
        ("independent", op.header.independent.iter().map(plain_name).map(|name| code!(#name)).collect()),
        ("inplace", pairs.collect()),
    ];
    let filled = lists.into_iter().filter(|(_, items)| !items.is_empty());
    filled.map(|(field, items)| (field, code!(const { &[#(#items),*] }))).collect()
}

/// The other fields, where they differ from their defaults.
fn properties(op: &Op) -> Vec<(&'static str, TokenStream)> {
    let header = &op.header;
    let mut fields = vec![("doc", docs::text(op)), ("module", code!(::core::module_path!()))];
    fields.extend(header.until.iter().map(|(until, _)| ("until", code!(__rt::Some(#until)))));
    fields.extend(header.samples.iter().map(|samples| ("samples", code!(__rt::Some(#samples)))));
    fields.extend(header.same_as.iter().map(|_| ("same_as", code!(__FORMULA))));
    let flags = ["commutative", "checks_first", "private", "overridable"];
    let flags = flags.into_iter().filter(|flag| header.key(flag).is_some());
    fields.extend(flags.map(|flag| (flag, code!(true))));
    if cost::is_cheap_op(op) {
        fields.push(("cheap", code!(true)));
    }
    if elementwise::spread_types(op).is_some() {
        fields.push(("spreads", code!(true)));
    }
    if !op.fallible {
        fields.push(("fallible", code!(false)));
    }
    let gradient = match &header.grad {
        Some(Grad::Auto(_)) if header.form == Form::Elementwise => Some(code!(Auto)),
        Some(Grad::None) => Some(code!(Zero)),
        Some(Grad::Custom(_)) => Some(code!(Custom)),
        None if header.same_as.is_some() => Some(code!(SameAs)),
        // The gradient of a view or a composite follows from its form.
        Some(Grad::Auto(_)) | None => None,
    };
    fields.extend(gradient.map(|variant| ("gradient", code!(__rt::Gradient::#variant))));
    if op.params.iter().any(|param| matches!(param.role, Role::Prepared { restore: Some(_), .. })) {
        fields.push(("restores", code!(true)));
    }
    fields.extend(op.params.iter().filter_map(|param| match &param.role {
        Role::Prepared { from, .. } => Some(("prepared_from", option(op.input_named(from)))),
        Role::Remote { writes, buffer } => Some(("remote", remote(op, *writes, buffer))),
        Role::Rng => Some(("random", code!(true))),
        Role::Replica => Some(("replicated", code!(true))),
        Role::Pool => Some(("threaded", code!(true))),
        Role::Epilogue => Some(("epilogue", code!(true))),
        _ => None,
    }));
    fields
}

/// The dimensions that the op's code reads, in the order in which the runtime supplies them.
pub(super) fn dims(op: &Op) -> Vec<Ident> {
    let params = op.params.iter().filter(|param| matches!(param.role, Role::Dim));
    let mut dims: Vec<Ident> = params.map(|param| param.ident.clone()).collect();
    for name in names_in_flops(op) {
        let is_this = |other: &Ident| plain_name(other) == plain_name(&name);
        if op.bindings().any(|(bound, ..)| is_this(bound)) && !dims.iter().any(is_this) {
            dims.push(name);
        }
    }
    dims
}

/// Every identifier in the `flops` expression.
pub(super) fn names_in_flops(op: &Op) -> Vec<Ident> {
    let mut names = Vec::new();
    let mut pending = vec![op.header.flops.to_token_stream()];
    while let Some(tokens) = pending.pop() {
        for token in tokens {
            match token {
                TokenTree::Ident(name) if !names.contains(&name) => names.push(name),
                TokenTree::Group(group) => pending.push(group.stream()),
                _ => {}
            }
        }
    }
    names
}

fn option(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or(code!(__rt::None), |value| code!(__rt::Some(#value)))
}

fn attr_name(op: &Op, name: &Ident) -> Option<String> {
    op.attr_named(name).map(|(param, attr)| attr.outside_name(param))
}

fn remote(op: &Op, writes: bool, buffer: &Buffer) -> TokenStream {
    let id = option(buffer.id.as_ref().and_then(|id| attr_name(op, id)));
    let [row, like] =
        [&buffer.row, &buffer.like].map(|name| option(name.as_ref().and_then(|name| op.input_named(name))));
    code!(__rt::Some(__rt::remote_use(#writes, #id, #row, #like)))
}

fn type_parameter(op: &Op, position: usize) -> TokenStream {
    let param = &op.type_params[position];
    let (name, allowed) = (param.name.to_string(), op.table(param).into_iter().map(Scalar::data_type));
    let attribute = option(op.type_attr(position).map(|(param, attr)| attr.outside_name(param)));
    code!(__rt::type_parameter(#name, &[#(#allowed),*], #attribute))
}

fn port(op: &Op, name: &str, doc: &str, port: &Port) -> TokenStream {
    let kind = match port.kind {
        Kind::Scalar | Kind::Layout | Kind::Value => format_ident!("In"),
        Kind::KnownValue => format_ident!("Known"),
        Kind::Scratch if port.per_thread => format_ident!("ThreadScratch"),
        same => format_ident!("{}", format!("{same:?}")),
    };
    let ty = match &port.elem {
        Elem::Param(position) => code!(Parameter(#position)),
        Elem::Accumulator(position) => code!(Accumulator(#position)),
        Elem::Fixed(scalar) => {
            let fixed = scalar.data_type();
            code!(Fixed(#fixed))
        }
        Elem::Host(value) if value != "Tensor" => code!(Fixed(__rt::DataType::#value)),
        Elem::Host(_) | Elem::Any => code!(Any),
    };
    let doc = (!doc.is_empty()).then(|| code!(.doc(#doc)));
    let arity = match port.arity {
        Arity::Required => None,
        Arity::Optional => Some(code!(.arity(__rt::Arity::Optional))),
        Arity::Variadic => Some(code!(.arity(__rt::Arity::Variadic))),
    };
    let terms = port.terms().iter().map(|term| contract::term(op, term));
    let shape = port.contract.is_some().then(|| code!(.shape(&[#(#terms),*])));
    let sharded = port.sharded.as_deref().map(|(_, set)| code!(.sharded(#set)));
    code!(__rt::Port::new(#name, __rt::PortKind::#kind, __rt::PortType::#ty) #doc #arity #shape #sharded)
}
