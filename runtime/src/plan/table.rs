//! The tensor table: where on the device each value of a graph is.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::BufferId;
use crate::ir::{Graph, ValueId};
use crate::sizes::{Numbers, TrackedLayout};
use crate::tensor::{DataType, Layout, TensorInfo};
use crate::{Context, Result, bail, ensure, error};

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

/// A step from the tensor that the device stores to the one that the graph means.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ViewChanger {
    /// Trims the padding of one replica's shard. Only the last members of a group have any.
    Shard {
        /// The shape of the tensor that it is part of.
        whole: Vec<usize>,
    },
    /// Drops the padding after the pieces that an all-gather has put end to end, and gives the rest its shape.
    Gathered {
        /// That shape.
        whole: Vec<usize>,
    },
}

impl ViewChanger {
    /// What it makes of a vector, on this member of a group of replicas.
    pub fn apply(&self, stored: &Layout, member: usize) -> Result<Layout> {
        let &[len] = stored.shape() else {
            bail!(Shape: "{self:?} takes a vector, not {:?}", stored.shape())
        };
        let (Self::Shard { whole } | Self::Gathered { whole }) = self;
        let count = whole.iter().copied().fold(1, usize::saturating_mul);
        match self {
            Self::Shard { .. } => {
                stored.slice(0, 0, count.saturating_sub(member.saturating_mul(len)).min(len), 1)
            }
            Self::Gathered { .. } => stored.slice(0, 0, count, 1)?.reshape(whole),
        }
    }
}

/// Returns the view of a stored tensor on the first member of a group. It must have the type of the graph's tensor
/// and, leading axes of size 1 aside, its shape.
pub(crate) fn verify_entry(
    info: &TensorInfo,
    dtype: DataType,
    stored: &Layout,
    chain: &[ViewChanger],
) -> Result<Layout> {
    fn trimmed(shape: &[usize]) -> &[usize] {
        &shape[shape.iter().take_while(|&&size| size == 1).count()..]
    }
    let view = chain.iter().try_fold(stored.clone(), |layout, changer| changer.apply(&layout, 0))?;
    let agrees = dtype == info.dtype() && trimmed(view.shape()) == trimmed(info.shape());
    ensure!(agrees, Internal: "it is {info:?}, but is placed as {dtype} {:?}", view.shape());
    Ok(view)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TensorTable {
    views: SecondaryMap<ValueId, Option<Placement>>,
    chains: FxHashMap<ValueId, Vec<ViewChanger>>,
    /// Those that differ from their views.
    stored: FxHashMap<ValueId, Placement>,
}

impl TensorTable {
    /// Sets the view changers of a value that has yet to be entered.
    pub(super) fn set_view_changers(&mut self, value: ValueId, chain: Vec<ViewChanger>) -> Result<()> {
        ensure!(self.views[value].is_none(), Internal: "{value} is on the device already, so its view cannot change");
        self.chains.insert(value, chain);
        Ok(())
    }

    /// Enters a value, once, and verifies it. Giving it another value's buffer makes it an alias. A refusal changes
    /// nothing.
    pub(super) fn insert(&mut self, graph: &Graph, value: ValueId, stored: Placement) -> Result<()> {
        let view = self.verify(graph, value, &stored, self.view_changers(value))?;
        self.enter(value, stored, view);
        Ok(())
    }

    /// Enters a value with the stored tensor, the view and the view changers of another.
    pub(super) fn insert_aliased(&mut self, graph: &Graph, to: ValueId, from: ValueId) -> Result<()> {
        let (stored, chain) = (self.stored(from)?.clone(), self.view_changers(from).to_vec());
        let view = self.verify(graph, to, &stored, &chain)?;
        if !chain.is_empty() {
            self.chains.insert(to, chain);
        }
        self.enter(to, stored, view);
        Ok(())
    }

    fn verify(
        &self,
        graph: &Graph,
        value: ValueId,
        stored: &Placement,
        chain: &[ViewChanger],
    ) -> Result<Layout> {
        let info = graph.values.get(value).and_then(|data| data.info.as_ref());
        let info = info.ok_or_else(|| error!(Internal: "{value} is not a tensor of the graph"))?;
        ensure!(self.views[value].is_none(), Internal: "{} is already on the device", graph.describe(value));
        verify_entry(info, stored.dtype, &stored.layout, chain).at(|| graph.describe(value))
    }

    fn enter(&mut self, value: ValueId, stored: Placement, view: Layout) {
        if view == *stored.layout {
            self.views[value] = Some(stored);
        } else {
            self.views[value] = Some(Placement { layout: view.into(), ..stored });
            self.stored.insert(value, stored);
        }
    }

    pub(super) fn at(&self, numbers: &Numbers) -> Self {
        // What has another view than its stored tensor does not vary.
        let mut table =
            Self { views: SecondaryMap::new(), chains: self.chains.clone(), stored: self.stored.clone() };
        for (value, placement) in self.views.iter() {
            table.views[value] = placement.as_ref().map(|placement| placement.at(numbers));
        }
        table
    }

    /// The view of a value, which is what steps read and write.
    pub(crate) fn get(&self, value: ValueId) -> Result<&Placement> {
        self.views[value].as_ref().ok_or_else(|| error!(Internal: "{value} is not on the device"))
    }

    /// The tensor before its view changers.
    pub(crate) fn stored(&self, value: ValueId) -> Result<&Placement> {
        self.stored.get(&value).map_or_else(|| self.get(value), Ok)
    }

    pub(crate) fn view_changers(&self, value: ValueId) -> &[ViewChanger] {
        self.chains.get(&value).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (ValueId, &Placement)> {
        self.views.iter().filter_map(|(value, view)| Some((value, view.as_ref()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(dtype: DataType, shape: &[usize]) -> Placement {
        Placement::whole(BufferId::from_u32(0), &TensorInfo::new(dtype, shape))
    }

    fn gathered() -> Vec<ViewChanger> {
        vec![ViewChanger::Gathered { whole: vec![2, 3] }]
    }

    /// A graph with two values of one shape and one of another, and an empty table.
    fn start() -> Result<(Graph, [ValueId; 3], TensorTable)> {
        let mut graph = Graph::new();
        let (x, y) = (graph.input::<f32>("x", [1, 2, 3])?.id, graph.input::<f32>("y", [2, 3])?.id);
        let other = graph.input::<f32>("other", [6])?.id;
        Ok((graph, [x, y, other], TensorTable::default()))
    }

    #[test]
    fn an_entry_is_verified_against_its_value() -> Result<()> {
        let (graph, [x, ..], mut table) = start()?;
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

    #[test]
    fn an_entry_is_verified_after_its_view_changers_and_keeps_that_view() -> Result<()> {
        let (graph, [x, y, _], mut table) = start()?;
        table.set_view_changers(x, gathered())?;
        assert!(table.insert(&graph, x, placed(DataType::F32, &[5])).is_err());
        table.insert(&graph, x, placed(DataType::F32, &[8]))?;
        assert_eq!([table.stored(x)?.layout.shape(), table.get(x)?.layout.shape()], [&[8][..], &[2, 3]]);
        assert!(table.stored(y).is_err());
        table.insert(&graph, y, placed(DataType::F32, &[2, 3]))?;
        assert_eq!(table.stored(y)?, table.get(y)?);
        Ok(())
    }

    #[test]
    fn view_changers_are_set_before_their_entry() -> Result<()> {
        let (graph, [x, ..], mut table) = start()?;
        table.insert(&graph, x, placed(DataType::F32, &[2, 3]))?;
        assert!(table.set_view_changers(x, gathered()).is_err() && table.view_changers(x).is_empty());
        Ok(())
    }

    #[test]
    fn an_alias_shares_everything_and_is_verified_as_itself() -> Result<()> {
        let (graph, [x, y, other], mut table) = start()?;
        assert!(table.insert_aliased(&graph, y, x).is_err());
        table.set_view_changers(x, gathered())?;
        table.insert(&graph, x, placed(DataType::F32, &[8]))?;
        assert!(table.insert_aliased(&graph, other, x).is_err());
        assert!(table.get(other).is_err() && table.view_changers(other).is_empty());
        table.insert_aliased(&graph, y, x)?;
        assert_eq!((table.stored(y)?, table.get(y)?), (table.stored(x)?, table.get(x)?));
        assert_eq!(table.view_changers(y), gathered());
        Ok(())
    }
}
