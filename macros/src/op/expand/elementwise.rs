//! The loop of an elementwise op. One generic function serves for values and, on dual numbers, derivatives.

use proc_macro2::TokenStream;
use quote::ToTokens;

use super::methods::accessor;
use super::{cost, dispatch, fields, numbered, struct_name};
use crate::op::model::{Arity, Elem, Grad, Op, Port, Role};
use crate::op::types::Scalar;

/// `Op::run_block`, `Op::run_spread` if it has that loop and, with `grad = auto`, `Op::run_derivative`.
pub(super) fn methods(op: &Op) -> TokenStream {
    let values = by_types(op, None);
    let dual = op.returned.iter().find_map(|port| match (&port.elem, &op.header.grad) {
        (Elem::Param(position), Some(Grad::Auto(_))) => Some(*position),
        _ => None,
    });
    let derivative = dual.map(|position| {
        let body = by_types(op, Some(position));
        code!(fn run_derivative(&self, varied: usize, block: __rt::Block<'_>) { #body })
    });
    let spread = spread_types(op).map(|types| {
        let arguments = dispatch::arguments(op, &types);
        code!(fn run_spread(&self, repeats: usize, block: __rt::Block<'_>) {
            __block::<#(#arguments,)* true, true>(self, 0, repeats, block)
        })
    });
    code! {
        #spread
        fn run_block(&self, block: __rt::Block<'_>) {
            let varied = 0;
            #values
        }
        #derivative
    }
}

/// The types for which an op has a second loop, whose second input is one number for many positions. Only for a cheap
/// op on two `f32`s does that save enough to be worth its build time.
pub(super) fn spread_types(op: &Op) -> Option<Vec<Scalar>> {
    let is_f32 = |scalar: &Scalar| scalar.name() == "f32";
    let fits = |port: &Port| match &port.elem {
        _ if port.arity != Arity::Required => false,
        Elem::Fixed(scalar) => is_f32(scalar),
        elem => matches!(elem, Elem::Param(_)),
    };
    if !cost::is_cheap_op(op) || op.inputs().count() != 2 || !op.inputs().all(|(_, port)| fits(port)) {
        return None;
    }
    op.compiled_types().into_iter().map(|types| types.into_iter().find(is_f32)).collect()
}

/// Calls the loop for the block's types, with the type parameter at `dual` made a dual number.
fn by_types(op: &Op, dual: Option<usize>) -> TokenStream {
    let combinations = dispatch::combinations(&op.compiled_types());
    let wanted =
        combinations.into_iter().filter(|types| dual.is_none_or(|position| types[position].is_float()));
    let arms = wanted.map(|types| {
        let (pattern, mut arguments) = (dispatch::pattern(&types), dispatch::arguments(op, &types));
        if let Some(position) = dual {
            let float = &arguments[position];
            arguments[position] = code!(__rt::Dual<#float>);
        }
        let wide = types.iter().all(|scalar| scalar.is_common());
        code!(#pattern => __block::<#(#arguments,)* #wide, false>(self, varied, 0, block),)
    });
    code! {
        match block.types() {
            #(#arms)*
            types => __rt::no_loop(types),
        }
    }
}

/// The type, a `Lane`, in which a port's elements reach the function.
fn lane(op: &Op, elem: &Elem) -> TokenStream {
    match elem {
        Elem::Param(position) => op.type_params[*position].name.to_token_stream(),
        Elem::Fixed(scalar) => scalar.path(),
        Elem::Accumulator(_) | Elem::Any | Elem::Host(_) => code!(_),
    }
}

/// The generic function that loops over a block.
pub(super) fn block_function(op: &Op) -> TokenStream {
    let name = struct_name(op);
    let mut generics = dispatch::generics(op, |position| match op.type_attr(position) {
        Some(_) => code!(__rt::Lane + __rt::Element),
        None => code!(__rt::Lane),
    });
    generics.params.push(syn::parse_quote!(const __WIDE: bool));
    generics.params.push(syn::parse_quote!(const __SPREAD: bool));
    let (params, _, where_clause) = generics.split_for_impl();

    let mut parts = Parts::default();
    for param in &op.params {
        let local = numbered("argument", parts.arguments.len());
        match &param.role {
            Role::Port(port) => parts.input(&local, port.arity, &lane(op, &port.elem)),
            Role::Attr(attr) => {
                let value = fields::argument(op, param, attr);
                parts.setup.extend(code!(let #local = #value;));
                parts.arguments.push(code!(::core::clone::Clone::clone(&#local)));
            }
            _ => {}
        }
    }
    let Parts { setup, trimming, arguments, variadic, locals } = parts;
    let output = op.returned.first().map(|port| lane(op, &port.elem));
    let callee = dispatch::callee(op);
    let call = code!(#callee(#(#arguments),*));
    // A `while`, because an iterator costs several calls an element in an unoptimised build.
    let sweep = |before: TokenStream, each: TokenStream| {
        code! {
            let count = output.len();
            #trimming
            #before
            let mut i = 0;
            while i < count {
                #each
                output[i] = <#output as __rt::Lane>::store(#call);
                i += 1;
            }
        }
    };
    let vectorised = |body| code!(__rt::sweep::<__WIDE>(#[inline(always)] move || { #body }));
    let body = match variadic {
        None if spread_types(op).is_some() => {
            let (first, second) = (&locals[0], &locals[1]);
            let rows = vectorised(code! {
                for ((output, #first), &element) in output.chunks_mut(repeats).zip(#first.chunks(repeats)).zip(#second) {
                    let count = output.len();
                    let (#first, #second) = (&#first[..count], __rt::Repeated(element));
                    let mut i = 0;
                    while i < count {
                        output[i] = <#output as __rt::Lane>::store(#call);
                        i += 1;
                    }
                }
            });
            let plain = vectorised(sweep(code!(), code!()));
            code!(if __SPREAD { #rows } else { #plain })
        }
        None => vectorised(sweep(code!(), code!())),
        // Two inputs are the usual case, and a slice of known length unrolls and vectorises.
        Some(VariadicInput { local, load }) => {
            let pair = vectorised(sweep(
                code!(let (left, right) = (&left[..count], &right[..count]);),
                code!(let load = #load; let gathered = [load(0, left[i]), load(1, right[i])];),
            ));
            let general = sweep(
                code!(let mut gathered = __rt::Variadic::new();),
                code!(__rt::gather(&mut gathered, &#local, i, #load);),
            );
            code!(if let [left, right] = #local[..] { #pair } else { #general })
        }
    };
    code! {
        fn __block #params (op: &#name, varied: usize, repeats: usize, block: __rt::Block<'_>) #where_clause {
            #setup
            let output = block.into_output::<<#output as __rt::Lane>::Stored>();
            #body
        }
    }
}

/// The pieces of the loop that each parameter adds to.
#[derive(Default)]
struct Parts {
    /// The slice of each input.
    locals: Vec<syn::Ident>,
    /// Takes the slices and the attributes.
    setup: TokenStream,
    /// Cuts each slice to the output's length, next to the loop, so that no bounds check is left in it.
    trimming: TokenStream,
    arguments: Vec<TokenStream>,
    variadic: Option<VariadicInput>,
}

struct VariadicInput {
    local: syn::Ident,
    /// A closure from a tensor's position and an element of it to the function's argument.
    load: TokenStream,
}

impl Parts {
    fn input(&mut self, local: &syn::Ident, arity: Arity, ty: &TokenStream) {
        let (number, method) = (self.locals.len(), accessor("input", arity));
        self.locals.push(local.clone());
        self.setup.extend(code!(let #local = block.#method::<<#ty as __rt::Lane>::Stored>(#number);));
        let load = |element: TokenStream, number: TokenStream| code!(<#ty as __rt::Lane>::load(#element, varied == #number));
        let element = load(code!(#local[i]), code!(#number));
        self.arguments.push(match arity {
            Arity::Required => {
                self.trimming.extend(code!(let #local = &#local[..count];));
                element
            }
            Arity::Optional => {
                self.trimming.extend(code!(let #local = __rt::trim(#local, count);));
                code!(if let __rt::Some(#local) = #local { __rt::Some(#element) } else { __rt::None })
            }
            Arity::Variadic => {
                let element = load(code!(element), code!(#number + position));
                let load = code!(|position: usize, element| #element);
                self.variadic = Some(VariadicInput { local: local.clone(), load });
                code!(&gathered)
            }
        });
    }
}
