"""Judging the evidence: were the files built from one clean commit, and did they pass?"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tfci.findings import Finding
from tfci.release import rules
from tfci.release.manifest import ManifestFile

_MOST_SHOWN = 5


def check_evidence(file: ManifestFile, *, require_proof: bool) -> Iterator[Finding]:
    evidence, origin = file.evidence, file.evidence.origin
    for check in evidence.checks_that("failed"):
        forced = ", and the file was staged with --allow-failed" * (check in evidence.overridden)
        yield rules.FAILED_CHECK.broken(f"{file.name}: {check}", f"the check failed{forced}")
    if waiting := evidence.checks_that("unfinished", "pending"):
        reason = f"its job did not finish these checks: {', '.join(waiting)}"
        yield rules.UNFINISHED_CHECK.broken(file.name, reason)
    if origin and origin.modified:
        reason = f"built with uncommitted changes to {_some(origin.modified)}"
        yield rules.DIRTY_TREE.broken(file.name, reason)
    if origin and origin.untracked:
        reason = f"built beside the untracked {_some(origin.untracked)}"
        yield rules.UNTRACKED.broken(file.name, reason)
    if not file.commit:
        reason = "built outside git" if origin else "no receipt says which run built these bytes"
        found = rules.UNPROVEN.broken(file.name, reason)
        yield replace(found, severity="error") if require_proof else found


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_SHOWN]) + " and more" * (len(names) > _MOST_SHOWN)


def commit_of(files: Sequence[ManifestFile], published: str | None) -> str | None:
    """Return a version's commit: the published one while a file has it, or else the commonest."""
    counts = Counter(file.commit for file in files if file.commit)
    return published if published in counts else max(counts, key=counts.__getitem__, default=None)


def check_one_commit(
    files: Sequence[ManifestFile], staged: Collection[str], commit: str | None
) -> Iterator[Finding]:
    for file in files:
        if commit and file.commit and file.commit != commit and file.name in staged:
            reason = f"built from {file.commit[:12]}, and the version from {commit[:12]}"
            yield rules.ONE_COMMIT.broken(file.name, reason)
