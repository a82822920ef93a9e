"""The stored list of what tfci has made for a checkout, and the evidence for each file's bytes."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tfci.config.checkout import STATE
from tfci.evidence import Evidence, Origin
from tfci.files import sha256, write_atomically
from tfci.run_record import Record

JOB_CHECK = "job"
"""Passes when the job that built a file gets through everything but its last uploads."""
VERIFY_CHECK = "verify"
_FILE = STATE / "outputs.json"
_FORMAT_1_FILE = STATE / "ledger.json"
_PASSED_FILES_REMEMBERED = 200

Stamp = tuple[int, int, int, int]


def stamp_of(path: Path) -> Stamp | None:
    """Return what changes whenever a file is written. Unlike its mtime, no program can set it."""
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@cache
def _sha256_once(path: Path, stamp: Stamp | None) -> str:
    return sha256(path)


class OwnedFile(BaseModel):
    sha256: str
    stamp: Stamp | None
    """Only spares hashing the file again."""
    commit: str | None = None
    """The checkout's commit when tfci wrote the file."""


class Inventory(BaseModel):
    format: int = 2
    root: Path
    files: dict[Path, OwnedFile] = {}
    evidence: dict[str, Evidence] = {}
    """By sha256, the oldest first."""
    repaired_from: dict[str, str] = {}
    caches: set[Path] = set()
    engine: dict[str, str] | None = None
    """The variables that chose the engine of the checkout's container, if it has one."""

    def digest(self, path: Path) -> str:
        known = self.files.get(path)
        stamp = stamp_of(path)
        return known.sha256 if known and known.stamp == stamp else _sha256_once(path, stamp)

    def is_untouched_copy(self, path: Path, digest: str | None) -> bool:
        """Whether tfci wrote these bytes to this file, and nothing has written to it since."""
        known = self.files.get(path)
        return bool(known and known.sha256 == digest and known.stamp == stamp_of(path))

    def owns(self, path: Path) -> bool:
        """Whether tfci wrote this file, and it still has those bytes."""
        known = self.files.get(path)
        return bool(known and path.is_file() and self.digest(path) == known.sha256)

    def register(self, path: Path, digest: str | None = None, commit: str | None = None) -> str:
        digest = digest or self.digest(path)
        self.files[path] = OwnedFile(sha256=digest, stamp=stamp_of(path), commit=commit)
        return digest

    def remove_own_files(self, folder: Path) -> None:
        """Delete what tfci wrote under a folder, and the folders that this leaves empty."""
        for path in [path for path in self.files if path.is_relative_to(folder)]:
            if self.owns(path):
                path.unlink()
                with suppress(OSError):  # It stops at the first folder that holds something else.
                    for parent in path.relative_to(folder).parents:
                        (folder / parent).rmdir()

    def save(self) -> None:
        self.files = {path: known for path, known in self.files.items() if path.exists()}
        # A failure is never forgotten, as a copy of the bytes may turn up at any time.
        kept = {known.sha256 for known in self.files.values()}
        kept.update(list(self.evidence)[-_PASSED_FILES_REMEMBERED:])
        kept.update(d for d, known in self.evidence.items() if known.checks_that("failed"))
        self.evidence = {d: known for d, known in self.evidence.items() if d in kept}
        self.repaired_from = {d: source for d, source in self.repaired_from.items() if d in kept}
        write_atomically(self.root / _FILE, self.model_dump_json())
        (self.root / _FORMAT_1_FILE).unlink(missing_ok=True)


@cache
def inventory_of(root: Path) -> Inventory:
    """Read a checkout's inventory, once. A damaged one is as good as none."""
    with suppress(FileNotFoundError, ValidationError):
        stored = Inventory.model_validate_json((root / _FILE).read_bytes())
        # In a copy of the checkout, the paths are the original's, and only the evidence holds.
        return stored if stored.root == root else Inventory(root=root, evidence=stored.evidence)
    with suppress(FileNotFoundError, ValueError, KeyError):
        return _from_format_1(root)
    return Inventory(root=root)


def _from_format_1(root: Path) -> Inventory:
    """Migrate a list that knew files by size and time, taking evidence from the last records."""
    ledger = json.loads((root / _FORMAT_1_FILE).read_bytes())
    inventory = Inventory(root=root)
    if ledger["root"] != str(root):
        return inventory
    inventory.caches = set(map(Path, ledger["caches"]))
    inventory.engine = {} if ledger["has_container"] else None
    records = [Record.model_validate_json(f.read_bytes()) for f in root.glob(f"{STATE}/last/*")]
    for name, entry in ledger["files"].items():
        path = Path(name)
        if entry["stamp"] != list((stamp_of(path) or ())[:2]):
            continue
        digest = sha256(path)
        runs = [run for run in records if any(o.sha256 == digest for o in run.outputs)]
        inventory.register(path, digest, runs[0].commit if runs else None)
        evidence = inventory.evidence[digest] = Evidence()
        evidence.note(VERIFY_CHECK, "passed" if entry["role"] == "output" else "pending")
        for run in (run for run in runs if run.invocations):
            evidence.origin = Origin(job=run.job, envs=run.envs, commit=run.commit)
            if any(call.exit_code for call in run.invocations):
                evidence.note(JOB_CHECK, "failed")
    return inventory
