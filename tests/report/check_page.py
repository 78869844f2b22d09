#!/usr/bin/env python3
"""Opens a report in headless Chromium: it must draw, sort, load nothing, and keep a model's names as text.

check_page.py BINARY
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

import onnx
from onnx import TensorProto, helper, numpy_helper

NAME = "</td></title><img src=x onerror=\"document.title='run'\"><script>document.title='run'</script> & 'é'"


def write_model(path: Path) -> None:
    sizes = [64, 512, 16, 256]
    nodes, weights = [], []
    for layer, (rows, columns) in enumerate(zip(sizes, sizes[1:])):
        weights.append(numpy_helper.from_array(np.ones((rows, columns), np.float32), f"w{layer}"))
        names = [f"{NAME}{layer}", f"w{layer}"], [f"{NAME}{layer + 1}"]
        nodes.append(helper.make_node("MatMul", *names, name=NAME if layer == 0 else f"layer {layer}"))
    x, y = (helper.make_tensor_value_info(f"{NAME}{at}", TensorProto.FLOAT, [8, sizes[at]]) for at in (0, 3))
    graph = helper.make_graph(nodes, "report", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def check(page: Page, report: Path) -> None:
    problems: list[str] = []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: problems.extend({request.url} - {report.as_uri()}))
    page.goto(report.as_uri())

    def column(number: int) -> list[str]:
        return page.locator(f"tbody td:nth-child({number})").all_text_contents()

    assert page.title().endswith("opweave report") and page.locator("img").count() == 0
    assert column(3) == [NAME, "layer 1", "layer 2"], column(3)
    for chart in page.locator("svg").all():
        box = chart.locator("rect").first.bounding_box()
        assert box and box["width"] > 0 and box["height"] > 0
    assert page.locator("svg").count() >= 3 and page.get_by_text("limit 512.00 KiB").is_visible()
    for want in ["0", "1", "2"], ["2", "1", "0"]:
        page.get_by_role("button", name="MFLOP").click()
        assert column(1) == want, column(1)
    assert not problems, problems


def main() -> None:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or sys.exit("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        model, report, trace = (Path(scratch, name) for name in ("model.onnx", "report.html", "trace.json"))
        write_model(model)
        flags = [
            "--random-inputs",
            "--memory",
            "512KiB",
            "--threads",
            "1",
            "--output",
            str(report),
            "--trace",
            str(trace),
        ]
        subprocess.run([sys.argv[1], "report", model, *flags], check=True)
        assert any(event.get("args", {}).get("node") == NAME for event in json.loads(trace.read_text())["traceEvents"])
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        check(playwright.chromium.launch(executable_path=chromium, args=quiet).new_page(), report)
    print("the report draws, sorts and keeps names as text")


if __name__ == "__main__":
    main()
