//! Inlines a model's own functions.

use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Importer;
use super::attributes::Written;
use super::library::{Callee, Function};
use super::nodes::Operands;
use crate::format::onnx::proto::NodeProto;
use crate::format::onnx::reserved::is_reserved;
use crate::ir::{Label, NodeSettings, Value};
use crate::limits::Limit;
use crate::{Context, Result, bail, ensure, error};

/// One call of a function.
pub(super) struct Call<'m> {
    pub function: &'m Function<'m>,
    /// What the names of its nodes start with.
    pub name: Arc<str>,
    pub settings: Option<Arc<NodeSettings>>,
    /// Those that the caller gave, and the defaults of the rest.
    pub attributes: FxHashMap<&'m str, Written<'m>>,
    caller: Option<Rc<Call<'m>>>,
}

impl<'m> Importer<'m> {
    /// Adds a function's body in place of a node, and returns the node's outputs.
    pub(super) fn inline(
        &mut self,
        function: &'m Function<'m>,
        node: &'m NodeProto,
        inputs: &[Option<Value>],
        label: Label,
    ) -> Result<Operands> {
        let (proto, caller) = (function.proto, self.current_call().cloned());
        let mut callers = std::iter::successors(caller.as_ref(), |call| call.caller.as_ref());
        if callers.any(|call| std::ptr::eq(call.function, function)) {
            bail!(Graph: "the function `{}` calls itself", proto.name);
        }
        let counts = [("inputs", &node.input, &proto.input), ("outputs", &node.output, &proto.output)];
        for (what, given, declared) in counts {
            let fits = given.iter().skip(declared.len()).all(String::is_empty);
            ensure!(fits, Graph: "it has {} {what}, but the function has {}", given.len(), declared.len());
        }
        let nodes = self.inlined.saturating_add(self.expansion(function, 0));
        Limit::function_nodes()
            .check(nodes, || format!("the model's functions expand to at least {nodes} nodes"))?;
        self.spend(0, function.bytes)?;
        let attributes = self.bind_attributes(function, node)?;
        let name = label.name.unwrap_or_else(|| proto.name.as_str().into());
        self.enter(
            None,
            Some(Rc::new(Call { function, name, settings: label.settings, attributes, caller })),
        )?;
        for (index, name) in proto.input.iter().enumerate() {
            self.define(name, inputs.get(index).copied().flatten())?;
        }
        self.nodes(&proto.node, false)?;
        let output = |name: &String| self.resolve(name).at(|| "the function's outputs");
        let outputs = proto.output.iter().take(node.output.len()).map(output).collect();
        self.scopes.pop();
        outputs
    }

    fn bind_attributes(
        &self,
        function: &'m Function<'m>,
        node: &'m NodeProto,
    ) -> Result<FxHashMap<&'m str, Written<'m>>> {
        let defaults = &function.proto.attribute_proto;
        // A default is written in the function's body, whose scope is the next to be entered.
        let scope = self.scopes.len();
        let mut bound: FxHashMap<_, _> =
            defaults.iter().map(|proto| (proto.name.as_str(), Written { proto, scope })).collect();
        let mut declared: Vec<_> =
            bound.keys().copied().chain(function.proto.attribute.iter().map(String::as_str)).collect();
        declared.sort_unstable();
        for attribute in node.attribute.iter().filter(|attribute| !is_reserved(&attribute.name)) {
            let name = attribute.name.as_str();
            if declared.binary_search(&name).is_err() {
                return Err(
                    error!(Attribute: "the function has no attribute `{name}`").suggest(name, declared)
                );
            }
            bound.extend(self.follow(attribute)?.map(|written| (name, written)));
        }
        Ok(bound)
    }

    /// Counts nodes and text that a call repeats against the limit.
    pub(super) fn spend(&mut self, nodes: usize, bytes: usize) -> Result<()> {
        self.inlined = self.inlined.saturating_add(nodes + bytes / 1024);
        Limit::function_nodes().check(self.inlined, || "the model's functions expand to ever more nodes")
    }

    /// The nodes that a call adds, so that too many are refused before any is made. It counts no further than
    /// a call of itself or the limit on nesting, which inlining reports.
    fn expansion(&mut self, function: &'m Function<'m>, depth: usize) -> usize {
        match self.expansions.entry(std::ptr::from_ref(function)) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(slot) => slot.insert(0),
        };
        let mut nodes = function.proto.node.len();
        for node in function.proto.node.iter().filter(|_| (depth as u64) < Limit::nesting().most) {
            if let Ok(Callee::Function(callee)) = self.library.find(node, Some(function)) {
                nodes = nodes.saturating_add(self.expansion(callee, depth + 1));
            }
        }
        self.expansions.insert(std::ptr::from_ref(function), nodes);
        nodes
    }
}
