//! Gives an op that other runtimes lack the body of its composite, as a function of the model.
//!
//! A composite is Rust code that runs on known shapes, but a function must serve every size that the model leaves open.
//! So `samples` builds the body at many sizes, `fit` finds how its constants follow from those, and `open` builds it
//! again to work them out as it runs. A node for which that fails has no function, and needs its op.

mod fit;
mod open;
mod samples;
mod write;

use std::cell::RefCell;
use std::rc::Rc;

use self::samples::{Argument, Use};
pub(super) use self::write::Functions;
use super::draft::{Draft, Guesses};
use super::schemas::Standards;
use crate::ir::{Form, Node, NodeId, ONNX_DOMAIN, PortKind, Subgraph, ValueId, canonical_domain};
use crate::system::Guess;
use crate::watch::Watch;
use crate::{Result, ensure, error};

/// The most elements of a constant input that a body is shown, unless it is `#[known]`. A list of sizes has fewer.
const MAX_SHOWN: usize = 64;

/// The function of each use so far, since the layers of a model repeat theirs.
#[derive(Clone, Default)]
pub(super) struct Cache(Rc<RefCell<Vec<Drafted>>>);

type Drafted = (Use, Option<Draft>);

impl Draft {
    /// Drafts the function of a node, if it can have one. Only being stopped is an error.
    pub(super) fn draft_function(&self, id: NodeId) -> Result<Option<Draft>> {
        let node = &self.graph[id];
        let Ok(used) = self.use_of(node) else { return Ok(None) };
        if let Some((_, known)) = self.cache.0.borrow().iter().find(|(other, _)| *other == used) {
            return Ok(known.clone());
        }
        let mut function = self.function_of(&used).ok();
        Watch::current().check()?;
        if let Some(function) = &mut function {
            function.within.extend(node.definition().same_as.map(|_| node.definition()));
        }
        self.cache.0.borrow_mut().push((used, function.clone()));
        Ok(function)
    }

    fn use_of(&self, node: &Node) -> Result<Use> {
        let definition = node.definition();
        let is_plain = !node.op.is_inplace() && !definition.has_subgraphs();
        ensure!(is_plain && !is_known_elsewhere(definition.domain)?, Unsupported: "it needs no function");
        let is_circular = self.within.iter().any(|&kernel| std::ptr::eq(kernel, definition));
        ensure!(!is_circular, Graph: "its formula uses it");
        let op = match definition.form {
            Form::Composite => node.op.clone(),
            _ => node.op.formula()?.ok_or_else(|| error!(Unsupported: "it has no formula"))?,
        };
        // A kernel's saved outputs follow those that its formula has.
        let mut saved = node.outputs.iter().skip(definition.outputs.len());
        ensure!(definition.saved.is_empty() || saved.all(Option::is_none), Unsupported: "it saves an output");

        let mut arguments = Vec::new();
        for (index, input) in node.inputs.iter().enumerate() {
            let is_known = op.definition().input_kind(index) == PortKind::Known;
            arguments.push(input.map(|input| self.argument(input, is_known)).transpose()?);
        }
        Ok(Use { op, arguments, wanted: node.wanted_outputs().to_vec() })
    }

    fn argument(&self, input: ValueId, is_known: bool) -> Result<Argument> {
        let value = &self.graph[input];
        let is_shown =
            |len: usize| is_known || (len <= MAX_SHOWN && value.dtype.is_some_and(|dtype| dtype.is_int()));
        let data = value.constant().filter(|tensor| is_shown(tensor.len()));
        ensure!(data.is_some() || !is_known, Unsupported: "its body depends on values that only a run has");
        self.rank(input).ok_or_else(|| error!(Shape: "the rank of an input is not known"))?;
        Ok(Argument {
            tried: self.tried(input),
            is_certain: value.info.is_some(),
            data: data.map(|tensor| tensor.in_memory()).transpose()?,
        })
    }

    fn function_of(&self, used: &Use) -> Result<Draft> {
        let samples = used.samples()?;
        let body = Subgraph::new(open::build(used, &samples)?)?;
        let mut guesses = Guesses::default();
        for (trial, guesses) in guesses.iter_mut().enumerate() {
            for (&input, info) in body.graph().inputs.iter().zip(samples.inputs_for_trial(trial)) {
                guesses[input] = Guess::shaped(info.clone());
            }
        }
        // With this draft's cache, the cache would hold itself.
        let draft = self.nested(&body, &[], guesses, Cache::default())?;
        ensure!(!draft.has_writes, Unsupported: "its body writes in place");
        Ok(draft)
    }
}

/// Whether other runtimes have a domain's ops themselves. A function would compete with those.
fn is_known_elsewhere(domain: &str) -> Result<bool> {
    let domain = canonical_domain(domain);
    let is_under =
        |top: &str| domain.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    Ok(is_under(ONNX_DOMAIN) || is_under("com.microsoft") || Standards::global()?.covers(domain))
}
