//! Graphs as text.

#![no_main]

#[allow(dead_code, reason = "each target uses one check")]
#[path = "../checks/parsers.rs"]
mod parsers;

use opweave_ops as _;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    parsers::graph_text(bytes);
});
