"""Where a release comes from and goes to, and whether that is safe."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tfci.config.settings import Settings, variable_of
from tfci.errors import SettingsError
from tfci.findings import Finding
from tfci.release import rules
from tfci.release.bucket.folders import Folder, version_named
from tfci.release.index.reading import Index
from tfci.release.index.twine_settings import login_problem, read_twine_settings
from tfci.release.progress import Say

FIRST_INDEX, SECOND_INDEX = "index", "second-index"
_STAGING, _FINAL, _LATEST = (f"artifact_{kind}_gcs_uri" for kind in ("staging", "final", "latest"))


@dataclass(frozen=True)
class Destinations:
    """What is switched off or malformed is left out, so that the rest can still be checked."""

    staging: Folder | None
    final: Folder | None
    latest: Folder | None
    indexes: dict[str, Index]


def read_destinations(settings: Settings, say: Say) -> tuple[Destinations, list[Finding]]:
    findings: list[Finding] = []

    def folder(field: str) -> Folder | None:
        try:
            return Folder.parse(getattr(settings, field))
        except ValueError as error:
            findings.append(rules.DESTINATION.broken(variable_of(field), str(error)))
            return None

    to_bucket = settings.artifact_final_gcs_enable
    staging = folder(_STAGING)
    final = folder(_FINAL) if to_bucket else None
    latest = folder(_LATEST) if to_bucket and settings.artifact_latest_gcs_uri else None
    if staging and final and (reason := _staging_overlap(staging, final)):
        findings.append(rules.DESTINATION.broken(variable_of(_STAGING), reason))
        staging = None
    if latest and (reason := next(_dangers_of_mirror(latest, staging, final), None)):
        findings.append(rules.UNSAFE_DELETE.broken(str(latest), reason))
        latest = None
    if not (to_bucket or settings.artifact_final_pypi_enable or settings.artifact_final_gar_enable):
        findings.append(rules.DESTINATION.broken("TFCI_ARTIFACT_FINAL_*_ENABLE", "none is 1"))
    indexes, index_findings = _indexes(settings, say)
    return Destinations(staging, final, latest, indexes), findings + index_findings


def _staging_overlap(staging: Folder, final: Folder) -> str | None:
    if staging.holds(final):
        return f"{staging} holds the releases of {final}"
    if final.holds(staging) and version_named(staging.parts[len(final.parts)]):
        return f"{staging} is in a version's folder"
    return None


def _dangers_of_mirror(
    latest: Folder, staging: Folder | None, final: Folder | None
) -> Iterator[str]:
    if not latest.parts:
        yield "it is a whole bucket"
    if final and latest.holds(final):
        yield f"it holds every release in {final}"
    if staging and (latest.holds(staging) or staging.holds(latest)):
        yield f"it overlaps staging, {staging}"
    for depth, part in enumerate(latest.parts, start=1):
        above = Folder(latest.bucket, latest.parts[:depth])
        if version_named(part) and not (final and above.holds(final)):
            yield f"{above} is named like a version's folder"


def _indexes(settings: Settings, say: Say) -> tuple[dict[str, Index], list[Finding]]:
    indexes: dict[str, Index] = {}
    findings = []
    for role, stem in ((FIRST_INDEX, "artifact_final_pypi"), (SECOND_INDEX, "artifact_final_gar")):
        if not getattr(settings, f"{stem}_enable"):
            continue
        variable = variable_of(f"{stem}_args")
        try:
            twine = read_twine_settings(getattr(settings, f"{stem}_args"), Path(settings.git_dir))
        except SettingsError as error:
            findings.append(rules.INDEX_SETTINGS.broken(variable, error.cause))
            continue
        if any(twine.url.rstrip("/") == other.twine.url.rstrip("/") for other in indexes.values()):
            findings.append(rules.DESTINATION.broken(variable, f"both indexes are {twine.url}"))
            continue
        if problem := login_problem(twine):
            findings.append(rules.INDEX_LOGIN.broken(twine.url, problem))
        indexes[role] = Index(twine, getattr(settings, f"{stem}_simple_url"), say)
    return indexes, findings
