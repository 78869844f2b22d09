//! ONNX models, through importing, planning and running.

#![no_main]

#[path = "../checks/model.rs"]
mod model;
#[path = "../checks/mutate.rs"]
mod mutate;
#[allow(dead_code, reason = "each target uses one check")]
#[path = "../checks/parsers.rs"]
mod parsers;

use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target, fuzzer_mutate};
use opweave::format::onnx::proto::{Message, ModelProto};

fuzz_target!(|bytes: &[u8]| {
    model::model(bytes);
});

/// Writes a model where it fits, and returns its length.
fn put(model: &ModelProto, mut into: &mut [u8]) -> Option<usize> {
    model.encode(&mut into).ok().map(|()| model.encoded_len())
}

fuzz_mutator!(|bytes: &mut [u8], len: usize, most: usize, seed: u32| {
    let rng = &mut fastrand::Rng::with_seed(seed.into());
    let by_field =
        ModelProto::decode(&bytes[..len]).ok().filter(|_| rng.u8(..8) > 0).and_then(|mut model| {
            (0..8).find_map(|_| mutate::mutate(&mut model, rng))?;
            put(&model, &mut bytes[..most])
        });
    by_field.unwrap_or_else(|| fuzzer_mutate(bytes, len, most))
});

fuzz_crossover!(|first: &[u8], second: &[u8], into: &mut [u8], seed: u32| {
    let mut joined = || {
        let mut model = ModelProto::decode(first).ok().filter(|_| seed % 4 == 0)?;
        mutate::append(&mut model, ModelProto::decode(second).ok()?)?;
        put(&model, into)
    };
    joined().unwrap_or(0)
});
