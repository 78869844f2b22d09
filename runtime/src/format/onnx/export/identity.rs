//! ONNX's only way to give a value a second name.

use std::panic::Location;

use crate::Result;
use crate::format::onnx::NEWEST_OPSET;
use crate::ir::{Attributes, Graph, Label, ONNX_DOMAIN, Origin, Registry, ValueId};

/// Adds a copy of a value.
pub(super) fn identity(graph: &mut Graph, value: ValueId) -> Result<ValueId> {
    let op = Registry::global()?.find(ONNX_DOMAIN, "Identity", NEWEST_OPSET)?.create(&Attributes::new())?;
    // It belongs on the device, and in the stage, of its input.
    let settings = graph.producer_of(value).and_then(|producer| graph[producer].label.settings.clone());
    let label = Label { settings, ..Label::new(Origin::Rust(Location::caller())) };
    let node = graph.add_labelled(op, &[Some(graph.handle(value))], &[true], label)?;
    Ok(graph[node].output(0).expect("the output is wanted"))
}
