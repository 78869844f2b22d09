//! The batch axis: which axis of a value it is, and the same graph for a part of the batch.

use crate::ir::{BatchAxis, Graph, Value, ValueId};
use crate::tensor::Shape;
use crate::{Context, Result, ensure, error};

impl Graph {
    /// The axis of a value that grows with the batch, if just one does. An input's is in its settings, and
    /// any other's follows from those. Every input that has one needs a fixed shape.
    pub fn batch_axis<T>(&self, value: Value<T>) -> Result<Option<usize>> {
        let id = self.id_of(value)?;
        if self.inputs.contains(&id) {
            return self.input_batch_axis(id);
        }
        let shape = |factor: usize| self.with_batch(|size| Ok(size.saturating_mul(factor)))?.shape(value);
        let (single, double) = (shape(1)?, shape(2)?);
        let mut growing = (0..single.len()).filter(|&axis| single.get(axis) != double.get(axis));
        Ok(growing.next().filter(|_| growing.next().is_none()))
    }

    /// The same graph for one of `parts` equal parts of the batch. Handles stay valid in it.
    pub fn for_part_of_batch(&self, parts: usize) -> Result<Self> {
        self.with_batch(|size| {
            ensure!(parts > 0 && size.is_multiple_of(parts), Shape: "a batch of {size} cannot be cut into {parts} equal parts");
            Ok(size / parts)
        })
    }

    fn input_batch_axis(&self, id: ValueId) -> Result<Option<usize>> {
        let input = self.value(self.handle::<()>(id))?;
        let rank = || self.info(input.handle()).map(|info| info.rank());
        match input.settings().batch_axis {
            BatchAxis::None => Ok(None),
            BatchAxis::First => Ok((input.tensor_info().is_none() && rank()? > 0).then_some(0)),
            BatchAxis::Axis(axis) => {
                ensure!(axis < rank()?, Shape: "{input} has no axis {axis} to be its batch axis");
                Ok(Some(axis))
            }
        }
    }

    fn with_batch(&self, resize: impl Fn(usize) -> Result<usize>) -> Result<Self> {
        let mut graph = self.clone();
        for &id in &self.inputs {
            let Some(axis) = self.input_batch_axis(id)? else { continue };
            let mut shape = Shape::from(self.info_of(id).shape());
            shape[axis] = resize(shape[axis]).at(|| format!("input {}", self.describe(id)))?;
            graph.fix_info(id, self.info_of(id).with_shape(shape));
        }
        for (id, node) in self.iter_nodes() {
            graph[id].signature = None;
            node.output_values()
                .for_each(|output| (graph[output].info, graph[output].declared) = (None, None));
        }
        graph.infer_shapes().map_err(|fault| {
            error!(Shape: "the graph does not work for another size of batch: {fault}")
                .with_help("give shapes -1 for the batch, and inputs that have no batch `BatchAxis::None`")
        })?;
        Ok(graph)
    }
}
