//! The `impl Op`: the hooks that the header names, and the method that runs the function.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::Ident;

use super::definition::{dims, names_in_flops};
use super::dispatch::{Method, callee};
use super::{elementwise, fields, numbered, struct_name};
use crate::op::model::{Arity, Elem, Form, Grad, Kind, Op, Param, Port, Role};
use crate::syntax::{plain_name, referent, wrapped};

/// A method of `Op`: `method!(run(frame: [&mut Frame]) -> ())`.
macro_rules! method {
    ($name:ident($($param:ident: [$($ty:tt)+]),*) -> $($result:tt)+) => {
        Method { name: code!($name), params: vec![$([code!($param), code!($($ty)+)]),*], result: code!($($result)+) }
    };
}

pub(super) fn op_impl(op: &Op) -> TokenStream {
    let name = struct_name(op);
    let (fields, constants) = fields::fields_and_constants(op);
    let (support, main) = match op.header.form {
        Form::Kernel => (None, Some(kernel(op))),
        Form::Elementwise => (Some(elementwise::block_function(op)), Some(elementwise::methods(op))),
        Form::View => (None, Some(view(op))),
        Form::Composite => (None, Some(composite(op))),
        Form::Intrinsic => (None, None),
    };
    let optional = [hooks(op), flops(op).unwrap_or_default(), prepare(op).unwrap_or_default()];
    code! {
        #support
        impl __rt::Op for #name {
            fn definition(&self) -> &'static __rt::OpDefinition {
                &__DEFINITION
            }
            fn attributes(&self) -> __rt::Attributes {
                let mut attributes = __rt::Attributes::new();
                #(#constants.write(&self.#fields, &mut attributes);)*
                attributes
            }
            #main
            #(#optional)*
        }
    }
}

fn hooks(op: &Op) -> TokenStream {
    let header = &op.header;
    let gradient = if let Some(Grad::Custom(path)) = &header.grad { Some(path) } else { None };
    let hooks = [
        (header.infer.as_ref(), method!(infer(infer: [&mut __rt::Infer<'_>]) -> ())),
        (header.split.as_ref(), method!(split(infer: [&__rt::Infer<'_>]) -> __rt::Option<__rt::Split>)),
        (
            header.collectives.as_ref(),
            method!(collectives(infer: [&__rt::Infer<'_>]) -> __rt::Vec<__rt::Collective>),
        ),
        (gradient, method!(gradient(graph: [&mut __rt::Graph], backward: [&mut __rt::Backward]) -> ())),
        (
            header.opsets.as_ref(),
            method!(opsets(graph: [&__rt::Graph], node: [&__rt::Exported]) -> __rt::Opsets),
        ),
        (
            header.convert.as_ref(),
            method!(convert(graph: [&mut __rt::Graph], node: [&__rt::Exported]) -> __rt::Vec<__rt::Value>),
        ),
    ];
    hooks.into_iter().filter_map(|(hook, method)| Some(method.by_hook(op, hook?))).collect()
}

fn dim_number(op: &Op, name: &Ident) -> Option<usize> {
    dims(op).iter().position(|dim| plain_name(dim) == plain_name(name))
}

fn flops(op: &Op) -> Option<TokenStream> {
    let expression = op.header.flops.as_ref()?;
    let bindings = names_in_flops(op).into_iter().filter_map(|name| {
        let value = match op.attr_named(&name) {
            Some((param, attr)) if attr.is_integer() => {
                let value = fields::argument(op, param, attr);
                code!(<usize as ::core::convert::TryFrom<_>>::try_from(#value).ok()?)
            }
            Some((param, attr)) => fields::argument(op, param, attr),
            None => dim_number(op, &name).map(|number| code!(dims[#number]))?,
        };
        Some(code!(let #name = #value;))
    });
    Some(code! {
        fn flops(&self, dims: &[usize]) -> __rt::Option<u64> {
            let op = self;
            #(#bindings)*
            let count = #expression;
            __rt::Some(count as u64)
        }
    })
}

fn prepare(op: &Op) -> Option<TokenStream> {
    let (param, with, from, restore) = op.params.iter().find_map(|param| match &param.role {
        Role::Prepared { with, from, restore } => Some((param, with, from, restore)),
        _ => None,
    })?;
    let (state, _) = referent(wrapped(&param.ty, "Option")?)?;
    let (_, source) = op.inputs().find(|(input, _)| input.is(from))?;
    let element = match &source.elem {
        Elem::Param(position) => op.type_params[*position].name.to_token_stream(),
        Elem::Accumulator(position) => {
            let param = &op.type_params[*position].name;
            code!(<#param as __rt::Number>::Acc)
        }
        Elem::Fixed(scalar) => scalar.path(),
        Elem::Any | Elem::Host(_) => code!(__rt::Any),
    };
    let name = struct_name(op);
    let body = code! {
        let hook: fn(&#name, __rt::Strided<'_, #element>) -> __rt::Result<__rt::Option<#state>> = #with;
        __rt::prepare(op, frame, hook)
    };
    let method =
        method!(prepare(frame: [&mut __rt::Frame<'_>]) -> __rt::Option<__rt::Box<dyn __rt::Prepared>>);
    let prepare = method.by_types(op, body);
    let restore = restore.as_ref().map(|restore| {
        let body = code! {
            let hook: fn(&#name, &#state, __rt::Out<'_, #element>) -> __rt::Result<()> = #restore;
            __rt::restore(op, frame, hook)
        };
        method!(restore(frame: [&mut __rt::Frame<'_>]) -> ()).by_types(op, body)
    });
    Some(code!(#prepare #restore))
}

fn kernel(op: &Op) -> TokenStream {
    method!(run(frame: [&mut __rt::Frame<'_>]) -> ()).by_types(op, call(op, code!(result)))
}

fn view(op: &Op) -> TokenStream {
    let is_variadic = op.returned.iter().any(|port| port.arity == Arity::Variadic);
    let layouts = if is_variadic { code!(from_iter(result)) } else { code!(from([result])) };
    let method = method!(view(layout: [&__rt::Layout], frame: [&mut __rt::Frame<'_>]) -> __rt::Layouts);
    method.by_types(op, call(op, code!(__rt::Layouts::#layouts)))
}

fn composite(op: &Op) -> TokenStream {
    let parts: Vec<_> = match op.returned.len() {
        1 => vec![code!(result)],
        count => (0..count).map(syn::Index::from).map(|index| code!(result.#index)).collect(),
    };
    let method = method!(
        expand(graph: [&mut __rt::Graph], frame: [&__rt::Expansion<'_>]) -> __rt::Vec<__rt::Option<__rt::Value>>
    );
    let Some(expression) = op.returned.iter().find_map(|port| port.expression.as_ref()) else {
        return method.by_types(op, call(op, code!([#(__rt::Returned::values(#parts)),*].concat())));
    };
    let results = op.returned.iter().zip(parts).map(|(port, part)| match port.arity {
        Arity::Required => code!(.one(#part)),
        Arity::Optional => code!(.optional(#part)),
        Arity::Variadic => code!(.many(&#part)),
    });
    let body =
        call(op, code!(<__rt::Expressions as ::core::default::Default>::default() #(#results)* .results()));
    method.by_types(op, code!(<#expression as __rt::Expression>::build(graph, || { #body })))
}

/// Takes every argument out of `frame`, calls the function, and returns `outcome`, which can use `result`.
fn call(op: &Op, outcome: TokenStream) -> TokenStream {
    let mut bindings = TokenStream::new();
    let mut arguments = Vec::new();
    for (number, param) in op.params.iter().enumerate() {
        let local = numbered("argument", number);
        let value = match &param.role {
            Role::Port(port) => take_port(op, param, port),
            Role::Attr(attr) => fields::argument(op, param, attr),
            Role::Dim => {
                dim_number(op, &param.ident).map(|number| code!(frame.dims()[#number])).unwrap_or_default()
            }
            Role::OutputCount => code!(frame.output_count()),
            Role::Prepared { .. } => code!(frame.prepared()),
            Role::Derived(with) => code!(frame.derived(|| #with(op))?),
            Role::Remote { writes: true, .. } => code!(frame.remote()?),
            Role::Remote { .. } => code!(frame.remote_to_read()?),
            Role::Epilogue => code!(frame.epilogue()),
            Role::Rng => code!(frame.rng()),
            Role::Replica => code!(frame.replica()),
            Role::Pool => code!(frame.pool()),
            Role::Graph => code!(graph),
            Role::Simd => continue,
        };
        bindings.extend(code!(let mut #local = #value;));
        arguments.push(match &param.role {
            Role::Port(port) if port.arity == Arity::Variadic && port.kind.is_input() => code!(&#local),
            Role::Port(Port { arity: Arity::Variadic, .. }) | Role::Rng => code!(&mut #local),
            Role::Replica => code!(&#local),
            Role::Derived(_) => code!(&*#local),
            _ => code!(#local),
        });
    }
    let callee = callee(op);
    let call = code!(#callee(#(#arguments),*));
    let unwrap = op.fallible.then(|| code!(?));
    code!(#bindings let result = #call #unwrap; __rt::Ok(#outcome))
}

fn take_port(op: &Op, param: &Param, port: &Port) -> TokenStream {
    let number = |among: fn(Kind) -> bool| {
        op.ports()
            .take_while(|(earlier, _)| earlier.ident != param.ident)
            .filter(|(_, port)| among(port.kind))
            .count()
    };
    let (stem, number) = match port.kind {
        Kind::Layout => return code!(layout),
        Kind::Scratch => ("scratch", number(|kind| kind == Kind::Scratch)),
        kind if kind.is_output() => ("output", number(Kind::is_output)),
        _ => ("input", number(Kind::is_input)),
    };
    let method = accessor(stem, port.arity);
    let can_fail = op.header.form != Form::Composite || port.arity == Arity::Required;
    let unwrap = can_fail.then(|| code!(?));
    let taken = code!(frame.#method(#number) #unwrap);
    match port.arity {
        _ if port.expression.is_none() => taken,
        Arity::Required => code!(__rt::expression(#taken)),
        Arity::Optional => code!(#taken.map(__rt::expression)),
        Arity::Variadic => code!(__rt::expressions(#taken)),
    }
}

/// `input`, `optional_input`, `variadic_input` and their like.
pub(super) fn accessor(stem: &str, arity: Arity) -> Ident {
    match arity {
        Arity::Required => quote::format_ident!("{stem}"),
        Arity::Optional => quote::format_ident!("optional_{stem}"),
        Arity::Variadic => quote::format_ident!("variadic_{stem}"),
    }
}
