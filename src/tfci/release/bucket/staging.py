"""Putting a job's outputs where `tfci upload` will find them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.errors import SettingsError, TransferError, UsageError
from tfci.evidence import Evidence
from tfci.machine import Sink
from tfci.release.bucket.checksums import LocalFile
from tfci.release.bucket.credentials import google_credentials, uses_emulator
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.storage import Changed, Listing, Slot, Storage, Stored
from tfci.release.formats import encode
from tfci.release.parallel import each
from tfci.release.progress import Say, lines_to
from tfci.release.receipts import Receipt, Receipts, combined, masked, receipt_named
from tfci.sizes import human

_RECEIPT_ATTEMPTS = 5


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
    """Upload each file with its receipt. Nothing is sent if any name holds other bytes.

    Google's libraries read the credentials and the emulator's address from `os.environ`.
    """
    folder, say = _staging_folder(uri), lines_to(log)
    paths = _distinct(list(files))
    local = each(LocalFile.read, paths)
    storage = Storage(google_credentials(""), say)
    present = storage.files(folder)
    if not replace and (taken := _taken(local, present)):
        raise _other_bytes(taken)

    evidence = {path.name: masked(known) for path, known in files.items()}
    receipts = Receipts(storage, present)

    def stage(file: LocalFile) -> Staged:
        name, size = file.path.name, file.checksum.size
        slot = present.get(name) or Slot(folder, name)
        created = name not in present or present[name].checksum != file.checksum
        # The receipt goes first, so that a kill cannot leave a failed file without it.
        _write_receipt(storage, folder, receipts, name, file.sha256, evidence[name])
        if created:
            try:
                storage.upload(file, slot)
            except Changed:
                raise _other_bytes([slot.uri]) from None
        say(f"{'staged' if created else 'already staged'} {slot.uri} ({human(size)})")
        return Staged(name, slot.uri, size, file.sha256, created)

    staged = {file.name: file for file in each(stage, local)}
    return [staged[path.name] for path in files]


def update_receipt(file_uri: str, sha256: str, evidence: Evidence, log: Sink) -> None:
    """Add what has been learnt of a file since it was staged."""
    uri, _, name = file_uri.rpartition("/")
    folder, storage = _staging_folder(f"{uri}/"), Storage(google_credentials(""), lines_to(log))
    receipts = Receipts(storage, storage.files(folder))
    _write_receipt(storage, folder, receipts, name, sha256, masked(evidence))


def _write_receipt(
    storage: Storage, folder: Folder, receipts: Receipts, name: str, sha256: str, evidence: Evidence
) -> None:
    for _ in range(_RECEIPT_ATTEMPTS):
        earlier = receipts.evidence(name, sha256)
        receipt = Receipt(
            name=name, sha256=sha256, evidence=combined(earlier or Evidence(), evidence)
        )
        if receipt.evidence == earlier:
            return
        slot = Slot(folder, receipts.next_name(name, sha256))
        try:
            storage.write(encode(receipt.model_dump()), slot)
            return
        except Changed:  # Another job has just staged the same bytes.
            receipts = Receipts(storage, storage.files(folder))
    raise Changed(slot.uri)


def find_staged(
    storage: Storage, folder: Folder, patterns: Sequence[str]
) -> tuple[list[Stored], list[Stored]]:
    """Return the files that these names or shell patterns match, and the receipts to delete.

    A receipt that records a failure stays, in case the same bytes are staged again.
    """
    listing = storage.files(folder)
    owners = {name: found.file if (found := receipt_named(name)) else name for name in listing}
    matched: set[str] = set()
    for pattern in patterns:
        names = {n for n, own in owners.items() if own == pattern or fnmatchcase(own, pattern)}
        if not names:
            raise UsageError(
                f"No file in {folder} matches {pattern}. Nothing was removed.",
                "List what is staged with `tfci release unstage --dry-run '*'`.",
            )
        matched |= names

    files = [listing[name] for name in sorted(matched) if owners[name] == name]
    receipts = Receipts(storage, {name: listing[name] for name in matched})
    return files, receipts.without_failures()


def unstage(
    storage: Storage, files: Sequence[Stored], receipts: Sequence[Stored], say: Say
) -> None:
    def delete(file: Stored) -> None:
        storage.delete(file)
        say(f"deleted {file.uri}")

    each(delete, files)
    each(delete, receipts)


def check_staging_access(uri: str) -> list[str]:
    """List the folder, as staging will, and return the permissions that seem to be missing."""
    folder, storage = _staging_folder(uri), Storage(google_credentials(""), lambda _: None)
    storage.subfolders(folder)
    needed = ["storage.objects.create", "storage.objects.get"]
    return [] if uses_emulator() else storage.lacks(folder.bucket, needed)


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
