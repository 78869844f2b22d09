//! The stages of `#[op]`, on tokens. The wording of each error is pinned by the compile-fail cases.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::quote;

use super::model::{Arity, Elem, Kind, Op};
use super::{parse, validate};

/// A valid op of each form, as its header and its function.
fn valid_ops() -> Vec<[TokenStream; 2]> {
    vec![
        [
            quote!(
                domain = D,
                name = "N",
                since = [1, 2],
                until = 3,
                types(T = [f32, f16]),
                flops = 2 * rows * k
            ),
            quote! {
                /// Docs.
                pub fn kernel<T: Float, I>(
                    #[shape(..rows, d)] #[inplace(priority = 2)] mut x: InOut<T>,
                    #[shape(_, (d + 1) / 2)] w: Option<In<I>>,
                    #[attr(default = 1, name = "K")] k: usize,
                    #[dim] d: usize,
                    #[prepare(pack, from = w)] packed: Option<&Packed<T>>,
                    #[buffer(id = k, row = w)] remote: &mut Remote,
                    #[shape(k)] #[per_thread] spare: Scratch<u8>,
                    #[shape(rows)] ys: &mut [Out<T>],
                ) -> Result<()> where I: Int {}
            },
        ],
        [
            quote!(domain = D, elementwise, grad = auto),
            quote!(
                fn scalar<T: Real>(x: T, c: Option<bool>, #[attr(default = &[1])] _a: &[i64], r: &[T]) -> T {}
            ),
        ],
        [
            quote!(domain = D, view, samples = some::path),
            quote!(
                fn view(x: &Layout, k: Known<Any>, #[outputs] n: usize) -> Result<Vec<Layout>> {}
            ),
        ],
        [
            quote!(domain = D, composite, grad = path),
            quote!(
                fn built<U: Real>(
                    g: &mut Graph,
                    #[known] a: Value,
                    #[attr] t: TypeOf<U>,
                ) -> Result<(Value, Option<Value<U>>)> {
                }
            ),
        ],
    ]
}

fn parsed([header, function]: [TokenStream; 2]) -> syn::Result<Op> {
    parse::op(header, syn::parse2(function)?)
}

/// The first line of each error.
fn mistakes(header: TokenStream, function: TokenStream) -> Vec<String> {
    let errors = parsed([header, function]).and_then(validate::op).err().into_iter().flatten();
    errors.map(|error| error.to_string().lines().next().unwrap_or_default().to_owned()).collect()
}

#[test]
fn parameters_become_numbered_ports() {
    let op = parsed(valid_ops().remove(0)).unwrap();
    let inputs: Vec<_> = op.inputs().map(|(_, port)| (port.kind, port.elem.clone(), port.arity)).collect();
    assert_eq!(
        inputs,
        [(Kind::InOut, Elem::Param(0), Arity::Required), (Kind::In, Elem::Param(1), Arity::Optional)]
    );
    let outputs: Vec<_> = op.outputs().map(|(_, port)| (port.kind, port.arity)).collect();
    assert_eq!(outputs, [(Kind::InOut, Arity::Required), (Kind::Out, Arity::Variadic)]);
    assert_eq!(op.compiled_types().iter().map(Vec::len).collect::<Vec<_>>(), [2, 8]);
}

#[test]
fn halves_and_strings_share_an_instantiation() {
    let header = quote!(domain = D, elementwise, types(T = [f16, bf16, f32, String, u64]));
    let op = parsed([
        header,
        quote!(
            fn same<T: Element>(x: T) -> T {}
        ),
    ])
    .unwrap();
    assert_eq!(op.compiled_types()[0].iter().map(|scalar| scalar.name()).collect::<Vec<_>>(), ["f32", "u64"]);
}

#[test]
fn a_stage_reports_all_its_mistakes_and_stops() {
    let function = quote!(
        fn f(x: f32, y: Out<f32>, z: Out<f32>) {}
    );
    assert_eq!(
        mistakes(quote!(domain = D, sinse = 2), function),
        ["`#[op]` has no key `sinse`", "a kernel cannot take a plain `f32`"]
    );
    assert_eq!(
        mistakes(
            quote!(domain = D),
            quote!(
                fn f(y: Out<f32>, z: Out<f32>) {}
            )
        ),
        ["nothing says which shape `y` has", "nothing says which shape `z` has"]
    );
}

#[test]
fn expansions_are_rust_with_no_unsafe() {
    for [header, function] in valid_ops() {
        assert_eq!(mistakes(header.clone(), function.clone()), [""; 0]);
        let expansion = super::op(header, function);
        assert!(!expansion.to_string().contains("unsafe"));
        syn::parse2::<syn::File>(expansion).unwrap();
    }
}

#[test]
fn the_struct_documents_the_signature() {
    let [header, function] = valid_ops().remove(0);
    let file: syn::File = syn::parse2(super::op(header, function)).unwrap();
    let syn::Item::Struct(item) = &file.items[1] else { panic!("the struct follows the function") };
    let docs = crate::syntax::doc_text(&item.attrs);
    for row in ["| `x` | input | `T` | `[..rows, d]` |", "| `T` | `f32`, `f16` |", "| `K` | `usize` | `1` |"]
    {
        assert!(docs.starts_with("Docs.\n\n") && docs.contains(row), "{docs}");
    }
}

fn flatten(tokens: TokenStream, into: &mut Vec<TokenTree>) {
    for token in tokens {
        if let TokenTree::Group(group) = &token {
            flatten(group.stream(), into);
        }
        into.push(token);
    }
}

/// Drops, doubles or replaces about one token in `rarity`.
fn mutate(tokens: TokenStream, spare: &[TokenTree], rarity: usize, rng: &mut fastrand::Rng) -> TokenStream {
    let mutate_one = |token: TokenTree| match (rng.usize(..3 * rarity), token) {
        (0, _) => vec![],
        (1, token) => vec![token.clone(), token],
        (2, _) => vec![spare[rng.usize(..spare.len())].clone()],
        (_, TokenTree::Group(group)) => {
            vec![Group::new(group.delimiter(), mutate(group.stream(), spare, rarity, rng)).into()]
        }
        (_, token) => vec![token],
    };
    tokens.into_iter().flat_map(mutate_one).collect()
}

#[test]
fn no_mutation_makes_the_macros_panic() {
    let ops = valid_ops();
    let mut spare = Vec::new();
    flatten(quote!(_ __ _1 _self self_ r#type Self 0 99999999999999999999 "{" "" 1.5 'a), &mut spare);
    ops.iter().flatten().for_each(|tokens| flatten(tokens.clone(), &mut spare));
    let attr = quote!(
        enum Mode {
            A,
            #[attr(name = "b")]
            B,
        }
    );

    let mut accepted = 0;
    for seed in 0..3000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let [header, function] =
            rng.choice(&ops).unwrap().clone().map(|tokens| mutate(tokens, &spare, 60, rng));
        let item = mutate(attr.clone(), &spare, 8, rng);
        let input = format!("#[op({header})] {function} {item}");
        let expand =
            std::panic::AssertUnwindSafe(|| (super::op(header, function), crate::attr::derive(item)));
        let (expansion, _) =
            std::panic::catch_unwind(expand).unwrap_or_else(|_| panic!("seed {seed}: {input}"));
        accepted += usize::from(!expansion.to_string().contains("compile_error"));
    }
    assert!((300..2700).contains(&accepted), "{accepted} were accepted, so one path was hardly tried");
}
