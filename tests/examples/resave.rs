//! Reads an ONNX model and writes it again: `resave FROM TO`.

use opweave::format::onnx;
use opweave::{Result, bail};
use opweave_ops as _;

fn main() -> Result<()> {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    let [from, to] = &paths[..] else { bail!("usage: resave FROM TO") };
    onnx::save(&onnx::load(from)?, to)
}
