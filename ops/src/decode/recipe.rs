//! A weight's formula, as the attribute of the ops that decode it.

use std::fmt;
use std::sync::Arc;

use opweave::ir::{AttrKind, AttrValue};
use opweave::prelude::*;
use opweave::tensor::broadcast_shapes;

use super::program::Program;
use crate::compose::inline::inline;

/// A graph of elementwise ops and `Pick`s, which makes an `f32` weight from its inputs, the *operands*.
///
/// All have the weight's rank, and a table one more axis for its entries. In the graph an axis has the length 2 where
/// an operand varies along it and 1 where it does not, so that weights of all sizes share a recipe.
#[derive(Clone)]
pub(crate) struct Recipe(Arc<Compiled>);

struct Compiled {
    graph: Subgraph,
    program: Program,
}

impl Recipe {
    pub(crate) fn new(graph: Subgraph) -> Result<Self> {
        Ok(Self(Arc::new(Compiled { program: Program::new(graph.graph())?, graph })))
    }

    pub(super) fn program(&self) -> &Program {
        &self.0.program
    }

    /// Builds it from plain ops, on whole operands.
    pub(super) fn build(&self, g: &mut Graph, operands: &[Value]) -> Result<Value> {
        Ok(inline(g, &self.0.graph, operands)?[0])
    }

    /// The shape of the weight, if the operands fit.
    pub(super) fn shape(&self, operands: &[&TensorInfo]) -> Result<Shape> {
        let Program { rank, operands: declared, .. } = self.program();
        ensure!(operands.len() == declared.len(), Graph: "its recipe takes {} operands, not {}", declared.len(), operands.len());
        let mut shape = Shape::from(&vec![1; *rank][..]);
        for (given, declared) in operands.iter().zip(declared) {
            // Any type of one byte can hold codes.
            let is_bytes = declared.dtype == DataType::U8 && given.dtype().size() == Some(1);
            let is_spread = |axis: usize| declared.axes >> axis & 1 == 1 || given.shape()[axis] == 1;
            let fits = given.rank() == rank + usize::from(declared.is_table) && (0..*rank).all(is_spread);
            ensure!(fits && (is_bytes || given.dtype() == declared.dtype), Shape: "{given:?} does not fit its recipe");
            shape = broadcast_shapes(&shape, &given.shape()[..*rank])?;
        }
        Ok(shape)
    }
}

impl Attr for Recipe {
    const KIND: AttrKind = AttrKind::Graph;

    fn from_value(value: &AttrValue) -> Result<Self> {
        Self::new(Subgraph::from_value(value)?)
    }

    fn to_value(&self) -> Option<AttrValue> {
        self.0.graph.to_value()
    }
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        self.0.graph == other.0.graph
    }
}

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("recipe")
    }
}
