"""What `repair`, `inspect`, `diff` and `size` show, to people and as JSON."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfci.findings import Finding, errors_in
from tfci.report.terminal import Styled, print_findings, print_table, say
from tfci.sizes import human

if TYPE_CHECKING:
    from tfci.wheels.diff import Difference
    from tfci.wheels.repair.fast_path import Repaired
    from tfci.wheels.size import Measured, Part
    from tfci.wheels.surface import Surface

_TITLES = {
    "modules": "Public modules",
    "c_symbols": "C symbols",
    "headers": "Headers",
    "entry_points": "Entry points",
    "requirements": "Requirements",
    "libraries": "Needed libraries",
    "search_paths": "Search paths",
}
_NAMES_WIDTH = 70


def _verdict(passed: bool) -> Styled:
    return ("ok ", "bold green") if passed else ("failed ", "bold red")


def show_repaired(repaired: "Repaired") -> None:
    size = human(repaired.path.stat().st_size)
    say(_verdict(True), f"{repaired.path} ({size}, files changed: {len(repaired.changed)})")


def repaired_json(wheel: Path, repaired: "Repaired") -> dict[str, Any]:
    size = repaired.path.stat().st_size
    return {"input": wheel, "path": repaired.path, "size": size, "changed": repaired.changed}


def show_inspection(wheel: Path, findings: list[Finding]) -> None:
    counts = Counter(finding.severity for finding in findings)
    tally = ", ".join(f"{severity}: {count}" for severity, count in sorted(counts.items()))
    say(_verdict(not errors_in(findings)), f"{wheel} ({tally or 'no findings'})")
    print_findings(findings)


def inspection_json(wheel: Path, findings: list[Finding]) -> dict[str, Any]:
    return {"path": wheel, "ok": not errors_in(findings), "findings": list(map(asdict, findings))}


def difference_lines(
    old: "Surface", new: "Surface", difference: "Difference", *, only_changes: bool = False
) -> Iterator[list[Styled]]:
    """Yield a row for each kind of content, and under it a line of removed and of added names."""
    from tfci.wheels.diff import floors

    def row(title: str, before: str, after: str, has_changes: bool = False) -> list[list[Styled]]:
        text = before if before == after else f"{before} -> {after}"
        is_shown = has_changes or before != after or not only_changes
        return [[(f"{title:18}", "bold"), text]] if is_shown else []

    yield from row("Wheel", old.file, new.file)
    for kind, (added, removed) in difference.changes.items():
        before, after = (f"{len(getattr(wheel, kind)):,}" for wheel in (old, new))
        yield from row(_TITLES[kind], before, after, bool(added or removed))
        for sign, style, names in (("-", "red", removed), ("+", "green", added)):
            if names:
                yield [(f"{sign + format(len(names), ','):>16}  ", style), _fitting(names)]
    yield from row("C++ symbols", f"{old.cpp_symbol_count:,}", f"{new.cpp_symbol_count:,}")
    before, after = (", ".join(sorted(set(map(str, floors(w).values())))) for w in (old, new))
    yield from row("Oldest system", before or "any", after or "any")
    yield from row("Size", human(old.size), human(new.size))


def _fitting(names: list[str]) -> str:
    """List as many names as fit on a line, and at least one. Short ones are the outermost."""
    shortest = sorted(names, key=len)
    widths = accumulate(len(name) + 2 for name in shortest)
    count = max(1, sum(width <= _NAMES_WIDTH for width in widths))
    return ", ".join(sorted(shortest[:count]) + ["..."] * (count < len(names)))


def side_json(path: Path, wheel: "Surface") -> dict[str, Any]:
    from tfci.wheels.diff import floors

    oldest = {processor: str(floor) for processor, floor in floors(wheel).items()}
    return {
        "path": path,
        "size": wheel.size,
        "cpp_symbols": wheel.cpp_symbol_count,
        "floors": oldest,
    }


def difference_json(
    old: dict[str, Any], new: dict[str, Any], difference: "Difference", findings: list[Finding]
) -> dict[str, Any]:
    return {
        "old": old,
        "new": new,
        "ok": not errors_in(findings),
        "findings": list(map(asdict, findings)),
        "changes": {kind: change._asdict() for kind, change in difference.changes.items()},
    }


def show_size(measured: "Measured", passed: bool) -> None:
    standing = "no limit"
    if measured.limit is not None:
        distance = human(abs(measured.limit - measured.size))
        room = f"{distance} of headroom under" if passed else f"{distance} over"
        standing = f"{room} the limit of {human(measured.limit)}"
    say(_verdict(passed), f"{measured.path}: {human(measured.size)}, {standing}")
    _show_parts("Largest", measured.folders, measured.files, "")
    if growth := measured.growth:
        say(f"{'+' * (growth.size >= 0)}{human(growth.size)} against {growth.against}")
        _show_parts("Grown", growth.folders, growth.files, "+")


def _show_parts(title: str, folders: list["Part"], files: list["Part"], sign: str) -> None:
    for kind, parts in (("folders", folders), ("files", files)):
        if parts:
            rows = [(f"{sign + human(size):>12}", name) for name, size in parts]
            print_table([f"{'Compressed':>12}", f"{title} {kind}"], rows)


def size_json(measured: "Measured", passed: bool) -> dict[str, Any]:
    growth = measured.growth
    return {
        "path": measured.path,
        "ok": passed,
        "size": measured.size,
        "limit": measured.limit,
        "headroom": measured.headroom,
        **_parts_json(measured.folders, measured.files),
        "growth": growth
        and {"against": growth.against, "size": growth.size}
        | _parts_json(growth.folders, growth.files),
    }


def _parts_json(folders: list["Part"], files: list["Part"]) -> dict[str, Any]:
    return {"folders": [p._asdict() for p in folders], "files": [p._asdict() for p in files]}
