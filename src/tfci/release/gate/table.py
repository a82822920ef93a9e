"""A release's table: for each project, its Pythons by its platforms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from tfci.release.targets import DistName, Target, python_order

State = Literal["staged", "published", "missing", "dropped"]


@dataclass(frozen=True)
class Entry:
    project: str
    python: str
    platform: str
    state: State


class Table:
    def __init__(self, staged: Sequence[DistName], published: Iterable[DistName]) -> None:
        self.staged = [dist for dist in staged if dist.is_wheel]
        self.wheels = list(dict.fromkeys([*self.staged, *(d for d in published if d.is_wheel)]))
        """The staged wheels, and then those that only the destinations have."""
        self._cells: dict[str, dict[Target, State]] = {}
        for state, wheels in (("staged", self.staged), ("published", self.wheels)):
            for wheel in wheels:
                for target in wheel.targets:
                    self.mark(wheel.project, target, state)  # type: ignore[arg-type]

    def mark(self, project: str, target: Target, state: State) -> bool:
        """Fill a cell, and say whether it was empty."""
        cells = self._cells.setdefault(project, {})
        is_new = target not in cells
        cells.setdefault(target, state)
        return is_new

    def present(self, project: str) -> set[Target]:
        cells = self._cells.get(project, {})
        return {target for target, state in cells.items() if state in ("staged", "published")}

    def entries(self) -> list[Entry]:
        return [
            Entry(project, target.python, target.platform, cells[target])
            for project, cells in sorted(self._cells.items())
            for target in sorted(cells, key=lambda t: (python_order(t.python), t.platform))
        ]
