#!/usr/bin/env python3
"""Installs opweave in each of five ways, outside the checkout, and runs a model with each.

    installs.py [--release] [WAY...]

With no WAY it tries them all. The source is a git repository made from the working tree. Builds are unoptimised
unless --release is given.
"""

import argparse
import os
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

from crates import ROOT, new_crate, run
from models import floats, model, node

CRATES = ["opweave-macros", "opweave", "opweave-ops"]
X, W = floats([[1, 2], [-3, 0.5]]), floats([[1, -1], [2, 0.25]])
SCRIPT = """
import numpy as np, opweave
[y] = opweave.InferenceSession("m.onnx").run(None, dict(np.load("in.npz")))
np.savez("out.npz", y=y)
"""


class Installs:
    """Each public method is one way."""

    def __init__(self, scratch: Path, release: bool) -> None:
        # The space is there to be mishandled.
        self.scratch, self.source = scratch, scratch / "the source"
        self.profile = "--profile", "release" if release else "dev"
        # Not the checkout's own: `cargo install --git` would take what that holds for a build of this source.
        self.target = scratch / "target"
        os.environ["CARGO_TARGET_DIR"] = str(self.target)
        os.environ |= {"CARGO_INCREMENTAL": "0", "CARGO_PROFILE_DEV_DEBUG": "false"}
        os.environ["MATURIN_PEP517_ARGS"] = " ".join(self.profile)
        leave_out = shutil.ignore_patterns("target", ".git", "__pycache__", ".*_cache")
        shutil.copytree(ROOT, self.source, symlinks=True, ignore=leave_out)
        run("git", "init", "--quiet", cwd=self.source)
        run("git", "add", "--all", cwd=self.source)
        author = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
        run("git", *author, "commit", "--quiet", "--message", "Snapshot", cwd=self.source)

    def _run_model(self, *command: str | Path) -> None:
        """The command must read m.onnx and in.npz, and write out.npz."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        nodes = [node("MatMul", "x w", "product"), node("Relu", "product")]
        (folder / "m.onnx").write_bytes(model(nodes, {"x": X}, constants={"w": W}))
        np.savez(folder / "in.npz", x=X)
        run(*command, cwd=folder)
        with np.load(folder / "out.npz") as got:
            np.testing.assert_array_equal(got["y"], np.maximum(X @ W, 0), strict=True)

    def _try_program(self, *program: str | Path) -> None:
        self._run_model(*program, "run", "m.onnx", "--inputs", "in.npz", "--output", "out.npz")

    def _try_crate(self, crate: Path) -> None:
        self._try_program("cargo", "run", "--quiet", *self.profile, "--manifest-path", crate / "Cargo.toml", "--")

    def _cargo_install(self, root: str, *source: str | Path) -> Path:
        run("cargo", "install", "--quiet", *self.profile, "--root", root, *source, cwd=self.scratch)
        program = self.scratch / root / "bin" / "opweave"
        self._try_program(program)
        return program

    def _pip_install(self, environment: str, what: str | Path) -> None:
        run(sys.executable, "-m", "venv", environment, cwd=self.scratch)
        python = self.scratch / environment / "bin" / "python"
        run(python, "-m", "pip", "install", "--quiet", what, cwd=self.scratch)
        self._run_model(python, "-I", "-c", SCRIPT)

    def cargo_install(self) -> None:
        """`cargo install --git`. The program's `new` then depends on the same commit."""
        program = self._cargo_install("from-git", "--locked", "--git", self.source.as_uri(), "opweave-ops")
        manifest = (new_crate(program, self.scratch / "by-default") / "Cargo.toml").read_text()
        commit = run("git", "rev-parse", "HEAD", cwd=self.source).strip()
        assert f'git = "{self.source.as_uri()}", rev = "{commit}"' in manifest, manifest
        run("cargo", "tree", "--quiet", cwd=self.scratch / "by-default")

    def git_dependency(self) -> None:
        """A crate that depends on the repository, at the newest versions that the manifests allow."""
        program = self.scratch / "from-git" / "bin" / "opweave"
        if not program.exists():
            self.cargo_install()
        run(program, "new", "on-git", "--git", self.source.as_uri(), cwd=self.scratch)
        self._try_crate(self.scratch / "on-git")

    def packages(self) -> None:
        """The archives of `cargo package`, with nothing else of the repository."""
        unpacked, names = self.scratch / "packages", [flag for name in CRATES for flag in ["--package", name]]
        # Building from them below is the verification.
        run("cargo", "package", "--quiet", "--locked", "--no-verify", *names, cwd=self.source)
        version = run("cargo", "pkgid", "--package", "opweave", cwd=self.source).strip().rpartition("@")[2]
        patches = []
        for name in CRATES:
            with tarfile.open(self.target / "package" / f"{name}-{version}.crate") as archive:
                archive.extractall(unpacked, filter="data")
            folder = unpacked / f"{name}-{version}"
            for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"]:
                assert (folder / file).read_bytes() == (ROOT / file).read_bytes(), f"{name} lacks {file}"
            patches += [] if name == "opweave-ops" else ["--config", f"patch.crates-io.{name}.path='{folder}'"]
        program = self._cargo_install("from-packages", "--path", unpacked / f"opweave-ops-{version}", *patches)
        self._try_crate(new_crate(program, self.scratch / "on-packages"))

    def wheel(self) -> None:
        """The wheel, in a fresh virtual environment."""
        build = sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "wheels"
        run(*build, self.source / "ops", cwd=self.scratch)
        [wheel] = (self.scratch / "wheels").glob("opweave-*-abi3-*.whl")
        self._pip_install("with-wheel", wheel)

    def pip_git(self) -> None:
        """`pip install` from the repository's URL."""
        self._pip_install("with-git", f"git+{self.source.as_uri()}#subdirectory=ops")


def main() -> None:
    ways = [name.replace("_", "-") for name in vars(Installs) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=", ".join(ways))
    parser.add_argument("--release", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.ways) - set(ways):
        parser.error(f"no such way: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        installs = Installs(Path(scratch).resolve(), args.release)
        for way in args.ways or ways:
            start = time.perf_counter()
            getattr(installs, way.replace("-", "_"))()
            print(f"{way}: installed, and ran a model, in {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
