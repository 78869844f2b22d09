//! Lets one expansion of a composite serve a family of shapes.
//!
//! The composite is expanded again at each replay. It may build other constants, such as the shape for a reshape or
//! a table of weights, and those then vary. If it builds other nodes, or gives them other attributes, it pins its
//! sizes.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;

use super::call::Call;
use super::have_same_nodes;
use crate::ir::{Graph, Label, Operator, Subgraph, ValueId, composite, infer_declared};
use crate::sizes::{self, Constant, Function, MOST_ELEMENTS, Numbers, Results};
use crate::tensor::{DataType, Tensor};
use crate::{Result, error};

thread_local! {
    /// How often an author's code on this thread has been handed a weight.
    static WEIGHT_READS: Cell<u64> = const { Cell::new(0) };
}

/// Notes that an author's code is handed a constant. An expansion that reads no weight serves any weights.
pub(crate) fn note_contents_read(tensor: &Tensor) {
    if tensor.len() > MOST_ELEMENTS {
        WEIGHT_READS.set(WEIGHT_READS.get() + 1);
    }
}

struct Expansion {
    call: Call,
    depth: u32,
    /// For the present shapes.
    body: Subgraph,
    /// The constants that the body has made.
    constants: Vec<ValueId>,
    label: Label,
}

impl PartialEq for Expansion {
    fn eq(&self, other: &Self) -> bool {
        let (one, another) = (self.body.graph(), other.body.graph());
        self.call == other.call
            && self.constants == other.constants
            && have_same_nodes(one, another)
            && self.constants.iter().all(|&id| one[id].data == another[id].data)
    }
}

impl Hash for Expansion {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.hash(state);
    }
}

impl Function for Expansion {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        let call = &self.call;
        let reads = WEIGHT_READS.get();
        let body = call.with_facts(numbers, |facts| {
            let signature = infer_declared(&call.op, facts, &call.wanted)?.signature;
            let signature = signature.ok_or_else(|| error!(Internal: "a shape is unknown"))?;
            composite::build(&call.op, &signature, facts, &call.wanted, self.depth)
        })?;
        let read_other_weights = call.ignores_weights && WEIGHT_READS.get() != reads;
        if read_other_weights || !have_same_nodes(self.body.graph(), &body) {
            results.pin();
            return Ok(());
        }
        for &id in &self.constants {
            results.tensor(body[id].data.clone().ok_or_else(|| error!(Internal: "a constant has no data"))?);
        }
        Ok(())
    }

    // It begins with the composite's inference, and each node of the body has entries of its own.
    fn stands_alone(&self) -> bool {
        true
    }

    fn reason(&self) -> Option<String> {
        Some(format!(
            "{} expands to other nodes or attributes at other sizes",
            self.label.describe(&self.call.op)
        ))
    }
}

/// A composite's body, and the constants that it has made which vary.
pub(crate) type Expanded = (Subgraph, Vec<(ValueId, Constant)>);

/// The expansions of one compile. The layers of a model differ only in their weights, so most are made once.
#[derive(Default)]
pub(crate) struct Expansions(FxHashMap<(Call, u32), Expanded>);

impl Expansions {
    /// Expands a composite with `expand`, unless an equal call has been. The body may then hold that call's weights,
    /// which the caller must replace.
    pub(crate) fn get(
        &mut self,
        graph: &Graph,
        (op, inputs, wanted): (&Operator, &[Option<ValueId>], &[bool]),
        label: &Label,
        depth: u32,
        expand: impl FnOnce() -> Result<Subgraph>,
    ) -> Result<Expanded> {
        let call = |ignores_weights| {
            let mut call = Call::of(graph, op, inputs, wanted, |_| true)?;
            call.ignores_weights = ignores_weights;
            Some(call)
        };
        // A long list of integers may decide a shape in the body, with no author's code reading it.
        let is_list = |tensor: &Tensor| tensor.dtype() == DataType::I64 && tensor.len() > MOST_ELEMENTS;
        let has_list = inputs.iter().flatten().any(|&input| graph[input].constant().is_some_and(is_list));
        let key = call(true).filter(|_| !has_list).map(|call| (call, depth));
        if let Some(known) = key.as_ref().and_then(|key| self.0.get(key)) {
            return Ok(known.clone());
        }

        let reads = WEIGHT_READS.get();
        let body = expand()?;
        let ignores_weights = WEIGHT_READS.get() == reads;
        let varies = inputs.iter().flatten().any(|&input| graph[input].varying.is_some());
        let varying = match call(ignores_weights).filter(|_| varies) {
            Some(call) => {
                let arguments: Vec<_> = composite::arguments(&body, &graph.facts_of(inputs)).collect();
                let values = body.graph().values.iter();
                let made = values.filter(|(id, value)| value.constant().is_some() && !arguments.contains(id));
                let constants = made.map(|(id, _)| id).collect();
                record(Expansion { call, depth, body: body.clone(), constants, label: label.clone() })
            }
            None => Vec::new(),
        };
        if let Some(key) = key.filter(|_| ignores_weights) {
            self.0.insert(key, (body.clone(), varying.clone()));
        }
        Ok((body, varying))
    }
}

/// Puts an expansion on the tape, and returns those of its constants that vary.
fn record(expansion: Expansion) -> Vec<(ValueId, Constant)> {
    let constants = expansion.constants.clone();
    let derived = sizes::derive(expansion).map(|derived| derived.constants.clone()).unwrap_or_default();
    constants.into_iter().zip(derived).filter(|(_, constant)| constant.varying.is_some()).collect()
}
