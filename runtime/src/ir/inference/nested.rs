//! Inference through a subgraph.
//!
//! A body is met once for each path of calls that leads to it, which can double at every level. So what is
//! found is remembered until the outermost inference ends.

use std::cell::RefCell;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::ir::{Facts, OutputFacts, Subgraph, ValueData, infer};
use crate::limits::Limit;
use crate::tensor::Tensor;
use crate::watch::Watch;
use crate::{Context, Result};

/// The identity of a body, and the types and shapes of its arguments.
type Call = (usize, Vec<OutputFacts>);

struct Finding {
    /// Keeps its identity from being reused.
    _body: Subgraph,
    constants: Vec<Option<Tensor>>,
    outputs: Result<Vec<OutputFacts>>,
}

#[derive(Default)]
struct Findings {
    by_call: FxHashMap<Call, Vec<Finding>>,
    /// The work so far, since arguments that differ on every path defeat the table.
    nodes: usize,
    depth: usize,
}

thread_local! {
    static FINDINGS: RefCell<Findings> = RefCell::default();
}

/// An inference that is under way on this thread.
struct Level;

impl Level {
    fn enter() -> Self {
        FINDINGS.with_borrow_mut(|findings| findings.depth += 1);
        Self
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        FINDINGS.with_borrow_mut(|findings| match findings.depth {
            1 => *findings = Findings::default(),
            _ => findings.depth -= 1,
        });
    }
}

impl Subgraph {
    /// What is known of the outputs, given what is known of the inputs.
    pub(crate) fn infer(&self, arguments: &[Facts<'_>]) -> Result<Vec<OutputFacts>> {
        self.check_arguments(arguments)?;
        Watch::current().check()?;
        let _level = Level::enter();
        let call = (self.identity(), arguments.iter().map(|&facts| facts.into()).collect());
        let constants: Vec<_> = arguments.iter().map(|facts| facts.data.cloned()).collect();
        let (known, nodes) = FINDINGS.with_borrow_mut(|findings| {
            let alike = findings.by_call.get(&call).map_or(&[][..], Vec::as_slice);
            let known = alike.iter().rfind(|finding| finding.constants == constants);
            findings.nodes += known.map_or(self.order().len() + alike.len(), |_| 0);
            (known.map(|finding| finding.outputs.clone()), findings.nodes)
        });
        known.unwrap_or_else(|| {
            Limit::nodes().check(nodes, || "inferring shapes through the subgraphs takes ever more nodes")?;
            let outputs = self.infer_each_node(arguments);
            let finding = Finding { _body: self.clone(), constants, outputs: outputs.clone() };
            FINDINGS.with_borrow_mut(|findings| findings.by_call.entry(call).or_default().push(finding));
            outputs
        })
    }

    fn infer_each_node(&self, arguments: &[Facts<'_>]) -> Result<Vec<OutputFacts>> {
        let graph = self.graph();
        let mut given = SecondaryMap::<_, Option<Facts<'_>>>::new();
        graph.inputs.iter().zip(arguments).for_each(|(&input, &facts)| given[input] = Some(facts));
        let mut found = SecondaryMap::<_, OutputFacts>::new();
        for node in self.order().iter().map(|&id| &graph[id]) {
            let input = |input: &Option<_>| input.map(|id| facts(&graph[id], given[id], &found[id]));
            let inputs: Vec<_> = node.inputs.iter().map(input).collect();
            let inferred =
                infer(&node.op, &inputs, &node.wanted_outputs(), graph.depth).at(|| node.describe())?;
            node.output_values()
                .zip(inferred.outputs.into_iter().flatten())
                .for_each(|(id, output)| found[id] = output);
        }
        Ok(graph.output_ids().iter().map(|&id| facts(&graph[id], given[id], &found[id]).into()).collect())
    }
}

fn facts<'a>(stored: &'a ValueData, given: Option<Facts<'a>>, found: &'a OutputFacts) -> Facts<'a> {
    given.unwrap_or_else(|| if stored.producer.is_some() { found.facts() } else { stored.facts() })
}
