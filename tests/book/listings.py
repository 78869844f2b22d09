#!/usr/bin/env python3
"""Copies the book's listings into its pages from the files that are tested, and checks its links.

    listings.py [--check]

A listing is the fenced block, or the table, after a line `<!-- listing: SOURCE ... -->`. A source is a path from the
root of the repository. With `:name` after it, it is the lines between `ANCHOR: name` and `ANCHOR_END: name` there, and
with `:8:12` the lines of those numbers. With --check nothing is written, and a stale listing is a fault.
"""

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LISTING = re.compile(r"^(<!-- listing: (.+) -->\n)(?:(`{3,})(\w*)\n(?s:.*?)^\3$|\|.*(?:\n\|.*)*)", re.MULTILINE)


def excerpt(source: str) -> str:
    path, *part = source.split(":")
    lines = (ROOT / path).read_text().splitlines()
    if len(part) == 2:
        lines = lines[int(part[0]) - 1 : int(part[1])]
    elif part:
        marks = [index for index, line in enumerate(lines) if re.search(rf"ANCHOR(_END)?: {part[0]}\b", line)]
        if len(marks) != 2:
            raise SystemExit(f"{path} must have the anchor {part[0]} once")
        lines = lines[marks[0] : marks[1]]
    return textwrap.dedent("\n".join(line for line in lines if not re.search(r"ANCHOR(_END)?:", line))).strip("\n")


def refreshed(listing: re.Match[str]) -> str:
    marker, sources, is_fenced, language = listing.groups()
    # Each language's formatter has its own gap between two definitions.
    gap = "\n\n\n" if ".py" in sources else "\n\n"
    text = gap.join(map(excerpt, sources.split()))
    fence = "````" if "```" in text else "```"
    return marker + (f"{fence}{language}\n{text}\n{fence}" if is_fenced else text)


def headings(page: Path) -> set[str]:
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def broken_links(page: Path) -> Iterator[str]:
    for name, heading in re.findall(r"\]\(([\w./]+\.md)?(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        if not target.exists() or (heading and heading not in headings(target)):
            yield f"{page}: nothing is at {name}#{heading}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true")
    only_checks, faults = parser.parse_args().check, []
    for page in sorted([*ROOT.glob("*.md"), *(ROOT / "book/src").rglob("*.md")]):
        old = page.read_text()
        new, count = LISTING.subn(refreshed, old)
        if count != len(re.findall("^<!-- listing:", old, re.MULTILINE)):
            faults.append(f"{page}: a listing has no block or table after it")
        elif new != old and only_checks:
            faults.append(f"{page}: a listing is out of date; run tests/book/listings.py")
        elif new != old:
            page.write_text(new)
        faults += broken_links(page)
    print("\n".join(faults) or "every listing is current, and every link leads somewhere")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
