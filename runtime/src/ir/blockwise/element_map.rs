//! Lets a kernel run some of a graph's elementwise ops on runs of elements that it has laid out itself.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Blockwise, Builder, Operand};
use crate::ir::{Form, Graph, Value, ValueId};
use crate::tensor::{DataType, Layout, Tensor};
use crate::{Context, Result, bail, ensure, error};

/// The elementwise ops that make some values of a graph from others, compiled for runs of any length.
///
/// The shapes in the graph do not matter: broadcasting is the kernel's. [`TileMap`](super::TileMap) does that too,
/// for tiles of `f32`.
#[derive(Debug)]
pub struct ElementMap {
    program: Blockwise,
    input_sizes: Vec<usize>,
    /// The program's last inputs.
    constants: Vec<Tensor>,
}

impl ElementMap {
    /// It is an error unless each output is made from the inputs, and constants of one element, by elementwise ops.
    pub fn new(graph: &Graph, inputs: &[Value], outputs: &[Value]) -> Result<Self> {
        // Any length above one tells a run from a constant.
        let run = Layout::contiguous(&[2]);
        let mut compiler = Compiler {
            graph,
            builder: Builder::new(run.shape()),
            operands: FxHashMap::default(),
            constants: Vec::new(),
        };
        let mut input_sizes = Vec::new();
        for &input in inputs {
            let (id, dtype) = (graph.id_of(input)?, fixed_type(graph, graph.id_of(input)?)?);
            compiler.operands.insert(id, compiler.builder.input(dtype, &run)?);
            input_sizes.extend(dtype.size());
        }
        let results = outputs
            .iter()
            .map(|&output| compiler.operand(graph.id_of(output)?, 0))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self { program: compiler.builder.finish(&results), input_sizes, constants: compiler.constants })
    }

    /// Computes the first `len` elements of each output.
    ///
    /// # Panics
    /// Unless there are bytes for each input and output, which hold so many elements and are aligned for them.
    pub fn apply(&self, len: usize, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) {
        assert!(inputs.len() == self.input_sizes.len() && outputs.len() == self.program.output_sizes.len());
        let given = inputs.iter().zip(&self.input_sizes).map(|(bytes, size)| &bytes[..len * size]);
        let inputs: SmallVec<[_; 12]> =
            given.chain(self.constants.iter().map(Tensor::aligned_bytes)).collect();
        let outputs =
            outputs.iter_mut().zip(&self.program.output_sizes).map(|(bytes, size)| &mut bytes[..len * size]);
        self.program.run_range(0..len, &inputs, &mut outputs.collect::<SmallVec<[_; 4]>>());
    }
}

fn fixed_type(graph: &Graph, value: ValueId) -> Result<DataType> {
    let dtype = graph[value].dtype.filter(|dtype| dtype.size().is_some());
    dtype.ok_or_else(|| error!(Type: "{} has no type of fixed size", graph.describe(value)))
}

struct Compiler<'a> {
    graph: &'a Graph,
    builder: Builder,
    operands: FxHashMap<ValueId, Operand>,
    constants: Vec<Tensor>,
}

impl Compiler<'_> {
    fn operand(&mut self, value: ValueId, depth: usize) -> Result<Operand> {
        const DEEPEST: usize = 256;
        if let Some(&operand) = self.operands.get(&value) {
            return Ok(operand);
        }
        ensure!(depth < DEEPEST, Limit: "more than {DEEPEST} ops follow each other");
        let (graph, dtype) = (self.graph, fixed_type(self.graph, value)?);
        let operand = match (graph[value].constant(), graph.producer_of(value).map(|id| &graph[id])) {
            (Some(tensor), _) if tensor.len() == 1 => {
                self.constants.push(tensor.in_memory()?);
                self.builder.input(dtype, &Layout::contiguous(&[]))?
            }
            (_, Some(node)) => {
                let is_plain = node.definition().form == Form::Elementwise
                    && node.effects.is_pure()
                    && !node.op.is_inplace();
                let Some(signature) = node.signature.as_ref().filter(|_| is_plain) else {
                    return Err(error!(Unsupported: "it is not a plain elementwise op"))
                        .at(|| node.describe());
                };
                let mut arguments = SmallVec::<[_; 4]>::new();
                for input in &node.inputs {
                    arguments.push(input.map(|input| self.operand(input, depth + 1)).transpose()?);
                }
                self.builder.apply(&node.op, &signature.types, &arguments, dtype)
            }
            _ => bail!(Graph: "{} is neither an input nor a constant of one element", graph.describe(value)),
        };
        self.operands.insert(value, operand);
        Ok(operand)
    }
}
