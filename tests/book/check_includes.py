#!/usr/bin/env python3
"""Checks that every anchor and page that the book refers to exists. mdbook passes over a missing one in silence."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path


def faults(page: Path) -> Iterator[str]:
    text = page.read_text()
    for name, anchor in re.findall(r"\{\{#include ([^:}]+)(?::([A-Za-z_]\w*))?", text):
        source = page.parent / name
        if not source.exists():
            yield f"{page}: there is no file {name}"
        elif anchor and not re.search(rf"ANCHOR: {anchor}\b", source.read_text()):
            yield f"{page}: {name} has no anchor {anchor}"
    for target in re.findall(r"\]\(([\w./]+\.md)", text):
        if not (page.parent / target).exists():
            yield f"{page}: there is no page {target}"


def main() -> int:
    found = [fault for page in sorted(Path(sys.argv[1]).rglob("*.md")) for fault in faults(page)]
    print("\n".join(found) or "every listing and link is there")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
