#!/bin/sh
# Turns on, for the workspace's crates, what Rust 1.95 made stable.
RUSTC_BOOTSTRAP=1 exec "$@" '-Zcrate-attr=feature(cold_path, if_let_guard, push_mut)'
