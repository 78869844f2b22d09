//! No output of a command replaces one of its inputs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use opweave::format::{read_npz, write_npy, write_npz, write_pb};
use opweave::prelude::*;

use super::{WIDTH, filled, write_model};

/// Whether the command succeeded, and what it said on standard error.
fn opweave(folder: &Path, line: &str) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_with_faults"));
    let output = command.args(line.split(' ')).current_dir(folder).output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        match fs::read(&path) {
            Ok(bytes) => files.push((path, bytes)),
            Err(_) => files.extend(contents(&path)),
        }
    }
    files.sort();
    files
}

#[test]
fn no_output_replaces_an_input() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    write_model(folder.path(), 1.0, true)?;
    let x = filled(&[1, WIDTH], 1.0);
    let c = Tensor::scalar(true);
    write_npz(path("in.npz"), &[("x", &x), ("c", &c)])?;
    write_npy(path("x.npy"), &x)?;
    for name in ["data", "out", "linked"] {
        fs::create_dir(path(name))?;
    }
    write_pb(path("data/input_0.pb"), "x", &x)?;
    write_pb(path("data/input_1.pb"), "c", &c)?;
    write_pb(path("out/output_1.pb"), "x", &x)?;
    fs::write(path("board.toml"), "version = 1")?;
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut refused = vec![
        "report m.onnx --inputs in.npz --output m.onnx",
        "report m.onnx --dim rows=1 --output data/../m.onnx",
        "report m.onnx --dim rows=1 --output m.onnx.data",
        "report m.onnx --dim rows=1 --output page.html --trace m.onnx",
        "report m.onnx --dim rows=1 --device board.toml --output board.toml",
        "report m.onnx --inputs in.npz --input x=x.npy --output x.npy",
        "report m.onnx --inputs data --output data/input_1.pb",
        "run m.onnx --inputs in.npz --output in.npz",
        "run m.onnx --inputs in.npz --output m.onnx",
        "run m.onnx --inputs in.npz --input x=out/output_1.pb --output out",
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("m.onnx", path("soft.npz"))?;
        std::os::unix::fs::symlink("../m.onnx.data", path("linked/output_0.pb"))?;
        fs::hard_link(path("m.onnx"), path("hard.npz"))?;
        refused.extend([
            "run m.onnx --inputs in.npz --output soft.npz",
            "run m.onnx --inputs in.npz --output hard.npz",
            "run m.onnx --inputs in.npz --output linked",
            "report soft.npz --inputs in.npz --output m.onnx",
        ]);
    }
    let before = contents(folder.path());
    for line in refused {
        let (succeeded, said) = opweave(folder.path(), line);
        assert!(!succeeded && said.contains("which is an input"), "{line}: {said}");
    }
    let (succeeded, said) = opweave(folder.path(), "report m.onnx --dim rows=1 --output both --trace ./both");
    assert!(!succeeded && said.contains("two outputs would be this one file"), "{said}");
    assert!(contents(folder.path()) == before);

    // Outputs may stand beside inputs, and replace earlier outputs.
    for line in
        ["run m.onnx --inputs data --output data", "run m.onnx --inputs in.npz --output y.npz"].repeat(2)
    {
        assert_eq!(opweave(folder.path(), line), (true, String::new()), "{line}");
    }
    assert_eq!(read_npz(path("y.npz"))?[0].1, filled(&[1, 4 * WIDTH], 131.0));
    Ok(())
}
