use std::fs;

use super::{Folder, assert_refused, model_of, strings};
use crate::format::onnx::ModelFile;
use crate::format::onnx::proto::*;
use crate::format::*;
use crate::tensor::tests::Dice;
use crate::tensor::{DataType, I4, Tensor};

pub(super) const LFS_POINTER: &[u8] =
    b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n";

/// A valid model, `.pb`, `.npy` and `.npz`.
fn samples(folder: &Folder) -> [Vec<u8>; 4] {
    let tensor = Tensor::from([[1.0f32; 20]; 2]);
    let others = [strings(&[1], &["a"]), Tensor::from([I4::MIN; 3])];
    let weights = others.iter().chain([&tensor]).map(|tensor| TensorProto::from_tensor("w", tensor).unwrap());
    write_pb(folder.path("pb"), "x", &tensor).unwrap();
    write_npy(folder.path("npy"), &tensor).unwrap();
    write_npz(folder.path("npz"), &[("x", &tensor), ("y", &others[0])]).unwrap();
    let [pb, npy, npz] = ["pb", "npy", "npz"].map(|name| fs::read(folder.path(name)).unwrap());
    [model_of(weights.collect()), pb, npy, npz]
}

#[test]
fn every_reader_names_a_foreign_file() {
    let folder = Folder::new();
    let cases: [(&[u8], &str); 9] = [
        (b"", "this is an empty file"),
        (LFS_POINTER, "help: fetch the file that it stands for with `git lfs pull`"),
        (b"\n<!DOCTYPE html>\n<html><body>Not found</body></html>", "this is an HTML page"),
        (b"{\"error\": \"no access\"}", "this is JSON text"),
        (b"Entry not found", "this is plain text"),
        (b"PK\x03\x04\0\0\x08\x08archive/data.pkl", "this is a PyTorch checkpoint"),
        (b"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46", "this is a PyTorch checkpoint"),
        (b"\x02\0\0\0\0\0\0\0{}", "this is a safetensors file"),
        (&[0; 100], "nothing but zeros"),
    ];
    for (bytes, words) in cases {
        let path = folder.file("file", bytes);
        assert_refused(ModelFile::open(&path), words);
        assert_refused(read_pb(&path, None), words);
        assert_refused(read_npy(&path), words);
        assert_refused(read_npz(&path), words);
    }
    assert_refused(ModelFile::open(folder.path("absent.onnx")), "absent.onnx`: there is no such file");
    assert_refused(ModelFile::open(folder.path("")), "this is a folder");
}

#[test]
fn our_own_formats_are_told_apart() {
    let folder = Folder::new();
    let [model, pb, npy, npz] = samples(&folder).map(|bytes| folder.file(&bytes.len().to_string(), bytes));
    assert_refused(ModelFile::open(pb), "this is an ONNX tensor file, not an ONNX model");
    assert_refused(read_pb(model, None), "this is an ONNX model, not an ONNX tensor file");
    assert_refused(read_npy(npz), "this is a NumPy archive (.npz), not a NumPy array (.npy)");
    assert_refused(read_npz(npy), "this is a NumPy array (.npy), not a NumPy archive (.npz)");
}

#[test]
fn a_file_cut_anywhere_says_so() {
    let folder = Folder::new();
    let [model, pb, npy, npz] = samples(&folder);
    for len in 1..model.len() {
        assert_refused(ModelFile::from_bytes(model[..len].to_vec()), "cut short");
        assert_refused(ModelFile::open(folder.file("cut", &model[..len])), "cut short");
    }
    for len in (10..pb.len()).step_by(7) {
        assert_refused(read_pb(folder.file("cut", &pb[..len]), None), "cut short");
        assert_refused(read_npy(folder.file("cut", &npy[..len])), "cut short");
        assert_refused(read_npz(folder.file("cut", &npz[..npz.len() - len])), "cut short");
    }
}

#[test]
fn deep_nesting_is_a_limit() {
    let nest = |graph, _| {
        let attribute = vec![AttributeProto { g: Some(Box::new(graph)), ..AttributeProto::default() }];
        GraphProto { node: vec![NodeProto { attribute, ..NodeProto::default() }], ..GraphProto::default() }
    };
    let model = |depth| ModelProto {
        graph: Some((0..depth).fold(GraphProto::default(), nest)),
        ..ModelProto::default()
    };
    assert!(ModelFile::from_bytes(model(30).encode_to_vec()).is_ok());
    assert_refused(ModelFile::from_bytes(model(40).encode_to_vec()), "nested more than 100 deep");
}

#[test]
fn damage_gives_a_value_or_an_error_that_names_the_file() {
    let folder = Folder::new();
    let [model, pb, npy, npz] = samples(&folder);
    let originals = [model, pb, super::numpy::compressed(&npy), npy, npz];
    for seed in 0..1500 {
        let dice = &mut Dice(seed);
        let mut bytes = originals[seed as usize % originals.len()].clone();
        for _ in 0..=dice.below(3) {
            let at = dice.below(bytes.len());
            bytes[at] = [0, 0xFF, b'9', dice.below(256) as u8][dice.below(4)];
        }
        let path = folder.file(&format!("damaged{seed}"), bytes);
        let weights = ModelFile::open(&path).map(|file| {
            file.model()
                .graph
                .iter()
                .flat_map(|graph| &graph.initializer)
                .flat_map(|proto| file.tensor(proto))
                .count()
        });
        let errors = [
            weights.err(),
            read_pb(&path, None).err(),
            read_pb(&path, Some(DataType::Sequence)).err(),
            read_npy(&path).err(),
            read_npz(&path).err(),
        ];
        assert!(errors.iter().flatten().all(|error| error.to_string().contains(&format!("damaged{seed}`"))));
    }
}

#[test]
fn a_file_that_changes_while_it_is_parsed_is_an_error() {
    let folder = Folder::new();
    for replacement in [&[2; 100][..], &[]] {
        let path = folder.file("array", [1; 100]);
        // On a coarse clock, two writes in a row could have one time.
        std::fs::File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        let parsed = crate::format::files::read_file(&path, |reader| {
            let first = reader.bytes(0..50)?;
            std::fs::write(&path, replacement)?;
            Ok([first, reader.bytes(50..100)?])
        });
        assert_refused(parsed, "after it was opened");
    }
}
