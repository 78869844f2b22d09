//! `--grad`.

use std::process::Command;

use opweave::format::{read_npz, write_npz};
use opweave::ir::Declared;
use opweave_tests::onnx::{GraphParts, Model, graph, node};

use super::*;

#[test]
fn gradients_are_appended_to_the_outputs() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let nodes = [node("Mul", "x w", "scaled"), node("Reshape", "scaled shape", "y")];
    let model = graph("x shape", nodes, "y").typed("x", Declared::new(DataType::F32, ["n".into(), 2.into()]));
    let model = model.typed("shape", TensorInfo::new(DataType::I64, [1])).constant("w", [3.0_f32, 5.0]);
    Model::new(17, model).write(folder.path().join("m.onnx"));
    let (x, shape) = (Tensor::from([[1.0_f32, 2.0], [3.0, 4.0]]), Tensor::from([-1_i64]));
    write_npz(folder.path().join("in.npz"), &[("x", &x), ("shape", &shape)])?;
    write_npz(folder.path().join("shape.npz"), &[("shape", &shape)])?;
    let opweave = |line: &str| {
        Command::new(env!("CARGO_BIN_EXE_with_faults")).args(line.split(' ')).current_dir(&folder).output()
    };

    let output = opweave("run m.onnx --inputs in.npz --grad w --grad x --grad w --output out.npz")?;
    assert!(output.status.success(), "{output:?}");
    let wanted = [
        ("y".to_owned(), Tensor::from([3.0_f32, 10.0, 9.0, 20.0])),
        ("Gradient___w".to_owned(), Tensor::from([4.0_f32, 6.0])),
        ("Gradient___x".to_owned(), Tensor::from([[3.0_f32, 5.0], [3.0, 5.0]])),
    ];
    assert_eq!(read_npz(folder.path().join("out.npz"))?, wanted);

    let cases = [
        ("run m.onnx --inputs shape.npz --dim n=3 --grad w", 0, ""),
        ("plan m.onnx --inputs in.npz --grad w", 0, ""),
        ("run m.onnx --inputs in.npz --grad scaled", 1, "no input or initializer of that name"),
        ("run m.onnx --inputs in.npz --grad shape", 1, "only floats have gradients"),
        ("run m.onnx --inputs shape.npz --grad w", 1, "input `x`"),
    ];
    for (line, status, words) in cases {
        let output = opweave(line)?;
        let is_right =
            output.status.code() == Some(status) && String::from_utf8_lossy(&output.stderr).contains(words);
        assert!(is_right, "{line}: {output:?}");
    }
    Ok(())
}
