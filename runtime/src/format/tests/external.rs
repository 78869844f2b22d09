use std::path::Path;
use std::sync::Arc;

use super::{Folder, assert_refused, model_of};
use crate::Result;
use crate::format::onnx::ModelFile;
use crate::format::onnx::proto::{DataLocation, StringStringEntryProto, TensorProto};
use crate::tensor::{DataType, Tensor};

fn external(len: i64, entries: &[(&str, &str)]) -> TensorProto {
    let entry =
        |&(key, value): &(&str, &str)| StringStringEntryProto { key: key.into(), value: value.into() };
    TensorProto {
        name: "w".into(),
        dims: vec![len],
        data_type: DataType::F32.onnx_code(),
        data_location: DataLocation::External.into(),
        external_data: entries.iter().map(entry).collect(),
        ..TensorProto::default()
    }
}

fn read(model: &Path, location: &str) -> Result<Tensor> {
    ModelFile::open(model)?.tensor(&external(1, &[("location", location)]))
}

#[test]
fn tensors_share_their_file() {
    let folder = Folder::new();
    folder.file("data/w.bin", Tensor::vector(Vec::from_iter((0..2000u16).map(f32::from))).bytes());
    let file = ModelFile::open(folder.file("m.onnx", model_of(Vec::new()))).unwrap();
    let at =
        |len, offset: &str| file.tensor(&external(len, &[("location", "data/w.bin"), ("offset", offset)]));
    assert_eq!([at(2, "4").unwrap(), at(2, "12").unwrap()], [[1f32, 2.0], [3.0, 4.0]].map(Tensor::from));
    let (first, second) = (at(1000, "0").unwrap(), at(1000, "4000").unwrap());
    assert!(Arc::ptr_eq(&first.file_range().unwrap().0, &second.file_range().unwrap().0));
    assert_eq!(second.file_range().unwrap().1, 4000..8000);
    // Two tensors of the same bytes are in memory once.
    assert_eq!(first.bytes().as_ptr(), at(1000, "0").unwrap().bytes().as_ptr());

    assert_refused(at(1000, "4004"), "cut short: it has 8000 bytes, and should have at least 8004");
    assert_refused(at(1, &usize::MAX.to_string()), "cut short");
    assert_refused(at(1, "-4"), "its offset is `-4`");
    assert_refused(
        file.tensor(&external(1, &[("location", "data/w.bin"), ("length", "8")])),
        "takes 4 bytes, but has 8",
    );
}

#[test]
fn absent_data_is_named() {
    let folder = Folder::new();
    let model = folder.file("m.onnx", model_of(Vec::new()));
    assert_refused(read(&model, "w.bin"), "tensor `w`: external data `w.bin`: the file is missing from");
    assert_refused(read(&model, "."), "not a regular file");
    assert_refused(read(&model, ""), "names no file");
    // The pointer is long enough to pass for this tensor's bytes.
    folder.file("w.bin", super::wrong_files::LFS_POINTER);
    assert_refused(read(&model, "w.bin"), "a Git LFS pointer");
    let in_memory = ModelFile::from_bytes(model_of(Vec::new())).unwrap();
    assert_refused(in_memory.tensor(&external(1, &[("location", "w.bin")])), "load the model from its path");
}

#[test]
fn data_outside_the_folder_is_refused() {
    let folder = Folder::new();
    let (model, outside) = (folder.file("model/m.onnx", model_of(Vec::new())), folder.file("w.bin", [0; 4]));
    for location in ["../w.bin", "../absent.bin", "a/../../w.bin", outside.to_str().unwrap()] {
        assert_refused(read(&model, location), "outside the model's folder");
    }
}

#[cfg(unix)]
#[test]
fn links_may_lead_only_to_where_the_model_is() {
    let folder = Folder::new();
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(folder.path(target), folder.path(name)).unwrap()
    };
    let model = folder.file("model/m.onnx", model_of(Vec::new()));
    folder.file("blobs/model", model_of(Vec::new()));
    folder.file("blobs/data", 2f32.to_le_bytes());
    link("blobs/data", "model/w.bin");
    link("blobs", "model/sub");
    link("blobs/model", "model/cached.onnx");
    assert_refused(read(&model, "w.bin"), "outside the model's folder");
    assert_refused(read(&model, "sub/data"), "outside the model's folder");
    assert_eq!(read(&folder.path("model/cached.onnx"), "w.bin").unwrap(), Tensor::from([2f32]));
}
