"""Where a release comes from and goes to, and whether that is safe."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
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
_ENABLE_ONE = (
    "For PyPI, set TFCI_ARTIFACT_FINAL_PYPI_ENABLE=1; the release is then also compared with what "
    "is published there. For a bucket, add an upload env such as versions_upload."
)


@dataclass(frozen=True)
class Destinations:
    """What is switched off or malformed is left out, so that the rest can still be checked."""

    staging: Folder | None
    final: Folder | None
    latest: Folder | None
    indexes: dict[str, Index] = field(default_factory=dict)


def read_destinations(
    settings: Settings, say: Say, *, from_staging: bool = True, is_only_a_check: bool = False
) -> tuple[Destinations, list[Finding]]:
    places, findings = read_folders(settings, needs_staging=from_staging)
    indexes, index_findings = read_indexes(settings, say)
    lacks = [
        rules.INDEX_LOGIN.broken(index.twine.url, problem)
        for index in indexes.values()
        if (problem := login_problem(index.twine))
    ]
    if not (settings.artifact_final_gcs_enable or indexes or index_findings):
        found = rules.DESTINATION.broken("TFCI_ARTIFACT_FINAL_*_ENABLE", "none is 1")
        lacks.append(replace(found, fix=_ENABLE_ONE))
    if is_only_a_check:
        lacks = [replace(found, severity="warning") for found in lacks]
    staging = places.staging if from_staging else None
    return replace(places, staging=staging, indexes=indexes), findings + index_findings + lacks


def read_folders(settings: Settings, *, needs_staging: bool) -> tuple[Destinations, list[Finding]]:
    findings: list[Finding] = []

    def folder(name: str, *, is_needed: bool = True) -> Folder | None:
        try:
            return Folder.parse(getattr(settings, name))
        except ValueError as error:
            if is_needed:
                findings.append(rules.DESTINATION.broken(variable_of(name), str(error)))
            return None

    to_bucket = settings.artifact_final_gcs_enable
    staging = folder(_STAGING, is_needed=needs_staging)  # Even if unused, no delete may reach it.
    final = folder(_FINAL) if to_bucket else None
    latest = folder(_LATEST) if to_bucket and settings.artifact_latest_gcs_uri else None
    if staging and final and (reason := _staging_overlap(staging, final)):
        findings.append(rules.DESTINATION.broken(variable_of(_STAGING), reason))
        staging = None
    if latest and (reason := next(_dangers_of_mirror(latest, staging, final), None)):
        findings.append(rules.UNSAFE_DELETE.broken(str(latest), reason))
        latest = None
    return Destinations(staging, final, latest), findings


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


def read_indexes(settings: Settings, say: Say) -> tuple[dict[str, Index], list[Finding]]:
    indexes: dict[str, Index] = {}
    findings = []
    for role, stem, is_enabled in (
        (FIRST_INDEX, "artifact_final_pypi", settings.artifact_final_pypi_enable),
        (SECOND_INDEX, "artifact_final_gar", settings.uploads_to_second_index),
    ):
        if not is_enabled:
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
        indexes[role] = Index(twine, getattr(settings, f"{stem}_simple_url"), say)
    return indexes, findings
