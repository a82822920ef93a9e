"""Whether the version's folder and the latest folder can safely take the release."""

from collections.abc import Iterator
from pathlib import Path

from tfci.findings import Finding
from tfci.release import rules
from tfci.release.bucket import mirror
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.releases import Release
from tfci.release.bucket.storage import Storage
from tfci.release.contents import Contents
from tfci.release.gate.survey import BucketSurvey
from tfci.release.manifest import CHECKSUMS, WITHDRAWN, ManifestFile
from tfci.release.progress import Say
from tfci.release.targets import wheels_among


def check_folder(release: Release, contents: Contents, *, overwrite: bool) -> Iterator[Finding]:
    if release.is_withdrawn:
        yield rules.WITHDRAWN.broken(str(release.version), f"see {release.folder}{WITHDRAWN}")
    for wheel in wheels_among(release.files):
        if wheel.version != release.version:
            reason = f"{wheel.file} lies in {release.folder}"
            yield rules.ONE_VERSION.broken(str(wheel.version), reason)
    recorded = release.manifest.by_name if release.manifest else {}
    # The manifest is written first, so it also holds the files that another run is still copying.
    taken = {name: file.checksum for name, file in (recorded | release.files).items()}
    for name in sorted(recorded.keys() - release.files.keys() - contents.files.keys()):
        yield rules.UNFINISHED_RELEASE.broken(name, f"listed in the manifest of {release.folder}")
    if overwrite:
        return
    for name, file in contents.files.items():
        if taken.get(name, file.local.checksum) != file.local.checksum:
            reason = "the version has other bytes under this name"
            yield rules.BUCKET_CONFLICT.broken(f"{release.folder}{name}", reason)
    if CHECKSUMS in release.listing and not release.manifest:
        reason = "tfci did not write it, and would replace it"
        yield rules.BUCKET_CONFLICT.broken(f"{release.folder}{CHECKSUMS}", reason)


def check_latest(bucket: BucketSurvey, contents: Contents, latest: Folder) -> Iterator[Finding]:
    to_delete = mirror.stale([*bucket.release.listing, *contents.files], bucket.in_latest)
    for name in mirror.other_releases(to_delete):
        yield rules.UNSAFE_DELETE.broken(str(latest), f"its subfolder {name} looks like a release")


def check_permissions(
    storage: Storage, release: Release, contents: Contents, latest: Folder | None
) -> Iterator[Finding]:
    """Check that the identity may make the release's writes.

    Replacing an object, such as the manifest for a late wheel, takes the right to delete.
    """
    wanted = {name: file.local.checksum for name, file in contents.files.items()}
    slots = mirror.slots_to_fill(wanted, release.folder, release.files)
    is_late = release.manifest and not wanted.keys() <= release.manifest.by_name.keys()
    needs_delete = {release.folder.bucket: bool(is_late) or any(s.generation for s in slots)}
    if latest:
        needs_delete[latest.bucket] = True
    for bucket, deletes in needs_delete.items():
        needed = ["storage.objects.create", *["storage.objects.delete"] * deletes]
        if lacking := storage.lacks(bucket, needed):
            reason = f"the identity lacks {' and '.join(lacking)}"
            yield rules.PERMISSION.broken(f"gs://{bucket}", reason)


def published_files(
    storage: Storage, release: Release, contents: Contents, workspace: Path, say: Say
) -> dict[str, ManifestFile]:
    """Describe the folder's files that are not staged. Those that no manifest lists are hashed."""
    recorded = release.manifest.by_name if release.manifest else {}
    files = {}
    for name, stored in release.files.items():
        if name in contents.files or not name.isprintable():
            continue
        if name in recorded and recorded[name].checksum == stored.checksum:
            files[name] = recorded[name]
        else:
            say(f"hashing the published {name}")
            files[name] = ManifestFile.of(name, storage.download(stored, workspace / "published"))
    return files
