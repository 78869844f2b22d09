"""What the checks of outside crates share."""

import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def run(*command: str | Path, cwd: Path) -> str:
    """Runs a command that must succeed, and returns its standard output."""
    return subprocess.run(command, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE).stdout


def new_crate(opweave: Path, crate: Path, *flags: str | Path) -> Path:
    """Makes a crate with `opweave new`, held to the versions that the workspace is tested with."""
    run(opweave, "new", crate, *flags, cwd=crate.parent)
    shutil.copyfile(ROOT / "Cargo.lock", crate / "Cargo.lock")
    return crate
