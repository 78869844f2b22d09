//! A session's inputs and outputs, as its caller sees them.

use std::ops::{Deref, Index};
use std::sync::Arc;

use crate::ir::{Declared, Graph, ValueId};
use crate::tensor::{Shape, Tensor, TensorInfo};
use crate::{Result, error};

/// An input or an output of a [`Session`](super::Session).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name. An output that has none is `output_N`.
    pub name: String,
    /// Its type and shape, as far as they are known before a run.
    pub declared: Declared,
    /// The axes that the host's tensor has before those: batches, micro-batches and replicas, less any of size 1.
    pub leading: Shape,
    /// What an input is when a run leaves it out, if it may.
    pub default: Option<InputDefault>,
}

/// The default of an input. Older models make every weight one, so under a memory budget it may be in a file.
#[derive(Clone, Debug)]
pub struct InputDefault(pub(crate) Tensor);

impl InputDefault {
    /// Its type and shape.
    pub fn info(&self) -> &TensorInfo {
        self.0.info()
    }

    /// Its contents; an error if they are in a file that has changed. The session keeps no copy of what this reads.
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.0.in_memory()
    }
}

impl Parameter {
    /// The info of the host's tensor, given that of one replica's in one micro-batch.
    pub(crate) fn on_host(&self, one: &TensorInfo) -> TensorInfo {
        if self.leading.is_empty() {
            return one.clone();
        }
        one.with_shape(self.leading.iter().chain(one.shape()).copied().collect::<Shape>())
    }

    pub(super) fn list(graph: &Graph, values: &[ValueId], prefix: &str, defaults: bool) -> Vec<Self> {
        let parameter = |(index, &id): (usize, &ValueId)| {
            let value = &graph[id];
            let inferred = || value.info.clone().map(Declared::from).or(value.dtype.map(Declared::from));
            Self {
                name: value.name.as_deref().map_or_else(|| format!("{prefix}_{index}"), str::to_owned),
                declared: value.declared.as_deref().cloned().or_else(inferred).unwrap_or_default(),
                leading: Shape::default(),
                default: value.data.clone().filter(|_| defaults).map(InputDefault),
            }
        };
        values.iter().enumerate().map(parameter).collect()
    }
}

/// The results of a run, in the order of the graph's outputs. `outputs["y"]` and `outputs[0]` both work.
///
/// Give it back to [`Session::run_into`](super::Session::run_into), and its memory is used again.
#[derive(Clone, Default)]
pub struct Outputs {
    pub(super) parameters: Option<Arc<[Parameter]>>,
    pub(super) tensors: Vec<Tensor>,
}

impl Outputs {
    /// Memory for a run to write its outputs over.
    #[cfg(feature = "python")]
    pub(crate) fn reusing(tensors: Vec<Tensor>) -> Self {
        Self { parameters: None, tensors }
    }

    /// The output of this name.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        let found = self.named().find(|(held, _)| *held == name).map(|(_, tensor)| tensor);
        found.ok_or_else(|| {
            error!("there is no output `{name}`").suggest(name, self.named().map(|(name, _)| name))
        })
    }

    /// Each output with its name.
    pub fn named(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.parameters.iter().flat_map(|all| all.iter()).map(|parameter| &*parameter.name).zip(&self.tensors)
    }

    /// The tensors.
    pub fn into_vec(self) -> Vec<Tensor> {
        self.tensors
    }
}

impl Deref for Outputs {
    type Target = [Tensor];
    fn deref(&self) -> &[Tensor] {
        &self.tensors
    }
}

impl Index<usize> for Outputs {
    type Output = Tensor;
    fn index(&self, index: usize) -> &Tensor {
        &self.tensors[index]
    }
}

/// Panics if there is no such output; [`get`](Outputs::get) does not.
impl Index<&str> for Outputs {
    type Output = Tensor;
    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl std::fmt::Debug for Outputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.named()).finish()
    }
}
