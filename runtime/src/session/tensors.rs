//! The tensor table of a plan, as a user reads it.

use rustc_hash::FxHashMap;

use super::Plan;
use crate::ir::{TileSet, ValueId, ValueKind};
use crate::plan::{self, Home, Placement, ViewChanger, verify_entry};
use crate::system::Region;
use crate::tensor::{DataType, Layout, TensorInfo};
use crate::{Context, Result, ensure, error};

/// Every tensor that a plan puts on the device. A value that was fused or folded away is not among them.
#[derive(Clone, Debug)]
pub struct TensorTable {
    entries: Vec<DeviceTensor>,
    indices: FxHashMap<String, usize>,
}

/// A view of a buffer on the device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceTensor {
    /// That of its value, or else of the op that makes it. One that is taken gets `#2`, `#3` and so on after it.
    pub name: String,
    /// What the graph says that it is. Scratch memory, and a copy that serves one step, are not in the graph.
    pub info: Option<TensorInfo>,
    /// The type of its elements.
    pub dtype: DataType,
    /// The number of its buffer, which other tensors may share.
    pub buffer: usize,
    /// Where that is.
    pub residence: Residence,
    /// The device that holds it, within a replica.
    pub device: u32,
    /// The tiles that hold it.
    pub tile_set: TileSet,
    /// The elements of the buffer that it has.
    pub stored: Layout,
    /// What leads from there to the view, in order.
    pub view_changers: Vec<ViewChanger>,
    /// What steps read and write. On the first replica, that is the tensor that the graph means.
    pub view: Layout,
}

/// Where a buffer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Residence {
    /// In the arena, from this byte on. Buffers that are live at different times share the arena's bytes.
    Arena(usize),
    /// In an input.
    Input,
    /// In an output.
    Output,
    /// In a variable.
    Variable,
    /// In a constant.
    Constant,
}

impl DeviceTensor {
    /// The tensor that the graph means, on one member of the group of replicas that it is sharded over.
    pub fn view_on(&self, member: usize) -> Result<Layout> {
        self.view_changers
            .iter()
            .try_fold(self.stored.clone(), |layout, changer| changer.apply(&layout, member))
    }

    /// Whether an op may take it as an alias. To be written in parallel it must be no constant, and repeat no element.
    pub fn can_alias(&self, require_parallel_writable: bool) -> bool {
        !require_parallel_writable || (self.residence != Residence::Constant && !self.view.has_repeats())
    }

    /// Whether the two share an element: one is a view of the other, or is written over it.
    pub fn is_alias_of(&self, other: &Self) -> bool {
        self.buffer == other.buffer && self.view.overlaps(&other.view)
    }

    /// Checks that the view follows from the stored tensor, and has the type of the graph's tensor and, leading axes
    /// of size 1 aside, its shape. Every entry passed this when it was planned.
    pub fn verify(&self) -> Result<()> {
        let Some(info) = &self.info else { return Ok(()) };
        let place = || format!("`{}`", self.name.escape_debug());
        let view = verify_entry(info, self.dtype, &self.stored, &self.view_changers).at(place)?;
        ensure!(view == self.view, Internal: "{}: its view changers give {view:?}, not {:?}", place(), self.view);
        Ok(())
    }
}

impl TensorTable {
    /// The entry of this name.
    pub fn get(&self, name: &str) -> Result<&DeviceTensor> {
        self.indices.get(name).map(|&index| &self.entries[index]).ok_or_else(|| {
            error!("there is no tensor `{}` on the device", name.escape_debug())
                .with_help("a value that is fused or folded away has no entry; anchor it to keep it")
                .suggest(name, self.iter().map(|entry| &*entry.name))
        })
    }

    /// Whether it has an entry of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.indices.contains_key(name)
    }

    /// The entries. Those of values that have names come first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &DeviceTensor> {
        self.entries.iter()
    }

    /// The other entries that share an element with this one.
    pub fn aliases(&self, name: &str) -> Result<Vec<&DeviceTensor>> {
        let own = self.get(name)?;
        Ok(self.iter().filter(|other| other.name != name && own.is_alias_of(other)).collect())
    }

    /// Verifies every entry.
    pub fn verify(&self) -> Result<()> {
        self.iter().try_for_each(DeviceTensor::verify)
    }
}

impl Plan {
    /// Where each tensor is on the device.
    pub fn tensors(&self) -> TensorTable {
        let (mut entries, mut first_buffer) = (Vec::new(), 0);
        for plan in self.parts() {
            let is_used = |view: &Placement| {
                plan.buffers[view.buffer].life.is_some() || plan.results.contains(&view.buffer)
            };
            let values = plan.table.iter().filter(|(_, view)| is_used(view));
            entries.extend(values.map(|(value, view)| entry(plan, Some(value), view, first_buffer)));
            let mut seen = cranelift_entity::EntitySet::new();
            let all = plan.steps.iter().flat_map(|step| step.work.placements());
            let nameless =
                all.filter(|view| plan.buffers[view.buffer].owner.is_none() && seen.insert(view.buffer));
            entries.extend(nameless.map(|view| entry(plan, None, view, first_buffer)));
            first_buffer += plan.buffers.len();
        }
        entries.sort_by_key(|&(is_named, _)| !is_named);
        let (mut indices, mut counts) = (FxHashMap::default(), FxHashMap::<String, usize>::default());
        for (index, (_, entry)) in entries.iter_mut().enumerate() {
            let stem = entry.name.clone();
            let count = counts.entry(stem.clone()).or_insert(1);
            while indices.contains_key(&entry.name) {
                *count += 1;
                entry.name = format!("{stem}#{count}");
            }
            indices.insert(entry.name.clone(), index);
        }
        TensorTable { entries: entries.into_iter().map(|(_, entry)| entry).collect(), indices }
    }
}

/// An entry, and whether its name is that of a value.
fn entry(
    plan: &plan::Plan,
    value: Option<ValueId>,
    view: &Placement,
    first_buffer: usize,
) -> (bool, DeviceTensor) {
    let (graph, buffer) = (&plan.graph, &plan.buffers[view.buffer]);
    let residence = match buffer.home {
        Home::Arena(offset) => Residence::Arena(offset),
        Home::Output(_) => Residence::Output,
        Home::Constant(_) => Residence::Constant,
        _ if buffer.owner.is_some_and(|owner| graph[owner].kind == ValueKind::Variable) => {
            Residence::Variable
        }
        Home::Input(_) | Home::State(_) => Residence::Input,
    };
    let own_name = value.and_then(|value| graph[value].name.as_deref().map(str::to_owned));
    let stand_in = || match (value.and_then(|value| graph.producer_of(value)), residence) {
        (Some(producer), _) => Region::of(&graph[producer]).name(),
        (None, Residence::Arena(_)) => "scratch".to_owned(),
        (None, _) => format!("{residence:?}").to_lowercase(),
    };
    let stored = value.and_then(|value| plan.table.stored(value).ok()).unwrap_or(view);
    let is_named = own_name.is_some();
    let entry = DeviceTensor {
        name: own_name.unwrap_or_else(stand_in),
        info: value.map(|value| graph.info_of(value).clone()),
        dtype: view.dtype,
        buffer: first_buffer + view.buffer.as_u32() as usize,
        residence,
        device: plan.device_of(buffer),
        tile_set: plan.tiles_of(view.buffer),
        stored: Layout::clone(&stored.layout),
        view_changers: value.map_or_else(Vec::new, |value| plan.table.view_changers(value).to_vec()),
        view: Layout::clone(&view.layout),
    };
    (is_named, entry)
}
