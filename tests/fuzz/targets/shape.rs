//! Shapes, data types and sizes, as text.

#![no_main]

#[allow(dead_code, reason = "each target uses one check")]
#[path = "../checks/parsers.rs"]
mod parsers;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    parsers::shape(bytes);
});
