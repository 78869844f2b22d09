//! The keys inside `#[op(..)]`.

use proc_macro2::{Span, TokenStream};
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Expr, Ident, Lit, LitInt, Path, Token, Type};

use crate::keys::{self, Entry, Key};
use crate::mistakes::{Mistakes, mistake, suggest};
use crate::op::model::{Form, Grad, Header, Table};
use crate::op::types::Scalar;
use crate::syntax::{path_type, pretty};

const KEYS: &[Key] = &[
    Key::value("domain", "\"com.example\""),
    Key::value("name", "\"MyOp\""),
    Key::value("since", "13"),
    Key::value("until", "17"),
    Key::list("types", "T = [f32, f16]"),
    Key::flag("elementwise"),
    Key::list("reduction", "identity = 0.0"),
    Key::flag("view"),
    Key::flag("composite"),
    Key::value("infer", "my_op_infer"),
    Key::value("split", "my_op_split"),
    Key::value("grad", "auto"),
    Key::value("same_as", "MyFormula"),
    Key::value("flops", "2 * n"),
    Key::value("collectives", "my_op_collectives"),
    Key::value("samples", "my_op_samples"),
    Key::value("opsets", "my_op_opsets"),
    Key::value("convert", "my_op_convert"),
    Key::flag("commutative"),
    Key::flag("checks_first"),
    Key::flag("vectorize"),
    Key::list("independent", "rows"),
    Key::flag("private"),
    Key::flag("overridable"),
    Key::flag("intrinsic"),
];

/// The last key is for the few ops that the session itself interprets, such as `Loop`. No other crate's could run.
fn allowed_keys() -> &'static [Key] {
    let is_runtime = std::env::var("CARGO_CRATE_NAME").is_ok_and(|name| name == "opweave");
    &KEYS[..KEYS.len() - usize::from(!is_runtime)]
}

/// The header, and whether its form is the one the author meant.
pub(super) fn parse(tokens: TokenStream, mistakes: &mut Mistakes) -> (Header, bool) {
    let mut header = Header::default();
    let mut form_is_certain = true;
    let (entries, meant) = keys::parse(tokens, allowed_keys(), "`#[op]`", mistakes);
    for entry in entries {
        header.keys.push(entry.key.clone());
        match form_named(&entry.key.to_string()) {
            Some(form) if header.form == Form::Kernel => header.form = form,
            Some(_) => {
                let message = format!("this is {} already", header.form.noun());
                mistakes.add(&entry.key, message, "an op has one form; remove one of the two");
                form_is_certain = false;
            }
            None => drop(mistakes.keep(read(&entry, &mut header))),
        }
    }
    let was_meant = |wanted: &dyn Fn(&str) -> bool| meant.iter().any(|key| key.is_none_or(wanted));
    if header.key("domain").is_none() && !was_meant(&|key| key == "domain") {
        let message =
            "the op has no domain\nhelp: name the family it belongs to: `#[op(domain = \"com.example\")]`";
        mistakes.push(syn::Error::new(Span::call_site(), message));
    }
    form_is_certain &= header.form != Form::Kernel || !was_meant(&|key| form_named(key).is_some());
    (header, form_is_certain)
}

fn form_named(key: &str) -> Option<Form> {
    match key {
        "elementwise" => Some(Form::Elementwise),
        "view" => Some(Form::View),
        "composite" => Some(Form::Composite),
        "intrinsic" => Some(Form::Intrinsic),
        _ => None,
    }
}

fn read(entry: &Entry, header: &mut Header) -> syn::Result<()> {
    let function = || entry.parse::<Path>("the path of a function");
    match entry.key.to_string().as_str() {
        "domain" => header.domain = Some(entry.parse("a string constant")?),
        "name" => header.name = Some(entry.name()?),
        "since" => header.since = versions(entry)?,
        "until" => header.until = Some(version(entry.parse("an opset number")?)?),
        "types" => header.tables = tables(entry)?,
        "infer" => header.infer = Some(function()?),
        "split" => header.split = Some(function()?),
        "collectives" => header.collectives = Some(function()?),
        "opsets" => header.opsets = Some(function()?),
        "convert" => header.convert = Some(function()?),
        "samples" => header.samples = Some(function()?),
        "grad" => header.grad = Some(grad(entry.parse("`auto`, `none` or the path of a function")?)),
        "same_as" => header.same_as = Some(entry.parse("the path of a composite's struct")?),
        "independent" => header.independent = axes(entry)?,
        "flops" => header.flops = Some(entry.parse("an expression over dimensions and attributes")?),
        _ => {}
    }
    Ok(())
}

fn axes(entry: &Entry) -> syn::Result<Vec<Ident>> {
    let names = Punctuated::<Ident, Token![,]>::parse_terminated.parse2(entry.value.clone());
    Ok(names.map_err(|_| entry.expected("the names of axes, with no `..`"))?.into_iter().collect())
}

fn grad(path: Path) -> Grad {
    match path.get_ident() {
        Some(word) if word == "auto" => Grad::Auto(word.clone()),
        Some(word) if word == "none" => Grad::None,
        _ => Grad::Custom(path),
    }
}

fn versions(entry: &Entry) -> syn::Result<Vec<(u32, LitInt)>> {
    let items = match entry.parse("an opset number, or a list of them")? {
        Expr::Array(list) if list.elems.is_empty() => {
            return Err(mistake(list, "the list of opsets is empty", "leave `since` out for opset 1"));
        }
        Expr::Array(list) => list.elems.into_iter().collect(),
        one => vec![one],
    };
    items.into_iter().map(version).collect()
}

fn version(expr: Expr) -> syn::Result<(u32, LitInt)> {
    match expr {
        Expr::Group(group) => version(*group.expr),
        Expr::Lit(syn::ExprLit { lit: Lit::Int(literal), .. }) => match literal.base10_parse() {
            Ok(number @ 1..) => Ok((number, literal)),
            _ => Err(mistake(&literal, format!("there is no opset {literal}"), "opsets count from 1")),
        },
        other => Err(mistake(other, "an opset is an integer literal", "write the number itself, as in `13`")),
    }
}

/// `T = [f32, f16]`, before the names are looked up.
struct WrittenTable(Ident, syn::token::Bracket, Punctuated<Type, Token![,]>);

impl Parse for WrittenTable {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let param = input.parse()?;
        input.parse::<Token![=]>()?;
        let types;
        Ok(Self(param, syn::bracketed!(types in input), Punctuated::parse_terminated(&types)?))
    }
}

fn tables(entry: &Entry) -> syn::Result<Vec<Table>> {
    let written = Punctuated::<WrittenTable, Token![,]>::parse_terminated
        .parse2(entry.value.clone())
        .map_err(|_| entry.expected("a list of types for each type parameter"))?;
    let mut mistakes = Mistakes::default();
    let mut tables: Vec<Table> = Vec::new();
    for WrittenTable(param, brackets, names) in written {
        if tables.iter().any(|table| table.param == param) {
            mistakes.add(&param, format!("`{param}` has a table already"), "join the two lists");
        }
        if names.is_empty() {
            let message = format!("`{param}` takes no type\nhelp: list at least one, as in `[f32]`");
            mistakes.push(syn::Error::new(brackets.span.join(), message));
        }
        let mut types: Vec<(Scalar, Type)> = Vec::new();
        for ty in names {
            let Some(scalar) = mistakes.keep(scalar(&ty, &[])) else { continue };
            if types.iter().any(|&(earlier, _)| earlier == scalar) {
                mistakes.add(&ty, format!("`{}` is listed twice", scalar.name()), "remove one");
            }
            types.push((scalar, ty));
        }
        tables.push(Table { param, types });
    }
    mistakes.finish_with(Ok(tables))
}

/// The element type with this name. `others` are what else could have been meant.
pub(super) fn scalar(ty: &Type, others: &[String]) -> syn::Result<Scalar> {
    path_type(ty).and_then(|(name, _)| Scalar::named(name)).ok_or_else(|| {
        let names = || Scalar::all().map(|scalar| scalar.name().to_owned()).chain(others.iter().cloned());
        let name = pretty(ty);
        let help = match name.as_str() {
            "usize" | "isize" => "its size depends on the machine; use `i64`".to_owned(),
            _ => suggest(&name, names(), format!("use one of {}", crate::mistakes::listed(names()))),
        };
        mistake(ty, format!("`{name}` is not a type that a tensor can hold"), help)
    })
}
