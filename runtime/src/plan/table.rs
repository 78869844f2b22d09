//! The tensor table: where on the device each value of a graph is.

use std::ops::Range;

use cranelift_entity::SecondaryMap;

use super::BufferId;
use crate::ir::{Graph, ValueId};
use crate::sizes::{Numbers, TrackedLayout};
use crate::tensor::{DataType, Layout, TensorInfo};
use crate::{Result, ensure, error};

/// A tensor on the device: a view of a buffer. Several can share one buffer, and a view may hide part of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Placement {
    pub buffer: BufferId,
    pub dtype: DataType,
    pub layout: TrackedLayout,
}

impl Placement {
    pub(super) fn whole(buffer: BufferId, info: &TensorInfo) -> Self {
        Self { buffer, dtype: info.dtype(), layout: Layout::contiguous(info.shape()).into() }
    }

    /// What it comes to.
    pub(crate) fn at(&self, numbers: &Numbers) -> Self {
        Self { buffer: self.buffer, dtype: self.dtype, layout: self.layout.at(numbers).into() }
    }

    pub(crate) fn element_size(&self) -> usize {
        self.dtype.size().unwrap_or(0)
    }

    /// The bytes of the buffer from its lowest element to its highest.
    pub(crate) fn span(&self) -> Range<usize> {
        let Range { start, end } = self.layout.span();
        start * self.element_size()..end * self.element_size()
    }

    /// Whether the two spans share a byte, in which case no kernel can write one and read the other.
    pub(crate) fn collides(&self, other: &Self) -> bool {
        self.buffer == other.buffer
            && self.span().start.max(other.span().start) < self.span().end.min(other.span().end)
    }
}

/// Questions whose answers hold for the whole family of shapes. Values in one buffer have one element size.
impl Placement {
    pub(super) fn always_collides(&self, other: &Self) -> bool {
        let spans_meet = |one: &Layout, other: &Layout| {
            one.span().start.max(other.span().start) < one.span().end.min(other.span().end)
        };
        self.buffer == other.buffer && self.layout.compare(&other.layout, spans_meet)
    }

    pub(super) fn always_has_span_of(&self, other: &Self) -> bool {
        self.buffer == other.buffer
            && self.layout.compare(&other.layout, |one, other| one.span() == other.span())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TensorTable(SecondaryMap<ValueId, Option<Placement>>);

impl TensorTable {
    /// Enters a value, once. Its placement must have its type and, leading axes of size 1 aside, its shape.
    /// Giving it another value's buffer makes it an alias. A refusal changes nothing.
    pub(crate) fn insert(&mut self, graph: &Graph, value: ValueId, placement: Placement) -> Result<()> {
        let info = graph.values.get(value).and_then(|data| data.info.as_ref());
        let info = info.ok_or_else(|| error!(Internal: "{value} is not a tensor of the graph"))?;
        ensure!(self.0[value].is_none(), Internal: "{} is already on the device", graph.describe(value));
        fn trimmed(shape: &[usize]) -> &[usize] {
            &shape[shape.iter().take_while(|&&size| size == 1).count()..]
        }
        let agrees =
            placement.dtype == info.dtype() && trimmed(placement.layout.shape()) == trimmed(info.shape());
        ensure!(agrees, Internal: "{} is {info:?}, but is placed as {} {:?}", graph.describe(value), placement.dtype, placement.layout.shape());
        self.0[value] = Some(placement);
        Ok(())
    }

    pub(super) fn at(&self, numbers: &Numbers) -> Self {
        let mut table = Self::default();
        for (value, placement) in self.0.iter() {
            table.0[value] = placement.as_ref().map(|placement| placement.at(numbers));
        }
        table
    }

    pub(crate) fn get(&self, value: ValueId) -> Result<&Placement> {
        self.0[value].as_ref().ok_or_else(|| error!(Internal: "{value} is not on the device"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_verified_against_its_value() -> Result<()> {
        let mut graph = Graph::new();
        let x = graph.input::<f32>("x", [1, 2, 3])?.id;
        let placed =
            |dtype, shape: &[usize]| Placement::whole(BufferId::from_u32(0), &TensorInfo::new(dtype, shape));
        let mut table = TensorTable::default();
        for wrong in [
            placed(DataType::I32, &[1, 2, 3]),
            placed(DataType::F32, &[2, 3, 1]),
            placed(DataType::F32, &[6]),
        ] {
            assert!(table.insert(&graph, x, wrong).is_err() && table.get(x).is_err());
        }
        assert!(table.insert(&graph, ValueId::from_u32(7), placed(DataType::F32, &[2, 3])).is_err());
        table.insert(&graph, x, placed(DataType::F32, &[2, 3]))?;
        assert!(table.insert(&graph, x, placed(DataType::F32, &[1, 2, 3])).is_err());
        assert_eq!(table.get(x)?.layout.shape(), [2, 3]);
        Ok(())
    }
}
