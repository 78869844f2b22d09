#!/usr/bin/env python3
"""Times every standard op against onnxruntime, each alone in a model, through the two Python packages.

    ops.py [--only REGEX] [--threads 1] [--above 0]

A ratio is opweave's time over onnxruntime's. The two take turns, and each time is the median of its turns. An op that
onnxruntime lacks, or that has no input, has no ratio; the last line names those.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import time
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import opweave

import onnx
from onnx import helper, numpy_helper
from op_cases import FAMILIES, Case, Weight

SECONDS = 0.08
LEAST_TURNS = 5


def build(case: Case) -> tuple[bytes, dict[str, Any]]:
    """A model, and what it is fed."""
    names = ["" if value is None else f"i{index}" for index, value in enumerate(case.inputs)]
    inputs, weights, feeds = [], [], {}
    for name, value in zip(names, case.inputs, strict=True):
        if isinstance(value, Weight):
            weights.append(numpy_helper.from_array(value.value, name))
        elif isinstance(value, tuple):
            inputs.append(helper.make_tensor_sequence_value_info(name, onnx.TensorProto.FLOAT, None))
            feeds[name] = list(value)
        elif value is not None:
            inputs.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            )
            feeds[name] = value
    outputs = [f"o{index}" for index in range(case.outputs)]
    node = helper.make_node(case.op, names, outputs, **case.attributes)
    graph = helper.make_graph([node], "case", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", case.opset)], ir_version=10)
    return model.SerializeToString(), feeds


def session(engine: Any, model: bytes, threads: int) -> Any:
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Its idle threads would take the cores from the other engine.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return engine.InferenceSession(model, options)


def medians(sessions: list[Any], feeds: dict[str, Any]) -> list[float]:
    times: list[list[float]] = [[] for _ in sessions]
    end = time.perf_counter() + SECONDS
    while len(times[0]) < LEAST_TURNS or time.perf_counter() < end:
        for one, own in zip(sessions, times, strict=True):
            # This one brings the weights and the code back into the caches.
            one.run(None, feeds)
            start = time.perf_counter()
            one.run(None, feeds)
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def agree(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    if theirs.dtype.kind != "f":
        # Quantised results may be a step apart.
        return bool(ours.shape == theirs.shape and np.mean(ours != theirs) < 0.01)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-3, 1e-3 * np.abs(theirs).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--above", type=float, default=0, help="show only the ratios above this")
    args = parser.parse_args()
    ratios, timed = [], set()
    for case in (case for family in FAMILIES for case in family()):
        name = f"{case.op} {case.note}".strip()
        if not re.search(args.only, name):
            continue
        model, feeds = build(case)
        try:
            theirs = session(onnxruntime, model, args.threads)
            wanted = theirs.run(None, feeds)
        except Exception as error:
            print(f"{name:32} onnxruntime refuses it: {str(error)[:90]}")
            continue
        ours = session(opweave, model, args.threads)
        is_right = agree(ours.run(None, feeds), wanted) or re.match("Random|Bernoulli|Multinomial", name)
        own, peer = medians([ours, theirs], feeds)
        ratios.append(own / peer)
        timed.add(case.op)
        if own / peer > args.above or not is_right:
            print(
                f"{name:32} {own * 1e3:9.3f} {peer * 1e3:9.3f} ms {own / peer:6.2f} {'' if is_right else 'DIFFERS'}",
                flush=True,
            )
    mean = statistics.geometric_mean(ratios)
    print(f"{len(ratios)} calls of {len(timed)} ops: geometric mean {mean:.2f}, worst {max(ratios):.2f}")
    if not args.only:
        standard = {
            schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain and not schema.deprecated
        }
        print("not timed:", *sorted(standard - timed))


if __name__ == "__main__":
    main()
