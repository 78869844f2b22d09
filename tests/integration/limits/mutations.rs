//! The checks of the fuzz targets, on a few seeded mutations. The macros have theirs among their own tests.

#[path = "../../fuzz/checks/model.rs"]
mod model;
#[path = "../../fuzz/checks/mutate.rs"]
mod mutate;
#[path = "../../fuzz/checks/parsers.rs"]
mod parsers;

use std::path::Path;

use fastrand::Rng;
use opweave::Profile;
use opweave::format::{write_npy, write_npz, write_pb};

use super::*;

/// Checks the original, which must be accepted, and then mutations of it, of which some must be refused.
fn mutations_of(original: &[u8], count: u64, check: fn(&[u8]) -> bool) {
    assert!(check(original));
    let is_refused = |&seed: &u64| {
        let (mut bytes, rng) = (original.to_vec(), &mut Rng::with_seed(seed));
        for _ in 0..rng.usize(1..4) {
            let (at, other) = (rng.usize(..bytes.len()), original[rng.usize(..original.len())]);
            match rng.u8(..5) {
                0 => bytes.insert(at, other),
                1 => drop(bytes.remove(at)),
                2 => bytes[at] = other,
                3 => bytes[at] = b'0' + rng.u8(..10),
                _ => bytes[at] ^= 1 << rng.u8(..8),
            }
        }
        !std::panic::catch_unwind(|| check(&bytes))
            .unwrap_or_else(|_| panic!("seed {seed}: {}", bytes.escape_ascii()))
    };
    assert!((0..count).filter(is_refused).count() > 0);
}

fn written(write: impl FnOnce(&Path) -> Result<()>) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path()).unwrap();
    std::fs::read(file.path()).unwrap()
}

#[test]
fn tensor_files() {
    let x = Tensor::from([[1_i16, 2], [3, 4]]);
    let files = [
        written(|path| write_npy(path, &x)),
        written(|path| write_npz(path, &[("x", &x)])),
        written(|path| write_pb(path, "x", &Tensor::sequence(vec![x.clone(); 2]))),
    ];
    files.iter().for_each(|file| mutations_of(file, 100, parsers::tensor_file));
}

#[test]
fn checkpoints() {
    mutations_of(&written(|path| parsers::trained().save_checkpoint(path)), 500, parsers::checkpoint);
}

#[test]
fn profiles() {
    mutations_of(Profile::ipu_mk2().to_string().as_bytes(), 500, parsers::profile);
}

#[test]
fn graphs_as_text() {
    mutations_of(crate::ir::text::EVERY_FORM.as_bytes(), 300, parsers::graph_text);
    let runnable = "graph(%x: f32[2], %c: bool[]) { var %v: f32[2] = [1, 2] const %n: i64[] = [3]
        %a = Call<callee = subgraph, modified_inputs = [0]>(%v, %x) @0
          graph(%0: f32[2], capture %1) { %2 = AddInplace(%0, %1) return %2 }
        %b = Loop<body = subgraph>(%n, %c, %a) after @0
          graph(%0, %1, %2) { %3: f32 = Neg(%2) return %1, %3 }
        return %b }";
    mutations_of(runnable.as_bytes(), 1000, parsers::graph_text);
}

#[test]
fn shapes_and_sizes() {
    for text in ["(2,30,9223372036854775807)", "FLOAT16", "1.5 GiB"] {
        mutations_of(text.as_bytes(), 1000, parsers::shape);
    }
}

#[test]
fn models_field_by_field() {
    let image = Tensor::new([1, 2, 3, 3], [0.5_f32; 18]).unwrap();
    let of = |node, inputs| {
        let main =
            graph(inputs, [node], "y").constant("x", image.clone()).constant("sizes", [1_i64, 2, 3, 3]);
        Model::new(18, main).0
    };
    let models = [
        of(node("Conv", "x x", "y").with("pads", vec![1; 4]), "x"),
        of(node("MaxPool", "x", "y").with("kernel_shape", vec![2, 2]), "x"),
        of(node("Resize", "x _ _ sizes", "y").with("mode", "linear".to_owned()), "x sizes"),
        of(node("Tile", "x sizes", "y"), "x sizes"),
        of(node("Einsum", "x x", "y").with("equation", "...ij,...jk".to_owned()), "x"),
        of(node("Softmax", "x", "y").with("axis", 1), "x"),
    ];
    let runs = |&seed: &u64| {
        let rng = &mut Rng::with_seed(seed);
        let mut model = rng.choice(&models).unwrap().clone();
        if rng.bool() {
            mutate::append(&mut model, rng.choice(&models).unwrap().clone());
        }
        (0..rng.u8(1..5)).for_each(|_| _ = mutate::mutate(&mut model, rng));
        std::panic::catch_unwind(|| model::model(&Model(model).bytes()))
            .unwrap_or_else(|_| panic!("seed {seed}"))
    };
    let ran = (0..600).filter(runs).count();
    assert!((60..540).contains(&ran), "{ran} ran, so one path was hardly tried");
}
