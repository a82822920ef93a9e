"""Showing a release: its table of Pythons by platforms, and the writes that it needs."""

from collections.abc import Sequence
from itertools import groupby

from tfci.findings import Finding
from tfci.release.gate.completeness import Entry
from tfci.release.steps import ReleaseStage
from tfci.report import terminal
from tfci.report.terminal import Styled

_CELLS: dict[str, Styled] = {
    "staged": ("staged", "green"),
    "published": "published",
    "missing": ("MISSING", "bold red"),
    "dropped": ("dropped", "yellow"),
}


def print_review(entries: Sequence[Entry], findings: Sequence[Finding]) -> None:
    _print_tables(entries)
    terminal.print_findings(findings)


def as_text(entries: Sequence[Entry], findings: Sequence[Finding]) -> str:
    """The same for the log, with no finding left out."""
    cells = (f"{e.state}: {e.project} for Python {e.python} on {e.platform}" for e in entries)
    found = (f"{f.severity} [{f.id}] {f.subject}: {f.reason}" for f in findings)
    return terminal.printable("\n".join([*cells, *found]))


def _print_tables(entries: Sequence[Entry]) -> None:
    """Print one table for each project. The entries come sorted by project and then by Python."""
    for project, group in groupby(entries, key=lambda entry: entry.project):
        cells = {(entry.python, entry.platform): _CELLS[entry.state] for entry in group}
        pythons = dict.fromkeys(python for python, _ in cells)
        platforms = sorted({platform for _, platform in cells})
        terminal.say()
        terminal.print_table(
            [terminal.printable(title) for title in (project, *platforms)],
            ([python, *(cells.get((python, p), "-") for p in platforms)] for python in pythons),
        )
    if entries:
        terminal.say()


def print_stages(stages: Sequence[ReleaseStage]) -> None:
    for stage in stages:
        terminal.say((stage.name, "bold"))
        for line in [step.describe() for step in stage.steps] or ["nothing to do"]:
            terminal.say(f"  {line}")
