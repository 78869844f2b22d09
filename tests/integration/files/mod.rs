//! Files that change while they are in use, and outputs that would replace inputs.

mod changes;
mod outputs;

use std::fs;
use std::path::{Path, PathBuf};

use opweave::format::onnx::{self, Export};
use opweave::ir::{Declared, Extent};
use opweave::prelude::*;
use opweave_tests::onnx::{GraphParts, Model, NodeParts, graph, node};

const WIDTH: usize = 128;

fn filled(shape: &[usize], value: f32) -> Tensor {
    Tensor::new(shape, vec![value; shape.iter().product()]).expect("the data fits the shape")
}

/// Has a weight in every place where a model can keep one. For an `x` of ones, each element of `y` is
/// `128 scale + 3 scale` if `c` is true, and `128 scale + 4 scale` if not. `w` is an output too.
fn model(scale: f32) -> Model {
    let row = |value| filled(&[1, 4 * WIDTH], value);
    let then = graph("", [node("Add", "s a", "t")], "t").constant("a", row(2.0 * scale));
    let constant = node("Constant", "", "b").with("value", row(3.0 * scale));
    let otherwise = graph("", [constant, node("Add", "s b", "e")], "e");
    let nodes = [
        node("MatMul", "x w", "p"),
        node("Add", "p default", "s"),
        node("If", "c", "y").with_graph("then_branch", then).with_graph("else_branch", otherwise),
    ];
    let graph = graph("x c default", nodes, "y w")
        .typed("x", Declared::new(DataType::F32, [Extent::from("rows"), WIDTH.into()]))
        .typed("c", TensorInfo::new(DataType::Bool, []))
        .constant("w", filled(&[WIDTH, 4 * WIDTH], scale))
        .constant("default", row(scale));
    Model::new(13, graph)
}

/// Writes the model as `m.onnx`, and returns the file that has its weights.
fn write_model(folder: &Path, scale: f32, external: bool) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    if !external {
        model(scale).write(folder.join("m.onnx"));
        return Ok(folder.join("m.onnx"));
    }
    let mut export = Export::default();
    export.external_above = 0;
    export.save(&model(scale).import()?, folder.join("m.onnx"))?;
    Ok(folder.join("m.onnx.data"))
}

fn load(folder: &Path) -> Result<Graph> {
    onnx::load(folder.join("m.onnx"))
}
