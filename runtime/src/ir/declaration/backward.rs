//! What a `grad = path` hook sees of the node that it differentiates.

use super::{OpDefinition, Port, Value};
use crate::{Result, error};

/// The values around one node, by parameter name, and the gradients of its inputs as they are built.
///
/// An `InOut` is both an input and an output. The single output of an elementwise op or a view is `"output"`.
pub struct Backward {
    pub(crate) definition: &'static OpDefinition,
    pub(crate) inputs: Vec<Option<Value>>,
    pub(crate) outputs: Vec<Option<Value>>,
    /// One for each output: zeros where nothing depends on it, and none if it is not a float.
    pub(crate) output_gradients: Vec<Option<Value>>,
    pub(crate) wanted: Vec<bool>,
    pub(crate) input_gradients: Vec<Option<Value>>,
    /// The names of the inputs that the hook gives no gradient on purpose.
    pub(crate) omitted: Vec<&'static str>,
}

impl Backward {
    /// A required input of the forward node.
    pub fn input(&self, name: &str) -> Result<Value> {
        pick(&self.inputs, self.definition.inputs, name)
    }

    /// The forward node's tensors from the named input on: those of a variadic one.
    pub fn inputs(&self, name: &str) -> Result<Vec<Value>> {
        Ok(self.inputs.iter().skip(position(self.definition.inputs, name)?).flatten().copied().collect())
    }

    /// An optional input of the forward node.
    pub fn optional_input(&self, name: &str) -> Result<Option<Value>> {
        Ok(self.inputs.get(position(self.definition.inputs, name)?).copied().flatten())
    }

    /// An output of the forward node, which may be a `#[saved]` one.
    pub fn output(&self, name: &str) -> Result<Value> {
        pick(&self.outputs, self.definition.all_outputs(), name)
    }

    /// The gradient of an output.
    pub fn gradient(&self, output: &str) -> Result<Value> {
        pick(&self.output_gradients, self.definition.all_outputs(), output)
    }

    /// The gradients of a variadic output.
    pub fn gradients(&self, output: &str) -> Result<Vec<Value>> {
        let first = position(self.definition.all_outputs(), output)?;
        Ok(self.output_gradients.iter().skip(first).flatten().copied().collect())
    }

    /// Whether the gradient of an input is needed. Setting one that is not does no harm.
    pub fn wants(&self, input: &str) -> bool {
        position(self.definition.inputs, input).is_ok_and(|index| self.wanted.get(index) == Some(&true))
    }

    /// As [`wants`](Self::wants), for each tensor of a variadic input.
    pub fn wants_each(&self, input: &str) -> Result<Vec<bool>> {
        Ok(self.wanted.iter().skip(position(self.definition.inputs, input)?).copied().collect())
    }

    /// Gives the gradient of an input. If its shape is a broadcast of the input's, it is summed back.
    pub fn set<T>(&mut self, input: &str, gradient: Value<T>) -> Result<()> {
        self.set_all(input, [gradient])
    }

    /// Gives the gradients of a variadic input.
    pub fn set_all<T>(&mut self, input: &str, gradients: impl IntoIterator<Item = Value<T>>) -> Result<()> {
        let slots = self.input_gradients.iter_mut().skip(position(self.definition.inputs, input)?);
        slots.zip(gradients).for_each(|(slot, gradient)| *slot = Some(gradient.erase()));
        Ok(())
    }

    /// Says that an input has no gradient on purpose, so that the self-test does not take it for forgotten. Asking
    /// for that gradient is an error either way.
    pub fn omit(&mut self, input: &str) -> Result<()> {
        let ports = self.definition.inputs;
        self.omitted.push(ports[position(ports, input)?].name);
        Ok(())
    }
}

fn pick(values: &[Option<Value>], ports: impl Ports, name: &str) -> Result<Value> {
    values.get(position(ports, name)?).copied().flatten().ok_or_else(|| error!("`{name}` is absent"))
}

/// Some ports of a definition.
pub(in crate::ir) trait Ports: IntoIterator<Item = &'static Port, IntoIter: Clone> {}

impl<P: IntoIterator<Item = &'static Port, IntoIter: Clone>> Ports for P {}

/// The index of the port that a hook names.
pub(in crate::ir) fn position(ports: impl Ports, name: &str) -> Result<usize> {
    let names = ports.into_iter().map(|port| port.name);
    names.clone().position(|own| own == name).ok_or_else(|| {
        error!("the hook names `{name}`, which is not among {:?}", names.clone().collect::<Vec<_>>())
            .suggest(name, names)
    })
}
