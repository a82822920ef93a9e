"""Comparing a release with earlier ones: the wheels and other files that it lacks."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from tfci.findings import Finding
from tfci.release import rules
from tfci.release.gate.survey import Baseline
from tfci.release.gate.table import Table
from tfci.release.kinds import kind_of, without_version
from tfci.release.targets import Target, python_order, wheels_among


@dataclass(frozen=True)
class Promises:
    """What the release says of the Pythons that it supports."""

    requires_python: Mapping[str, str]
    """By staged project. Empty where the metadata sets no limit."""
    declared: Collection[Target]

    def exclude(self, project: str, python: Version) -> bool:
        if project not in self.requires_python:
            return True  # All its wheels are published, so an earlier run has judged the drop.
        if (oldest := _oldest(self.declared)) and python < oldest:
            return True
        with suppress(InvalidSpecifier):
            return not SpecifierSet(self.requires_python[project]).contains(f"{python}.99")
        return False


def check_previous_wheels(
    table: Table, baselines: Sequence[Baseline], promises: Promises
) -> Iterator[Finding]:
    missing: dict[tuple[str, str, Version], list[str]] = {}
    dropped: set[str] = set()
    series = {wheel.project: (wheel.version.major, wheel.version.minor) for wheel in table.wheels}
    for baseline in baselines:
        wheels = wheels_among(baseline.names)
        for project in sorted({wheel.project for wheel in wheels}):
            present = table.present(project)
            is_new_series = series.get(project) != (baseline.version.major, baseline.version.minor)
            before = {t for wheel in wheels if wheel.project == project for t in wheel.targets}
            for target in sorted(before, key=lambda t: (t.platform, python_order(t.python))):
                if any(have.fills(target) for have in present):
                    continue
                if _may_drop(project, target, before, present, promises, is_new_series):
                    table.mark(project, target, "dropped")
                    dropped.add(f"{_python_of(target)}{'t' * target.python.endswith('t')}")
                elif table.mark(project, target, "missing"):
                    where = target.platform if present else ""
                    missing.setdefault((project, where, baseline.version), []).append(target.python)
    for (project, platform, version), pythons in missing.items():
        if platform:
            reason = f"no wheel for Python {', '.join(pythons)}, which {version} had"
            yield rules.PREVIOUS_CELL.broken(f"{project}: {platform}", reason)
        else:
            yield rules.PREVIOUS_CELL.broken(project, f"no wheel at all, and {version} had some")
    for python in sorted(dropped, key=python_order):
        yield rules.DROPPED_PYTHON.broken(f"Python {python}", "no wheel is built for it any more")


def _may_drop(
    project: str,
    target: Target,
    before: Collection[Target],
    present: Collection[Target],
    promises: Promises,
    is_new_series: bool,
) -> bool:
    """Say whether a missing cell is an old Python that was dropped on purpose."""
    python = _python_of(target)
    if not (python and any(have.platform == target.platform for have in present)):
        return False
    if python < (_oldest(present) or python) and promises.exclude(project, python):
        return True
    # A new X.Y may also drop its oldest Python of each kind, such as 3.13t beside 3.14t.
    kind = _kind_of_python(target)
    was, now = (_oldest(t for t in ts if _kind_of_python(t) == kind) for ts in (before, present))
    return is_new_series and python == was and python < (now or python)


def _kind_of_python(target: Target) -> str:
    return re.sub(r"[\d.+]", "", target.python)


def _python_of(target: Target) -> Version | None:
    """Read 3.10 from `3.10`, `3.10t`, `3.10+` or `pp310`."""
    match = re.search(r"(\d)\.?(\d+)", target.python)
    return Version(f"{match[1]}.{match[2]}") if match else None


def _oldest(targets: Iterable[Target]) -> Version | None:
    return min(filter(None, map(_python_of, targets)), default=None)


def check_previous_files(
    names: Iterable[str],
    version: Version | None,
    baselines: Sequence[Baseline],
    declared: Collection[str],
) -> Iterator[Finding]:
    """Find the source distributions, archives and declared files that only a baseline has."""
    seen = {without_version(name, version) for name in names}
    for baseline in baselines:
        for name in baseline.names:
            pattern = without_version(name, baseline.version)
            kind = kind_of(name, baseline.names, declared)
            if kind in ("sdist", "archive", "declared") and pattern not in seen:
                seen.add(pattern)
                yield rules.PREVIOUS_FILE.broken(pattern, f"absent, and {baseline.version} had it")
