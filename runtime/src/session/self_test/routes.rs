//! The ways to run a case: the op alone, or a session around it.

use super::draft::Case;
use super::values::Values;
use crate::ir::{
    AttrValue, Facts, Form, Graph, Machine, NodeId, Operator, PortKind, Value, evaluate_inferred,
    infer_declared,
};
use crate::kernel::{Pool, RamRows, Remote, Rng};
use crate::system::Fused;
use crate::tensor::Tensor;
use crate::{Error, ErrorKind, Opt, Options, Result, Session};

/// Three threads divide few sizes evenly.
pub(super) const THREADS: usize = 3;

/// The rows of a remote buffer; enough for any small random index.
const ROWS: usize = 9;

/// Whether an error is the op's way of declining a call, rather than a fault.
pub(super) fn is_refusal(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Panic | ErrorKind::Internal)
}

/// The result that the other routes are compared with.
pub(super) fn alone(case: &Case) -> Result<Vec<Tensor>> {
    evaluate(case, &Pool::serial(), 0)
}

/// The outputs, then whatever the op left in a remote buffer or on a stream. Memory starts out full of `fill`.
pub(super) fn evaluate(case: &Case, pool: &Pool, fill: u8) -> Result<Vec<Tensor>> {
    let (definition, facts) = (case.op.definition(), case.facts());
    let mut inferred = infer_declared(&case.op, &facts, &case.wanted)?;
    // Exceeding a bound is a fault to report, but would pass for a refusal if `alloc` found it.
    inferred.signature.iter_mut().for_each(|signature| signature.bounds.clear());
    let (mut remote, mut machine) = (Remote::default(), Machine::new(pool));
    let buffer = stock(case, &mut remote)?;
    (machine.remote, machine.fill) = (Some(&mut remote), fill);
    let mut results: Vec<_> = match evaluate_inferred(&case.op, &facts, &inferred, &mut machine) {
        // Only a session runs an intrinsic, or a composite that holds one.
        Err(error)
            if error.kind() == ErrorKind::Unsupported
                && matches!(definition.form, Form::Intrinsic | Form::Composite) =>
        {
            return Rig::plain(case)?.run(Opt::None);
        }
        results => results?.into_iter().flatten().collect(),
    };
    for (id, row) in buffer.into_iter().flat_map(|id| (0..ROWS as i64).map(move |row| (id, row))) {
        results.push(remote.read_row(id, row)?);
    }
    results.extend(remote.to_host.into_values().flatten());
    Ok(results)
}

/// Fills the buffer or the stream that an op names, and returns the buffer's id.
fn stock(case: &Case, remote: &mut Remote) -> Result<Option<i64>> {
    let Some(access) = case.op.definition().remote else { return Ok(None) };
    let Some(Some(like)) = case.inputs.get(access.like.unwrap_or(0)) else { return Ok(None) };
    let row = |index| Values::Signed.tensor(like.dtype(), like.shape(), &mut Rng::new(u64::MAX, index));
    let id = match access.id.and_then(|name| case.op.attributes().get(name).cloned()) {
        Some(AttrValue::String(stream)) => {
            remote.from_host.insert(stream, (0..ROWS as u64).map(row).collect::<Result<_>>()?);
            return Ok(None);
        }
        Some(AttrValue::Int(id)) => id,
        _ => 0,
    };
    remote.register(id, like.info().clone(), ROWS, Box::<RamRows>::default());
    (0..ROWS as u64).try_for_each(|index| remote.write_row(id, index as i64, &row(index)?))?;
    Ok(Some(id))
}

/// A graph being built around a case, with the tensors for its inputs.
#[derive(Clone, Default)]
pub(super) struct Rig {
    pub graph: Graph,
    pub feeds: Vec<(String, Tensor)>,
    /// What the op was given, and what it gave.
    pub inputs: Vec<Option<Value>>,
    pub outputs: Vec<Value>,
}

impl Rig {
    pub(super) fn plain(case: &Case) -> Result<Self> {
        Self::new(case, &case.op, |rig, _, tensor| rig.feed(tensor))
    }

    /// Applies `op` to the case's inputs: constants where they must be known, and otherwise from `supply`.
    pub(super) fn new(
        case: &Case,
        op: &Operator,
        mut supply: impl FnMut(&mut Self, usize, &Tensor) -> Result<Value>,
    ) -> Result<Self> {
        let mut rig = Self::default();
        for (index, input) in case.inputs.iter().enumerate() {
            let is_known = op.definition().input_kind(index) == PortKind::Known;
            let value = |tensor: &Tensor| {
                if is_known {
                    Ok(rig.graph.constant(tensor.clone()))
                } else {
                    supply(&mut rig, index, tensor)
                }
            };
            let value = input.as_ref().map(value).transpose()?;
            rig.inputs.push(value);
        }
        let node = rig.add(op, case)?;
        // Every rig draws the same random numbers, whatever else is in it.
        rig.graph[node].label.stream = 0;
        rig.outputs = rig.graph[node].output_values().map(|id| rig.graph.handle(id)).collect();
        Ok(rig)
    }

    fn add(&mut self, op: &Operator, case: &Case) -> Result<NodeId> {
        // A session runs only the regions that it fused itself, and this one's body is as good as a callee.
        let callee = op.downcast::<Fused>().map(|fused| fused.body.clone());
        let op = callee
            .map_or(op.clone(), |callee| crate::system::Call { callee, modified_inputs: Vec::new() }.into());
        self.graph.add_node(op, &self.inputs, &case.wanted)
    }

    /// Adds an input that is fed this tensor.
    pub(super) fn feed(&mut self, tensor: &Tensor) -> Result<Value> {
        let name = format!("input_{}", self.feeds.len());
        let input = self.graph.add_input(&name, tensor.info().clone())?;
        self.feeds.push((name, tensor.clone()));
        Ok(input)
    }

    pub(super) fn run(self, opt: Opt) -> Result<Vec<Tensor>> {
        self.run_on(1, opt)
    }

    pub(super) fn run_on(mut self, threads: usize, opt: Opt) -> Result<Vec<Tensor>> {
        self.outputs.iter().try_for_each(|&output| self.graph.add_output(output))?;
        let session = Session::with_options(self.graph, Options::default().threads(threads).opt(opt))?;
        Ok(session.run(self.feeds.iter().map(|(name, tensor)| (&**name, tensor)))?.into_vec())
    }
}

/// What is known of a case's inputs before a run.
pub(super) fn facts_ahead(case: &Case) -> Vec<Option<Facts<'_>>> {
    let mut facts = case.facts();
    for (index, facts) in
        facts.iter_mut().enumerate().filter_map(|(index, facts)| Some((index, facts.as_mut()?)))
    {
        facts.data = facts.data.filter(|_| case.op.definition().input_kind(index) == PortKind::Known);
    }
    facts
}
