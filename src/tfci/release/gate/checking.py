"""Checking a release as a set, before the first write. Nothing here writes to a server."""

from dataclasses import replace
from pathlib import Path

from tfci.config.settings import Settings
from tfci.release import rules
from tfci.release.bucket.credentials import uses_emulator
from tfci.release.destinations import FIRST_INDEX
from tfci.release.gate import bucket_checks, index_checks, mistakes, provenance, pypi_rules
from tfci.release.gate.declared import check_declared, targets_of_cell
from tfci.release.gate.dependencies import check_same_dependencies, published_metadata
from tfci.release.gate.gathering import gather
from tfci.release.gate.losses import check_losses
from tfci.release.gate.previous import Promises, check_previous_files, check_previous_wheels
from tfci.release.gate.resolver import check_requirements
from tfci.release.gate.review import Request, Review
from tfci.release.gate.table import Table
from tfci.release.progress import Say
from tfci.release.targets import dists_among, wheels_among
from tfci.wheels.rules import METADATA_FIELD


def review_release(settings: Settings, request: Request, workspace: Path, say: Say) -> Review:
    """Fetch the files into `workspace`, and find every problem at once."""
    review = gather(settings, request, workspace, say)
    if not review.contents.files:
        return review
    _check_provenance(review, settings)
    if review.selection.versions:
        _check_completeness(review, settings, request)
        check_losses(review, workspace, say)
        _check_bucket(review, request)
    _check_indexes(review, settings)
    _check_dependencies(review, settings, request, say)
    if any(version.is_devrelease for version in review.selection.versions.values()):
        review.findings = [rules.with_nightly_fix(finding) for finding in review.findings]
    return review


def _check_provenance(review: Review, settings: Settings) -> None:
    kinds, versions = review.selection.kinds, review.selection.versions
    # An attestation is made after the build, by another tool.
    for file in (f for f in review.files if kinds.get(f.name, "attestation") != "attestation"):
        require_proof = settings.release_require_receipts
        review.findings += provenance.check_evidence(file, require_proof=require_proof)
    if review.selection.version:
        published = review.earlier.built_from if review.earlier else None
        review.commit = provenance.commit_of(review.files, published)
        review.findings += provenance.check_one_commit(review.files, kinds, review.commit)
        return
    for version in sorted(set(versions.values())):
        names = {dist.file for dist in review.selection.dists if dist.version == version}
        files = [file for file in review.files if file.name in names]
        commit = provenance.commit_of(files, None)
        review.findings += provenance.check_one_commit(files, kinds, commit)


def _check_completeness(review: Review, settings: Settings, request: Request) -> None:
    selection, baselines, findings = review.selection, review.baselines, review.findings
    published = [name for survey in review.surveys for name in survey.current]
    published += review.earlier.by_name if review.earlier and not review.bucket else []
    table = Table(selection.dists, dists_among(published))
    metadata = {wheel.name.project: wheel.metadata or {} for wheel in review.contents.wheels}
    promises = Promises(
        {project: fields.get("requires_python", "") for project, fields in metadata.items()},
        [target for cell in request.declared for target in targets_of_cell(cell)],
    )
    findings += check_declared(table, request.declared)
    findings += check_previous_wheels(table, baselines, promises)
    names, extra = [*selection.kinds, *published], settings.release_extra_files
    findings += check_previous_files(names, selection.version, baselines, extra)
    review.table = table.entries()

    previous = wheels_among(name for baseline in baselines for name in baseline.names)
    findings += mistakes.check_repaired(table, previous, {c.repair_tag for c in request.declared})
    findings += mistakes.check_overlaps(table)
    findings += mistakes.check_checkout_version(selection.versions, request.checkout_versions)
    for name in (name for name, kind in selection.kinds.items() if kind == "archive"):
        path = review.contents.files[name].local.path
        findings += mistakes.check_archive_version(path, selection.versions.values())
    unstaged = {wheel.file for wheel in table.wheels} - selection.kinds.keys()
    for survey in review.surveys:
        for name in sorted(unstaged.difference(survey.current)):
            findings.append(rules.UNEVEN.broken(name, f"published, but not at {survey.place}"))


def _check_bucket(review: Review, request: Request) -> None:
    if not (review.storage and (bucket := review.bucket)):
        return
    release, contents = bucket.release, review.contents
    latest = None if bucket.newer else review.destinations.latest
    review.findings += bucket_checks.check_folder(release, contents, overwrite=request.overwrite)
    if latest:
        review.findings += bucket_checks.check_latest(bucket, contents, latest)
    if not uses_emulator():
        with review.on_failure(rules.PERMISSION, release.folder):
            found = bucket_checks.check_permissions(review.storage, release, contents, latest)
            review.findings += found


def _check_indexes(review: Review, settings: Settings) -> None:
    dists, first = review.contents.dists, review.indexes.get(FIRST_INDEX)
    for survey in review.indexes.values():
        review.findings += index_checks.check_conflicts(survey, dists)
        review.findings += index_checks.check_yanked(survey, review.selection.versions)
        review.findings += index_checks.check_attestations(survey, review.contents)
    places = review.destinations
    meant_for_pypi = settings.artifact_final_pypi_enable or not (places.final or places.indexes)
    if meant_for_pypi or places.indexes:
        # twine refuses to upload what `inspect` only warns of.
        review.findings = [
            replace(found, severity="error") if found.id == METADATA_FIELD.id else found
            for found in review.findings
        ]
    if not meant_for_pypi:
        return
    new = first.lacking(dists) if first else dists
    for dist in new:
        review.findings += pypi_rules.check_dist(dist)
        review.findings += index_checks.check_size(dist, settings.artifact_final_pypi_file_limit)
    if first:
        quota = settings.artifact_final_pypi_project_limit
        with review.on_failure(rules.UNREADABLE, first.place):
            review.findings += index_checks.check_projects(first, new, quota)


def _check_dependencies(review: Review, settings: Settings, request: Request, say: Say) -> None:
    wheels, surveys = review.contents.wheels, list(review.indexes.values())

    def may_differ(file: str) -> bool:
        return any(w.covers(rules.SAME_DEPENDENCIES.broken(file, "")) for w in request.waivers)

    published = {}
    with review.on_failure(rules.UNREADABLE, "a published wheel"):
        published = published_metadata(wheels, review.storage, review.bucket, surveys, may_differ)
    review.findings += check_same_dependencies(wheels, published, may_differ)
    # Against an index that could not be read, every requirement would seem to be missing.
    if wheels and len(surveys) == len(review.destinations.indexes):
        say("resolving the requirements")
        index = surveys[0].index if surveys else None
        review.findings += check_requirements(wheels, index, settings.release_install_indexes)
