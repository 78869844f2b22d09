//! Every op linked into the program, found by domain, name and opset.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::{Attributes, OpDefinition, Operator};
use crate::error::{guard, nearest};
use crate::{Error, Result, error};

/// The domain of the standard ops. An empty domain means this one.
pub const ONNX_DOMAIN: &str = "ai.onnx";

/// The domain of the ops that PopART defined, such as `RemoteLoad`.
pub const GRAPHCORE_DOMAIN: &str = "ai.graphcore";

/// The domain of the ops that are opweave's own.
pub const OPWEAVE_DOMAIN: &str = "ai.opweave";

/// An op's entry in `inventory`: `inventory::submit!(Registration::new(&DEFINITION))`.
pub struct Registration(&'static OpDefinition);

impl Registration {
    /// Registers every version of an op, and its inplace variant.
    pub const fn new(definition: &'static OpDefinition) -> Self {
        Self(definition)
    }
}

inventory::collect!(Registration);

/// One version of a registered op.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// Its declaration.
    pub definition: &'static OpDefinition,
    /// The opset in which this version first appeared.
    pub since: u32,
    /// Whether it is the inplace variant.
    pub inplace: bool,
}

impl Entry {
    /// Makes the op. An attribute that it does not declare is an error.
    pub fn create(&self, attributes: &Attributes) -> Result<Operator> {
        let declared = || self.definition.attributes.iter().map(|attribute| attribute.name);
        if let Some((name, _)) = attributes.iter().find(|(name, _)| !declared().any(|known| known == *name)) {
            return Err(self.no_attribute(name));
        }
        Ok(guard(|| (self.definition.create)(attributes))?.with_inplace(self.inplace))
    }

    /// The error for an attribute that the op does not declare.
    pub(in crate::ir) fn no_attribute(&self, name: &str) -> Error {
        let declared: Vec<_> = self.definition.attributes.iter().map(|attribute| attribute.name).collect();
        let help = match declared.join("`, `") {
            names if names.is_empty() => "it takes no attributes".to_owned(),
            names => format!("its attributes are `{names}`"),
        };
        let error = error!(Attribute: "{} has no attribute `{name}`", self.definition.name);
        error.with_help(help).suggest(name, declared)
    }
}

/// As `domain.Name:since`.
impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let OpDefinition { domain, name, .. } = self.definition;
        write!(f, "{}.{name}{}:{}", canonical(domain), if self.inplace { "Inplace" } else { "" }, self.since)
    }
}

/// A set of ops. Listings are sorted, since `inventory` has no order.
#[derive(Debug)]
pub struct Registry {
    /// Domain, then name, then versions in ascending order.
    domains: BTreeMap<&'static str, BTreeMap<String, Vec<Entry>>>,
}

impl Registry {
    /// The ops of every linked crate; an error if two have the same domain, name and version.
    pub fn global() -> Result<&'static Registry> {
        static GLOBAL: LazyLock<Result<Registry>> =
            LazyLock::new(|| Registry::new(inventory::iter::<Registration>().map(|entry| entry.0)));
        GLOBAL.as_ref().map_err(Error::clone)
    }

    /// A registry of just these ops.
    pub fn new(definitions: impl IntoIterator<Item = &'static OpDefinition>) -> Result<Self> {
        let mut domains = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for definition in definitions {
            let names = domains.entry(canonical(definition.domain)).or_default();
            let variants = if definition.inplace.is_empty() { &[false][..] } else { &[false, true] };
            for &inplace in variants {
                let name = [definition.name, if inplace { "Inplace" } else { "" }].concat();
                let versions = definition.since.iter().map(|&since| Entry { definition, since, inplace });
                names.entry(name).or_default().extend(versions);
            }
        }
        for versions in domains.values_mut().flat_map(BTreeMap::values_mut) {
            if versions.iter().any(|entry| !entry.definition.overridable) {
                versions.retain(|entry| !entry.definition.overridable);
            }
            versions.sort_by_key(|entry| (entry.since, entry.definition.module));
            if let Some([first, second]) = versions.windows(2).find(|pair| pair[0].since == pair[1].since) {
                let modules = (first.definition.module, second.definition.module);
                let error =
                    error!(Registry: "{first} is registered twice, in `{}` and `{}`", modules.0, modules.1);
                return Err(error.with_help("give one of them another `domain`, `name` or `since`"));
            }
        }
        Ok(Self { domains })
    }

    /// The highest version of an op that is not above `opset`.
    pub fn find(&self, domain: &str, name: &str, opset: u32) -> Result<Entry> {
        let domain = canonical(domain);
        let versions = self.domains.get(domain).and_then(|names| names.get(name));
        let versions = versions.ok_or_else(|| self.unknown(domain, name))?;
        let Some(entry) = versions.iter().rfind(|entry| entry.since <= opset) else {
            let first = versions.first().map_or(0, |entry| entry.since);
            let error = error!(Registry: "{domain}.{name} is not in opset {opset}: it starts at {first}");
            return Err(error.with_help(format!("import `{domain}` at opset {first} or later")));
        };
        match entry.definition.until {
            Some(last) if last < opset => {
                let error = error!(Registry: "{domain}.{name} is not in opset {opset}: it ends at {last}");
                Err(error.with_help(format!("import `{domain}` at opset {last} or earlier")))
            }
            _ => Ok(*entry),
        }
    }

    /// Every version of an op, in ascending order.
    pub(crate) fn versions(&self, domain: &str, name: &str) -> &[Entry] {
        self.domains.get(canonical(domain)).and_then(|names| names.get(name)).map_or(&[], Vec::as_slice)
    }

    /// Exactly this version of an op.
    pub fn exact(&self, domain: &str, name: &str, since: u32) -> Option<Entry> {
        self.versions(domain, name).iter().find(|entry| entry.since == since).copied()
    }

    /// Every version of every op, by domain, name and version; private ones too, but no inplace variants.
    pub fn entries(&self) -> impl Iterator<Item = Entry> + '_ {
        self.domains.values().flat_map(BTreeMap::values).flatten().copied().filter(|entry| !entry.inplace)
    }

    fn unknown(&self, domain: &str, name: &str) -> Error {
        let public = |(name, versions): (&'_ String, &Vec<Entry>)| {
            versions.iter().any(|entry| !entry.definition.private).then_some(name.clone())
        };
        let names: Vec<_> = self.domains.get(domain).into_iter().flatten().filter_map(public).collect();
        let elsewhere = self.domains.iter().find(|(_, names)| names.contains_key(name));
        let link = "if it is in a crate of yours, link that crate with `use my_ops as _;`";
        let is_microsofts = domain.starts_with("com.microsoft") || domain.starts_with("com.ms.");
        let feature =
            "link `opweave-ops` with `use opweave_ops as _;`, and turn on the feature of the op's family";
        let help = match (nearest(name, names.iter().map(String::as_str)), elsewhere) {
            _ if domain == "com.microsoft" && names.is_empty() => feature.to_owned(),
            _ if is_microsofts => {
                "onnxruntime's optimiser writes such ops: load the file that was given to it, which \
                                   runs as fast here; or declare the op with `#[op]`"
                    .to_owned()
            }
            (Some(near), _) => format!("did you mean `{near}`? Or, {link}"),
            (None, Some((other, _))) => format!("the domain `{other}` has an op of that name; or, {link}"),
            (None, None) if domain.starts_with(ONNX_DOMAIN) || domain == OPWEAVE_DOMAIN => {
                format!("{feature}; or declare it with `#[op]`")
            }
            (None, None) => format!("declare it with `#[op]`; or, {link}"),
        };
        error!(Registry: "the op {domain}.{name} is not registered").with_help(help)
    }
}

pub(crate) fn canonical(domain: &str) -> &str {
    if domain.is_empty() { ONNX_DOMAIN } else { domain }
}
