//! Lets a kernel run a graph of elementwise ops on its own tiles, as attention does on its scores.

use bytemuck::{cast_slice, cast_slice_mut};
use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::run::with_registers;
use super::{BLOCK, Blockwise, Builder, Operand, copy_rows};
use crate::ir::{Form, Graph, Node, Subgraph, ValueId, composite};
use crate::kernel::{Any, Strided};
use crate::tensor::{DataType, Layout, Tensor};
use crate::{Context, Result, bail, ensure, error};

/// A graph of elementwise ops, ready for a kernel to apply to tiles of a tensor that it never holds whole.
///
/// The graph is written on scalars, and is usually an attribute of the kernel. Its first inputs are the kernel's own
/// tiles of `f32`. Each of the others is a tensor that broadcasts to the whole shape, of which the map reads the
/// tile's part. Its outputs are `f32` too.
pub struct TileMap<'a> {
    compiled: &'a TileProgram,
    tiles: usize,
    operands: &'a [Strided<'a, Any>],
}

/// The program of a graph, which the graph keeps.
pub(in crate::ir) struct TileProgram {
    program: Blockwise,
    /// The program's last inputs.
    constants: Vec<Tensor>,
}

/// An operand's part of a tile.
struct Broadcast<'a> {
    bytes: &'a [u8],
    element_size: usize,
    offset: usize,
    /// From row to row, and from column to column. Zero repeats.
    strides: [isize; 2],
}

impl<'a> TileMap<'a> {
    /// The most columns in a tile.
    pub const MOST_COLUMNS: usize = BLOCK;

    /// Prepares a graph whose first `tiles` inputs are tiles of a tensor of this `shape`, and whose others are
    /// `operands`. It is an error if they do not fit the graph, or [`accepts`](Self::accepts) refuses that.
    pub fn new(
        graph: &'a Subgraph,
        shape: &[usize],
        tiles: usize,
        operands: &'a [Strided<'a, Any>],
    ) -> Result<Self> {
        ensure!(shape.len() >= 2, Shape: "tiles are cut from the last two axes, which {shape:?} does not have");
        let given = (0..tiles).map(|_| DataType::F32).chain(operands.iter().map(Strided::dtype));
        let declared = graph.graph().inputs.iter().map(|&input| graph.graph()[input].dtype);
        ensure!(tiles > 0 && declared.eq(given.map(Some)), Type: "the inputs of {graph:?} are not the tiles and the operands");
        for operand in operands {
            operand.layout().broadcast_to(shape)?;
        }
        Ok(Self { compiled: compiled(graph)?, tiles, operands })
    }

    /// Whether a graph is made of elementwise ops on scalars, once its composites are opened, from a first input of
    /// `f32` to outputs of `f32`.
    pub fn accepts(graph: &Subgraph) -> bool {
        compiled(graph).is_ok()
    }

    /// Runs the graph on the tile that has its first element at the index `corner`, and rows of `cols` elements that
    /// follow each other. `tile` is the first input, and gets the first output. `others` are the other tiles, and
    /// `results` get the other outputs.
    ///
    /// # Panics
    /// If the tile has no columns or too many, lies outside the shape, or is longer than one of the other slices.
    pub fn apply(
        &self,
        corner: &[usize],
        cols: usize,
        tile: &mut [f32],
        others: &[&[f32]],
        results: &mut [&mut [f32]],
    ) {
        assert!((1..=BLOCK).contains(&cols), "a tile has from 1 to {BLOCK} columns, not {cols}");
        assert_eq!(1 + others.len(), self.tiles, "every tile must be given");
        let block = (BLOCK / cols * cols).min(tile.len());
        if block == 0 {
            return;
        }
        let TileProgram { program, constants } = self.compiled;
        let mut operands = SmallVec::<[_; 12]>::new();
        operands.extend(self.operands.iter().map(|operand| Broadcast::at(operand, corner)));
        for bytes in constants.iter().map(Tensor::bytes) {
            operands.push(Broadcast { bytes, element_size: bytes.len(), offset: 0, strides: [0, 0] });
        }
        // The extra line keeps blocks from lying a multiple of 4 KiB apart.
        let room = |operand: &Broadcast<'_>| (block * operand.element_size).next_multiple_of(64) + 64;
        let block_bytes: usize = operands.iter().map(room).sum();

        with_registers(block_bytes + program.register_bytes, |memory| {
            let (blocks, registers) = memory.split_at_mut(block_bytes);
            for (number, part) in tile.chunks_mut(block).enumerate() {
                let (first, len) = (number * block, part.len());
                let mut inputs = SmallVec::<[&[u8]; 12]>::new();
                inputs.push(&[]);
                inputs.extend(others.iter().map(|other| cast_slice(&other[first..first + len])));
                let mut free = &mut *blocks;
                for operand in &operands {
                    let own = free.split_off_mut(..room(operand)).unwrap_or_default();
                    let own = &mut own[..len * operand.element_size];
                    operand.load(first / cols, cols, own);
                    inputs.push(own);
                }
                let mut outputs = SmallVec::<[&mut [u8]; 4]>::new();
                outputs.push(cast_slice_mut(part));
                outputs
                    .extend(results.iter_mut().map(|result| cast_slice_mut(&mut result[first..first + len])));
                program.run_once(len, &inputs, &mut outputs, registers);
            }
        });
    }
}

impl<'a> Broadcast<'a> {
    fn at(operand: &Strided<'a, Any>, corner: &[usize]) -> Self {
        let layout = operand.layout();
        let axes = layout.shape().iter().zip(layout.strides()).rev();
        let mut strides = axes.map(|(&len, &stride)| if len > 1 { stride } else { 0 });
        let distance =
            strides.clone().zip(corner.iter().rev()).map(|(stride, &index)| stride * index as isize);
        let offset = layout.offset().wrapping_add_signed(distance.sum());
        let across = strides.next().unwrap_or(0);
        let down = strides.next().unwrap_or(0);
        Self {
            bytes: operand.bytes(),
            element_size: operand.dtype().size().unwrap_or(0),
            offset,
            strides: [down, across],
        }
    }

    /// Fills a block that starts at row `row` of the tile. It holds the block before, if there was one.
    fn load(&self, row: usize, cols: usize, block: &mut [u8]) {
        let [down, across] = self.strides;
        if row > 0 && down == 0 {
            return;
        }
        let offset = self.offset.wrapping_add_signed(row as isize * down);
        let cols = if down == 0 && across == 0 { usize::MAX } else { cols };
        copy_rows(block, self.bytes, offset, cols, [down, across], self.element_size);
    }
}

fn compiled(graph: &Subgraph) -> Result<&TileProgram> {
    let kept = graph.tile_program();
    if let Some(program) = kept.get() {
        return Ok(program);
    }
    let program = Box::new(compile(graph)?);
    Ok(kept.get_or_init(|| program))
}

fn compile(body: &Subgraph) -> Result<TileProgram> {
    let graph = body.graph();
    let mut compiler = Compiler { builder: Builder::new(&[BLOCK]), constants: Vec::new() };
    let mut operands = Operands::new();
    for (index, &input) in graph.inputs.iter().enumerate() {
        let dtype = scalar_type(graph, input)?;
        ensure!(index > 0 || dtype == DataType::F32, Type: "the first input of {body:?} must be `f32`");
        let operand =
            if index == 0 { compiler.builder.input_under(dtype, 0) } else { compiler.input(dtype)? };
        operands[input] = Some(operand);
    }
    for &output in graph.output_ids() {
        ensure!(scalar_type(graph, output)? == DataType::F32, Type: "the outputs of {body:?} must be `f32`");
    }
    let outputs = compiler.add_graph(body, operands, 0)?;
    ensure!(!graph.inputs.is_empty() && !outputs.is_empty(), Graph: "{body:?} needs an input and an output");
    Ok(TileProgram { program: compiler.builder.finish(&outputs), constants: compiler.constants })
}

fn scalar_type(graph: &Graph, value: ValueId) -> Result<DataType> {
    let info = graph[value].info.as_ref().filter(|info| info.len() == 1 && info.dtype().size().is_some());
    info.map(|info| info.dtype()).ok_or_else(|| error!(Shape: "{} is not a scalar", graph.describe(value)))
}

type Operands = SecondaryMap<ValueId, Option<Operand>>;

struct Compiler {
    builder: Builder,
    constants: Vec<Tensor>,
}

impl Compiler {
    fn input(&mut self, dtype: DataType) -> Result<Operand> {
        self.builder.input(dtype, &Layout::contiguous(&[BLOCK]))
    }

    fn operand(&mut self, graph: &Graph, value: ValueId, operands: &mut Operands) -> Result<Operand> {
        if let Some(operand) = operands[value] {
            return Ok(operand);
        }
        let Some(tensor) = graph[value].constant() else {
            bail!(Graph: "{} is neither an input nor a constant", graph.describe(value))
        };
        let operand = self.input(scalar_type(graph, value)?)?;
        self.constants.push(tensor.in_memory()?);
        operands[value] = Some(operand);
        Ok(operand)
    }

    /// Adds the nodes of a graph, given its inputs, and returns its outputs.
    fn add_graph(&mut self, body: &Subgraph, mut operands: Operands, depth: u32) -> Result<Vec<Operand>> {
        let graph = body.graph();
        for node in body.order().iter().map(|&id| &graph[id]) {
            let results = self.add_node(graph, node, &mut operands, depth).at(|| node.describe())?;
            for (output, result) in node.output_values().zip(results) {
                scalar_type(graph, output)?;
                operands[output] = Some(result);
            }
        }
        graph.output_ids().iter().map(|&output| self.operand(graph, output, &mut operands)).collect()
    }

    fn add_node(
        &mut self,
        graph: &Graph,
        node: &Node,
        operands: &mut Operands,
        depth: u32,
    ) -> Result<SmallVec<[Operand; 1]>> {
        let is_plain = node.effects.is_pure() && !node.op.is_inplace();
        let (Some(signature), Some(output), true) = (&node.signature, node.output(0), is_plain) else {
            bail!(Unsupported: "it cannot run on a tile")
        };
        let result = match (node.definition().form, node.input(0)) {
            (Form::Elementwise, _) => {
                let mut arguments = SmallVec::<[_; 4]>::new();
                for input in &node.inputs {
                    arguments.push(input.map(|input| self.operand(graph, input, operands)).transpose()?);
                }
                self.builder.apply(&node.op, &signature.types, &arguments, scalar_type(graph, output)?)
            }
            // A view from one element to one element changes nothing.
            (Form::View, Some(input)) if node.outputs.len() == 1 => self.operand(graph, input, operands)?,
            (Form::Composite, _) => {
                let facts = graph.facts_of(&node.inputs);
                let body = composite::expand(&node.op, signature, &facts, &node.wanted_outputs(), depth)?;
                let mut arguments = Operands::new();
                for (outer, inner) in node.input_values().zip(composite::arguments(&body, &facts)) {
                    arguments[inner] = operands[outer];
                }
                return Ok(self.add_graph(&body, arguments, depth + 1)?.into());
            }
            _ => bail!(Unsupported: "it is not elementwise, so it cannot run on a tile"),
        };
        Ok([result].into())
    }
}
