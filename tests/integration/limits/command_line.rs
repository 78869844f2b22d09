//! Bounds, and files as people have them, through the program.

use std::fs;
use std::process::Command;

use opweave::format::{Safetensors, write_npy};

use super::*;

struct Folder(tempfile::TempDir);

impl Folder {
    fn with(model: &Model) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        model.write(folder.0.path().join("m.onnx"));
        folder
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    /// Checks the exit status, and that the words are on the stream that goes with it.
    #[track_caller]
    fn gives(&self, line: &str, status: i32, words: &str) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_with_faults"));
        let output = command.args(line.split(' ')).current_dir(&self.0).output().unwrap();
        let text =
            String::from_utf8_lossy(if output.status.success() { &output.stdout } else { &output.stderr });
        assert!(
            output.status.code() == Some(status) && text.contains(words),
            "{line}: {}: {text}",
            output.status
        );
    }
}

#[test]
fn the_deadline_ends_even_a_kernel_that_does_not_heed_it() {
    Folder::with(&endless()).gives("run m.onnx --deadline 0.05", 1, "the deadline has passed");
    let main = graph("x", [node("test.hanging.HeedsNothing", "x", "y")], "y");
    let folder = Folder::with(&Model::new(18, main).importing("test.hanging", 1));
    write_npy(folder.path("x.npy"), &Tensor::scalar(12_345.0_f32)).unwrap();
    folder.gives("run m.onnx --input x=x.npy --deadline 0.05 --output y.npz", 1, "the deadline has passed");
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 2);
}

#[test]
fn a_limit_is_changed_by_its_name() {
    let folder = Folder::with(&Model::new(18, from_zeros(&[1000], [node("Exp", "x", "y")])));
    folder.gives("run m.onnx --limit tensor_bytes=1KiB", 1, "raise it with `--limit tensor_bytes=N`");
    folder.gives("run m.onnx --limit tensor-bytes=4KiB --limit rank=1", 0, "y: f32[1000]");
    folder.gives("plan m.onnx --limit rnak=1", 2, "did you mean `rank`?");
}

#[test]
fn a_folder_of_outputs_is_replaced_whole_or_not_at_all() {
    let folder = Folder::with(&Model::new(18, graph("", [], &"x ".repeat(70)).constant("x", [1.0_f32])));
    fs::create_dir_all(folder.path("out/output_69.pb")).unwrap();
    folder.gives("run m.onnx --output out", 1, "output_69.pb`: this is a folder");
    assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 1);
    fs::remove_dir(folder.path("out/output_69.pb")).unwrap();
    folder.gives("run m.onnx --output out", 0, "");
    assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 70);
}

#[test]
fn arrays_are_read_as_numpy_wrote_them() {
    let folder = Folder::with(&Model::new(18, graph("x", [], "x").typed("x", DataType::F32)));
    let swapped: Vec<u8> = [1.0_f32, 2.0, 3.0, 4.0].into_iter().flat_map(f32::to_be_bytes).collect();
    let cases = [
        (">f4", "True", "2, 2", &swapped[..], 0, "[2, 2] [1.0, 3.0, 2.0, 4.0]"),
        (">f4", "False", "", &swapped[..4], 0, "[] [1.0]"),
        (
            "<f8",
            "False",
            "2,",
            &swapped[..],
            1,
            "was given float64\nhelp: convert it first; in NumPy, `array.astype(",
        ),
    ];
    for (descr, order, dims, data, status, words) in cases {
        let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({dims}), }}\n");
        fs::write(
            folder.path("x.npy"),
            [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), data].concat(),
        )
        .unwrap();
        folder.gives("run m.onnx --input x=x.npy", status, words);
    }
    folder.gives("run m.onnx --inputs x.npy", 1, "help: give it with --input NAME=");
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let folder = Folder::with(&endless());
    Safetensors::default().write(folder.path("weights")).unwrap();
    folder.gives("run weights", 1, "this is a safetensors file, not an ONNX model");
    let cases: [(&[u8], _); 4] = [
        (b"version https://git-lfs.github.com/spec/v1\n", "this is a Git LFS pointer"),
        (b"<!doctype html><html>", "this is an HTML page"),
        (b"PK\x03\x04\0\0archive/data.pkl", "this is a PyTorch checkpoint"),
        (&endless().bytes()[..50], "the file is cut short"),
    ];
    for (bytes, words) in cases {
        fs::write(folder.path("m.onnx"), bytes).unwrap();
        folder.gives("run m.onnx", 1, words);
    }
}
