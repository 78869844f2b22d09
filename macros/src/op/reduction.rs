//! The form `reduction`. The author says how two elements combine, and this writes the kernel that reduces an axis
//! with that, and for `grad = auto` a second kernel for its gradient. Both then go through `#[op]` like any other.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Expr, FnArg, GenericParam, Generics, Ident, Pat, PatType, ReturnType, Type, TypeParamBound, parse_quote,
};

use super::model::Function;
use super::parse::is_for_compiler;
use crate::keys;
use crate::mistakes::{Mistakes, mistake};
use crate::syntax::{plain_name, pretty, upper_camel_case};

/// The keys that mean for a reduction what they do for a kernel.
const PASSED_ON: &[&str] = &[
    "domain",
    "name",
    "since",
    "until",
    "types",
    "same_as",
    "samples",
    "opsets",
    "convert",
    "private",
    "overridable",
];

fn has_key(entry: &[TokenTree], key: &str) -> bool {
    matches!(entry.first(), Some(TokenTree::Ident(first)) if first == key)
}

pub(super) fn is_asked_for(arguments: &TokenStream) -> bool {
    keys::split(arguments.clone()).iter().any(|entry| has_key(entry, "reduction"))
}

#[derive(Default)]
struct Header {
    /// For the op itself.
    passed_on: Vec<TokenStream>,
    /// Those of them that its gradient needs too.
    shared: Vec<TokenStream>,
    identity: Option<Expr>,
    /// The word `auto`, if the gradient is derived.
    derived: Option<Span>,
}

struct Reduction<'a> {
    header: Header,
    function: &'a Function,
    element: &'a Type,
    attributes: Vec<(&'a Ident, &'a PatType)>,
}

pub(super) fn op(arguments: TokenStream, function: &Function) -> syn::Result<TokenStream> {
    let mut mistakes = Mistakes::default();
    let header = header(arguments, &mut mistakes);
    let element = mistakes.keep(element_type(function));
    let attributes = attributes(function, &mut mistakes);
    mistakes.finish()?;
    let Some(element) = element else { return Ok(TokenStream::new()) };
    let reduction = Reduction { header, function, element, attributes };
    reduction.check_derivable()?;
    let gradient = reduction.header.derived.map(|_| reduction.gradient());
    Ok(TokenStream::from_iter([reduction.combiner(), reduction.kernel()].into_iter().chain(gradient)))
}

fn header(arguments: TokenStream, mistakes: &mut Mistakes) -> Header {
    let mut header = Header::default();
    for entry in keys::split(arguments) {
        let tokens = TokenStream::from_iter(entry.iter().cloned());
        match &entry[..] {
            [_, _, TokenTree::Ident(word)] if has_key(&entry, "grad") && word == "auto" => {
                header.derived = Some(word.span());
            }
            _ if has_key(&entry, "reduction") => header.identity = mistakes.keep(identity(&entry, &tokens)),
            _ if has_key(&entry, "grad") || PASSED_ON.iter().any(|key| has_key(&entry, key)) => {
                if has_key(&entry, "domain") || has_key(&entry, "types") {
                    header.shared.push(tokens.clone());
                }
                header.passed_on.push(tokens);
            }
            _ => {
                let help = format!("it takes `grad`, {}", crate::mistakes::listed(PASSED_ON.iter().copied()));
                mistakes.add(&entry[0], format!("a reduction has no key `{}`", entry[0]), help);
            }
        }
    }
    header
}

fn identity(entry: &[TokenTree], tokens: &TokenStream) -> syn::Result<Expr> {
    if let [_, TokenTree::Group(list)] = entry
        && let Ok(syn::MetaNameValue { path, value, .. }) = syn::parse2(list.stream())
        && path.is_ident("identity")
    {
        return Ok(value);
    }
    let help = "give the number that changes nothing it is combined with: `reduction(identity = 0.0)`";
    Err(mistake(tokens, "a reduction needs its identity", help))
}

fn parameters(function: &Function) -> impl Iterator<Item = &PatType> {
    function.signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(input) => Some(input),
        FnArg::Receiver(_) => None,
    })
}

fn is_attribute(parameter: &PatType) -> bool {
    parameter.attrs.iter().any(|mark| mark.path().is_ident("attr"))
}

/// The one type of the first two parameters and of the result.
fn element_type(function: &Function) -> syn::Result<&Type> {
    let signature = &function.signature;
    let operands: Vec<_> = parameters(function).take_while(|parameter| !is_attribute(parameter)).collect();
    if let ([left, right], ReturnType::Type(_, result)) = (&operands[..], &signature.output)
        && pretty(&left.ty) == pretty(&right.ty)
        && pretty(&left.ty) == pretty(result)
    {
        return Ok(&left.ty);
    }
    let help = "write it as `fn name<T: Real>(a: T, b: T) -> T`, with any attributes after `b`";
    Err(mistake(&signature.ident, "a reduction combines two elements of one type into a third", help))
}

fn attributes<'a>(function: &'a Function, mistakes: &mut Mistakes) -> Vec<(&'a Ident, &'a PatType)> {
    let mut attributes = Vec::new();
    for parameter in parameters(function).skip_while(|parameter| !is_attribute(parameter)) {
        match &*parameter.pat {
            Pat::Ident(name) if ["axis", "keepdims"].contains(&&*plain_name(&name.ident)) => {
                mistakes.add(
                    name,
                    format!("every reduction has `{}` already", name.ident),
                    "remove this, or rename it",
                );
            }
            Pat::Ident(name) if is_attribute(parameter) => attributes.push((&name.ident, parameter)),
            other => mistakes.add(
                other,
                "after its two elements, a reduction takes only attributes",
                "mark it `#[attr]`",
            ),
        }
    }
    attributes
}

impl Reduction<'_> {
    fn name(&self) -> &Ident {
        &self.function.signature.ident
    }

    /// A name for something that only this op uses. Leading underscores are not part of a struct's name.
    fn hidden(&self, suffix: &str) -> Ident {
        format_ident!("__{}{suffix}", plain_name(self.name()), span = self.name().span())
    }

    fn bounds(generics: &mut Generics) -> impl Iterator<Item = &mut Ident> {
        let params = generics.params.iter_mut().filter_map(|param| match param {
            GenericParam::Type(param) => Some(&mut param.bounds),
            _ => None,
        });
        params.flatten().filter_map(|bound| match bound {
            TypeParamBound::Trait(bound) => Some(&mut bound.path.segments.last_mut()?.ident),
            _ => None,
        })
    }

    fn check_derivable(&self) -> syn::Result<()> {
        let mut generics = self.function.signature.generics.clone();
        let takes_duals = Self::bounds(&mut generics).any(|bound| bound == "Real");
        match self.header.derived.filter(|_| !takes_duals) {
            Some(span) => {
                let message =
                    "`grad = auto` needs a reduction that is generic over `Real`\nhelp: write `<T: Real>`";
                Err(syn::Error::new(span, message))
            }
            None => Ok(()),
        }
    }

    /// The kernels hold tensors, so their bounds leave out the dual numbers.
    fn kernel_generics(&self) -> Generics {
        let mut generics = self.function.signature.generics.clone();
        for param in generics.type_params_mut() {
            for bound in &mut param.bounds {
                match pretty(&*bound).rsplit("::").next() {
                    Some("Real") => *bound = parse_quote!(::opweave::kernel::Float),
                    Some("Arith") => *bound = parse_quote!(::opweave::kernel::Number),
                    _ => {}
                }
            }
        }
        generics
    }

    /// The author's function, which stays callable.
    fn combiner(&self) -> TokenStream {
        let Function { attributes, visibility, mut signature, body } = self.function.clone();
        for input in &mut signature.inputs {
            if let FnArg::Typed(input) = input {
                input.attrs.retain(is_for_compiler);
            }
        }
        let has_inline = attributes.iter().any(|attribute| attribute.path().is_ident("inline"));
        let inline = (!has_inline).then(|| quote!(#[inline(always)]));
        quote!(#(#attributes)* #inline #visibility #signature #body)
    }

    /// The attributes as parameters, and a closure that calls the author's function with them.
    fn attributes_and_closure(&self) -> (TokenStream, TokenStream) {
        let (names, parameters): (Vec<_>, Vec<_>) = self.attributes.iter().copied().unzip();
        let name = self.name();
        let closure = quote_spanned!(Span::mixed_site()=> #[inline(always)] |left, right| #name(left, right, #(#names),*));
        (quote!(#(#parameters,)*), closure)
    }

    fn kernel(&self) -> TokenStream {
        let Header { passed_on, identity, derived, .. } = &self.header;
        let (element, generics, visibility) =
            (self.element, self.kernel_generics(), &self.function.visibility);
        let where_clause = &generics.where_clause;
        let docs = self.function.attributes.iter().filter(|attribute| attribute.path().is_ident("doc"));
        let (kernel, infer, hook) = (self.hidden(""), self.hidden("_infer"), self.hidden("_grad"));
        let op = Ident::new(&upper_camel_case(self.name()), self.name().span());
        let (attributes, closure) = self.attributes_and_closure();
        let gradient = derived.map(|_| quote!(grad = #hook,));
        let mut code = super::op(
            quote!(#(#passed_on,)* #gradient infer = #infer, checks_first),
            quote_spanned! {Span::mixed_site()=>
                #(#docs)*
                #visibility fn #kernel #generics (
                    x: ::opweave::kernel::In<#element>,
                    #attributes
                    /// The axis that is reduced.
                    #[attr(default = -1)] axis: i64,
                    /// Whether that axis stays, with length 1.
                    #[attr(default = true)] keepdims: bool,
                    mut y: ::opweave::kernel::Out<#element>,
                    pool: &::opweave::kernel::Pool,
                ) -> ::opweave::Result<()> #where_clause {
                    let lanes = ::opweave::__private::reduction::lanes(x.shape(), axis)?;
                    let identity = ::opweave::kernel::Arith::of(#identity);
                    ::opweave::kernel::reduce_lanes(pool, &x, lanes, &mut y, identity, #closure);
                    ::opweave::Result::Ok(())
                }
            },
        );
        code.extend(quote_spanned! {Span::mixed_site()=>
            fn #infer(op: &#op, infer: &mut ::opweave::ir::Infer) -> ::opweave::Result<()> {
                ::opweave::__private::reduction::infer(op.axis, op.keepdims, infer)
            }
        });
        code
    }

    fn gradient(&self) -> TokenStream {
        let Header { shared, identity, .. } = &self.header;
        let (element, generics) = (self.element, self.kernel_generics());
        let where_clause = &generics.where_clause;
        let (kernel, infer) = (self.hidden("_gradient"), self.hidden("_gradient_infer"));
        let hook = self.hidden("_grad");
        let op = Ident::new(&upper_camel_case(self.name()), self.name().span());
        let backward = Ident::new(&upper_camel_case(&kernel), self.name().span());
        let names: Vec<_> = self.attributes.iter().map(|attribute| attribute.0.to_token_stream()).collect();
        let (attributes, closure) = self.attributes_and_closure();
        let mut code = super::op(
            quote!(#(#shared,)* private, infer = #infer, checks_first),
            quote_spanned! {Span::mixed_site()=>
                /// The gradient of a reduction.
                fn #kernel #generics (
                    #[shape(..all)] x: ::opweave::kernel::In<#element>,
                    dy: ::opweave::kernel::In<#element>,
                    #attributes
                    #[attr(default = -1)] axis: i64,
                    #[shape(..all)] mut dx: ::opweave::kernel::Out<#element>,
                    pool: &::opweave::kernel::Pool,
                ) -> ::opweave::Result<()> #where_clause {
                    let lanes = ::opweave::__private::reduction::lanes(x.shape(), axis)?;
                    let identity = ::opweave::kernel::Arith::of(#identity);
                    ::opweave::__private::reduction::gradient(pool, &x, lanes, &dy, &mut dx, identity, #closure);
                    ::opweave::Result::Ok(())
                }
            },
        );
        code.extend(quote_spanned! {Span::mixed_site()=>
            fn #infer(op: &#backward, infer: &mut ::opweave::ir::Infer) -> ::opweave::Result<()> {
                ::opweave::__private::reduction::infer_gradient(op.axis, infer)
            }

            #[allow(clippy::clone_on_copy)]
            fn #hook(op: &#op, g: &mut ::opweave::Graph, node: &mut ::opweave::ir::Backward) -> ::opweave::Result<()> {
                let backward = #backward { #(#names: op.#names.clone(),)* axis: op.axis };
                ::opweave::__private::reduction::apply_gradient(backward.into(), g, node)
            }
        });
        code
    }
}
