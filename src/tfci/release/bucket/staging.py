"""Putting a job's outputs where `tfci upload` will find them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfci.errors import SettingsError, TransferError, UsageError
from tfci.evidence import Evidence
from tfci.machine import Sink
from tfci.release.bucket.checksums import LocalFile
from tfci.release.bucket.credentials import google_credentials
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.storage import Changed, Listing, Slot, Storage
from tfci.release.parallel import each
from tfci.release.progress import lines_to
from tfci.sizes import human


@dataclass(frozen=True)
class Staged:
    name: str
    uri: str
    size: int
    sha256: str
    created: bool
    """False when the same bytes were already there."""


def stage_files(
    files: Mapping[Path, Evidence], uri: str, log: Sink, *, replace: bool = False
) -> list[Staged]:
    """Upload each file under its own name. Nothing is sent if any name holds other bytes.

    Google's libraries read the credentials and the emulator's address from `os.environ`.
    """
    folder, say = _staging_folder(uri), lines_to(log)
    paths = _distinct(list(files))
    local = each(LocalFile.read, paths)
    storage = Storage(google_credentials(""), say)
    present = storage.files(folder)
    if not replace and (taken := _taken(local, present)):
        raise _other_bytes(taken)

    def stage(file: LocalFile) -> Staged:
        name, size = file.path.name, file.checksum.size
        slot = present.get(name) or Slot(folder, name)
        created = name not in present or present[name].checksum != file.checksum
        if created:
            try:
                storage.upload(file, slot)
            except Changed:
                raise _other_bytes([slot.uri]) from None
        say(f"{'staged' if created else 'already staged'} {slot.uri} ({human(size)})")
        return Staged(name, slot.uri, size, file.sha256, created)

    staged = {file.name: file for file in each(stage, local)}
    return [staged[path.name] for path in files]


def _staging_folder(uri: str) -> Folder:
    try:
        return Folder.parse(uri)
    except ValueError as error:
        raise SettingsError(
            f"TFCI_ARTIFACT_STAGING_GCS_URI: {error}.", "Set it to gs://BUCKET/FOLDER."
        ) from None


def _distinct(files: Sequence[Path]) -> list[Path]:
    paths = list(dict.fromkeys(path.absolute() for path in files))
    if shared := [name for name, count in Counter(p.name for p in paths).items() if count > 1]:
        raise UsageError(
            f"Several files are named {', '.join(shared)}, and staging is one flat folder.",
            "Stage only one file of each name.",
        )
    return paths


def _taken(files: Sequence[LocalFile], present: Listing) -> list[str]:
    pairs = ((file, present.get(file.path.name)) for file in files)
    return [there.uri for file, there in pairs if there and there.checksum != file.checksum]


def _other_bytes(uris: Sequence[str]) -> TransferError:
    return TransferError(
        "\n".join(f"{uri} is already staged with other bytes." for uri in uris),
        "To release this build instead, run `tfci stage --replace FILE...`. "
        "To keep both, point TFCI_ARTIFACT_STAGING_GCS_URI at a new folder.",
    )
