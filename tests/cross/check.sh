#!/usr/bin/env bash
# check.sh             Runs the kernels' tests for AArch64, under emulation.
# check.sh run ARG...  Runs the `opweave` program there, with its runtime optimised.
# check.sh loops       Counts the instructions of its inner loops.
# check.sh others      Checks that the workspace compiles for Windows and macOS.
# It needs Debian and micromamba, and installs the rest: Rust under target/ci, and QEMU with apt.
set -euo pipefail
cd "$(dirname "$0")/../.."
arm=aarch64-unknown-linux-gnu others=(x86_64-pc-windows-msvc aarch64-apple-darwin)
rust=$PWD/target/ci/cross
sudo=$([ "$(id -u)" = 0 ] || echo sudo)

# conda-forge has the standard library for each of these targets, though not yet at the newest version.
[ -x "$rust/bin/cargo" ] ||
    micromamba create --quiet --yes --prefix "$rust" --channel conda-forge rust=1.94 "rust-std-$arm" "${others[@]/#/rust-std-}"
dpkg -s qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross >/dev/null 2>&1 || {
    $sudo apt-get update -qq
    $sudo apt-get install -qqy --no-install-recommends qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross >/dev/null
}

export RUSTC=$rust/bin/rustc RUSTC_WORKSPACE_WRAPPER=$PWD/tests/cross/rustc.sh CARGO_TARGET_DIR=$PWD/target/cross
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu"
cargo() { "$rust/bin/cargo" "$1" --quiet --locked --ignore-rust-version "${@:2}"; }

program=(--target $arm --release --config profile.release.package.opweave-ops.opt-level=0 -p opweave-ops --bin opweave)

case ${1:-} in
"") cargo test --target $arm -p opweave -p opweave-ops --lib kernel ;;
run) cargo run "${program[@]}" -- "${@:2}" ;;
loops)
    cargo build "${program[@]}"
    aarch64-linux-gnu-objdump -d -C --no-show-raw-insn "$CARGO_TARGET_DIR/$arm/release/opweave" | python3 tests/cross/loops.py
    ;;
others) cargo check "${others[@]/#/--target=}" --workspace --all-targets ;;
*) echo "there is no check \`$1\`; see the head of $0" >&2 && exit 2 ;;
esac
