"""Running `tfci diff` between each wheel and its counterpart in the earlier releases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.errors import FileError, InspectionError, TransferError
from tfci.findings import Finding
from tfci.release import rules
from tfci.release.contents import Dist, within
from tfci.release.gate.review import Review
from tfci.release.gate.survey import Baseline
from tfci.release.progress import Say
from tfci.release.targets import DistName, wheels_among
from tfci.wheels.diff import compare
from tfci.wheels.inspection import read_surface
from tfci.wheels.surface import Surface


def check_losses(review: Review, workspace: Path, say: Say) -> None:
    """Add the comparisons' findings. An error replaces `inspect`'s warning of the same thing."""
    found: dict[tuple[str, str], Finding] = {}
    (folder := workspace / "previous").mkdir()
    for wheel, old, baseline in _pairs(review):
        try:
            before = _surface_of(old, baseline, folder, say)
        except (FileError, InspectionError, TransferError) as error:
            review.findings.append(rules.NOT_COMPARED.broken(old.file, error.cause))
            continue
        assert isinstance(wheel.summary, dict)
        difference = compare(before, Surface.from_json(wheel.summary))
        for finding in within(wheel.name.file, difference.findings):
            found.setdefault((finding.id, finding.subject), finding)
    for index, finding in enumerate(review.findings):
        if found.pop((finding.id, finding.subject), None) and finding.severity == "warning":
            reason = f"{finding.reason} (new since the previous release)"
            review.findings[index] = replace(finding, severity="error", reason=reason)
    review.findings += found.values()


def _pairs(review: Review) -> Iterator[tuple[Dist, DistName, Baseline]]:
    """Pair the wheels. Of those with no stored summary, take one for each project and platform."""
    current = wheels_among(file.name for file in review.files)
    paired, downloaded = set(), set()
    for baseline in sorted(review.baselines, key=lambda baseline: not baseline.manifest):
        earlier = wheels_among(baseline.names)
        for wheel in reversed(review.contents.wheels):
            old = _counterpart(wheel.name, earlier, current)
            if not (old and wheel.summary) or (wheel, old) in paired:
                continue
            if not baseline.summary_of(old.file):
                kind = (old.project, old.version, frozenset(t.platform for t in old.targets))
                if kind in downloaded or not baseline.download:
                    continue
                downloaded.add(kind)
            paired.add((wheel, old))
            yield wheel, old, baseline


def _counterpart(
    wheel: DistName, earlier: Sequence[DistName], current: Sequence[DistName]
) -> DistName | None:
    """Find the wheel with the same tags, or else one for the same cell that has no successor."""
    own = [old for old in earlier if old.project == wheel.project]
    continued = {new.tags for new in current if new.project == wheel.project}
    same = (old for old in own if old.tags == wheel.tags)
    similar = (old for old in own if old.targets & wheel.targets and old.tags not in continued)
    return next(same, None) or next(similar, None)


def _surface_of(old: DistName, baseline: Baseline, folder: Path, say: Say) -> Surface:
    if summary := baseline.summary_of(old.file):
        return Surface.from_json(summary)
    assert baseline.download
    say(f"reading {old.file}, to compare with it")
    try:
        baseline.download(old.file, folder / old.file)
        return read_surface(folder / old.file)
    finally:
        (folder / old.file).unlink(missing_ok=True)
