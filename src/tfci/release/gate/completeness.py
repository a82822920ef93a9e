"""The table of Pythons by platforms, and the wheels that it lacks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tfci.config.matrix import Cell
from tfci.findings import Finding
from tfci.release import rules
from tfci.release.gate.survey import History
from tfci.release.targets import Target, WheelName, python_order

State = Literal["staged", "published", "missing", "dropped"]
ANY_PROJECT = "any project"


@dataclass(frozen=True)
class Entry:
    project: str
    python: str
    platform: str
    state: State


class _Table:
    def __init__(self) -> None:
        self.cells: dict[str, dict[Target, State]] = {}

    def mark(self, project: str, target: Target, state: State) -> bool:
        """Fill a cell, and say whether it was empty."""
        cells = self.cells.setdefault(project, {})
        is_new = target not in cells
        cells.setdefault(target, state)
        return is_new

    def present(self, project: str = ANY_PROJECT) -> set[Target]:
        chosen = self.cells.values() if project == ANY_PROJECT else [self.cells.get(project, {})]
        states = ("staged", "published")
        return {target for cells in chosen for target, state in cells.items() if state in states}

    def serves(self, project: str, target: Target) -> bool:
        return any(have.covers(target) for have in self.present(project))


def check_completeness(
    staged: Sequence[WheelName], histories: Sequence[History], declared: Sequence[Cell]
) -> tuple[list[Entry], list[Finding]]:
    table = _Table()
    published = [wheel for history in histories for wheel in history.current]
    for wheel in (*staged, *published):
        for target in wheel.targets:
            table.mark(wheel.project, target, "staged" if wheel in staged else "published")
    findings = [
        *_check_declared(table, declared),
        *_check_previous(table, [wheel for history in histories for wheel in history.previous]),
        *_check_even(staged, histories),
    ]
    entries = [
        Entry(project, target.python, target.platform, cells[target])
        for project, cells in sorted(table.cells.items())
        for target in sorted(cells, key=_order)
    ]
    return entries, findings


def _order(target: Target) -> tuple[object, ...]:
    return python_order(target.python), target.platform


def _check_declared(table: _Table, declared: Sequence[Cell]) -> Iterator[Finding]:
    for cell in declared:
        target = Target(_as_tagged(cell.python), f"{cell.system}-{cell.arch}")
        for project in cell.projects or [ANY_PROJECT]:
            if not table.serves(project, target):
                is_only = project == ANY_PROJECT and len(table.cells) == 1
                table.mark(next(iter(table.cells)) if is_only else project, target, "missing")
                yield rules.DECLARED_CELL.broken(project, f"no wheel for {target} ({cell.tfci})")


def _as_tagged(python: str) -> str:
    """A setting may say `3.12.1` or `3.13-ft`, where a tag says `3.12` or `3.13t`."""
    minor = ".".join(re.findall(r"\d+", python)[:2])
    return minor + ("t" if python.endswith("t") else "")


def _check_previous(table: _Table, previous: Sequence[WheelName]) -> Iterator[Finding]:
    dropped = _dropped_python(table, previous)
    was_dropped = False
    for wheel in previous:
        platforms = {target.platform for target in table.present(wheel.project)}
        for target in sorted(wheel.targets, key=_order):
            if table.serves(wheel.project, target):
                continue
            if target.python == dropped and target.platform in platforms:
                was_dropped |= table.mark(wheel.project, target, "dropped")
            elif table.mark(wheel.project, target, "missing"):
                reason = f"no wheel for {target}, which {wheel.version} had"
                yield rules.PREVIOUS_CELL.broken(wheel.project, reason)
    if was_dropped:
        yield rules.DROPPED_PYTHON.broken(f"Python {dropped}", "no wheel is built for it any more")


def _dropped_python(table: _Table, previous: Sequence[WheelName]) -> str | None:
    """The previous release's oldest Python, if every wheel is now for a later one."""

    def oldest(targets: Iterator[Target]) -> str | None:
        numbered = (target.python for target in targets if target.python[0].isdigit())
        return min(numbered, key=python_order, default=None)

    before = oldest(target for wheel in previous for target in wheel.targets)
    now = oldest(iter(table.present()))
    return before if before and now and python_order(before) < python_order(now) else None


def _check_even(staged: Sequence[WheelName], histories: Sequence[History]) -> Iterator[Finding]:
    published = {wheel.file for history in histories for wheel in history.current}
    unstaged = published - {wheel.file for wheel in staged}
    for history in histories:
        for file in sorted(unstaged - {wheel.file for wheel in history.current}):
            yield rules.UNEVEN.broken(file, f"it is published, but not at {history.place}")
