"""Choosing, by name alone, which of the offered files make up the release."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from tfci.findings import Finding
from tfci.release import rules
from tfci.release.kinds import Kind, attested_by, kind_of
from tfci.release.manifest import OWN_FILES
from tfci.release.sources import Source
from tfci.release.targets import DistName, dists_among


@dataclass(frozen=True)
class Selection:
    kinds: dict[str, Kind] = field(default_factory=dict)
    """The files to publish."""
    versions: dict[str, Version] = field(default_factory=dict)
    """By project. Empty if the files disagree."""

    @property
    def version(self) -> Version | None:
        """The version that all projects have, if there is one."""
        versions = set(self.versions.values())
        return versions.pop() if len(versions) == 1 else None

    @property
    def dists(self) -> list[DistName]:
        return dists_among(name for name, kind in self.kinds.items() if kind != "declared")


def select(
    source: Source,
    declared: Collection[str],
    are_published: Callable[[Sequence[DistName]], bool],
    *,
    one_version: bool,
) -> tuple[Selection, list[Finding]]:
    """Choose the files to publish. With `one_version`, all projects must share one version."""
    names = sorted(source.sizes)
    classified = {name: kind_of(name, source.sizes, declared) for name in names}
    findings = [found for name in names for found in _check_name(name, classified[name])]
    kinds = {name: kind for name, kind in classified.items() if kind and name.isprintable()}
    dists = Selection(kinds).dists
    if not dists:
        reason = "it has no wheel or sdist to give the version" if names else "it is empty"
        findings.append(rules.EMPTY.broken(source.place, reason))
    # Grouped by spelling, as 2.0 and 2.0.0 name different folders.
    groups: dict[str, dict[str, list[DistName]]] = {}
    for dist in sorted(dists, key=lambda dist: dist.version):
        by_version = groups.setdefault("" if one_version else dist.project, {})
        by_version.setdefault(str(dist.version), []).append(dist)
    is_mixed = False
    for by_version in groups.values():
        for version in list(by_version)[:-1]:
            if are_published(by_version[version]):
                old = {dist.file for dist in by_version.pop(version)}
                kinds = {n: kind for n, kind in kinds.items() if not old & {n, attested_by(n)}}
                findings.append(rules.SUPERSEDED.broken(version, "it is published, and left out"))
        if len(by_version) > 1:
            is_mixed = True
            for version, (first, *others) in by_version.items():
                files = first.file + f" and {len(others)} more" * bool(others)
                findings.append(rules.ONE_VERSION.broken(version, files))
    versions = {dist.project: dist.version for dist in dists if dist.file in kinds}
    return Selection(kinds, {} if is_mixed else versions), findings


def _check_name(name: str, kind: Kind | None) -> Iterator[Finding]:
    if not name.isprintable():
        yield rules.STAGED_NAME.broken(repr(name), "the name has a control character")
    elif name in OWN_FILES:
        yield rules.STAGED_NAME.broken(name, "tfci writes this file itself")
    elif name.endswith(".whl") and "/" not in name and kind != "wheel":
        yield rules.STAGED_NAME.broken(name, "this is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl")
    elif not kind:
        yield rules.UNKNOWN_FILE.broken(name, "not a known kind of file, at the top of the folder")
    elif name.endswith(".whl") and kind != "wheel":
        yield rules.NESTED_WHEEL.broken(name, "it goes to the bucket only")
