//! The attributes on a parameter. They are called marks here, since an op has attributes of another kind.

use proc_macro2::TokenStream;
use syn::{Attribute, Expr, Ident, LitStr, Meta, Path};

use super::contract;
use crate::keys::{self, Entry, Key};
use crate::mistakes::{Mistakes, listed, mistake, suggest};
use crate::op::model::{Buffer, Contract};
use crate::syntax::pretty;

const NAMES: [&str; 12] = [
    "attr",
    "shape",
    "dim",
    "inplace",
    "per_thread",
    "prepare",
    "derived",
    "buffer",
    "known",
    "outputs",
    "sharded",
    "saved",
];

pub(super) enum Mark {
    Attr { default: Option<Expr>, rename: Option<LitStr> },
    Shape(Contract),
    Dim,
    Inplace { priority: Option<Expr> },
    PerThread,
    Prepare { with: Path, from: Ident, restore: Option<Path> },
    Derived(Path),
    Buffer(Buffer),
    Known,
    Outputs,
    Sharded(String),
    Saved,
}

/// Whether this attribute of a parameter stays on it for the compiler to see.
pub(in crate::op) fn is_for_compiler(attribute: &Attribute) -> bool {
    ["allow", "expect", "warn", "deny", "forbid"].iter().any(|lint| attribute.path().is_ident(lint))
}

/// Each mark, with its name for pointing at.
pub(super) fn parse(attributes: &[Attribute]) -> syn::Result<Vec<(Path, Mark)>> {
    let mut mistakes = Mistakes::default();
    let mut marks: Vec<(Path, Mark)> = Vec::new();
    for attribute in attributes.iter().filter(|a| !is_for_compiler(a) && !a.path().is_ident("doc")) {
        let (path, name) = (attribute.path(), pretty(attribute.path()));
        if marks.iter().any(|(earlier, _)| earlier.is_ident(&name)) {
            mistakes.add(path, format!("`#[{name}]` is given twice"), "remove one");
        }
        marks.extend(mistakes.keep(mark(&name, &attribute.meta)).map(|mark| (path.clone(), mark)));
    }
    mistakes.finish_with(Ok(marks))
}

fn mark(name: &str, meta: &Meta) -> syn::Result<Mark> {
    let bare = |mark| match meta {
        Meta::Path(_) => Ok(mark),
        _ => {
            Err(mistake(meta, format!("`#[{name}]` takes no arguments"), format!("write `#[{name}]` alone")))
        }
    };
    let arguments = |example: &str| match meta {
        Meta::List(list) => Ok(list.tokens.clone()),
        _ => {
            let help = format!("write it like `#[{name}({example})]`");
            Err(mistake(meta, format!("`#[{name}]` takes its arguments in parentheses"), help))
        }
    };
    match name {
        "attr" if matches!(meta, Meta::Path(_)) => attr(TokenStream::new()),
        "attr" => attr(arguments("default = 1")?),
        "shape" => contract::parse(arguments("..rows, d")?).map(Mark::Shape),
        "inplace" => inplace(arguments("priority = 10")?),
        "prepare" => prepare(arguments("pack, from = w")?, meta),
        "derived" => syn::parse2(arguments("make_table")?).map(Mark::Derived).map_err(|_| {
            mistake(meta, "`#[derived]` needs a function", "write it like `#[derived(make_table)]`")
        }),
        "buffer" => buffer(arguments("id = bufferid, row = offset")?),
        "sharded" if matches!(meta, Meta::Path(_)) => Ok(Mark::Sharded(String::new())),
        "sharded" => sharded(arguments("set = weights")?),
        "dim" => bare(Mark::Dim),
        "per_thread" => bare(Mark::PerThread),
        "saved" => bare(Mark::Saved),
        "known" => bare(Mark::Known),
        "outputs" => bare(Mark::Outputs),
        _ => {
            let help = suggest(name, NAMES, format!("a parameter can be marked {}", listed(NAMES)));
            Err(mistake(meta.path(), format!("`#[{name}]` means nothing on an op's parameter"), help))
        }
    }
}

/// The entries of a mark, in the order of `allowed`.
fn entries<const N: usize>(
    tokens: TokenStream,
    allowed: &'static [Key; N],
    owner: &str,
) -> syn::Result<[Option<Entry>; N]> {
    let mut mistakes = Mistakes::default();
    let (mut given, _) = keys::parse(tokens, allowed, owner, &mut mistakes);
    let mut take = |key: &Key| Some(given.swap_remove(given.iter().position(|entry| entry.key == key.name)?));
    mistakes.finish_with(Ok(allowed.each_ref().map(&mut take)))
}

fn attr(tokens: TokenStream) -> syn::Result<Mark> {
    const KEYS: [Key; 2] = [Key::value("default", "1"), Key::value("name", "\"transA\"")];
    let [default, name] = entries(tokens, &KEYS, "`#[attr]`")?;
    Ok(Mark::Attr {
        default: default.map(|entry| entry.parse("an expression")).transpose()?,
        rename: name.map(|entry| entry.name()).transpose()?,
    })
}

fn inplace(tokens: TokenStream) -> syn::Result<Mark> {
    const KEYS: [Key; 1] = [Key::value("priority", "10")];
    let [priority] = entries(tokens, &KEYS, "`#[inplace]`")?;
    Ok(Mark::Inplace { priority: priority.map(|entry| entry.parse("a number")).transpose()? })
}

fn sharded(tokens: TokenStream) -> syn::Result<Mark> {
    const KEYS: [Key; 1] = [Key::value("set", "weights")];
    let [set] = entries(tokens, &KEYS, "`#[sharded]`")?;
    let set: Option<Ident> = set.map(|entry| entry.parse("a name for the set")).transpose()?;
    Ok(Mark::Sharded(set.map(|set| set.to_string()).unwrap_or_default()))
}

fn prepare(tokens: TokenStream, meta: &Meta) -> syn::Result<Mark> {
    const KEYS: [Key; 2] = [Key::value("from", "w"), Key::value("restore", "unpack")];
    let incomplete = || {
        mistake(
            meta,
            "`#[prepare]` needs a function and an input",
            "write it like `#[prepare(pack, from = w)]`",
        )
    };
    let mut pieces = keys::split(tokens).into_iter().map(TokenStream::from_iter);
    let with = syn::parse2(pieces.next().unwrap_or_default()).map_err(|_| incomplete())?;
    let [from, restore] = entries(quote::quote!(#(#pieces),*), &KEYS, "`#[prepare]`")?;
    let from = from.ok_or_else(incomplete)?.parse("the name of an input")?;
    Ok(Mark::Prepare { with, from, restore: restore.map(|entry| entry.parse("a function")).transpose()? })
}

fn buffer(tokens: TokenStream) -> syn::Result<Mark> {
    const KEYS: [Key; 3] =
        [Key::value("id", "bufferid"), Key::value("row", "offset"), Key::value("like", "x")];
    let [id, row, like] = entries(tokens, &KEYS, "`#[buffer]`")?;
    let name = |entry: Option<Entry>, what| entry.map(|entry| entry.parse(what)).transpose();
    Ok(Mark::Buffer(Buffer {
        id: name(id, "the name of an attribute")?,
        row: name(row, "the name of an input")?,
        like: name(like, "the name of an input")?,
    }))
}
