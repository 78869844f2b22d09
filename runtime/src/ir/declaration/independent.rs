//! Where the axes that a kernel declares independent lie in the tensors of one node.

use std::ops::Range;

use smallvec::SmallVec;

use super::contract::align;
use super::{Dim, Expr, OpDefinition, Port};

/// One axis of the tensors. A `..name` stands for as many as it has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndependentAxis {
    pub name: &'static str,
    pub len: usize,
}

/// A node's independent axes, in the order in which its outputs have them.
pub(crate) struct IndependentAxes(pub SmallVec<[IndependentAxis; 4]>);

/// For each axis of a tensor, the independent axes that it is: none, one, or several if it is their product.
pub(crate) type Coverage = SmallVec<[Range<usize>; 6]>;

/// An axis along which a node can be cut: for each input and output that has it, its number and that of the axis.
#[derive(Debug, Default)]
pub(crate) struct Slicing {
    pub inputs: Vec<(usize, usize)>,
    pub outputs: Vec<(usize, usize)>,
}

/// Each entry of a port's contract with its axes. Inference has checked that they fit.
fn entries<'s>(port: &'static Port, shape: &'s [usize]) -> impl Iterator<Item = (&'static Dim, &'s [usize])> {
    port.shape.and_then(|contract| align(port, contract, shape).ok()).into_iter().flatten()
}

fn name_of(dim: &Dim) -> Option<&'static str> {
    match *dim {
        Dim::Rest(name) | Dim::Size(Expr::Name(name)) => Some(name),
        _ => None,
    }
}

impl IndependentAxes {
    /// `inputs` and `outputs` have the shape of each tensor that is present.
    pub(crate) fn of(
        definition: &OpDefinition,
        inputs: &[Option<&[usize]>],
        outputs: &[Option<&[usize]>],
    ) -> Self {
        let mut axes = SmallVec::new();
        let Some(output) = definition.all_outputs().next().and_then(|port| port.shape) else {
            return Self(axes);
        };
        for name in output.iter().filter_map(name_of).filter(|name| definition.independent.contains(name)) {
            // An output may hold the product of a `..name`, so the axes come from wherever they are most.
            let ports = (0..inputs.len()).map(|index| definition.input(index));
            let ports = ports.chain((0..outputs.len()).map(|index| definition.output(index)));
            let tensors =
                ports.zip(inputs.iter().chain(outputs)).filter_map(|(port, shape)| port.zip(*shape));
            let runs = tensors.flat_map(|(port, shape)| entries(port, shape));
            let own = runs.filter(|(dim, _)| name_of(dim) == Some(name)).map(|(_, run)| run);
            let run = own.max_by_key(|run| run.len()).unwrap_or_default();
            axes.extend(run.iter().map(|&len| IndependentAxis { name, len }));
        }
        Self(axes)
    }

    /// The axes that a name stands for.
    pub(crate) fn named(&self, name: &str) -> Range<usize> {
        let start = self.0.iter().take_while(|axis| axis.name != name).count();
        start..start + self.0[start..].iter().take_while(|axis| axis.name == name).count()
    }

    pub(crate) fn coverage(&self, port: &'static Port, shape: &[usize]) -> Coverage {
        let mut coverage = Coverage::new();
        for (dim, run) in entries(port, shape) {
            let named = name_of(dim).map_or(0..0, |name| self.named(name));
            if named.len() == run.len() {
                coverage.extend(named.map(|axis| axis..axis + 1));
            } else {
                coverage.extend(run.iter().map(|_| named.clone()));
            }
        }
        coverage.resize(shape.len(), 0..0);
        coverage
    }
}

/// Each independent axis that is an axis of its own in every tensor that has it.
pub(crate) fn slicings(
    definition: &OpDefinition,
    inputs: &[Option<&[usize]>],
    outputs: &[Option<&[usize]>],
) -> Vec<Slicing> {
    let axes = IndependentAxes::of(definition, inputs, outputs);
    let places = |axis: usize, shapes: &[Option<&[usize]>], port: &dyn Fn(usize) -> Option<&'static Port>| {
        let mut places = Vec::new();
        for (index, shape) in shapes.iter().enumerate() {
            let Some((port, shape)) = port(index).zip(*shape) else { continue };
            for (place, covered) in axes.coverage(port, shape).into_iter().enumerate() {
                if covered.contains(&axis) {
                    if axes.0[covered].iter().map(|axis| axis.len).product::<usize>() != axes.0[axis].len {
                        return None;
                    }
                    places.push((index, place));
                }
            }
        }
        Some(places)
    };
    let slicing = |axis| {
        let inputs = places(axis, inputs, &|index| definition.input(index))?;
        Some(Slicing { inputs, outputs: places(axis, outputs, &|index| definition.output(index))? })
    };
    (0..axes.0.len()).filter_map(slicing).collect()
}
