"""Reads a disassembly for AArch64, and lists the inner loops of the NEON kernels that multiply most.

A loop spills if it loads or stores a vector on the stack.
"""

import re
import sys
from collections.abc import Iterator

BRANCH = re.compile(r"(?:b\.\w+|cbn?z|tbn?z)\s.*?(\w+) <")
LEAVES = re.compile(r"(b|bl|br|ret)\b(?!\.)")
SPILL = re.compile(r"(ld|st)\w+\s+q\d+.*\[(sp|x29)")


def inner_loops(function: str) -> Iterator[list[str]]:
    code = {int(at, 16): text for at, text in re.findall(r"^ *(\w+):\t(.*)", function, re.MULTILINE)}
    branches = ((BRANCH.match(text), at) for at, text in code.items())
    spans = [(int(branch[1], 16), at) for branch, at in branches if branch and int(branch[1], 16) <= at]
    for first, last in spans:
        body = [code.get(at, "") for at in range(first, last + 4, 4)]
        # A branch back from code that was moved out of line is no loop.
        if not any(map(LEAVES.match, body)) and not any(first <= start and end < last for start, end in spans):
            yield body


def main() -> None:
    print("product  count  instructions  spills  kernel")
    for function in sys.stdin.read().split("\n\n"):
        name = function.partition("\n")[0]
        if "Neon" not in name:
            continue
        modules = [path for path in re.findall(r"opweave\w*((?:::\w+)+)", name) if "::simd::" not in path]
        for body in inner_loops(function):
            for product in "fmla", "sdot":
                if (count := sum(text.startswith(product) for text in body)) >= 8:
                    spills = sum(bool(SPILL.match(text)) for text in body)
                    print(f"{product:7}{count:7}{len(body):14}{spills:8}  {modules[0].lstrip(':')}")


if __name__ == "__main__":
    main()
