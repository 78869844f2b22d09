//! The command line with the standard ops, one that fails its self-test and one that cannot be tested.

use opweave::prelude::*;
use opweave_ops as _;

#[op(domain = "test.program")]
fn leaves_output(#[shape(n)] _x: In<f32>, #[shape(n)] _y: Out<f32>) {}

#[op(domain = "test.program")]
fn refuses(_x: InOut<f32>) -> Result<()> {
    bail!("it never agrees")
}

fn main() -> std::process::ExitCode {
    opweave::cli::main()
}
