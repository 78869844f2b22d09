"""What the checks of outside crates share."""

import os
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()


def run(*command: str | Path, cwd: Path) -> str:
    """Runs a command that must succeed, and returns its standard output. Cargo builds into one shared folder."""
    environment = {**os.environ, "CARGO_TARGET_DIR": str(TARGET)}
    return subprocess.run(command, cwd=cwd, env=environment, check=True, text=True, stdout=subprocess.PIPE).stdout


def build_as_the_workspace_does() -> None:
    """Lets cargo reuse the dependencies that the workspace has built."""
    os.environ["CARGO_PROFILE_DEV_DEBUG"] = "false"


def new_crate(opweave: Path, crate: Path, *flags: str | Path) -> Path:
    """Makes a crate with `opweave new`, held to the versions that the workspace is tested with."""
    run(opweave, "new", crate, *flags, cwd=crate.parent)
    shutil.copyfile(ROOT / "Cargo.lock", crate / "Cargo.lock")
    return crate
