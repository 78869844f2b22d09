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

/// Makes a link at `name` whose text is `target`.
#[cfg(unix)]
fn link(folder: &Folder, name: &str, target: &str) -> std::path::PathBuf {
    let path = folder.path(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(target, &path).unwrap();
    path
}

#[cfg(unix)]
#[test]
fn data_is_found_in_huggingface_hubs_cache() {
    let folder = Folder::new();
    let link = |name: &str, target: &str| link(&folder, &format!("hub/models--a--b/{name}"), target);
    folder.file("hub/models--a--b/blobs/0a", model_of(Vec::new()));
    folder.file("hub/models--a--b/blobs/1b", 1f32.to_le_bytes());
    folder.file("hub/blobs/2c/2cff", 2f32.to_le_bytes());
    folder.file("hub/blobs/3d/3dff", model_of(Vec::new()));
    link("blobs/2c", "../../blobs/2c/2cff");
    link("blobs/3d", "../../blobs/3d/3dff");
    for (place, up) in [("snapshots/r", "../.."), ("snapshots/r/onnx", "../../..")] {
        link(&format!("{place}/own"), &format!("{up}/blobs/1b"));
        link(&format!("{place}/shared"), &format!("{up}/blobs/2c"));
        link(&format!("{place}/data/shared"), &format!("../{up}/blobs/2c"));
        for blob in ["0a", "3d"] {
            let model = link(&format!("{place}/{blob}.onnx"), &format!("{up}/blobs/{blob}"));
            for (location, wanted) in [("own", 1f32), ("shared", 2.0), ("data/shared", 2.0)] {
                assert_eq!(read(&model, location).unwrap(), Tensor::from([wanted]), "{place} {location}");
            }
            assert_refused(read(&model, &format!("{up}/blobs/1b")), "outside the model's folder");
            assert_refused(read(&model, "../own"), "outside the model's folder");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_folder_that_imitates_the_cache_reads_no_other_file() {
    let folder = Folder::new();
    for private in ["private/key", "private/ab/key", "hub/token", "hub/other/blobs/key", "hub/blobs/long/key"]
    {
        folder.file(private, [0; 4]);
    }
    let model = folder.file("hub/repo/snapshots/r/m.onnx", model_of(Vec::new()));
    link(&folder, "hub/repo/blobs", "../../private");
    let targets = ["blobs/key", "blobs/ab/key", "../token", "../other/blobs/key", "../blobs/long/key"];
    for (index, target) in targets.iter().enumerate() {
        link(&folder, &format!("hub/repo/snapshots/r/{index}"), &format!("../../{target}"));
        assert_refused(read(&model, &index.to_string()), "outside the model's folder");
    }
}

#[cfg(unix)]
#[test]
fn a_tree_of_links_reads_what_its_original_would() {
    let folder = Folder::new();
    folder.file("store/m.onnx", model_of(Vec::new()));
    folder.file("store/data/w.bin", 3f32.to_le_bytes());
    let model = link(&folder, "view/m.onnx", "../store/m.onnx");
    link(&folder, "view/data/w.bin", "../../store/data/w.bin");
    link(&folder, "view/other.bin", "../store/data/w.bin");
    assert_eq!(read(&model, "data/w.bin").unwrap(), Tensor::from([3f32]));
    assert_refused(read(&model, "other.bin"), "outside the model's folder");
}
