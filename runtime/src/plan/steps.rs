//! Gives every value a buffer, and turns each node into steps.
//!
//! A node is one step, or none if it is a view that aliases. Copies are added around it where its operands are
//! not as its kernel needs them.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use smallvec::SmallVec;

use super::aliases::Aliases;
use super::{Buffer, BufferId, Home, Placement, Plan, Step, TensorTable, Work};
use crate::ir::{Form, Graph, Mutations, NodeId, PortKind, ValueId, scratch_infos};
use crate::system::Region;
use crate::tensor::{Layout, TensorInfo};
use crate::{Context, Result, ensure, error};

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
    mutations: &Mutations,
    threads: usize,
) -> Result<Plan> {
    let (buffers, table, steps, fresh_outputs) =
        (PrimaryMap::new(), TensorTable::default(), Vec::with_capacity(order.len()), Vec::new());
    let mut lister = Lister { graph: &graph, aliases, threads, buffers, table, steps, fresh_outputs };
    for (index, &input) in graph.inputs.iter().enumerate() {
        lister
            .own(input, if mutations.is_volatile(input) { Home::State(index) } else { Home::Input(index) })?;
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
    for &output in graph.output_ids() {
        let buffer = match returned[output] {
            Some(buffer) => buffer,
            None => lister.result(output)?,
        };
        returned[output] = Some(buffer);
        results.push(buffer);
    }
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
        results,
        arena_bytes: 0,
        device_arenas: Vec::new(),
        io_bytes: 0,
        floor_bytes: 0,
        refusals: Vec::new(),
    })
}

impl Lister<'_> {
    fn buffer(&mut self, info: &TensorInfo, home: Home, owner: Option<ValueId>) -> Placement {
        // Strings and sequences have no size here: they only pass through, from an input to an output.
        let buffer = self.buffers.push(Buffer { home, bytes: info.bytes().unwrap_or(0), owner, life: None });
        Placement::whole(buffer, info)
    }

    fn own(&mut self, value: ValueId, home: Home) -> Result<()> {
        let placement = self.buffer(self.graph.info_of(value), home, Some(value));
        self.table.insert(self.graph, value, placement)
    }

    fn temporary(&mut self, like: &Placement) -> Placement {
        self.buffer(&TensorInfo::new(like.dtype, like.layout.shape()), Home::Arena(0), None)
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
        let info = self.graph.info_of(output);
        let within = |base: &Placement, layout: &Layout| Placement {
            layout: layout.shifted(base.layout.span().start as isize),
            ..base.clone()
        };
        let placement = match (self.aliases.view(output), self.aliases.overwrites[output]) {
            (Some((owner, layout)), _) => within(self.table.get(owner)?, layout),
            (_, Some(input)) => within(self.table.get(input)?, &Layout::contiguous(info.shape())),
            _ => self.buffer(info, Home::Arena(0), Some(output)),
        };
        self.table.insert(self.graph, output, placement.clone())?;
        Ok(placement)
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
    fn view_source(&mut self, id: NodeId) -> Result<(Placement, crate::ir::Layouts)> {
        let value = self.graph[id].input(0).ok_or_else(|| error!(Internal: "a view has no input"))?;
        let input = self.table.get(value)?.clone();
        if let Some(layouts) = self.graph.view_layouts(id, &input.layout) {
            return Ok((input, layouts));
        }
        let input = self.staged(id, value, input);
        let layouts = self.graph.view_layouts(id, &input.layout);
        Ok((
            input,
            layouts.ok_or_else(|| error!(Shape: "the view gave another result when it was asked again"))?,
        ))
    }

    fn kernel(&mut self, id: NodeId) -> Result<()> {
        let node = &self.graph[id];
        let region = Region::of(node);
        let mut outputs = node
            .outputs
            .iter()
            .map(|output| output.map(|output| self.place(output)).transpose())
            .collect::<Result<SmallVec<[_; 1]>>>()?;
        if self.graph.is_template(id) {
            return Ok(());
        }
        // The input that each output lies over, or that a kernel expects to find in it.
        let mut under = SmallVec::<[Option<usize>; 4]>::from_elem(None, outputs.len());
        let mut write_backs = Vec::new();
        for (index, output) in outputs.iter_mut().enumerate() {
            let Some((value, placement)) = node.output(index).zip(output.as_mut()) else { continue };
            let declared =
                node.definition().inplace.iter().find(|pair| pair.output == index).map(|pair| pair.input);
            under[index] = match self.aliases.overwrites[value] {
                Some(input) if region.is_elementwise() => {
                    node.inputs.iter().position(|&other| other == Some(input))
                }
                _ if region.is_elementwise() => {
                    declared.filter(|_| node.op.is_inplace() && placement.layout.is_contiguous())
                }
                _ => declared,
            };
            if !placement.layout.is_contiguous() {
                let temporary = self.temporary(placement);
                write_backs.push((value, temporary.clone(), std::mem::replace(placement, temporary)));
            }
        }
        let reused: SmallVec<[_; 2]> =
            under.iter().zip(&outputs).filter_map(|(under, output)| under.and(output.as_ref())).collect();
        let distinct = reused
            .iter()
            .enumerate()
            .all(|(index, one)| reused[..index].iter().all(|other| !one.collides(other)));
        ensure!(distinct, Graph: "two of the inputs that it changes share memory");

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
                    let is_there = (placement.buffer, placement.span()) == (output.buffer, output.span());
                    if !is_there && node.definition().input_kind(index) != PortKind::Overwrite {
                        self.copy(Some(id), input, placement, output.clone());
                    }
                    output
                }
                None if reused.iter().any(|output| output.collides(&placement)) => {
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
        if let Some((kernel, signature)) =
            region.kernel().and_then(|kernel| Some((kernel, kernel.signature.as_ref()?)))
        {
            for info in scratch_infos(&kernel.op, signature, self.threads) {
                info.bytes()?;
                scratch.push(self.buffer(&info, Home::Arena(0), None));
            }
        }
        self.steps.push(Step { node: Some(id), work: Work::Run { inputs, outputs, scratch }, copied: None });
        write_backs.into_iter().for_each(|(value, from, to)| self.copy(Some(id), value, from, to));
        Ok(())
    }

    /// The buffer that is returned for a graph output. If the output is all of a buffer of the arena, that
    /// buffer moves out to be it, and nothing is copied.
    fn result(&mut self, output: ValueId) -> Result<BufferId> {
        let placement = self.table.get(output)?.clone();
        let (buffer, home) = (&mut self.buffers[placement.buffer], Home::Output(self.fresh_outputs.len()));
        let returned = match buffer.home {
            Home::Arena(_) if placement.layout.is_contiguous() && placement.span() == (0..buffer.bytes) => {
                buffer.home = home;
                placement.buffer
            }
            Home::Input(_) | Home::Constant(_) if buffer.owner == Some(output) => return Ok(placement.buffer),
            _ => {
                let to = self.buffer(self.graph.info_of(output), home, None);
                self.copy(None, output, placement, to.clone());
                to.buffer
            }
        };
        self.fresh_outputs.push(output);
        Ok(returned)
    }
}
