#!/usr/bin/env python3
"""Times the kernels of the book's chapter on speed against the standard ops, in a crate outside the workspace.

    own_kernels.py [NAME]

It makes the crate in a temporary folder and builds it for release, which takes several minutes. NAME picks the rows
that hold it.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MANIFEST = """
[package]
name = "kernel-speed"
edition = "2024"

[dependencies]
opweave = {{ path = '{root}/runtime' }}
opweave-ops = {{ path = '{root}/ops' }}

[workspace]
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", nargs="?", default="")
    name = parser.parse_args().name
    with tempfile.TemporaryDirectory() as folder:
        crate = Path(folder)
        (crate / "Cargo.toml").write_text(MANIFEST.format(root=ROOT))
        copies = {
            "Cargo.lock": "Cargo.lock",
            "tests/examples/kernel_speed.rs": "src/main.rs",
            "tests/outside/fast_kernels.rs": "outside/fast_kernels.rs",
        }
        for source, copy in copies.items():
            (crate / copy).parent.mkdir(exist_ok=True)
            shutil.copyfile(ROOT / source, crate / copy)
        environment = {"CARGO_TARGET_DIR": str(ROOT / "target")} | dict(os.environ)
        subprocess.run(["cargo", "run", "--release", "--quiet", "--", name], cwd=crate, env=environment, check=True)


if __name__ == "__main__":
    main()
