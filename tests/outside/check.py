#!/usr/bin/env python3
"""Makes a crate outside the workspace with `opweave new`, adds ops to it, and runs them through each front end.

    check.py [--opweave PROGRAM] [--torch PYTHON] [--time-rebuild] [-- PYTEST_ARGUMENT...]

The crate holds custom_ops.rs, formulas.rs and probes.rs. It is built twice: as a program and a library for
onnxruntime, and as a wheel with both front ends. The test_*.py files here then try those. The tests with PyTorch
need a Python that has it and requirements.txt, and run only if --torch names one. With --time-rebuild it instead edits
one op, and prints how long it then takes to build and run its test.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from crates import HERE, ROOT, new_crate, run

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()


def add_module(crate: Path, name: str) -> None:
    shutil.copyfile(HERE / f"{name}.rs", crate / "src" / f"{name}.rs")
    # custom_ops.rs is written as a program.
    allowance = "#[allow(dead_code)]\n" if name == "custom_ops" else ""
    root = crate / "src" / "lib.rs"
    root.write_text(root.read_text().replace("\nuse opweave", f"\n{allowance}mod {name};\n\nuse opweave", 1))


def time_rebuild(crate: Path) -> float:
    source, times = crate / "src" / "lib.rs", []
    original, test = source.read_text(), ("cargo", "test", "--quiet", "--lib", "a_row_gets_the_length_one")
    run(*test, cwd=crate)
    for edit in range(2, 9):
        source.write_text(original.replace("+ epsilon)", f"+ epsilon * {edit}.0)"))
        start = time.perf_counter()
        assert "1 passed" in run(*test, cwd=crate)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def build(crate: Path, products: Path) -> None:
    features = "--features", "onnxruntime"
    # The feature would stop an `ort` crate in the same build from linking.
    assert "ort-sys" not in run("cargo", "tree", "--quiet", "--features", "python", cwd=crate)
    run("cargo", "fmt", "--check", cwd=crate)
    run("cargo", "test", "--quiet", "--lib", *features, cwd=crate)

    add_module(crate, "custom_ops")
    add_module(crate, "formulas")
    add_module(crate, "probes")
    run("cargo", "clippy", "--quiet", "--all-features", "--", "-D", "warnings", cwd=crate)
    run("cargo", "build", "--quiet", *features, cwd=crate)
    products.mkdir()
    shutil.copy(crate / "train.py", products)
    for name in ["my-ops", "libmy_ops.so", "libmy_ops.dylib", "my_ops.dll"]:
        if (TARGET / "debug" / name).exists():
            shutil.copy(TARGET / "debug" / name, products)

    # The wheel tries the macro's other form, and takes a domain from another crate.
    root = crate / "src" / "lib.rs"
    root.write_text(root.read_text().replace("_library!()", '_library!(DOMAIN, "ai.opweave")'))
    maturin = sys.executable, "-m", "maturin", "build", "--quiet", "--profile", "dev"
    run(*maturin, "--features", "cli,python,onnxruntime", "--out", crate / "dist", cwd=crate)
    with zipfile.ZipFile(next((crate / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(products / "wheel")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--opweave", type=Path, default=ROOT / "target/release/opweave")
    parser.add_argument("--torch", type=Path)
    parser.add_argument("--time-rebuild", action="store_true")
    parser.add_argument("pytest_arguments", nargs="*")
    args = parser.parse_args()
    os.environ["CARGO_TARGET_DIR"] = str(TARGET)
    with tempfile.TemporaryDirectory() as scratch:
        crate, products = new_crate(args.opweave.resolve(), Path(scratch) / "my-ops"), Path(scratch) / "products"
        if args.time_rebuild:
            print(f"editing one op and running its test takes {time_rebuild(crate):.2f} s")
            return 0
        # As the workspace builds, so that its dependencies are reused. A timed build keeps cargo's defaults.
        os.environ["CARGO_PROFILE_DEV_DEBUG"] = "false"
        build(crate, products)
        environment = {**os.environ, "OUTSIDE_BUILD": str(products), "PYTHONPATH": str(products / "wheel")}
        suites: list[tuple[str | Path, list[str]]] = [
            (sys.executable, ["--ignore", "test_torch.py", "-k", "not pytorchs"])
        ]
        if args.torch:
            suites.append(
                (args.torch.absolute(), ["test_torch.py", "test_formulas.py::test_values_and_gradients_are_pytorchs"])
            )
        pytest = "-m", "pytest", "-q", "-p", "no:cacheprovider", *args.pytest_arguments
        runs = [subprocess.run([python, *pytest, *own], cwd=HERE, env=environment) for python, own in suites]
        return int(any(one.returncode for one in runs))


if __name__ == "__main__":
    sys.exit(main())
