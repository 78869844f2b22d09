//! Which elements a node reads, writes and aliases, derived from its op's declaration.

use rustc_hash::FxHashMap;

use super::{Form, Graph, NodeId, NodeRef, PortKind, Value, ValueId, ValueRef};
use crate::tensor::{Access, Layout, Region};
use crate::{Context, Result, error};

impl<'a> NodeRef<'a> {
    fn shape_of(self, side: &str, index: usize, value: Option<ValueId>) -> Result<&'a [usize]> {
        let value = value.ok_or_else(|| error!(Graph: "it has no {side} {index}")).at(|| self)?;
        Ok(self.graph.info(self.graph.handle::<()>(value))?.shape())
    }

    fn input_shape(self, input: usize) -> Result<&'a [usize]> {
        self.shape_of("input", input, self.stored().input(input))
    }

    /// Where in an input each element of an output comes from, if the op's form says.
    fn element_map(self, input: usize, output: usize) -> Result<Option<Layout>> {
        let (node, whole) = (self.stored(), Layout::contiguous(self.input_shape(input)?));
        let shape = self.shape_of("output", output, node.output(output))?;
        for value in node.input_values() {
            self.graph.pin(value, &|| "a node's regions are read".to_owned());
        }
        Ok(match node.definition().form {
            Form::View if input == 0 => {
                self.graph.view_layouts(self.id, &whole).map(|mut layouts| layouts.swap_remove(output))
            }
            Form::Elementwise => Some(whole.broadcast_to(shape)?),
            _ => node
                .definition()
                .inplace
                .iter()
                .any(|pair| (pair.input, pair.output) == (input, output))
                .then_some(whole),
        })
    }

    /// The regions of an input that it touches.
    pub fn uses(self, input: usize) -> Result<Vec<Region>> {
        let (node, shape) = (self.stored(), self.input_shape(input)?);
        if !node.touches(input) {
            return Ok(Vec::new());
        }
        if node.definition().form != Form::View || input > 0 {
            return Ok(vec![Region::full(shape).with_access(self.access(input))]);
        }
        let mut regions = Vec::new();
        for output in (0..node.outputs.len()).filter(|&output| node.output(output).is_some()) {
            regions.extend(
                self.element_map(0, output)?
                    .map_or_else(|| Ok(vec![Region::full(shape)]), |layout| layout.regions(shape))?,
            );
        }
        Ok(with_access(Region::merge_all(&regions)?, Access::Read))
    }

    fn access(self, input: usize) -> Access {
        let node = self.stored();
        match (node.mutated_inputs().contains(&input), node.definition().input_kind(input)) {
            (true, PortKind::Overwrite) => Access::Write,
            (true, _) => Access::ReadWrite,
            (false, PortKind::Overwrite | PortKind::Meta) => Access::None,
            (false, _) => Access::Read,
        }
    }

    /// The regions of an input that it writes for certain. With access `Write`, the old contents are not read.
    pub fn modifies(self, input: usize) -> Result<Vec<Region>> {
        let shape = self.input_shape(input)?;
        Ok(Vec::from_iter(
            self.access(input).writes().then(|| Region::full(shape).with_access(self.access(input))),
        ))
    }

    /// The regions of an input whose memory an output shares for certain.
    pub fn aliases(self, input: usize, output: usize) -> Result<Vec<Region>> {
        let (node, layout) = (self.stored(), self.element_map(input, output)?);
        let is_paired = node.is_certain_view()
            || node.definition().inplace.iter().any(|pair| (pair.input, pair.output) == (input, output));
        let layout = layout.filter(|_| node.op.is_inplace() && is_paired);
        layout.map_or(Ok(Vec::new()), |layout| layout.regions(self.input_shape(input)?))
    }

    /// The regions of an output that correspond to a region of an input. Only views, elementwise ops and
    /// inplace pairs have such a correspondence; for the rest there are none.
    pub fn forward_regions(self, input: usize, output: usize, region: &Region) -> Result<Vec<Region>> {
        self.element_map(input, output)?
            .map_or(Ok(Vec::new()), |layout| layout.map_forward(self.input_shape(input)?, region))
    }

    /// The regions of an input that correspond to a region of an output.
    pub fn backward_regions(self, input: usize, output: usize, region: &Region) -> Result<Vec<Region>> {
        self.element_map(input, output)?
            .map_or(Ok(Vec::new()), |layout| layout.map_backward(self.input_shape(input)?, region))
    }
}

fn with_access(regions: Vec<Region>, access: Access) -> Vec<Region> {
    regions.into_iter().map(|region| region.with_access(access)).collect()
}

impl Graph {
    /// The value that owns the memory which `value` lies in for certain, and the layout there of everything that
    /// does; `None` where a shape is not known.
    fn alias_tree(&self, mut value: ValueId) -> (ValueId, FxHashMap<ValueId, Option<Layout>>) {
        let source = |value: ValueId| {
            self[value].producer.and_then(|slot| self[slot.node].certain_source(slot.index as usize))
        };
        while let Some(parent) = source(value) {
            value = parent;
        }
        let mut layouts = FxHashMap::default();
        let mut stack = vec![(value, self[value].info.as_ref().map(|info| Layout::contiguous(info.shape())))];
        while let Some((parent, layout)) = stack.pop() {
            for (id, node) in self[parent]
                .uses
                .iter()
                .map(|slot| (slot.node, &self[slot.node]))
                .filter(|(_, node)| node.op.is_inplace())
            {
                let views = node.is_certain_view().then(|| self.view_layouts(id, layout.as_ref()?));
                for (index, output) in node
                    .outputs
                    .iter()
                    .enumerate()
                    .filter(|&(index, _)| node.certain_source(index) == Some(parent))
                {
                    let layout = views
                        .as_ref()
                        .map_or(layout.clone(), |views| views.as_ref().map(|views| views[index].clone()));
                    stack.extend(
                        output.filter(|output| !layouts.contains_key(output)).map(|output| (output, layout)),
                    );
                }
            }
            layouts.insert(parent, layout);
        }
        (value, layouts)
    }
}

impl<'a> ValueRef<'a> {
    /// Whether a node that uses it has an output that shares its memory for certain.
    pub fn is_aliased(self) -> bool {
        let aliases = |node: &super::Node| {
            (0..node.outputs.len()).any(|output| node.certain_source(output) == Some(self.id))
        };
        self.stored().uses.iter().any(|slot| aliases(&self.graph[slot.node]))
    }

    /// Whether a node that uses it writes to it for certain.
    pub fn is_modified(self) -> bool {
        self.stored()
            .uses
            .iter()
            .any(|slot| self.graph[slot.node].mutated_inputs().contains(&(slot.index as usize)))
    }

    /// Itself, and every value that shares an element with it for certain. Two disjoint slices do not.
    pub fn aliases(self) -> Vec<Value> {
        let (_, layouts) = self.graph.alias_tree(self.id);
        let overlaps = |other: &Option<Layout>| {
            layouts[&self.id].as_ref().zip(other.as_ref()).is_none_or(|(own, other)| own.overlaps(other))
        };
        let mut aliases: Vec<_> = layouts
            .iter()
            .filter(|&(&id, layout)| id == self.id || overlaps(layout))
            .map(|(&id, _)| id)
            .collect();
        aliases.sort_unstable();
        aliases.into_iter().map(|id| self.graph.handle(id)).collect()
    }

    /// The regions of it that these nodes, run in this order, write directly or through aliases. Their access is
    /// `Write` if no old contents are read, and otherwise `ReadWrite`.
    pub fn modified_regions(self, nodes: &[NodeId]) -> Result<Vec<Region>> {
        let (root, layouts) = self.graph.alias_tree(self.id);
        let known = |value: ValueId| {
            layouts[&value]
                .as_ref()
                .ok_or_else(|| error!(Shape: "the shape of {} is not known", self.graph.describe(value)))
        };
        let (own, parent) = (known(self.id)?, self.graph.info(self.graph.handle::<()>(root))?.shape());
        let (mut read, mut written, mut reads_old) = (Vec::<Region>::new(), Vec::<Region>::new(), false);
        for &id in nodes {
            let node = self.graph.node(id)?;
            let mut inputs: Vec<_> = node
                .stored()
                .indexed_inputs()
                .filter(|(_, value)| layouts.contains_key(value) && !node.stored().is_certain_view())
                .collect();
            inputs.sort_by_key(|&(input, _)| node.access(input).writes());
            for (input, value) in inputs {
                let mut touched = Vec::new();
                for region in node.uses(input)? {
                    for in_root in known(value)?.map_backward(parent, &region)? {
                        touched.extend(own.map_forward(parent, &in_root)?);
                    }
                }
                // What has been overwritten is no longer old.
                for region in touched.iter().filter(|_| node.access(input).reads()) {
                    read.extend(region.subtract_all(&written)?);
                }
                if node.access(input).writes() {
                    reads_old |= touched.iter().any(|new| {
                        read.iter().any(|old| old.intersect(new).is_ok_and(|both| !both.is_empty()))
                    });
                    written.extend(touched);
                }
            }
        }
        Ok(with_access(
            Region::merge_all(&written)?,
            if reads_old { Access::ReadWrite } else { Access::Write },
        ))
    }
}
