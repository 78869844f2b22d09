//! The command line with the standard ops, one that fails its self-test, one that cannot be tested and one that
//! can hang.

use opweave::prelude::*;
use opweave_ops as _;

#[op(domain = "test.program")]
fn leaves_output(#[shape(n)] _x: In<f32>, #[shape(n)] _y: Out<f32>) {}

#[op(domain = "test.program")]
fn refuses(_x: InOut<f32>) -> Result<()> {
    bail!("it never agrees")
}

#[op(domain = "test.hanging", private)]
fn heeds_nothing(mut x: InOut<f32>) {
    // The self-test has no such value.
    while x.contains(&12_345.0) {
        std::thread::park();
    }
    x.fill(0.0);
}

fn main() -> std::process::ExitCode {
    opweave::cli::main()
}
