#!/usr/bin/env python3
"""Runs damaged variants of the conformance models, and fails unless each gives a result or a clean error.

    damage.py SUITE... OPWEAVE [--count N] [--seed N] [--jobs N] [--keep DIR]

SUITE is a folder that onnx_suite.py or other_domains.py wrote; each gets an equal share of the variants. A variant is
run with `--deadline 5`, in 4 GB of address space and for at most 10 s.
A signal, a time-out, a panic (even one that was caught) and an internal error are faults.
Needs the packages of tests/requirements.txt.
"""

import argparse
import collections
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import onnx
from onnx import AttributeProto, ModelProto, TensorProto, numpy_helper

ADDRESS_SPACE_KIB = 4_000_000_000 // 1024
SMALL = [-2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7]
LARGE = [64, 1000, 20_000, 2**16, 10**6, 10**8, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**31), -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e-6, 1e4, 1e9, 3e38, float("inf"), float("-inf"), float("nan")]
FLAGS = [[], [], [], [], ["--opt", "none"], ["--threads", "1"], ["--memory", "4KiB"], ["--device", "ipu-mk2"]]
OP_NAMES = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


class Variant:
    """A case's model and inputs, and the ways to damage them. A way that finds nothing to damage raises IndexError."""

    def __init__(self, case: Path, rng: random.Random) -> None:
        self.rng = rng
        self.model = ModelProto.FromString((case / "model.onnx").read_bytes())
        held = {tensor.name for tensor in self.model.graph.initializer}
        self.inputs: dict[str, TensorProto] = {}
        self.containers: dict[str, Path] = {}
        for n, info in enumerate(info for info in self.model.graph.input if info.name not in held):
            path = case / "test_data_set_0" / f"input_{n}.pb"
            if info.type.HasField("tensor_type"):
                self.inputs[info.name] = TensorProto.FromString(path.read_bytes())
            else:
                self.containers[info.name] = path

    def integer(self) -> int:
        return self.rng.choice(self.rng.choice([SMALL, LARGE]))

    def graphs(self) -> Iterator[onnx.GraphProto]:
        waiting = [self.model.graph]
        while waiting:
            yield (graph := waiting.pop())
            waiting += [held.g for node in graph.node for held in node.attribute if held.HasField("g")]

    def nodes(self) -> list[onnx.NodeProto]:
        return [node for graph in self.graphs() for node in graph.node]

    def tensors(self) -> list[TensorProto]:
        constants = [held.t for node in self.nodes() for held in node.attribute if held.HasField("t")]
        return [*self.inputs.values(), *constants, *(held for graph in self.graphs() for held in graph.initializer)]

    def edit(self, items: Any, item: Any) -> None:
        """Replaces, adds or removes one item of a list."""
        way = self.rng.randrange(5) if items else 0
        if way == 0:
            items.insert(self.rng.randint(0, len(items)), item)
        elif way == 1:
            del items[self.rng.randrange(len(items))]
        else:
            items[self.rng.randrange(len(items))] = item

    def replace(self, tensor: TensorProto, array: np.ndarray) -> None:
        """Changes a tensor, and leaves open the type of any input that it is for."""
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        for info in self.model.graph.input:
            if self.inputs.get(info.name) is tensor:
                info.ClearField("type")

    def value(self) -> None:
        """Most small tensors are shapes, axes, counts or scales."""
        tensor = self.rng.choice([tensor for tensor in self.tensors() if 0 < np.prod(tensor.dims) <= 32])
        array = numpy_helper.to_array(tensor).copy()
        new = np.array(self.rng.choice(FLOATS) if array.dtype.kind == "f" else self.integer()).astype(array.dtype)
        array.flat[self.rng.choice([self.rng.randrange(array.size)] * 3 + [slice(None)])] = new
        self.replace(tensor, array)

    def shape(self) -> None:
        tensor = self.rng.choice(self.tensors())
        dims = list(tensor.dims)
        self.edit(dims, abs(self.integer()))
        if max(dims, default=0) > 1000:
            self.edit(dims, 0)
        if np.prod(dims, dtype=float) > 1e6:
            raise IndexError
        self.replace(tensor, np.resize(numpy_helper.to_array(tensor), dims))

    def shared_dimension(self) -> None:
        """Changes a size wherever an input has it, and has the program make the inputs up."""
        dims = [dim for info in self.model.graph.input for dim in info.type.tensor_type.shape.dim]
        old, new = self.rng.choice(dims).dim_value, self.integer()
        # These would spend most of the script's time on drawing random numbers, so they are made rarer.
        if 10**6 <= new <= 2**31 and self.rng.random() < 0.75:
            raise IndexError
        for info in self.model.graph.input:
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_value == old:
                    dim.dim_value = new
                    self.inputs.pop(info.name, None)

    def element_type(self) -> None:
        old = self.rng.choice(self.tensors()).data_type
        new = onnx.helper.tensor_dtype_to_np_dtype(self.rng.randint(1, 23))
        for tensor in self.tensors():
            if tensor.data_type == old and self.rng.random() < 0.9:
                self.replace(tensor, numpy_helper.to_array(tensor).astype(new))

    def tensor_header(self) -> None:
        tensor = self.rng.choice(self.tensors())
        if self.rng.random() < 0.5:
            tensor.data_type = self.rng.randint(-1, 30)
        else:
            self.edit(tensor.dims, self.integer())

    def attribute(self) -> None:
        node = self.rng.choice(self.nodes())
        held = self.rng.choice(node.attribute)
        if self.rng.random() < 0.15:
            node.attribute.remove(held)
        else:
            self.spoil(held)

    def new_attribute(self) -> None:
        node = self.rng.choice(self.nodes())
        known = onnx.defs.get_schema(node.op_type, domain=node.domain).attributes
        name = self.rng.choice(sorted(known.keys() - {held.name for held in node.attribute}))
        kind = AttributeProto.AttributeType.Value(str(known[name].type).rpartition(".")[2])
        ints = [1] * self.rng.randint(1, 4) if kind == AttributeProto.INTS else []
        self.spoil(node.attribute.add(name=name, type=kind, ints=ints))

    def spoil(self, held: AttributeProto) -> None:
        if held.type == AttributeProto.INT:
            held.i = self.integer()
        elif held.type == AttributeProto.INTS:
            self.edit(held.ints, self.integer())
        elif held.type == AttributeProto.FLOAT:
            held.f = self.rng.choice(FLOATS)
        elif held.type == AttributeProto.FLOATS:
            self.edit(held.floats, self.rng.choice(FLOATS))
        elif held.type == AttributeProto.STRING:
            self.edit(text := bytearray(held.s), self.rng.choice(b"abij.,->(*\xff"))
            held.s = bytes(text)
        else:
            held.type = self.rng.choice(AttributeProto.AttributeType.values())

    def name(self) -> None:
        """Makes cycles, repeated definitions, missing operands and other wiring."""
        nodes = self.nodes()
        names = ["", "absent", *(name for node in nodes for name in [*node.input, *node.output])]
        node = self.rng.choice(nodes)
        self.edit(self.rng.choice([node.input, node.input, node.output]), self.rng.choice(names))

    def op(self) -> None:
        node = self.rng.choice(self.nodes())
        node.op_type = self.rng.choice(OP_NAMES)
        node.ClearField("attribute")

    def opset(self) -> None:
        self.rng.choice(self.model.opset_import).version = self.rng.choice([*range(1, 30), self.integer()])

    def damage_fields(self) -> None:
        likely = [self.value, self.shape, self.shared_dimension, self.attribute, self.new_attribute]
        ways: list[Callable[[], None]] = [*likely * 3, self.element_type, self.tensor_header, self.name, self.op]
        left = self.rng.choice([1, 1, 2, 3])
        while left:
            # What is damaged already may be beyond NumPy or the ONNX package.
            with suppress(IndexError, ValueError, TypeError, KeyError, NotImplementedError, onnx.defs.SchemaError):
                self.rng.choice([*ways, self.opset])()
                left -= 1

    def damage_bytes(self, data: bytearray) -> None:
        for _ in range(self.rng.randint(1, 4)):
            self.edit(data, self.rng.choice([0, 0xFF, self.rng.randrange(256), self.rng.choice(data)]))
        if self.rng.random() < 0.1:
            del data[self.rng.randrange(len(data)) :]

    def write(self, folder: Path) -> list[str]:
        """Damages the case, writes it, and returns the arguments that run it there."""
        by_field = self.rng.random() < 0.85
        if by_field:
            self.damage_fields()
        arguments = ["run", "model.onnx", "--random-inputs", "--deadline", "5", *self.rng.choice(FLAGS)]
        as_constants = self.rng.random() < 0.3
        for n, (name, tensor) in enumerate(self.inputs.items()):
            if as_constants:
                tensor.name = name
                self.model.graph.initializer.append(tensor)
            else:
                (folder / f"{n}.pb").write_bytes(tensor.SerializeToString())
                arguments += ["--input", f"{name}={n}.pb"]
        for name, path in self.containers.items():
            arguments += ["--input", f"{name}={path}"]
        data = bytearray(self.model.SerializeToString())
        if not by_field:
            self.damage_bytes(data)
        (folder / "model.onnx").write_bytes(data)
        return arguments + self.rng.choice([[], ["--output", "out"]])


def judge(program: Path, arguments: list[str], folder: Path) -> tuple[str, str]:
    capped = ["sh", "-c", f'ulimit -v {ADDRESS_SPACE_KIB} && exec "$0" "$@"', str(program), *arguments]
    try:
        done = subprocess.run(capped, cwd=folder, capture_output=True, timeout=10, check=False)
    except subprocess.TimeoutExpired:
        return "TIME-OUT", ""
    message = done.stderr.decode(errors="replace")
    if "panicked" in message or "a fault of its own" in message:
        return "PANIC OR INTERNAL ERROR", message
    if done.returncode == 0:
        return "result", ""
    if done.returncode == 1 and message.startswith("error: "):
        return "deadline" if "the deadline has passed" in message else "refused", message
    return "SIGNAL OR ODD STATUS", f"status {done.returncode}: {message}"


def attempt(args: argparse.Namespace, suites: list[list[Path]], number: int) -> str:
    rng = random.Random(f"{args.seed}/{number}")
    case = rng.choice(suites[number % len(suites)])
    with tempfile.TemporaryDirectory() as name:
        arguments = Variant(case, rng).write(Path(name))
        verdict, message = judge(args.opweave.resolve(), arguments, Path(name))
        if verdict.isupper() or verdict == "deadline":
            print(f"{verdict} {number} {case.name}: {' '.join(message.split())[:250]}", flush=True)
            if args.keep:
                kept = args.keep / f"{args.seed}-{number}"
                shutil.copytree(name, kept, ignore=shutil.ignore_patterns("out"), dirs_exist_ok=True)
                (kept / "arguments").write_text(" ".join(arguments))
    return verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", type=Path, nargs="+")
    parser.add_argument("opweave", type=Path)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the variants that fail or meet the deadline")
    args = parser.parse_args()
    suites = [sorted(path.parent for path in suite.resolve().glob("*/model.onnx")) for suite in args.suites]
    for suite, cases in zip(args.suites, suites, strict=True):
        if not cases:
            parser.error(f"{suite} holds no cases")
    with ThreadPoolExecutor(args.jobs, initializer=lambda: np.seterr(all="ignore")) as pool:
        tally = collections.Counter(pool.map(lambda number: attempt(args, suites, number), range(args.count)))
    print(f"{args.count} variants: " + ", ".join(f"{count} {verdict}" for verdict, count in tally.most_common()))
    return int(any(verdict.isupper() for verdict in tally))


if __name__ == "__main__":
    sys.exit(main())
