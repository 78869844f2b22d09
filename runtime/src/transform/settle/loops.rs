//! Settles a `Loop` whose carried values keep their shapes, and works out how often it runs.

use super::{Arguments, Settler, describe};
use crate::ir::{Calls, Contents, Facts, Graph, NodeId, Subgraph};
use crate::system::Loop;
use crate::tensor::Tensor;
use crate::watch::Watch;
use crate::{Result, error};

/// How far a condition is followed that changes with the iteration.
const MOST_FOLLOWED: i64 = 1 << 16;

impl Settler {
    /// Gives a loop a body for just its arguments. If its count follows from constants and shapes, that becomes its
    /// limit, and it has no other way to stop.
    pub(in crate::transform) fn settle_loop(
        &mut self,
        graph: &mut Graph,
        id: NodeId,
        known: &mut Contents,
    ) -> Result<()> {
        let node = graph[id].clone();
        let op = node.op.downcast::<Loop>().ok_or_else(|| error!(Internal: "the node is not a loop"))?;
        let values: Vec<_> = node.inputs.iter().skip(2).flatten().copied().collect();
        let [number, condition] = op.counters();
        let is_true = Tensor::new(condition.shape(), [true])?;
        let mut first: Arguments = vec![(number, None), (condition, Some(is_true))];
        first.extend(describe(graph, &values, known)?);
        if first.len() != op.body.input_count() || op.body.output_count() <= op.carried() {
            // Inference says what is wrong.
            return Ok(());
        }
        let mut every = first.clone();
        for (_, contents) in &mut every[2..2 + op.carried()] {
            *contents = None;
        }

        // A body may be wrong for these shapes, which is no fault unless it runs.
        let facts: Vec<_> = every
            .iter()
            .map(|(info, _)| Facts { dtype: Some(info.dtype()), info: Some(info), data: None })
            .collect();
        let settled = op.body.check_arguments(&facts).and_then(|()| self.body(&op.body, every.clone()));
        let mut body =
            settled.ok().filter(|body| is_steady(body, op.carried())).unwrap_or_else(|| op.body.clone());

        let mut inputs = node.inputs.clone();
        if let Some(trips) = trips(graph, id, &body, [every, first], known)? {
            inputs.resize(inputs.len().max(2), None);
            if op.trips(&graph.facts_of(&inputs)).is_none() {
                inputs[0] = Some(graph.push_constant(Tensor::scalar(trips)));
                inputs[1] = None;
                let mut endless = body.graph().clone();
                endless.set_output(0, endless.inputs[1]);
                body = body.revised(endless)?;
            }
        }
        graph.replace_node(id, Loop { body, ..op.clone() }.into(), inputs);
        Ok(())
    }
}

fn is_steady(body: &Subgraph, carried: usize) -> bool {
    let graph = body.graph();
    let mut pairs = graph.inputs[2..].iter().zip(&graph.output_ids()[1..]).take(carried);
    pairs.all(|(&input, &output)| graph[input].info == graph[output].info)
}

/// How often a loop runs, given what is known of its body's arguments in every iteration, and in the first.
fn trips(
    graph: &Graph,
    id: NodeId,
    body: &Subgraph,
    [every, mut arguments]: [Arguments; 2],
    known: &mut Contents,
) -> Result<Option<i64>> {
    let mut limit = None;
    if let Some(given) = graph[id].input(0) {
        let Some(contents) = graph.contents(given, known, Calls::Skip)? else { return Ok(None) };
        limit = contents.to_i64s()?.pop();
    }
    if let Some(given) = graph[id].input(1) {
        match graph.contents(given, known, Calls::Skip)? {
            None => return Ok(None),
            Some(condition) if condition.bytes() == [0] => return Ok(Some(0)),
            Some(_) => {}
        }
    }
    if limit.is_some_and(|limit| limit <= 0) {
        return Ok(Some(0));
    }
    if goes_on(body, &mut contents_of(body, &every)) == Some(true) {
        return Ok(limit);
    }

    // The condition may follow from the iteration's number, or from a counter that is carried.
    let inner = body.graph();
    let carried = body.input_count() - body.captures().len() - 2;
    for number in 0..MOST_FOLLOWED {
        Watch::current().check()?;
        arguments[0].1 = Some(Tensor::new(arguments[0].0.shape(), [number])?);
        let mut contents = contents_of(body, &arguments);
        let Some(goes_on) = goes_on(body, &mut contents) else { return Ok(None) };
        if !goes_on || limit == Some(number + 1) {
            return Ok(Some(number + 1));
        }
        for ((info, held), &output) in arguments[2..2 + carried].iter_mut().zip(&inner.output_ids()[1..]) {
            let is_counter = held.is_some() && !info.dtype().is_float();
            let next = is_counter.then(|| inner.contents(output, &mut contents, Calls::Skip).ok()).flatten();
            *held = next.flatten().filter(|next| next.info() == info);
        }
    }
    Ok(None)
}

fn contents_of(body: &Subgraph, arguments: &Arguments) -> Contents {
    let mut contents = Contents::default();
    for (&input, (_, held)) in body.graph().inputs.iter().zip(arguments) {
        contents.insert(input, held.clone());
    }
    body.graph().mark_volatile(body.mutations(), &mut contents);
    contents
}

/// The condition that a body gives, if it follows from these contents. Any fault in it is left for the run to report.
fn goes_on(body: &Subgraph, contents: &mut Contents) -> Option<bool> {
    let graph = body.graph();
    let condition = graph.contents(graph.output_ids()[0], contents, Calls::Skip).ok()??;
    match condition.data::<bool>().ok()? {
        &[flag] => Some(flag),
        _ => None,
    }
}
