//! Divides the batch of a step among micro-batches and replicas.

use std::collections::HashMap;

use opweave::Context;
use opweave::ir::{BatchAxis, StreamMode};
use opweave::prelude::*;

pub(super) struct Batches {
    micro_batches: usize,
    /// For each input that is divided, its batch axis and its shape on one replica in one micro-batch.
    divided: HashMap<String, (usize, Shape)>,
}

impl Batches {
    /// Marks the inputs that have no batch axis as the same for every micro-batch and replica.
    pub(super) fn new(g: &mut Graph, micro_batches: usize, divides: bool) -> Result<Self> {
        let mut divided = HashMap::new();
        for input in g.inputs().into_iter().filter(|_| divides) {
            if let Some((name, axis)) = g.value(input)?.name().zip(g.batch_axis(input)?) {
                let is_shared = g.value(input)?.settings().stream_mode == StreamMode::Broadcast;
                ensure!(!is_shared, Graph: "the input `{}` has a batch axis, so it cannot be broadcast; give it `BatchAxis::None`", name.escape_debug());
                divided.insert(name.to_owned(), (axis, g.shape(input)?));
            } else {
                let settings = g.value_settings_mut(input)?;
                (settings.batch_axis, settings.stream_mode) = (BatchAxis::None, StreamMode::Broadcast);
            }
        }
        Ok(Self { micro_batches, divided })
    }

    /// The inputs of the run for one micro-batch or, given none, of a pipeline of them all.
    pub(super) fn feeds<'a>(
        &self,
        inputs: &[(&'a str, &Tensor)],
        replicas: usize,
        micro_batch: Option<usize>,
    ) -> Result<Vec<(&'a str, Tensor)>> {
        let named = |&(name, whole): &(&'a str, &Tensor)| {
            let Some((axis, shape)) = self.divided.get(name) else { return Ok((name, whole.clone())) };
            let part = self.part(whole, *axis, shape, replicas, micro_batch);
            Ok((name, part.at(|| format!("input `{}`", name.escape_debug()))?))
        };
        inputs.iter().map(named).collect()
    }

    fn part(
        &self,
        whole: &Tensor,
        axis: usize,
        one: &Shape,
        replicas: usize,
        micro_batch: Option<usize>,
    ) -> Result<Tensor> {
        let (count, mut wanted) = (self.micro_batches, one.clone());
        wanted[axis] = one[axis].saturating_mul(count).saturating_mul(replicas);
        if *wanted != *whole.shape() {
            let each = if replicas > 1 { format!(" on each of {replicas} replicas") } else { String::new() };
            bail!(Shape: "{count} micro-batches of {one}{each} make {wanted}, but it is {:?}", whole.shape());
        }
        let parted = Layout::contiguous(&[&one[..axis], &[count, replicas], &one[axis..]].concat());
        let rest = (0..axis).chain(axis + 2..parted.rank());
        let mut layout = parted.permute(&[axis + 1, axis].into_iter().chain(rest).collect::<Vec<_>>())?;
        if let Some(index) = micro_batch {
            layout = layout.slice(1, index, 1, 1)?;
        }
        let leading = [(replicas > 1).then_some(replicas), micro_batch.is_none().then_some(count)];
        whole
            .view(&layout)?
            .reshaped(leading.into_iter().flatten().chain(one.iter().copied()).collect::<Shape>())
    }
}
