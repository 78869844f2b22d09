//! Gives every value a buffer, and turns each node into steps.
//!
//! A node is one step, or none if it is a view that aliases. Copies are added around it where its operands are
//! not as its kernel needs them.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use smallvec::SmallVec;

use super::aliases::Aliases;
use super::states::split_outputs;
use super::{
    Buffer, BufferId, Cache, Home, Placement, Plan, PlanOptions, Step, TensorTable, ViewChanger, Work,
};
use crate::ir::{Form, Graph, NodeId, Slot, ValueId};
use crate::replica::Collective;
use crate::sizes::TrackedLayout;
use crate::system::{Append, Region, Stored};
use crate::tensor::{DataType, Layout};
use crate::{Context, Result, error};

struct Lister<'a> {
    graph: &'a Graph,
    aliases: &'a Aliases,
    threads: usize,
    buffers: PrimaryMap<BufferId, Buffer>,
    table: TensorTable,
    steps: Vec<Step>,
    fresh_outputs: Vec<ValueId>,
}

/// The plan, but for its arena offsets.
pub(super) fn list(
    graph: Graph,
    order: &[NodeId],
    aliases: &Aliases,
    options: PlanOptions<'_>,
) -> Result<Plan> {
    let PlanOptions { threads, states, .. } = options;
    let (buffers, table, steps, fresh_outputs) =
        (PrimaryMap::new(), TensorTable::default(), Vec::with_capacity(order.len()), Vec::new());
    let mut lister = Lister { graph: &graph, aliases, threads, buffers, table, steps, fresh_outputs };
    for (index, &input) in graph.inputs.iter().enumerate() {
        lister.own(
            input,
            if states.binary_search(&index).is_ok() { Home::State(index) } else { Home::Input(index) },
        )?;
    }
    for (id, value) in graph.values.iter().filter(|(_, value)| value.is_used()) {
        if let Some(tensor) = value.constant() {
            lister.own(id, Home::Constant(tensor.clone()))?;
        }
    }
    for &id in order {
        let listed =
            if graph[id].definition().form == Form::View { lister.view(id) } else { lister.kernel(id) };
        listed.at(|| graph[id].describe())?;
    }
    let mut returned = SecondaryMap::<ValueId, Option<BufferId>>::new();
    let mut results = Vec::new();
    let (outputs, updates) = split_outputs(&graph, states);
    for &output in outputs {
        let buffer = match returned[output] {
            Some(buffer) => buffer,
            None => lister.result(output)?,
        };
        returned[output] = Some(buffer);
        results.push(buffer);
    }
    lister.write_back(&updates)?;
    let caches = lister.caches()?;
    let Lister { mut buffers, table, steps, fresh_outputs, .. } = lister;
    for (index, step) in steps.iter().enumerate() {
        step.work
            .placements()
            .for_each(|placement| buffers[placement.buffer].life.get_or_insert((index, index)).1 = index);
    }
    Ok(Plan {
        graph,
        buffers,
        table,
        steps,
        fresh_outputs,
        caches,
        states: states.to_vec(),
        io_streams: options.io_streams.to_vec(),
        results,
        arena_bytes: 0,
        device_arenas: Vec::new(),
        io_bytes: 0,
        floor_bytes: 0,
        refusals: Vec::new(),
    })
}

impl Lister<'_> {
    /// A new buffer, which a contiguous layout fills.
    fn buffer(
        &mut self,
        dtype: DataType,
        layout: TrackedLayout,
        home: Home,
        owner: Option<ValueId>,
    ) -> Placement {
        // Strings and sequences have no size here: they only pass through, from an input to an output.
        let size = layout.count().times(dtype.size().unwrap_or(0).into());
        let buffer =
            self.buffers.push(Buffer { home, bytes: size.present() as usize, size, owner, life: None });
        Placement { buffer, dtype, layout }
    }

    fn buffer_like(&mut self, value: ValueId, home: Home, owner: Option<ValueId>) -> Placement {
        self.buffer(self.graph.info_of(value).dtype(), self.graph.contiguous_layout(value), home, owner)
    }

    fn own(&mut self, value: ValueId, home: Home) -> Result<()> {
        let placement = self.buffer_like(value, home, Some(value));
        self.enter(value, placement)
    }

    fn enter(&mut self, value: ValueId, placement: Placement) -> Result<()> {
        if let Some(whole) = self.graph.info_of(value).meta_shape().filter(|_| placement.layout.rank() == 1) {
            self.table.set_view_changers(value, vec![ViewChanger::Shard { whole: whole.to_vec() }])?;
        }
        self.table.insert(self.graph, value, placement)
    }

    /// If a value is the result of an all-gather, the elements that the device receives: every member's whole piece.
    fn gathered_len(&self, output: ValueId) -> Option<usize> {
        let (id, info) = (self.graph.producer_of(output)?, self.graph.info_of(output));
        let is_plain = self.graph[id].outputs.len() == 1 && info.meta_shape().is_none();
        let [Collective::AllGather { group, bytes }] = self.graph.collectives_of(id)[..] else { return None };
        let (members, piece) = (group.size()?.max(1), bytes / info.dtype().size()?);
        let is_whole =
            is_plain && self.graph[output].varying.is_none() && info.len().div_ceil(members) == piece;
        is_whole.then_some(members * piece)
    }

    fn temporary(&mut self, like: &Placement) -> Placement {
        self.buffer(like.dtype, TrackedLayout::contiguous(&like.layout.axes()), Home::Arena(0), None)
    }

    fn copy(&mut self, node: Option<NodeId>, value: ValueId, from: Placement, to: Placement) {
        if !from.layout.is_empty() {
            self.steps.push(Step { node, work: Work::Copy { from, to }, copied: Some(value) });
        }
    }

    /// A contiguous copy that lasts for one node.
    fn staged(&mut self, node: NodeId, value: ValueId, from: Placement) -> Placement {
        let to = self.temporary(&from);
        self.copy(Some(node), value, from, to.clone());
        to
    }

    /// Enters a node's output in the table.
    fn place(&mut self, output: ValueId) -> Result<Placement> {
        let within = |base: &Placement, layout: &TrackedLayout| Placement {
            layout: layout.moved(base.layout.start()),
            ..*base
        };
        let (graph, info) = (self.graph, self.graph.info_of(output));
        match (self.aliases.view(output), self.aliases.overwrites[output], self.gathered_len(output)) {
            (Some((owner, layout)), ..) => self.enter(output, within(self.table.get(owner)?, layout))?,
            (_, Some(input), _) => {
                let under = self.table.get(input)?;
                let placement = within(under, &graph.contiguous_layout(output));
                if placement == *under && info == graph.info_of(input) {
                    self.table.insert_aliased(graph, output, input)?;
                } else {
                    self.enter(output, placement)?;
                }
            }
            (.., Some(len)) => {
                let stored = self.buffer(
                    info.dtype(),
                    Layout::contiguous(&[len]).into(),
                    Home::Arena(0),
                    Some(output),
                );
                self.table.set_view_changers(
                    output,
                    vec![ViewChanger::Gathered { whole: info.shape().to_vec() }],
                )?;
                self.table.insert(graph, output, stored)?;
            }
            _ => self.own(output, Home::Arena(0))?,
        }
        self.table.get(output).cloned()
    }

    fn view(&mut self, id: NodeId) -> Result<()> {
        let node = &self.graph[id];
        let mut source = None;
        for (index, output) in
            node.outputs.iter().enumerate().filter_map(|(index, output)| Some((index, (*output)?)))
        {
            let to = self.place(output)?;
            if self.aliases.view(output).is_none() {
                let (input, layouts) = match &mut source {
                    Some(source) => source,
                    empty => empty.insert(self.view_source(id)?),
                };
                self.copy(
                    Some(id),
                    output,
                    Placement { layout: layouts[index].clone(), ..input.clone() },
                    to,
                );
            }
        }
        Ok(())
    }

    /// What a view that copies reads from, and its outputs' layouts there.
    fn view_source(&mut self, id: NodeId) -> Result<(Placement, SmallVec<[TrackedLayout; 1]>)> {
        let value = self.graph[id].input(0).ok_or_else(|| error!(Internal: "a view has no input"))?;
        let input = self.table.get(value)?.clone();
        if let Some(layouts) = self.graph.tracked_view_layouts(id, &input.layout) {
            return Ok((input, layouts));
        }
        let input = self.staged(id, value, input);
        let layouts = self.graph.tracked_view_layouts(id, &input.layout);
        Ok((
            input,
            layouts.ok_or_else(|| error!(Shape: "the view gave another result when it was asked again"))?,
        ))
    }

    fn kernel(&mut self, id: NodeId) -> Result<()> {
        let node = &self.graph[id];
        let region = Region::of(node);
        let outputs = node
            .outputs
            .iter()
            .map(|output| output.map(|output| self.place(output)).transpose())
            .collect::<Result<SmallVec<[_; 1]>>>()?;
        if self.graph.is_template(id) {
            return Ok(());
        }
        // The input that each output lies over, or that a kernel expects to find in it.
        let mut under = SmallVec::<[Option<usize>; 4]>::from_elem(None, outputs.len());
        for (index, output) in node.outputs.iter().enumerate() {
            let Some(output) = *output else { continue };
            under[index] = if region.chooses_overwrites() {
                let overwritten = self.aliases.overwrites[output];
                overwritten.and_then(|input| node.inputs.iter().position(|&other| other == Some(input)))
            } else {
                region.inplace().find(|(pair, _)| pair.output == index).map(|(pair, _)| pair.input)
            };
        }
        let reused: SmallVec<[_; 2]> =
            under.iter().zip(&outputs).filter_map(|(under, output)| under.and(output.as_ref())).collect();

        let mut inputs = SmallVec::new();
        for (index, input) in node.inputs.iter().enumerate() {
            let Some(input) = input.filter(|_| node.touches(index)) else {
                inputs.push(None);
                continue;
            };
            let placement = self.table.get(input)?.clone();
            let output = under
                .iter()
                .position(|&under| under == Some(index))
                .and_then(|output| outputs[output].clone());
            inputs.push(Some(match output {
                Some(output) => {
                    let is_there = placement.always_has_span_of(&output);
                    let is_unread = region.inplace().any(|(pair, is_read)| pair.input == index && !is_read);
                    if !is_there && !is_unread {
                        self.copy(Some(id), input, placement, output.clone());
                    }
                    output
                }
                None if reused.iter().any(|output| output.always_collides(&placement)) => {
                    self.staged(id, input, placement)
                }
                None if !placement.layout.is_contiguous() && !region.takes_strided(index) => {
                    self.staged(id, input, placement)
                }
                None => placement,
            }));
        }
        drop(reused);
        let mut scratch = Vec::new();
        for (info, axes) in region.scratch(self.threads) {
            info.bytes()?;
            scratch.push(self.buffer(info.dtype(), TrackedLayout::contiguous(&axes), Home::Arena(0), None));
        }
        self.steps.push(Step { node: Some(id), work: Work::Run { inputs, outputs, scratch }, copied: None });
        Ok(())
    }

    /// In the order of their inputs.
    fn caches(&self) -> Result<Vec<Cache>> {
        let mut caches = Vec::new();
        for (_, node) in self.graph.iter_nodes() {
            let (Some(&Append { axis }), Some(past), Some(present)) =
                (node.op.downcast(), node.input(0), node.output(0))
            else {
                continue;
            };
            let home = |value| self.table.get(value).map(|placement| &self.buffers[placement.buffer].home);
            let is_stored = |slot: &Slot| self.graph[slot.node].op.downcast::<Stored>().is_some();
            let readers = &self.graph[present].uses;
            match (home(past)?, home(present)?) {
                _ if !readers.iter().any(is_stored) => {}
                (&Home::Input(input), &Home::Output(output))
                    if readers.iter().all(is_stored) && self.graph.inputs[input] == past =>
                {
                    caches.push(Cache { input, output, axis });
                }
                _ => {
                    return Err(error!(Graph: "only an input can grow, and only into an output"))
                        .at(|| node.describe());
                }
            }
        }
        caches.sort_unstable_by_key(|cache| cache.input);
        Ok(caches)
    }

    /// Copies into each state its new value, unless that was computed there.
    fn write_back(&mut self, updates: &[(ValueId, ValueId)]) -> Result<()> {
        let mut copies = Vec::new();
        for &(state, value) in updates {
            let (mut from, to) = (self.table.get(value)?.clone(), self.table.get(state)?.clone());
            if from.layout.is_contiguous() && from.always_has_span_of(&to) {
                continue;
            }
            // It may lie in a state that is itself about to be written.
            if matches!(self.buffers[from.buffer].home, Home::State(_)) {
                let temporary = self.temporary(&from);
                self.copy(None, value, std::mem::replace(&mut from, temporary.clone()), temporary);
            }
            copies.push((value, from, to));
        }
        for (value, from, to) in copies {
            self.copy(None, value, from, to);
        }
        Ok(())
    }

    /// The buffer that is returned for a graph output. If the output is all of a buffer of the arena, that
    /// buffer moves out to be it, and nothing is copied.
    fn result(&mut self, output: ValueId) -> Result<BufferId> {
        let placement = self.table.get(output)?.clone();
        let (buffer, home) = (&mut self.buffers[placement.buffer], Home::Output(self.fresh_outputs.len()));
        let bytes = placement.layout.count().times(placement.element_size().into());
        let returned = match buffer.home {
            Home::Arena(_) if placement.layout.is_contiguous() && bytes.always_equals(buffer.size) => {
                buffer.home = home;
                placement.buffer
            }
            Home::Input(_) | Home::Constant(_) if buffer.owner == Some(output) => return Ok(placement.buffer),
            _ => {
                let to = self.buffer_like(output, home, None);
                self.copy(None, output, placement, to.clone());
                to.buffer
            }
        };
        self.fresh_outputs.push(output);
        Ok(returned)
    }
}
