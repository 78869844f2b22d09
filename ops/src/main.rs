//! The `opweave` program, with the standard ops.

use opweave_ops as _;

fn main() -> std::process::ExitCode {
    opweave::cli::main()
}
