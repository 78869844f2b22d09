//! How the text names an op: `Softmax`, `Softmax:11`, `com.example.Softmax`, `AddInplace` or `SquareDerivative`.
//!
//! A name alone means the newest version of the standard op or, if there is none, of the only op of that name.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::lex::{shortened, word_or_quoted};
use crate::ir::{
    Derivative, Entry, Gradient, ONNX_DOMAIN, OpDefinition, Operator, Registry, canonical_domain,
};
use crate::{Error, Result, error};

/// The words that can stand where an op does.
const KEYWORDS: &[&str] = &["after", "const", "graph", "just", "of", "return", "var"];

/// What a name stands for.
#[derive(Clone, Copy)]
pub(super) struct Variant {
    /// For a derivative, that of the op which it is the derivative of.
    pub entry: Entry,
    pub is_derivative: bool,
}

impl Variant {
    fn domain(&self) -> &'static str {
        canonical_domain(self.entry.definition.domain)
    }

    fn name(&self) -> String {
        short_name(self.entry.definition, self.is_derivative, self.entry.inplace)
    }
}

fn short_name(definition: &OpDefinition, is_derivative: bool, is_inplace: bool) -> String {
    let derivative = if is_derivative { "Derivative" } else { "" };
    let inplace = if is_inplace { "Inplace" } else { "" };
    format!("{}{derivative}{inplace}", definition.name)
}

/// Each name, with and without a domain, and the versions that have it, oldest first.
type Table = FxHashMap<String, Vec<Variant>>;

fn table() -> Result<&'static Table> {
    static TABLE: LazyLock<Result<Table>> = LazyLock::new(|| Registry::global().map(table_of));
    TABLE.as_ref().map_err(Error::clone)
}

fn table_of(registry: &Registry) -> Table {
    let mut table = Table::default();
    // Derivatives come last, so that they can give way to an op that is declared under the same name.
    for is_derivative in [false, true] {
        for entry in registry.entries() {
            for inplace in [false, true] {
                let exists = (!inplace || !entry.definition.inplace.is_empty())
                    && (!is_derivative || entry.definition.gradient == Gradient::Auto);
                if !exists {
                    continue;
                }
                let variant = Variant { entry: Entry { inplace, ..entry }, is_derivative };
                for name in [variant.name(), format!("{}.{}", variant.domain(), variant.name())] {
                    let variants = table.entry(name).or_default();
                    if variants.first().is_none_or(|first| first.is_derivative == is_derivative) {
                        variants.push(variant);
                    }
                }
            }
        }
    }
    for variants in table.values_mut() {
        if variants.iter().any(|variant| variant.domain() == ONNX_DOMAIN) {
            variants.retain(|variant| variant.domain() == ONNX_DOMAIN);
        }
    }
    table
}

/// The op of a name, as it is in an opset or else at its newest.
pub(super) fn find(name: &str, opset: Option<u32>) -> Result<Variant> {
    let table = table()?;
    let Some(variants @ [first, ..]) = table.get(name).map(Vec::as_slice) else {
        let error = error!(Registry: "there is no op `{}`", shortened(name).escape_debug())
            .with_help("if it is in a crate of yours, link that crate with `use my_ops as _;`");
        return Err(error.suggest(name, table.keys().map(String::as_str)));
    };
    if let Some(other) = variants.iter().find(|other| other.domain() != first.domain()) {
        let help = format!("write `{}.{name}` or `{}.{name}`", first.domain(), other.domain());
        return Err(error!(Registry: "several domains have an op `{name}`").with_help(help));
    }
    let opset = opset.unwrap_or(u32::MAX);
    let found = variants.iter().rfind(|variant| variant.entry.since <= opset);
    found.copied().ok_or_else(
        || error!(Registry: "`{name}` is not in opset {opset}: it starts at {}", first.entry.since),
    )
}

/// The shortest text for which [`find`] gives an op.
pub(super) fn spelling(op: &Operator) -> String {
    let forward = op.downcast::<Derivative>().map(Derivative::forward);
    let definition = forward.unwrap_or(op).definition();
    let short = short_name(definition, forward.is_some(), op.is_inplace());
    let full = format!("{}.{short}", canonical_domain(definition.domain));
    let version = definition.since.last().copied();
    for (name, opset) in [(&short, None), (&short, version), (&full, None)] {
        let is_known = table().is_ok_and(|table| table.contains_key(name));
        if is_known && find(name, opset).is_ok_and(|found| std::ptr::eq(found.entry.definition, definition)) {
            return written(name, opset);
        }
    }
    written(&full, version)
}

fn written(name: &str, opset: Option<u32>) -> String {
    let name = if KEYWORDS.contains(&name) { format!("{name:?}") } else { word_or_quoted(name) };
    match opset {
        Some(opset) => format!("{name}:{opset}"),
        None => name,
    }
}
