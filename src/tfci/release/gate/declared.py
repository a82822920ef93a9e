"""Comparing a release with the matrix that the user declares."""

import re
from collections.abc import Iterator, Sequence

from packaging.tags import parse_tag

from tfci.config.matrix import Cell
from tfci.findings import Finding
from tfci.release import rules
from tfci.release.gate.table import Table
from tfci.release.targets import DistName, Target, platforms_of, targets_of

_ANY_PROJECT = "any project"


def targets_of_cell(cell: Cell) -> list[Target]:
    if cell.installer_tags:
        tags = (tag for text in cell.installer_tags for tag in parse_tag(text))
        return sorted(targets_of(tags), key=str)
    # A setting may say `3.12.1` or `3.13-ft`, where a tag says `3.12` or `3.13t`.
    python = ".".join(re.findall(r"\d+", cell.python)[:2]) + "t" * cell.python.endswith("t")
    is_musl = cell.repair_tag.startswith("musllinux")
    platforms = platforms_of(cell.repair_tag) if is_musl else [f"{cell.system}-{cell.arch}"]
    return [Target(python, platform) for platform in platforms]


def check_declared(table: Table, cells: Sequence[Cell]) -> Iterator[Finding]:
    """Give each cell a wheel of its own, so that one wheel cannot stand for two builds."""
    taken: dict[tuple[DistName, Target], Cell] = {}
    # Cells that name their projects choose first, as any wheel will do for the others.
    for cell in sorted(cells, key=lambda cell: not cell.projects):
        for project in cell.projects or [_ANY_PROJECT]:
            for target in targets_of_cell(cell):
                fitting = [w for w in table.wheels if _fits(w, project, target)]
                if wheel := next((w for w in fitting if (w, target) not in taken), None):
                    taken[wheel, target] = cell
                    continue
                reason = f"no wheel for {target}"
                if fitting:
                    other = taken[fitting[0], target].tfci
                    reason += f" besides {fitting[0].file}, which counts for {other}"
                table.mark(_row_for(project, table), target, "missing")
                yield rules.DECLARED_CELL.broken(f"{project}: {cell.tfci}", reason)
    yield from _check_projects(table, cells)


def _fits(wheel: DistName, project: str, target: Target) -> bool:
    return project in (_ANY_PROJECT, wheel.project) and any(t.fills(target) for t in wheel.targets)


def _row_for(project: str, table: Table) -> str:
    projects = {wheel.project for wheel in table.wheels}
    return projects.pop() if project == _ANY_PROJECT and len(projects) == 1 else project


def _check_projects(table: Table, cells: Sequence[Cell]) -> Iterator[Finding]:
    """Find staged projects that the matrix does not build.

    A cell that names no project may have built any that has a wheel for its platform.
    """
    named = {project for cell in cells for project in cell.projects}
    open_targets = [t for cell in cells if not cell.projects for t in targets_of_cell(cell)]
    for project in sorted({wheel.project for wheel in table.staged} - named if named else ()):
        if not any(have.fills(t) for have in table.present(project) for t in open_targets):
            reason = f"the matrix builds only {', '.join(sorted(named))}"
            yield rules.UNDECLARED_PROJECT.broken(project, reason)
