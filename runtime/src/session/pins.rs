//! Finds what keeps a graph from being compiled once for every shape, by trying other shapes.

use std::collections::BTreeSet;

use super::{Parameter, Session};
use crate::ir::Extent;
use crate::tensor::{Shape, TensorInfo};

/// The ways in which a size is changed, until the graph takes one.
const CHANGES: [fn(usize) -> usize; 3] =
    [|size| size.saturating_mul(2), |size| size.saturating_add(1), |size| size / 2];

impl Session {
    /// What *pins* a size of these inputs, so that the graph is compiled again for each value of it. There is one
    /// line for each op or pattern that does. It plans for a few other shapes, and runs nothing.
    pub fn pins<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, TensorInfo)>) -> Vec<String> {
        let mut given: Vec<_> = inputs.into_iter().collect();
        // A size of 1 is always compiled for by itself.
        if self.open_sizes(&given).is_empty() {
            given = self.changed(&given, |_| 4);
        }
        let mut pins = self.plan_shapes(given.clone()).map(|plan| plan.pins()).unwrap_or_default();
        let mut try_sizes = |sizes: &BTreeSet<usize>| {
            let plan_with = |change: &fn(usize) -> usize| {
                let changed =
                    self.changed(&given, |size| if sizes.contains(&size) { change(size) } else { size });
                self.plan_shapes(changed).ok()
            };
            let plan = CHANGES.iter().find_map(plan_with);
            pins.extend(plan.iter().flat_map(|plan| plan.pins()));
            plan.is_some()
        };
        let sizes = self.open_sizes(&given);
        // An axis may be declared open and yet have to keep its size.
        if !try_sizes(&sizes) {
            for &size in &sizes {
                try_sizes(&BTreeSet::from([size]));
            }
        }
        let mut seen = BTreeSet::new();
        pins.retain(|pin| seen.insert(pin.clone()));
        pins
    }

    /// The sizes above 1 of the axes that may have any.
    fn open_sizes(&self, given: &[(&str, TensorInfo)]) -> BTreeSet<usize> {
        let mut sizes = BTreeSet::new();
        for (name, info) in given {
            let open = (0..info.rank()).filter(|&axis| self.is_open(name, axis));
            sizes.extend(open.map(|axis| info.shape()[axis]).filter(|&size| size > 1));
        }
        sizes
    }

    fn changed<'a>(
        &self,
        given: &[(&'a str, TensorInfo)],
        change: impl Fn(usize) -> usize,
    ) -> Vec<(&'a str, TensorInfo)> {
        let change_input = |(name, info): &(&'a str, TensorInfo)| {
            let size =
                |(axis, &size): (usize, &usize)| if self.is_open(name, axis) { change(size) } else { size };
            (*name, info.with_shape(info.shape().iter().enumerate().map(size).collect::<Shape>()))
        };
        given.iter().map(change_input).collect()
    }

    fn is_open(&self, input: &str, axis: usize) -> bool {
        let Some(&index) = self.input_indices.get(input) else { return false };
        let Parameter { declared, leading, .. } = &self.inputs[index];
        let Some(axis) = axis.checked_sub(leading.len()) else { return false };
        !matches!(declared.shape.as_ref().and_then(|shape| shape.get(axis)), Some(Extent::Fixed(_)))
    }
}
