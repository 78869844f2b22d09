//! Files as tools write them, and as accidents leave them.

mod external;
mod numpy;
mod onnx;
mod wrong_files;

use std::fs;
use std::path::PathBuf;

use super::onnx::proto::{GraphProto, Message, ModelProto, OperatorSetIdProto, TensorProto};
use crate::tensor::Tensor;
use crate::{Limits, Result};

/// A temporary folder.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }
}

fn within(decompressed_bytes: u64) -> Limits {
    Limits { decompressed_bytes, ..Limits::default() }
}

fn model_of(initializer: Vec<TensorProto>) -> Vec<u8> {
    let graph = Some(GraphProto { initializer, ..GraphProto::default() });
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 18 }];
    ModelProto { ir_version: 8, graph, opset_import, ..ModelProto::default() }.encode_to_vec()
}

fn strings(shape: &[usize], texts: &[&str]) -> Tensor {
    Tensor::from_strings(shape, texts.iter().map(|&text| text.into()).collect()).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("accepted, but should have failed with `{words}`") };
    assert!(error.to_string().contains(words), "`{words}` is not in: {error}");
}
