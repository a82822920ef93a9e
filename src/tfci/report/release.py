"""Showing a release: its table, its findings, the writes that it needs, and how it ended."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from tfci.evidence import Evidence
from tfci.findings import Finding
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.releases import Release
from tfci.release.description import Change, DescribedFile, Description
from tfci.release.gate.table import Entry
from tfci.release.steps import ReleaseStage
from tfci.release.verdict import Verdict
from tfci.report import terminal
from tfci.report.terminal import Styled
from tfci.sizes import human

_NAMED_PER_CAUSE = 3
_HEADLINES = {
    "published": "Published {}.",
    "planned": "The gate passes {}. This is a dry run, so nothing was written.",
    "refused": "The gate refused {}. Nothing was written.",
    "failed": "Publishing {} did not finish. At least this much is public:",
}
_CELLS: dict[str, Styled] = {
    "staged": ("staged", "green"),
    "published": "published",
    "missing": ("MISSING", "bold red"),
    "dropped": ("dropped", "yellow"),
}
_ONE_AT_A_TIME = threading.Lock()


def print_progress(line: str) -> None:
    """Print a line from any thread, in a command that keeps no log."""
    with _ONE_AT_A_TIME:
        terminal.say(line, stderr=True)


def print_review(entries: Sequence[Entry], findings: Sequence[Finding]) -> None:
    _print_tables(entries)
    terminal.print_findings(_by_cause(findings))


def _by_cause(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Merge the findings that say the same of several files."""
    causes: dict[Finding, list[str]] = {}
    for finding in findings:
        file, colon, member = finding.subject.partition(": ")
        causes.setdefault(replace(finding, subject=colon + member), []).append(file)
    for cause, files in causes.items():
        others = len(files) - _NAMED_PER_CAUSE
        named = ", ".join(files[:_NAMED_PER_CAUSE]) + f" and {others} more" * (others > 0)
        yield replace(cause, subject=named + cause.subject)


def as_text(entries: Sequence[Entry], findings: Sequence[Finding]) -> str:
    """Format the table and the findings for the log, with none left out."""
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


def count_of_files(count: int) -> str:
    return f"{count} file{'s' * (count != 1)}"


def verdict_lines(verdict: Verdict) -> list[str]:
    versions = set(verdict.versions.values())
    each_project = ", ".join(f"{project} {v}" for project, v in verdict.versions.items())
    what = versions.pop() if len(versions) == 1 else each_project or "the release"
    lines = [_HEADLINES[verdict.outcome].format(what)]
    is_plan = verdict.outcome == "planned"
    for to in verdict.destinations:
        counts = f"{to.sent} {'to send' if is_plan else 'sent'}, {to.already_there} already there"
        lines.append(f"  {to.place}: of {count_of_files(to.files)}, {counts}")
    if verdict.latest:
        lines.append(
            f"  latest: {'would move' if is_plan and verdict.latest == 'moved' else verdict.latest}"
        )
    if verdict.left_out:
        lines.append(f"  left out, as no bucket is enabled: {', '.join(verdict.left_out)}")
    return lines


def withdrawal_lines(
    release: Release, latest: Folder | None, successor: Release | None, *, dry_run: bool
) -> list[str]:
    verb, holds = ("Would withdraw", "would hold") if dry_run else ("Withdrew", "holds")
    held = successor.version if successor else "nothing, as no other release remains"
    lines = [f"{verb} {release.version}. Its files stay in {release.folder}."]
    return lines + [f"{latest} {holds} {held}."] * bool(latest)


def print_description(
    release: Description, previous: Description | None, changes: Sequence[Change]
) -> None:
    terminal.say(
        (release.version or "Several versions", "bold"), f": {release.state}, in {release.place}"
    )
    terminal.say(f"Built from {release.commit or 'an unknown commit'}\n")
    header = ["File", "Size", "Commit", "Checks", "CI run"]
    terminal.print_table(header, map(_file_row, release.files))
    at_build = (w for file in release.files if file.evidence for w in file.evidence.waived)
    for title, waivers in (("at the gate", release.waivers), ("in builds", sorted(set(at_build)))):
        if waivers:
            terminal.say_lines([[], [(f"Waived {title}", "bold")], *([f"  {w}"] for w in waivers)])
    if previous:
        commits = previous.commit and release.commit
        span = f" ({previous.commit!s:.12}..{release.commit!s:.12})" if commits else ""
        lines = [[f"  {_change(change)}"] for change in changes] or [["  the same files and sizes"]]
        terminal.say_lines([[], [(f"Since {previous.version}", "bold"), span], *lines])


def _file_row(file: DescribedFile) -> list[Styled]:
    evidence = file.evidence or Evidence()
    size: Styled = human(file.size) if file.is_present else ("MISSING", "bold red")
    commit: Styled = ("unproven", "yellow")
    if (origin := evidence.origin) and origin.commit:
        commit = (f"{origin.commit[:12]} dirty", "red") if origin.modified else origin.commit[:12]
    results = ("failed", "unfinished", "pending", "passed")
    groups = {result: evidence.checks_that(result) for result in results}  # type: ignore[arg-type]
    checks = "; ".join(f"{result}: {', '.join(names)}" for result, names in groups.items() if names)
    style = "red" if groups["failed"] else ""
    return [file.name, size, commit, (checks or "-", style), (origin and origin.ci_run) or "-"]


def _change(change: Change) -> str:
    if change.old_size is None or change.new_size is None:
        return f"{'added' if change.old_size is None else 'removed'} {change.name}"
    growth = change.new_size - change.old_size
    return f"{change.name} {'grew' if growth > 0 else 'shrank'} by {human(abs(growth))}"
