//! Builds a composite's body again with its open axes open: a constant that varied is computed from sizes.

use std::panic::Location;

use cranelift_entity::SecondaryMap;

use super::fit::{self, Rule, Source};
use super::samples::{InputAxis, Samples, Use};
use crate::format::onnx::NEWEST_OPSET;
use crate::format::onnx::export::convert::is_private;
use crate::ir::{Attributes, Declared, Extent, Form, Graph, Label, ONNX_DOMAIN, Origin, Registry, ValueId};
use crate::tensor::{DataType, Tensor, TensorInfo};
use crate::{Result, ensure, error};

/// The most elements of a constant that is computed, which is enough for any list of sizes.
const MAX_COMPUTED: usize = 64;

struct Builder<'a> {
    samples: &'a Samples,
    graph: Graph,
    /// What each value of the samples has become.
    copies: SecondaryMap<ValueId, Option<ValueId>>,
}

/// The body of a function. It has an input for each that is present, and an output for each that is wanted.
pub(super) fn build(used: &Use, samples: &Samples) -> Result<Graph> {
    let body = &samples.all[0].body;
    let mut builder = Builder { samples, graph: Graph::new(), copies: SecondaryMap::new() };
    for (index, &input) in body.inputs.iter().enumerate() {
        builder.copies[input] = Some(builder.input(index)?);
    }
    ensure!(body.topo_cons.iter().next().is_none(), Unsupported: "its body has ordering constraints");
    for (_, node) in body.iter_nodes() {
        ensure!(!node.effects.reads_remote, Unsupported: "its body uses a remote buffer");
        let has_body = node.definition().form == Form::Composite || node.definition().same_as.is_some();
        ensure!(has_body || !is_private(node), Unsupported: "it is built from ops that no model can name");
        let inputs = node.inputs.iter().map(|input| input.map(|id| builder.copy_of(id)).transpose());
        let inputs = inputs.collect::<Result<_>>()?;
        let added =
            builder.graph.insert(node.op.clone(), inputs, &node.wanted_outputs(), node.label.clone())?;
        for (old, new) in node.output_values().zip(builder.graph[added].output_values()) {
            builder.copies[old] = Some(new);
        }
    }
    let given = used.outputs().into_iter().enumerate().filter(|&(_, is_given)| is_given);
    for ((index, _), &output) in given.zip(body.output_ids()) {
        if used.wanted.get(index) == Some(&true) {
            let copy = builder.copy_of(output)?;
            builder.graph.push_output(copy);
        }
    }
    Ok(builder.graph)
}

impl Builder<'_> {
    fn input(&mut self, input: usize) -> Result<ValueId> {
        let samples = self.samples;
        let info = &samples.all[0].inputs[input];
        let mut extents = Vec::new();
        // To `Reshape`, a 0 is whatever size the axis has.
        let mut required = Vec::new();
        for (axis, &size) in info.shape().iter().enumerate() {
            let at = InputAxis { input, axis };
            extents.push(if samples.open.contains(&at) { Extent::Unknown } else { Extent::Fixed(size) });
            required.push(if samples.assumed.contains(&at) { size as i64 } else { 0 });
        }
        let value = self.graph.add_input(&format!("input_{input}"), Declared::new(info.dtype(), extents))?.id;
        if required.iter().all(|&size| size == 0) {
            return Ok(value);
        }
        // Should the trials be wrong about a size, the run fails here, and gives no wrong result.
        let required = self.integers(&required);
        self.apply("Reshape", Attributes::new(), &[value, required])
    }

    fn copy_of(&mut self, id: ValueId) -> Result<ValueId> {
        if let Some(copy) = self.copies[id] {
            return Ok(copy);
        }
        let tensors = self.samples.all.iter().map(|sample| sample.body[id].constant());
        let tensors: Option<Vec<_>> = tensors.collect();
        let tensors = tensors.ok_or_else(|| error!(Unsupported: "its body has a variable"))?;
        let copy = if tensors.iter().all(|&tensor| tensor == tensors[0]) {
            self.graph.push_constant(tensors[0].clone())
        } else {
            self.computed(id, &tensors)?
        };
        self.copies[id] = Some(copy);
        Ok(copy)
    }

    /// Computes the constant that holds these tensors in the samples.
    fn computed(&mut self, id: ValueId, tensors: &[&Tensor]) -> Result<ValueId> {
        let info = tensors[0].info();
        ensure!(info.len() <= MAX_COMPUTED, Unsupported: "its body has a table that depends on a size");
        let rows = tensors.iter().map(|tensor| tensor.to_f64s()).collect::<Result<Vec<_>>>()?;
        let columns = fit::columns(&self.samples.all, id);
        let mut elements = Vec::new();
        for index in 0..info.len() {
            let numbers: Vec<_> = rows.iter().map(|row| row[index]).collect();
            elements.push(if fit::varies(&numbers) {
                let rule = fit::rule(&columns, &numbers, info.dtype());
                let rule =
                    rule.ok_or_else(|| error!(Unsupported: "its body has a number that no rule gives"))?;
                self.by_rule(rule, info.dtype())?
            } else {
                self.graph
                    .push_constant(Tensor::from_f64s(TensorInfo::new(info.dtype(), [1]), &numbers[..1])?)
            });
        }
        let list = match elements[..] {
            [only] => only,
            _ => self.apply("Concat", Attributes::new().with("axis", &0_i64), &elements)?,
        };
        if info.rank() == 1 {
            return Ok(list);
        }
        let shape: Vec<_> = info.shape().iter().map(|&size| size as i64).collect();
        let shape = self.integers(&shape);
        self.apply("Reshape", Attributes::new(), &[list, shape])
    }

    /// A list of one number.
    fn by_rule(&mut self, rule: Rule, dtype: DataType) -> Result<ValueId> {
        match rule {
            Rule::Whole { terms, offset, divisor } => {
                let mut parts = Vec::new();
                for (factor, sizes) in terms {
                    let product = self.product(&sizes)?;
                    parts.push(self.with_integer("Mul", product, factor, 1)?);
                }
                let sum = self.chain("Add", &parts)?;
                let shifted = self.with_integer("Add", sum, offset, 0)?;
                let quotient = self.with_integer("Div", shifted, divisor, 1)?;
                if dtype == DataType::I64 { Ok(quotient) } else { self.cast(quotient, dtype) }
            }
            Rule::Real { factor, sizes, exponent } => {
                let product = self.product(&sizes)?;
                let mut number = self.cast(product, DataType::F64)?;
                for (name, operand) in [("Pow", exponent), ("Mul", factor)] {
                    let operand = self.graph.push_constant(Tensor::scalar(operand));
                    number = self.apply(name, Attributes::new(), &[number, operand])?;
                }
                self.cast(number, dtype)
            }
        }
    }

    fn product(&mut self, sizes: &[Source]) -> Result<ValueId> {
        let mut factors = Vec::new();
        for source in sizes {
            let value = self.copy_of(source.value)?;
            let shape = self.apply("Shape", Attributes::new(), &[value])?;
            let axis = self.integers(&[source.axis as i64]);
            factors.push(self.apply("Gather", Attributes::new(), &[shape, axis])?);
        }
        self.chain("Mul", &factors)
    }

    fn chain(&mut self, name: &str, operands: &[ValueId]) -> Result<ValueId> {
        let mut result = operands[0];
        for &operand in &operands[1..] {
            result = self.apply(name, Attributes::new(), &[result, operand])?;
        }
        Ok(result)
    }

    /// Applies an op to a value and a number, unless that is the number with which it changes nothing.
    fn with_integer(&mut self, name: &str, value: ValueId, number: i64, neutral: i64) -> Result<ValueId> {
        if number == neutral {
            return Ok(value);
        }
        let number = self.integers(&[number]);
        self.apply(name, Attributes::new(), &[value, number])
    }

    fn cast(&mut self, value: ValueId, to: DataType) -> Result<ValueId> {
        self.apply("Cast", Attributes::new().with("to", &to), &[value])
    }

    fn integers(&mut self, numbers: &[i64]) -> ValueId {
        self.graph.push_constant(Tensor::vector(numbers))
    }

    /// Adds a standard op, by its name in files.
    fn apply(&mut self, name: &str, attributes: Attributes, inputs: &[ValueId]) -> Result<ValueId> {
        let op = Registry::global()?.find(ONNX_DOMAIN, name, NEWEST_OPSET)?.create(&attributes)?;
        let label = Label::new(Origin::Rust(Location::caller()));
        let node = self.graph.insert(op, inputs.iter().copied().map(Some).collect(), &[true], label)?;
        self.graph[node].output(0).ok_or_else(|| error!(Internal: "the output is wanted"))
    }
}
