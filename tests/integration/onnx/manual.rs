//! The listings of the book's ONNX chapter.

use opweave::Session;
use opweave::format::onnx;
use opweave::ir::Declared;
use opweave::prelude::*;
use opweave_ops::Relu;

#[test]
fn a_saved_graph_loads_and_runs() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("relu.onnx");

    // ANCHOR: export
    let mut g = Graph::new();
    let x = g.add_input("x", Declared::new(DataType::F32, ["length".into()]))?;
    let y = Relu.apply(&mut g, x)?;
    g.output("y", y)?;
    onnx::save(&g, &path)?;
    // ANCHOR_END: export

    // ANCHOR: import
    let session = Session::new(onnx::load(&path)?)?;
    let outputs = session.run([("x", &Tensor::vector([-1.0_f32, 2.0]))])?;
    assert_eq!(outputs["y"].data::<f32>()?, [0.0, 2.0]);
    // ANCHOR_END: import
    Ok(())
}
