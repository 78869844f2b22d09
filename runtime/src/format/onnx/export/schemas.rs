//! What each version of a standard's op takes, which is often less than the op here does.

use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Arity, Entry, canonical_domain};
use crate::tensor::DataType;
use crate::{Error, Result, error};

/// The types, inputs and attributes that other runtimes allow each version of a domain's ops. Export writes a
/// node only at a version that has all that it uses. Register it with `inventory::submit!`.
///
/// The text has a line for each version, and `#` starts a comment:
///
/// ```text
/// Clip 12 | T T? T? | T | | T=float,int,uint
/// Concat 4 | T* | T | axis | T=float
/// ```
///
/// The parts are the name and version, the inputs, the outputs, the attributes, and what each type parameter may
/// be. `?` marks an optional operand and `*` a variadic one. Types are named as in Rust; `float` is `f16`, `f32`
/// and `f64`, and `int`, `uint` and `f8` are four types each.
pub struct Schemas {
    domain: &'static str,
    text: &'static str,
}

impl Schemas {
    /// The schemas of a domain.
    pub const fn new(domain: &'static str, text: &'static str) -> Self {
        Self { domain, text }
    }
}

inventory::collect!(Schemas);

/// Every registered schema.
#[derive(Default)]
pub(super) struct Standards {
    domains: FxHashSet<&'static str>,
    /// By domain, name and version.
    schemas: FxHashMap<(&'static str, &'static str, u32), Schema>,
}

impl Standards {
    pub fn global() -> Result<&'static Self> {
        static GLOBAL: LazyLock<Result<Standards>> = LazyLock::new(Standards::read);
        GLOBAL.as_ref().map_err(Error::clone)
    }

    fn read() -> Result<Self> {
        let mut standards = Self::default();
        for Schemas { domain, text } in inventory::iter::<Schemas> {
            let domain = canonical_domain(domain);
            standards.domains.insert(domain);
            for line in text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
                let Some((name, since, schema)) = parse(line) else {
                    return Err(error!(Registry: "the schemas of {domain} have a malformed line: {line}"));
                };
                standards.schemas.insert((domain, name, since), schema);
            }
        }
        Ok(standards)
    }

    pub fn covers(&self, domain: &str) -> bool {
        self.domains.contains(canonical_domain(domain))
    }

    pub fn of(&self, entry: Entry) -> Option<&Schema> {
        self.schemas.get(&(canonical_domain(entry.definition.domain), entry.definition.name, entry.since))
    }
}

pub(super) struct Schema {
    pub inputs: Operands,
    pub outputs: Operands,
    pub attributes: Vec<&'static str>,
    /// What each type parameter may be.
    pub types: Vec<Vec<DataType>>,
}

/// The inputs or the outputs of a schema.
pub(super) struct Operands(pub Vec<Operand>);

#[derive(Clone, Copy)]
pub(super) struct Operand {
    /// The index of its type parameter.
    pub parameter: usize,
    pub arity: Arity,
}

impl Operands {
    pub fn at(&self, index: usize) -> Option<Operand> {
        let variadic = self.0.last().filter(|last| last.arity == Arity::Variadic);
        self.0.get(index).or(variadic).copied()
    }
}

fn parse(line: &'static str) -> Option<(&'static str, u32, Schema)> {
    let [head, inputs, outputs, attributes, constraints] = line.split('|').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (name, since) = head.trim().split_once(' ')?;
    let mut parameters = Vec::new();
    let mut types = Vec::new();
    for constraint in constraints.split_whitespace() {
        let (parameter, list) = constraint.split_once('=')?;
        parameters.push(parameter);
        types.push(parse_types(list)?);
    }
    let schema = Schema {
        inputs: parse_operands(inputs, &parameters)?,
        outputs: parse_operands(outputs, &parameters)?,
        attributes: attributes.split_whitespace().collect(),
        types,
    };
    Some((name, since.parse().ok()?, schema))
}

fn parse_operands(text: &str, parameters: &[&str]) -> Option<Operands> {
    let mut operands = Vec::new();
    for word in text.split_whitespace() {
        let arity = match word.chars().last() {
            Some('?') => Arity::Optional,
            Some('*') => Arity::Variadic,
            _ => Arity::Required,
        };
        let parameter = parameters.iter().position(|&name| name == word.trim_end_matches(['?', '*']))?;
        operands.push(Operand { parameter, arity });
    }
    Some(Operands(operands))
}

fn parse_types(list: &str) -> Option<Vec<DataType>> {
    use DataType::{
        F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64,
    };
    let mut types = Vec::new();
    for name in list.split_terminator(',') {
        match name {
            "float" => types.extend([F16, F32, F64]),
            "int" => types.extend([I8, I16, I32, I64]),
            "uint" => types.extend([U8, U16, U32, U64]),
            "f8" => types.extend([F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz]),
            _ => types.push(*DataType::ALL.iter().find(|dtype| dtype.rust_name() == name)?),
        }
    }
    Some(types)
}
