//! What a node's domain and type stand for: a registered op, or one of the model's functions.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};

use super::nodes::describe;
use crate::format::onnx::NEWEST_OPSET;
use crate::format::onnx::proto::{
    FunctionProto, GraphProto, Message, ModelProto, NodeProto, OperatorSetIdProto,
};
use crate::format::onnx::reserved::INPLACE_DOMAIN;
use crate::ir::{Entry, GRAPHCORE_DOMAIN, ONNX_DOMAIN, Registry, canonical_domain};
use crate::{Error, Result, error};

/// The opsets of the domains that a model need not import.
const DEFAULT_OPSETS: [(&str, i64); 3] = [(ONNX_DOMAIN, 10), ("ai.onnx.ml", 1), (GRAPHCORE_DOMAIN, 1)];

/// The opset of each domain.
type Opsets<'m> = FxHashMap<&'m str, i64>;

fn opsets(imports: &[OperatorSetIdProto]) -> Opsets<'_> {
    let mut opsets = Opsets::default();
    for import in imports {
        let highest = opsets.entry(canonical_domain(&import.domain)).or_insert(import.version);
        *highest = import.version.max(*highest);
    }
    opsets
}

pub(super) struct Function<'m> {
    pub proto: &'m FunctionProto,
    pub bytes: usize,
    opsets: Opsets<'m>,
}

pub(super) enum Callee<'m> {
    Op(Entry),
    Function(&'m Function<'m>),
}

pub(super) struct Library<'m> {
    pub registry: &'static Registry,
    opsets: Opsets<'m>,
    /// By domain, name and overload.
    functions: FxHashMap<[&'m str; 3], Function<'m>>,
}

impl<'m> Library<'m> {
    pub fn of(model: &'m ModelProto) -> Result<Self> {
        let mut functions = FxHashMap::default();
        for proto in &model.functions {
            let key = [canonical_domain(&proto.domain), &proto.name, &proto.overload];
            let function =
                Function { proto, bytes: proto.encoded_len(), opsets: opsets(&proto.opset_import) };
            if functions.insert(key, function).is_some_and(|earlier| earlier.proto != proto) {
                let error = error!(Graph: "the model has two different functions {}.{}", key[0], key[1]);
                return Err(error.with_help("give one of them another name or overload"));
            }
        }
        let opsets = DEFAULT_OPSETS.into_iter().chain(opsets(&model.opset_import)).collect();
        Ok(Self { registry: Registry::global()?, opsets, functions })
    }

    /// What a node calls, if it is in the body of `within`, or else in the model's own graph.
    pub fn find(&'m self, node: &'m NodeProto, within: Option<&Function<'m>>) -> Result<Callee<'m>> {
        let domain = canonical_domain(&node.domain);
        let opset = within.and_then(|function| function.opsets.get(domain)).or(self.opsets.get(domain));
        if domain == INPLACE_DOMAIN {
            let entry = self.registered(ONNX_DOMAIN, &node.op_type, opset.copied())?;
            return Ok(Callee::Op(Entry { inplace: true, ..entry }));
        }
        let function = self.functions.get(&[domain, &node.op_type, &node.overload]);
        // Asked first because the registry's refusal is slow: it looks for a name to suggest.
        if let Some(function) = function.filter(|_| self.registry.versions(domain, &node.op_type).is_empty())
        {
            return Ok(Callee::Function(function));
        }
        let entry = self.registered(domain, &node.op_type, opset.copied());
        entry.map(Callee::Op).or_else(|error| function.map(Callee::Function).ok_or(error))
    }

    fn registered(&self, domain: &str, name: &str, opset: Option<i64>) -> Result<Entry> {
        match opset {
            Some(opset) if domain == ONNX_DOMAIN && opset > NEWEST_OPSET.into() => {
                let error = error!(Unsupported: "opset {opset} of {domain} is newer than {NEWEST_OPSET}, the newest that is supported");
                Err(error
                    .with_help(format!("export or convert the model at opset {NEWEST_OPSET} or earlier")))
            }
            Some(opset) => self.registry.find(domain, name, opset.clamp(0, u32::MAX.into()) as u32),
            None if self.registry.versions(domain, name).is_empty() => self.registry.find(domain, name, 1),
            None => Err(error!(Registry: "the model does not import the domain `{domain}`")
                .with_help("add it, with a version, to the model's `opset_import`")),
        }
    }

    /// Refuses a model that uses anything unknown, and lists all of it.
    pub fn check_supported(&'m self, main: &'m GraphProto) -> Result<()> {
        let mut lists = VecDeque::from([(&main.node, None::<&Function<'m>>)]);
        let (mut seen, mut entered, mut faults) =
            (FxHashSet::default(), FxHashSet::default(), BTreeMap::new());
        while let Some((nodes, within)) = lists.pop_front() {
            for (index, node) in nodes.iter().enumerate() {
                lists.extend(node.subgraphs().map(|graph| (&graph.node, within)));
                if !seen.insert((&node.domain, &node.op_type, &node.overload, within.map(std::ptr::from_ref)))
                {
                    continue;
                }
                match self.find(node, within) {
                    Ok(Callee::Function(function)) if entered.insert(std::ptr::from_ref(function)) => {
                        lists.push_back((&function.proto.node, Some(function)));
                    }
                    Ok(_) => {}
                    Err(error) => {
                        let function =
                            within.map(|function| format!(" of function `{}`", function.proto.name));
                        let place = describe(node, index) + &function.unwrap_or_default();
                        faults.entry(error.message().to_owned()).or_insert((place, error));
                    }
                }
            }
        }
        refusal(faults.into_values().collect()).map_or(Ok(()), Err)
    }
}

/// One error for all the faults, each with the first place that has it. Equal remedies are given once.
fn refusal(mut faults: Vec<(String, Error)>) -> Option<Error> {
    if faults.len() < 2 {
        return faults.pop().map(|(place, error)| error.at(place));
    }
    let shared =
        faults.iter().filter_map(|(_, error)| error.help()).fold(BTreeMap::new(), |mut counts, help| {
            *counts.entry(help).or_insert(0) += 1;
            counts
        });
    let usual = shared.into_iter().max_by_key(|&(_, count)| count).filter(|&(_, count)| count > 1);
    let usual = usual.map(|(help, _)| help);
    let line = |(place, error): &(String, Error)| {
        let own = error.help().filter(|&help| Some(help) != usual).map(|help| format!("\n    {help}"));
        format!("\n  {place}: {}{}", error.message(), own.unwrap_or_default())
    };
    let lines: String = faults.iter().map(line).collect();
    let error = error!(Registry: "the model uses {} ops that are not available:{lines}", faults.len());
    Some(usual.into_iter().fold(error, Error::with_help))
}
