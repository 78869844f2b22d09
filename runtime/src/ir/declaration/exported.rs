//! What an op's `opsets` and `convert` hooks see of a node that is being written to a model.

use std::ops::RangeInclusive;

use super::backward::position;
use super::{Attributes, Expansion, Form, Graph, OpDefinition, PortType, Value};
use crate::tensor::DataType;
use crate::{Result, ensure, error};

/// An op's `expand`.
type Expand<'a> = &'a dyn Fn(&mut Graph, &Expansion<'_>) -> Result<Vec<Option<Value>>>;

/// The opsets in which a node can be written as it is. Export narrows them further to those that have the node's
/// types, inputs and attributes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Opsets {
    /// Those of this declaration.
    Own,
    /// Those of this declaration that are in the range.
    Within(RangeInclusive<u32>),
    /// Those of every declaration of the op's name, since for this node they all mean the same.
    All,
    /// None, so the node is always converted.
    Never,
}

impl Opsets {
    /// Those of this declaration, from an opset on.
    pub fn since(opset: u32) -> Self {
        Self::Within(opset..=u32::MAX)
    }
}

/// A node that is being exported. Its inputs' shapes may be open.
pub struct Exported {
    pub(crate) definition: &'static OpDefinition,
    pub(crate) inputs: Vec<Option<Value>>,
    pub(crate) ranks: Vec<Option<usize>>,
    pub(crate) wanted: Vec<bool>,
}

impl Exported {
    /// Every input; `None` for one that is left out.
    pub fn inputs(&self) -> &[Option<Value>] {
        &self.inputs
    }

    /// An optional input, by the name of its parameter.
    pub fn optional_input(&self, name: &str) -> Result<Option<Value>> {
        let index = position(self.definition.inputs, name)?;
        Ok(self.inputs.get(index).copied().flatten())
    }

    /// A required input.
    pub fn input(&self, name: &str) -> Result<Value> {
        self.optional_input(name)?.ok_or_else(|| error!("the input `{name}` is absent"))
    }

    /// The number of axes of an input, if that is known. It often is where their sizes are not.
    pub fn known_rank(&self, name: &str) -> Result<Option<usize>> {
        let index = position(self.definition.inputs, name)?;
        Ok(self.ranks.get(index).copied().flatten())
    }

    /// The number of axes of an input; an error if it is not known.
    pub fn rank(&self, name: &str) -> Result<usize> {
        self.known_rank(name)?.ok_or_else(|| error!(Shape: "the rank of `{name}` is not known before a run"))
    }

    /// How many outputs the node has, with those that are left out.
    pub fn output_count(&self) -> usize {
        self.wanted.len()
    }

    /// Whether the output at an index is there, and not left out.
    pub fn has_output(&self, index: usize) -> bool {
        self.wanted.get(index) == Some(&true)
    }

    /// Adds a composite's body. That fails if the body asks for a shape that is open.
    ///
    /// It takes the op's methods as closures, so that it is not compiled again for each op.
    pub(super) fn expand(
        &self,
        attributes: &dyn Fn() -> Attributes,
        expand: Expand<'_>,
        graph: &mut Graph,
    ) -> Result<Vec<Value>> {
        let is_expandable = self.definition.form == Form::Composite && self.definition.dims.is_empty();
        ensure!(is_expandable, Unsupported: "the op has no `convert` hook");
        let mut types = Vec::new();
        for index in 0..self.definition.types.len() {
            types.push(self.type_parameter(attributes, graph, index)?);
        }
        let output_count = self.wanted.len();
        let expansion =
            Expansion { types: &types, dims: &[], inputs: &self.inputs, output_count, derived: None };
        Ok(expand(graph, &expansion)?.into_iter().map_while(|output| output).collect())
    }

    fn type_parameter(
        &self,
        attributes: &dyn Fn() -> Attributes,
        graph: &Graph,
        parameter: usize,
    ) -> Result<DataType> {
        let declared = &self.definition.types[parameter];
        if let Some(attribute) = declared.attribute {
            return attributes().read(attribute);
        }
        for (index, input) in self.inputs.iter().enumerate() {
            let ty = self.definition.input(index).map(|port| port.ty);
            if let Some(input) = *input
                && ty == Some(PortType::Parameter(parameter))
            {
                let dtype = graph.dtype(input)?;
                return Ok(if dtype == DataType::String { DataType::U64 } else { dtype });
            }
        }
        Ok(declared.allowed[0])
    }
}
