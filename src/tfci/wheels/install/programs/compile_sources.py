"""Compiles the venv's Python files during the import test, until it is killed.

    python compile_sources.py PLAN NUMBER COUNT

COUNT of these run together, and this one takes every COUNT-th file, starting at NUMBER.
It starts with the sources that PLAN lists, which are the wheel's own. Which dependencies will be
imported is unknown, so it goes on with the largest package, as that would be the longest wait.
"""

from __future__ import annotations

import compileall
import json
import os
import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path


def main() -> None:
    plan = json.loads(Path(sys.argv[1]).read_bytes())
    site, (number, count) = Path(plan["site_packages"]), map(int, sys.argv[2:])
    own = (site / source for source in plan["sources"])
    own_packages = {source.partition("/")[0] for source in plan["sources"]}
    for path in islice(chain(own, other_sources(site, own_packages)), number, None, count):
        compileall.compile_file(path, quiet=2)


def other_sources(site: Path, own_packages: set[str]) -> Iterator[Path]:
    packages = [
        [path for path in folder.rglob("*.py") if "tests" not in path.relative_to(site).parts]
        for folder in sorted(site.iterdir())
        if folder.name not in own_packages
    ]
    for sources in sorted(packages, key=lambda paths: -sum(map(os.path.getsize, paths))):
        yield from sorted(sources, key=os.path.getsize, reverse=True)


if __name__ == "__main__":
    main()
