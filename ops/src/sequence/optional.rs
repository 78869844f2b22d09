//! Values that may be absent. The ops that read one also take a plain value, which is always present.

use opweave::ir::Declared;
use opweave::prelude::*;

use super::samples;
use crate::ONNX;

/// An optional that holds the input, or nothing if there is no input.
#[op(domain = ONNX, since = [15, 28], samples = samples::optional)]
pub fn optional(
    x: Option<Host<Tensor>>,
    /// The type of what it would hold.
    #[attr(name = "type")]
    content_type: Option<&Declared>,
    mut y: HostOut<opweave::kernel::Optional>,
) -> Result<()> {
    ensure!(x.is_some() || content_type.is_some(), Attribute: "with no input, it needs the attribute `type`");
    y.set(x.and_then(content).cloned());
    Ok(())
}

/// Whether there is an input, and it holds something.
#[op(domain = ONNX, since = [15, 18, 28], grad = none, samples = samples::has_element)]
pub fn optional_has_element(x: Option<Host<Tensor>>, #[shape()] mut y: Out<bool>) {
    y[0] = x.and_then(content).is_some();
}

/// What an optional holds; an error if it is empty.
#[op(domain = ONNX, since = [15, 18, 28], samples = samples::get_element)]
pub fn optional_get_element(x: Host<Tensor>, mut y: HostOut<Tensor>) -> Result<()> {
    let Some(content) = content(x) else { bail!("the optional is empty") };
    y.set(content.clone());
    Ok(())
}

fn content<'a>(x: Host<'a, Tensor>) -> Option<&'a Tensor> {
    x.tensor().content().unwrap_or(Some(x.tensor()))
}
