//! Puts the nodes of a region in stages. Each value that one stage hands to another gets a slot of its own, and
//! `slots` then lets them share.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::role::{RowKernel, is_long, per_row, width};
use super::{
    CHUNK, Call, Cut, Home, Length, MOST_BANDS, Port, Read, Role, RowProgram, Shared, Slot, Source, Stage,
    Step, VAST, Work, band_count, slots,
};
use crate::ir::{Form, Graph, Node, NodeId, ReductionKind, ValueId};
use crate::sizes::{Axes, Number, Size, TrackedLayout, product};
use crate::tensor::DataType;

/// The longest chain of cheap ops that each pass over a long row computes again.
const MOST_RECOMPUTED: usize = 4;

/// A member that has no role is shared: it is the same for every row.
type Member = (NodeId, Option<Role>);

/// Where a value of the region lies. With no layout, it fills its slot.
#[derive(Clone)]
struct Located {
    slot: usize,
    layout: Option<TrackedLayout>,
}

struct Stager<'a> {
    graph: &'a Graph,
    rows: Number,
    members: &'a [Member],
    /// The region's inputs, and then its shared values.
    inputs: Vec<ValueId>,
    outputs: &'a [ValueId],
    /// For each member, the group that it runs in. That of a view is its input's.
    groups: Vec<usize>,
    /// For each member that any pass may compute again, how many ops that takes.
    recomputed: Vec<Option<usize>>,
    located: FxHashMap<ValueId, Located>,
    stages: Vec<Stage>,
    slots: Vec<Slot>,
    contiguous_inputs: Vec<usize>,
}

impl RowProgram {
    /// The program of some nodes, which are in order, and are about to become a body with these inputs and outputs.
    pub(crate) fn new(
        graph: &Graph,
        rows: Number,
        members: &[Member],
        inputs: &[ValueId],
        outputs: &[ValueId],
    ) -> Self {
        let mut stager = Stager {
            graph,
            rows,
            members,
            inputs: inputs.to_vec(),
            outputs,
            groups: Vec::new(),
            recomputed: Vec::new(),
            located: FxHashMap::default(),
            stages: Vec::new(),
            slots: Vec::new(),
            contiguous_inputs: Vec::new(),
        };
        let shared = stager.shared();
        let group_count = stager.group();
        stager.sink();
        stager.choose_recomputed();
        for group in 0..group_count {
            stager.emit(group);
        }
        stager.place_outputs();

        let Stager { stages, slots, contiguous_inputs, .. } = stager;
        let widths = || stages.iter().map(|stage| stage.width);
        let length = if widths().all(|width| Size::of(width) <= super::SHORT) {
            Length::Short
        } else if widths().all(|width| Size::of(width) <= VAST) {
            Length::Long
        } else {
            Length::Vast
        };
        let fixed_rows = (!rows.varies()).then_some(rows.present() as usize);
        let most_sets = if length == Length::Vast { 1 } else { fixed_rows.unwrap_or(usize::MAX) };
        let most_bands = match fixed_rows.filter(|_| widths().all(|width| !width.varies())) {
            Some(rows) => {
                band_count(rows, stages.iter().map(|stage| stage.width.present()).max().unwrap_or(1) as usize)
            }
            None => MOST_BANDS,
        };
        let (passes, slots) = slots::arrange(stages, slots, length);
        let mut program = Self {
            rows,
            length,
            shared,
            passes,
            slots,
            most_sets,
            most_bands,
            contiguous_inputs,
            overwrites: Vec::new(),
        };
        for (input, &read) in inputs.iter().enumerate() {
            for (output, &written) in outputs.iter().enumerate() {
                let is_alike = graph[read].dtype == graph[written].dtype
                    && graph.info_of(read).len() == graph.info_of(written).len();
                if is_alike
                    && slots::may_overwrite(&program, input, output)
                    && graph.count_of(read).always_equals(graph.count_of(written))
                {
                    program.overwrites.push((input, output));
                }
            }
        }
        program
    }
}

/// The id that a member has in the body.
fn body_id(member: usize) -> NodeId {
    NodeId::from_u32(member as u32)
}

impl<'a> Stager<'a> {
    fn node(&self, member: usize) -> &'a Node {
        &self.graph[self.members[member].0]
    }

    /// The one output of an elementwise op, or the first of another.
    fn result(&self, member: usize) -> ValueId {
        self.node(member).output(0).expect("a member has its first output")
    }

    fn member_of(&self, id: NodeId) -> Option<usize> {
        self.members.iter().position(|member| member.0 == id && member.1.is_some())
    }

    /// The member that computes a value row by row.
    fn producer(&self, value: ValueId) -> Option<usize> {
        self.member_of(self.graph.producer_of(value)?)
    }

    fn readers(&self, value: ValueId) -> impl Iterator<Item = usize> + use<'_, 'a> {
        self.graph[value].uses.iter().filter_map(|slot| self.member_of(slot.node))
    }

    fn is_elementwise(&self, member: usize) -> bool {
        matches!(self.members[member].1, Some(Role::Elementwise))
    }

    /// Whether two members can be steps of one blockwise program.
    fn are_alike(&self, one: usize, other: usize) -> bool {
        self.is_elementwise(one)
            && self.is_elementwise(other)
            && self.graph.always_have_one_shape(self.result(one), self.result(other))
    }

    fn has_count_of(&self, one: ValueId, other: ValueId) -> bool {
        // Broadcasting is all that can make them differ, and which axes are 1 holds for the whole family.
        self.graph.info_of(one).len() == self.graph.info_of(other).len()
    }

    fn input_index(&self, value: ValueId) -> usize {
        self.inputs
            .iter()
            .position(|&input| input == value)
            .expect("a value is computed here, or is an input")
    }

    fn shared(&mut self) -> Vec<Shared> {
        let mut shared = Vec::new();
        for member in (0..self.members.len()).filter(|&member| self.members[member].1.is_none()) {
            let result = self.result(member);
            shared.push(Shared {
                node: body_id(member),
                inputs: self
                    .node(member)
                    .inputs
                    .iter()
                    .map(|input| Some(self.input_index((*input)?)))
                    .collect(),
                dtype: self.graph.info_of(result).dtype(),
                axes: self.graph.axes(result),
            });
            self.inputs.push(result);
        }
        shared
    }

    /// Gives each member a group: elementwise ops of one shape, or one kernel. Returns how many there are.
    fn group(&mut self) -> usize {
        let mut founders = Vec::new();
        for member in 0..self.members.len() {
            let mut earliest = 0;
            for producer in self.node(member).input_values().filter_map(|input| self.producer(input)) {
                earliest =
                    earliest.max(self.groups[producer] + usize::from(!self.are_alike(producer, member)));
            }
            let group = match self.members[member].1 {
                None => usize::MAX,
                Some(Role::View(_)) => earliest - 1,
                _ => (earliest..founders.len())
                    .rfind(|&group| self.are_alike(founders[group], member))
                    .unwrap_or_else(|| {
                        founders.push(member);
                        founders.len() - 1
                    }),
            };
            self.groups.push(group);
        }
        founders.len()
    }

    /// Moves an elementwise op to the group that reads it, unless more values would then have to wait in slots.
    fn sink(&mut self) {
        for member in (0..self.members.len()).rev() {
            let result = self.result(member);
            let Some(first) = self.readers(result).next() else { continue };
            let is_with_first =
                |reader: usize| self.groups[reader] == self.groups[first] && self.are_alike(member, reader);
            let mut waiting: SmallVec<[_; 3]> = self.node(member).input_values().collect();
            waiting.retain(|input| self.producer(*input).is_some() && self.has_count_of(*input, result));
            waiting.dedup();
            if waiting.len() <= 1 && self.readers(result).all(is_with_first) {
                self.groups[member] = self.groups[first];
            }
        }
    }

    /// A long row's values would go through memory. Those that are cheap to get from the inputs need not.
    fn choose_recomputed(&mut self) {
        for member in 0..self.members.len() {
            let cost = self.cost_of_recomputing(member).filter(|&cost| cost <= MOST_RECOMPUTED);
            self.recomputed.push(cost);
        }
    }

    fn cost_of_recomputing(&self, member: usize) -> Option<usize> {
        let (node, result) = (self.node(member), self.result(member));
        let is_reduction = |reader: usize| matches!(&self.members[reader].1, Some(Role::Kernel(kernel)) if kernel.reduction.is_some());
        let is_needed_whole = self.outputs.contains(&result)
            || !self.readers(result).all(|reader| self.are_alike(member, reader) || is_reduction(reader));
        if !self.is_elementwise(member) || !node.definition().cheap || is_needed_whole {
            return None;
        }
        let mut cost = 1;
        for input in node.input_values().filter(|&input| self.has_count_of(input, result)) {
            if let Some(producer) = self.producer(input) {
                cost += self.recomputed[producer]?;
            }
        }
        is_long(self.graph, result, self.rows).then_some(cost)
    }

    fn emit(&mut self, group: usize) {
        let members: Vec<_> =
            (0..self.members.len()).filter(|&member| self.groups[member] == group).collect();
        let all = self.members;
        let Some(&first) = members.iter().find(|&&member| !matches!(all[member].1, Some(Role::View(_))))
        else {
            return;
        };
        match &all[first].1 {
            Some(Role::Kernel(kernel)) => self.kernel(first, kernel),
            &Some(Role::SumRows { is_mean }) => self.sum_rows(first, is_mean),
            _ => self.map(group, &members),
        }
        for member in members {
            if let Some(Role::View(layouts)) = &all[member].1 {
                self.view(member, layouts);
            }
        }
    }

    fn new_slot(&mut self, width: Number, dtype: DataType) -> usize {
        let element_size = dtype.size().unwrap_or(0);
        self.slots.push(Slot { width, element_size, home: Home::Local, is_partial: false });
        self.slots.len() - 1
    }

    fn slot_like(&mut self, value: ValueId) -> usize {
        self.new_slot(width(self.graph, value, self.rows), self.graph.info_of(value).dtype())
    }

    /// Makes the slot in which a value will lie.
    fn store(&mut self, value: ValueId) -> usize {
        let slot = self.slot_like(value);
        self.located.insert(value, Located { slot, layout: None });
        slot
    }

    /// How a blockwise program of the shape of `like` reads a value.
    fn read(&self, value: ValueId, like: ValueId) -> Read {
        let (dtype, is_plain) = (self.graph.info_of(value).dtype(), self.has_count_of(value, like));
        let Some(Located { slot, layout }) = self.located.get(&value).cloned() else {
            return Read { source: Source::Input(self.input_index(value)), dtype, is_plain, layout: None };
        };
        let layout = layout.or_else(|| (!is_plain).then(|| self.graph.contiguous_layout(value)));
        Read { source: Source::Slot(slot), dtype, is_plain: layout.is_none(), layout }
    }

    /// Adds a stage that copies a value to a new slot.
    fn copy(&mut self, value: ValueId) -> usize {
        let slot = self.slot_like(value);
        let work = Work::Map { axes: self.graph.axes(value), steps: Vec::new(), results: vec![0] };
        let reads = vec![self.read(value, value)];
        self.stages.push(Stage { work, width: self.slots[slot].width, reads, writes: vec![slot] });
        slot
    }

    /// Reads a value whose elements must follow each other.
    fn read_contiguous(&mut self, value: ValueId, may_stage: bool) -> Read {
        let read = self.read(value, value);
        if let Source::Input(input) = read.source
            && !(may_stage && self.is_strided_view(value))
        {
            self.contiguous_inputs.push(input);
            return read;
        }
        if matches!(read.source, Source::Input(_)) || !read.is_plain {
            let slot = self.copy(value);
            self.located.insert(value, Located { slot, layout: None });
        }
        self.read(value, value)
    }

    /// Whether an input is a view for which the planner would otherwise make a whole copy.
    fn is_strided_view(&self, mut value: ValueId) -> bool {
        while let Some(slot) = self.graph[value].producer
            && self.graph[slot.node].definition().form == Form::View
            && let Some(source) = self.graph[slot.node].input(0)
        {
            let whole = crate::tensor::Layout::contiguous(self.graph.info_of(source).shape());
            let layouts = self.graph.view_layouts(slot.node, &whole);
            if layouts.is_some_and(|layouts| !layouts[slot.index as usize].is_contiguous()) {
                return true;
            }
            value = source;
        }
        false
    }

    fn view(&mut self, member: usize, layouts: &[TrackedLayout]) {
        let node = self.node(member);
        let input = node.input(0).expect("a view has an input");
        let Source::Slot(slot) = self.read_contiguous(input, true).source else {
            unreachable!("a view joins a region only with its producer")
        };
        for (output, layout) in node.outputs.iter().zip(layouts) {
            let is_all = layout.is_contiguous()
                && layout.len() == self.graph.info_of(input).len()
                && layout.count().always_equals(self.graph.count_of(input));
            if let Some(output) = *output {
                self.located.insert(output, Located { slot, layout: (!is_all).then(|| layout.clone()) });
            }
        }
    }

    fn map(&mut self, group: usize, members: &[usize]) {
        let mut stored = Vec::new();
        for &member in members.iter().filter(|&&member| self.is_elementwise(member)) {
            let result = self.result(member);
            let computes_it = |reader: usize| {
                self.are_alike(member, reader)
                    && (self.groups[reader] == group || self.recomputed[member].is_some())
            };
            if self.outputs.contains(&result) || !self.readers(result).all(computes_it) {
                stored.push(member);
            }
        }
        let Some(&last) = stored.last() else { return };
        let like = self.result(last);

        // The members that the stored ones need, and that no slot holds for them.
        let mut is_computed = vec![false; self.members.len()];
        let mut read_values = Vec::new();
        for member in (0..=last).rev() {
            is_computed[member] |= stored.contains(&member);
            if !is_computed[member] {
                continue;
            }
            for input in self.node(member).input_values() {
                let is_here = |&producer: &usize| {
                    self.are_alike(producer, member)
                        && (self.groups[producer] == group || self.recomputed[producer].is_some())
                };
                match self.producer(input).filter(is_here) {
                    Some(producer) => is_computed[producer] = true,
                    None if !read_values.contains(&input) => read_values.push(input),
                    None => {}
                }
            }
        }

        let reads = read_values.iter().map(|&value| self.read(value, like)).collect();
        let mut values = read_values;
        let number = |values: &[ValueId], value: ValueId| values.iter().position(|&other| other == value);
        let mut steps = Vec::new();
        for member in (0..=last).filter(|&member| is_computed[member]) {
            let operands = self.node(member).inputs.iter().map(|input| number(&values, (*input)?)).collect();
            let result = self.result(member);
            steps.push(Step { node: body_id(member), operands, dtype: self.graph.info_of(result).dtype() });
            values.push(result);
        }
        let stored: Vec<_> = stored.into_iter().map(|member| self.result(member)).collect();
        let results = stored.iter().filter_map(|&value| number(&values, value)).collect();
        let writes = stored.iter().map(|&value| self.store(value)).collect();
        let work = Work::Map { axes: self.graph.axes(like), steps, results };
        self.stages.push(Stage { work, width: width(self.graph, like, self.rows), reads, writes });
    }

    fn sum_rows(&mut self, member: usize, is_mean: bool) {
        let input = self.node(member).input(0).expect("a reduction has an input");
        let Some(output) = self.outputs.iter().position(|&output| output == self.result(member)) else {
            return;
        };
        let reads = vec![self.read_contiguous(input, true)];
        let work = Work::SumRows { output, is_mean };
        self.stages.push(Stage {
            work,
            width: width(self.graph, input, self.rows),
            reads,
            writes: Vec::new(),
        });
    }

    fn kernel(&mut self, member: usize, kernel: &RowKernel) {
        let node = self.node(member);
        if let (Some((kind, axis)), Some(input)) = (kernel.reduction, node.input(0)) {
            let is_long = is_long(self.graph, input, self.rows);
            let is_f32 = self.graph[input].dtype == Some(DataType::F32);
            if is_f32 && !is_long && kind != ReductionKind::Associative {
                return self.reduce(member, input, kind);
            }
            if is_f32 && matches!(kind, ReductionKind::Sum | ReductionKind::Mean) {
                return self.sum_in_chunks(member, input, kind == ReductionKind::Mean);
            }
            if is_long && kind != ReductionKind::Mean {
                return self.reduce_in_chunks(member, input, axis);
            }
        }

        let definition = node.definition();
        let mut call = Call {
            node: body_id(member),
            inputs: Vec::new(),
            sinks: Vec::new(),
            output_count: node.outputs.len(),
            dims: kernel.dims.clone(),
        };
        let mut reads = Vec::new();
        let len = |value: &ValueId| self.graph.info_of(*value).len();
        let mut widest = node.output_values().max_by_key(len).unwrap_or(self.result(member));
        for (index, input) in node.inputs.iter().enumerate() {
            let is_changed = definition.inplace.iter().any(|pair| pair.input == index);
            let Some(input) = input.filter(|_| !is_changed) else {
                call.inputs.push(None);
                continue;
            };
            let (dtype, axes) = (self.graph.info_of(input).dtype(), self.graph.axes(input));
            if let Some(leading) = kernel.inputs[index] {
                let may_stage = !is_long(self.graph, input, self.rows);
                reads.push(self.read_contiguous(input, may_stage));
                call.inputs.push(Some(row_port(dtype, axes, leading)));
                if self.graph.info_of(input).len() > self.graph.info_of(widest).len() {
                    widest = input;
                }
            } else {
                let input = self.input_index(input);
                if !definition.takes_strided(index) {
                    self.contiguous_inputs.push(input);
                }
                reads.push(Read { source: Source::Input(input), dtype, is_plain: false, layout: None });
                call.inputs.push(Some(Port { dtype, axes, cut: Cut::Shared }));
            }
        }

        let mut writes = Vec::new();
        for (index, output) in node.outputs.iter().enumerate() {
            call.sinks.push(output.map(|output| {
                let changed = definition.inplace.iter().find(|pair| pair.output == index);
                let slot = match changed.and_then(|pair| node.input(pair.input)) {
                    Some(input) => self.copy(input),
                    None => self.slot_like(output),
                };
                self.located.insert(output, Located { slot, layout: None });
                writes.push(slot);
                row_port(self.graph.info_of(output).dtype(), self.graph.axes(output), kernel.sinks[index])
            }));
        }
        let signature = node.signature.as_ref().expect("a member has been inferred");
        for (index, info) in signature.scratch.iter().enumerate() {
            let axes = signature.scratch_axes(index);
            writes.push(self.new_slot(per_row(product(&axes), self.rows), info.dtype()));
            call.sinks.push(Some(row_port(info.dtype(), axes, kernel.sinks[node.outputs.len() + index])));
        }
        let width = width(self.graph, widest, self.rows);
        self.stages.push(Stage { work: Work::Call(call), width, reads, writes });
    }

    /// Makes a slot with one element for each chunk of a row of this width.
    fn partial_slot(&mut self, width: Number, dtype: DataType) -> usize {
        let slot = self.new_slot(((Size::of(width) + (CHUNK - 1)) / CHUNK).number(), dtype);
        self.slots[slot].is_partial = true;
        slot
    }

    /// A loop of our own spares a call of the kernel for every few rows.
    fn reduce(&mut self, member: usize, input: ValueId, kind: ReductionKind) {
        let width = width(self.graph, input, self.rows);
        let reads = vec![self.read_contiguous(input, true)];
        let writes = vec![self.store(self.result(member))];
        self.stages.push(Stage { work: Work::Reduce(kind), width, reads, writes });
    }

    fn sum_in_chunks(&mut self, member: usize, input: ValueId, is_mean: bool) {
        let width = width(self.graph, input, self.rows);
        let reads = vec![self.read_contiguous(input, true)];
        let writes = vec![self.store(self.result(member))];
        let sums = self.partial_slot(width, DataType::F64);
        self.stages.push(Stage { work: Work::SumChunk, width, reads, writes: vec![sums] });
        let work = Work::Merge { divisor: if is_mean { width } else { Number::fixed(1) } };
        let reads =
            vec![Read { source: Source::Slot(sums), dtype: DataType::F64, is_plain: true, layout: None }];
        self.stages.push(Stage { work, width: self.slots[sums].width, reads, writes });
    }

    /// Calls a reduction on each chunk, and then on their results. `axis` is one that it reduces.
    fn reduce_in_chunks(&mut self, member: usize, input: ValueId, axis: usize) {
        let (info, result) = (self.graph.info_of(input), self.result(member));
        let (dtype, width) = (info.dtype(), width(self.graph, input, self.rows));
        let ones = |rank: usize| Axes::from_elem(Number::fixed(1), rank);
        let sink = Port { dtype, axes: ones(self.graph.info_of(result).rank()), cut: Cut::None };
        let call = |len: Number, cut: Cut| {
            let mut axes = ones(info.rank());
            axes[axis] = len;
            Work::Call(Call {
                node: body_id(member),
                inputs: vec![Some(Port { dtype, axes, cut })],
                sinks: vec![Some(sink.clone())],
                output_count: 1,
                dims: Vec::new(),
            })
        };
        let reads = vec![self.read_contiguous(input, true)];
        let parts = self.partial_slot(width, dtype);
        self.stages.push(Stage { work: call(width, Cut::Columns(axis)), width, reads, writes: vec![parts] });
        let chunks = self.slots[parts].width;
        let reads = vec![Read { source: Source::Slot(parts), dtype, is_plain: true, layout: None }];
        let writes = vec![self.store(result)];
        self.stages.push(Stage { work: call(chunks, Cut::None), width: chunks, reads, writes });
    }

    /// Has each output computed where it belongs, or else copied there.
    fn place_outputs(&mut self) {
        for (index, output) in self.outputs.iter().enumerate() {
            // A sum over the rows lies in no slot.
            let Some(Located { mut slot, layout }) = self.located.get(output).cloned() else { continue };
            if layout.is_some() || self.slots[slot].home != Home::Local {
                slot = self.copy(*output);
            }
            self.slots[slot].home = Home::Output(index);
        }
    }
}

/// A tensor whose first `leading` axes count the rows. The last of those counts a piece's.
fn row_port(dtype: DataType, mut axes: Axes, leading: usize) -> Port {
    axes[..leading].fill(Number::fixed(1));
    Port { dtype, axes, cut: leading.checked_sub(1).map_or(Cut::None, Cut::Rows) }
}
