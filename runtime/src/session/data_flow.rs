//! A step of several batches or replicas: splits the inputs, and gathers the anchors.

use super::execute::Execution;
use crate::ir::{ExecutionContext, Graph, Ir, NodeId, Return, Role, ValueId};
use crate::kernel::Number;
use crate::tensor::{Shape, Tensor, bf16, f16};
use crate::{Result, bail, ensure, error};

pub(super) struct DataFlow {
    pub batches: usize,
    pub micro_batches: usize,
    /// Those in this process.
    replicas: usize,
    /// One for each output, anchors included.
    returns: Vec<Return>,
}

impl DataFlow {
    /// Makes every anchor an output of the graph.
    pub(super) fn new(ir: &mut Ir, replicas: usize) -> Result<Self> {
        let anchors = ir.anchors.iter().map(|&(value, returned)| Ok((ir.graph.id_of(value)?, returned)));
        let anchors = anchors.collect::<Result<Vec<(ValueId, _)>>>()?;
        for &(id, _) in &anchors {
            if ir.graph[id].output_uses == 0 {
                ir.graph.push_output(id);
            }
        }
        let returned = |output| {
            anchors.iter().find(|(id, _)| id == output).map_or(Return::All, |&(_, returned)| returned)
        };
        Ok(Self {
            batches: ir.batches_per_step,
            micro_batches: ir.accumulation_factor,
            replicas,
            returns: ir.graph.output_ids().iter().map(returned).collect(),
        })
    }

    /// One of the executions of a step.
    pub(super) fn execution(&self, index: usize) -> Execution {
        Execution {
            part: index,
            micro_batch: index % self.micro_batches,
            ends_batch: (index + 1).is_multiple_of(self.micro_batches),
            starts_run: index == 0,
            ends_run: index + 1 == self.executions(),
        }
    }

    /// The graph of a batch's micro-batches but the last, if it differs: it lacks the contexts after the normal one.
    pub(super) fn inner_graph(&self, main: &Graph) -> Result<Option<Graph>> {
        let is_outer = |&id: &NodeId| main[id].settings().context > ExecutionContext::Normal;
        let has_micro_batches =
            self.micro_batches > 1 || main.values().any(|value| value.has_role(Role::MicroBatch));
        let nodes = main.iter_nodes().map(|(id, _)| id).filter(|_| has_micro_batches);
        let outer: Vec<_> = nodes.filter(is_outer).collect();
        if outer.is_empty() {
            return Ok(None);
        }
        let mut inner = main.clone();
        for (index, &output) in main.output_ids().iter().enumerate() {
            if main.producer_of(output).as_ref().is_some_and(is_outer) {
                if self.returns[index] != Return::Final {
                    let error = error!(Graph: "{} is computed only once in a batch", main.describe(output));
                    return Err(error.with_help("anchor it with `Return::Final`"));
                }
                let stand_in = inner.scalar(false);
                inner.replace_output(index, stand_in)?;
            }
        }
        outer.into_iter().for_each(|id| drop(inner.remove(id)));
        Ok(Some(inner))
    }

    /// How many times one step runs the graph.
    pub(super) fn executions(&self) -> usize {
        self.batches * self.micro_batches
    }

    fn leading(&self, batches: usize) -> Shape {
        [batches, self.micro_batches].into_iter().filter(|&size| size != 1).collect()
    }

    /// The leading axes of an input, which each replica has its own of or not.
    pub(super) fn input_axes(&self, is_replicated: bool) -> Shape {
        let replicas = (is_replicated && self.replicas > 1).then_some(self.replicas);
        self.leading(self.batches).iter().copied().chain(replicas).collect()
    }

    /// The leading axes of an output.
    pub(super) fn output_axes(&self, output: usize) -> Shape {
        let steps = match self.returns[output] {
            Return::All => self.leading(self.batches),
            Return::EveryN(period) => self.leading(self.batches / period),
            Return::Final | Return::Sum => Shape::default(),
        };
        steps.iter().copied().chain((self.replicas > 1).then_some(self.replicas)).collect()
    }

    /// One replica's part, in one execution, of an input with these leading axes.
    pub(super) fn part(
        &self,
        input: &Tensor,
        leading: &[usize],
        execution: usize,
        local: usize,
    ) -> Result<Tensor> {
        if leading.is_empty() {
            return Ok(input.clone());
        }
        let copies = leading.iter().product::<usize>() / self.executions();
        input.unstack(leading, execution * copies + local % copies).map_err(|error| {
            error.with_help(
                "those axes count batches, micro-batches and replicas, less any of which there is one",
            )
        })
    }

    /// Calls `execute` for each execution, and returns the step's outputs.
    pub(super) fn step(&self, mut execute: impl FnMut(usize) -> Result<Vec<Tensor>>) -> Result<Vec<Tensor>> {
        if self.executions() == 1 {
            return execute(0);
        }
        let mut kept = vec![Vec::<Tensor>::new(); self.returns.len()];
        for execution in 0..self.executions() {
            for ((output, kept), returned) in
                execute(execution)?.into_iter().zip(&mut kept).zip(&self.returns)
            {
                match (returned, kept.last_mut()) {
                    (Return::EveryN(period), _)
                        if !(execution / self.micro_batches + 1).is_multiple_of(*period) => {}
                    (Return::Final, Some(last)) => *last = output,
                    (Return::Sum, Some(sum)) => add(sum, &output)?,
                    _ => kept.push(output),
                }
            }
        }
        let finish = |(mut kept, returned): (Vec<Tensor>, &Return)| match *returned {
            Return::All => Tensor::stack(&self.leading(self.batches), &kept),
            Return::EveryN(period) => Tensor::stack(&self.leading(self.batches / period), &kept),
            Return::Final | Return::Sum => Ok(kept.swap_remove(0)),
        };
        kept.into_iter().zip(&self.returns).map(finish).collect()
    }
}

fn add(sum: &mut Tensor, term: &Tensor) -> Result<()> {
    fn typed<T: Number>(sum: &mut Tensor, term: &Tensor) -> Result<()> {
        sum.data_mut::<T>()?
            .iter_mut()
            .zip(term.data::<T>()?)
            .for_each(|(sum, &term)| *sum = sum.wrapping_add(term));
        Ok(())
    }
    ensure!(sum.info() == term.info(), Shape: "an anchor of {:?} and then {:?} cannot be summed", sum.info(), term.info());
    macro_rules! dispatch {
        ($($ty:ty),*) => {$(
            if term.dtype() == <$ty as crate::tensor::Element>::DATA_TYPE {
                return typed::<$ty>(sum, term);
            }
        )*};
    }
    dispatch!(f32, f64, f16, bf16, i8, i16, i32, i64, u8, u16, u32, u64);
    bail!(Type: "an anchor of {} cannot be summed", term.dtype())
}
