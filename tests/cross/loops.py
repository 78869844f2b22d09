"""Reads a disassembly for AArch64, and lists the inner loops of the NEON kernels that multiply most.

A loop spills if it loads or stores a vector on the stack.
"""

import re
import sys
from collections import Counter


def main() -> None:
    loops: Counter[tuple[str, int, int, int]] = Counter()
    for function in sys.stdin.read().split("\n\n"):
        if "Neon" not in function.partition("\n")[0]:
            continue
        code = {int(at, 16): text for at, text in re.findall(r"^ *(\w+):\t(.*)", function, re.MULTILINE)}
        jumps = ((re.match(r"(?:b\.\w+|b|cbn?z|tbn?z)\s.*?(\w+) <", text), at) for at, text in code.items())
        spans = [(int(jump[1], 16), at) for jump, at in jumps if jump and int(jump[1], 16) <= at]
        for first, last in spans:
            if any(first <= start and end < last for start, end in spans):
                continue
            body = [code.get(at, "") for at in range(first, last + 4, 4)]
            spills = sum(bool(re.match(r"(ld|st)\w+\s+q\d+.*\[(sp|x29)", text)) for text in body)
            for product in ["fmla", "sdot"]:
                if (count := sum(text.startswith(product) for text in body)) >= 8:
                    loops[product, count, len(body), spills] += 1
    print("product  count  instructions  spills  loops")
    for (product, count, length, spills), copies in sorted(loops.items(), reverse=True):
        print(f"{product:7}{count:7}{length:14}{spills:8}{copies:7}")


if __name__ == "__main__":
    main()
