//! Compiles a recipe into stages, each of which runs over only the axes along which its values vary.

use std::collections::HashMap;

use opweave::ir::{ElementMap, NodeRef};
use opweave::kernel::product::{CodeFormat, Packing};
use opweave::prelude::*;

use super::{Axes, FromCodes, MOST_AXES, Pick, zero_of_levels};

pub(super) struct Program {
    pub rank: usize,
    pub operands: Vec<Slot>,
    /// The operands, and then the values that are computed or constant.
    pub slots: Vec<Slot>,
    pub constants: Vec<(usize, Tensor)>,
    pub stages: Vec<Stage>,
    pub result: Outcome,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub dtype: DataType,
    pub size: usize,
    pub axes: Axes,
    pub is_table: bool,
}

pub(super) enum Stage {
    Map { map: Box<ElementMap>, inputs: Vec<usize>, outputs: Vec<usize> },
    Pick { table: usize, indices: usize, output: usize },
}

/// The slots that hold the weight.
pub(super) enum Outcome {
    Values(usize),
    Codes(Box<CodeSlots>),
}

pub(super) struct CodeSlots {
    pub format: CodeFormat,
    /// Of bytes, or of 32-bit words.
    pub bytes: usize,
    /// The axes that count the fields of one of those.
    pub fields: Axes,
    pub scales: usize,
    pub shifts: Option<usize>,
    pub adds: bool,
}

/// Nodes that run together: those with the same axes, which wait for equally many other stages.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    depth: usize,
    axes: Axes,
    /// A look-up is a stage of its own.
    pick: Option<usize>,
}

struct Compiler<'a> {
    graph: &'a Graph,
    program: Program,
    slots: HashMap<Value, usize>,
}

impl Program {
    pub(super) fn new(graph: &Graph) -> Result<Self> {
        let &[output] = &graph.outputs()[..] else { bail!(Graph: "a recipe has one output") };
        let rank = graph.rank(output)?;
        ensure!(rank <= MOST_AXES && graph.dtype(output)? == DataType::F32, Type: "a recipe makes `f32`s, on up to {MOST_AXES} axes");
        let (operands, slots, constants, stages) = Default::default();
        let program = Self { rank, operands, slots, constants, stages, result: Outcome::Values(0) };
        let mut compiler = Compiler { graph, program, slots: HashMap::new() };
        for input in graph.inputs() {
            compiler.slot(input)?;
        }
        compiler.program.operands = compiler.program.slots.clone();

        let tail = graph.writer(output).and_then(|node| Some((node, node.op().downcast::<FromCodes>()?)));
        let results: Vec<_> =
            tail.map_or(vec![output], |(node, _)| node.inputs().into_iter().flatten().collect());
        let nodes = graph.nodes().filter(|node| tail.is_none_or(|(tail, _)| tail.id() != node.id()));
        compiler.add_stages(&nodes.collect::<Vec<_>>(), &results)?;
        let slots = results.iter().map(|&result| compiler.plain_slot(result)).collect::<Result<Vec<_>>>()?;
        let mut program = compiler.program;
        program.result = match tail {
            None => Outcome::Values(slots[0]),
            Some((_, op)) => Outcome::Codes(Box::new(CodeSlots {
                format: CodeFormat::new(
                    Packing { bits: op.bits, run: op.run, high_first: op.high_first },
                    &op.levels,
                )?,
                bytes: slots[0],
                fields: program.slots[slots[1]].axes,
                scales: slots[2],
                shifts: slots.get(3).copied(),
                adds: op.adds,
            })),
        };
        Ok(program)
    }

    /// Whether an axis counts the fields of a byte.
    pub(super) fn counts_fields(&self, axis: usize) -> bool {
        matches!(&self.result, Outcome::Codes(slots) if slots.fields >> axis & 1 == 1)
    }

    /// Checks that a weight of this shape has its codes packed as its format says: along its lines, or in words that run
    /// across them.
    pub(super) fn check_fields(&self, shape: &[usize], line_axes: usize) -> Result<()> {
        let Outcome::Codes(slots) = &self.result else { return Ok(()) };
        let (packing, axes) =
            (slots.format.packing(), || (0..self.rank).filter(|&axis| self.counts_fields(axis)));
        let Slot { size, axes: own, .. } = self.slots[slots.bytes];
        let is_whole = axes().map(|axis| shape[axis]).product::<usize>() == packing.fields() * size
            && own & slots.fields == 0
            && (size == 1 || packing == Packing::low_first(packing.bits));
        let run = axes().next_back().map_or(1, |last| shape[last + 1..].iter().product());
        let is_along = axes().all(|axis| axis >= line_axes) && run == packing.run;
        let mut lists = [Some(slots.scales), slots.shifts].into_iter().flatten();
        let is_across = size == size_of::<u32>()
            && line_axes > 1
            && slots.fields == 1 << (line_axes - 1)
            && lists.all(|list| self.slots[list].axes & slots.fields == 0)
            && zero_of_levels(slots.format.levels()).is_some();
        ensure!(is_whole && (is_along || is_across), Shape: "a weight of shape {shape:?} cannot be packed as {packing:?}");
        Ok(())
    }

    /// Whether a slot is computed for each box.
    pub(super) fn is_computed(&self, slot: usize) -> bool {
        slot >= self.operands.len() && self.constants.iter().all(|&(constant, _)| constant != slot)
    }
}

impl Compiler<'_> {
    fn axes(&self, value: Value) -> Result<Axes> {
        let (shape, rank) = (self.graph.info(value)?.shape(), self.program.rank);
        ensure!(shape.is_empty() || shape.len() >= rank, Shape: "every value of a recipe has all its axes");
        Ok(shape
            .iter()
            .take(rank)
            .enumerate()
            .fold(0, |axes, (axis, &len)| axes | Axes::from(len > 1) << axis))
    }

    fn slot(&mut self, value: Value) -> Result<usize> {
        if let Some(&slot) = self.slots.get(&value) {
            return Ok(slot);
        }
        let (info, slot) = (self.graph.info(value)?, self.program.slots.len());
        let Some(size) = info.dtype().size() else { bail!(Type: "a recipe cannot hold {}", info.dtype()) };
        if let Ok(constant) = self.graph.constant_of(value) {
            ensure!(constant.len() == 1, Shape: "a recipe's constants are scalars");
            self.program.constants.push((slot, constant.clone()));
        }
        let is_table = info.rank() > self.program.rank;
        self.program.slots.push(Slot { dtype: info.dtype(), size, axes: self.axes(value)?, is_table });
        self.slots.insert(value, slot);
        Ok(slot)
    }

    fn plain_slot(&mut self, value: Value) -> Result<usize> {
        let slot = self.slot(value)?;
        ensure!(!self.program.slots[slot].is_table, Shape: "a recipe can only pick from a table");
        Ok(slot)
    }

    /// The nodes are in order.
    fn add_stages(&mut self, nodes: &[NodeRef<'_>], results: &[Value]) -> Result<()> {
        let mut turns = HashMap::<Value, Turn>::new();
        let mut members = Vec::new();
        for (index, &node) in nodes.iter().enumerate() {
            let Some(output) = node.output(0) else { continue };
            let (axes, pick) = (self.axes(output)?, node.op().downcast::<Pick>().map(|_| index));
            let after =
                |earlier: &Turn| earlier.depth + usize::from((earlier.axes, earlier.pick) != (axes, pick));
            let depth =
                node.inputs().into_iter().flatten().filter_map(|input| turns.get(&input)).map(after).max();
            let turn = Turn { depth: depth.unwrap_or(0), axes, pick };
            turns.insert(output, turn);
            members.push((turn, node, output));
        }
        members.sort_by_key(|&(turn, ..)| turn);

        for stage in members.chunk_by(|one, other| one.0 == other.0) {
            let (turn, node, output) = stage[0];
            if let (Some(_), Some(table), Some(indices)) = (turn.pick, node.input(0), node.input(1)) {
                let (table, indices, output) =
                    (self.slot(table)?, self.plain_slot(indices)?, self.plain_slot(output)?);
                let is_operand = self.program.operands.get(table).is_some_and(|table| table.is_table);
                ensure!(is_operand, Graph: "a recipe's tables are among its operands");
                self.program.stages.push(Stage::Pick { table, indices, output });
                continue;
            }
            let mut inputs = Vec::new();
            for input in stage.iter().flat_map(|(_, node, _)| node.inputs()).flatten() {
                if turns.get(&input) != Some(&turn)
                    && self.graph.constant_of(input).is_err()
                    && !inputs.contains(&input)
                {
                    inputs.push(input);
                }
            }
            let is_read_outside = |&value: &Value| {
                let mut readers = self.graph.readers(value).filter_map(|reader| reader.output(0));
                results.contains(&value) || readers.any(|read| turns.get(&read) != Some(&turn))
            };
            let outputs: Vec<_> = stage.iter().map(|&(.., output)| output).filter(is_read_outside).collect();
            ensure!(!outputs.is_empty(), Graph: "a recipe computes something that it does not use");
            let map = Box::new(ElementMap::new(self.graph, &inputs, &outputs)?);
            let [inputs, outputs] = [inputs, outputs]
                .map(|values| values.into_iter().map(|value| self.plain_slot(value)).collect::<Result<_>>());
            self.program.stages.push(Stage::Map { map, inputs: inputs?, outputs: outputs? });
        }
        Ok(())
    }
}
