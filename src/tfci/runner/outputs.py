"""The one owner of a run's outputs: where they lie, whose they are, and what is known of them."""

import filecmp
import shutil
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, count
from pathlib import Path

from tfci.config.load import Config
from tfci.evidence import CheckResult, Evidence, Origin
from tfci.files import replacing
from tfci.run_record import Output, Record
from tfci.runner.inventory import JOB_CHECK, VERIFY_CHECK, inventory_of
from tfci.upstream import WHEEL_TEST_FOLDER

UNREPAIRED = "unrepaired"
EARLIER = "extra_wheels"
KEPT = "kept"


class Outputs:
    def __init__(self, config: Config, record: Record, say: Callable[[str], None]) -> None:
        self.folder, self.say = config.output_dir, say
        self._root, self._record = config.root, record
        self.inventory = inventory_of(config.root)
        self.checks = Evidence(checks={JOB_CHECK: "pending"})
        """The checks that hold for everything that this run builds, before or after them."""

    @property
    def paths(self) -> list[Path]:
        return [Path(output.path) for output in self._record.outputs]

    @property
    def unverified(self) -> list[Path]:
        return [Path(path) for path in self._record.unverified]

    def entry(self, path: Path) -> Output:
        """Return the record's entry for a file, adding one if there is none."""
        if path not in self.paths:
            size, digest = path.stat().st_size, self.inventory.digest(path)
            self._record.outputs.append(Output(path=str(path), size=size, sha256=digest))
        return self._record.outputs[self.paths.index(path)]

    def evidence(self, path: Path) -> Evidence | None:
        """Return what is known of a file's bytes, wherever they were when it was learnt."""
        return self.inventory.evidence.get(self.inventory.digest(path))

    def register(self, *paths: Path) -> None:
        """Note files that tfci wrote, which it may replace and `tfci clean` may remove."""
        for path in paths:
            self.inventory.register(path, commit=self._record.commit)
        self.inventory.save()

    def add(self, path: Path, digest: str | None = None, *, is_ours: bool = True) -> Output:
        """List a file that this run wrote."""
        self._drop(path)
        if is_ours:
            self.inventory.register(path, digest, self._record.commit)
            self.inventory.save()
        return self.entry(path)

    def add_built(
        self, path: Path, origin: Origin, *, needs_verifying: bool, is_ours: bool = True
    ) -> None:
        """List a file that this run built. Of its bytes' earlier checks, only failures stand."""
        digest = self.add(path, is_ours=is_ours).sha256
        evidence = self._restart_evidence(digest, self.checks)
        evidence.origin = self.checks.origin = origin
        if needs_verifying:
            evidence.note(VERIFY_CHECK, "pending")
            self._record.unverified += [str(path)] if path.suffix == ".whl" else []
        self.inventory.save()

    def add_repaired(self, source: Path, result: Path, digest: str, passed: Iterable[str]) -> Path:
        """Put a verified wheel in the output folder. It inherits its source's other checks."""
        source_digest, target = self.inventory.digest(source), self.folder / result.name
        inherited = self.inventory.evidence.setdefault(source_digest, Evidence())
        for check in passed:
            inherited.checks.pop(check, None)
        if digest != source_digest:
            self._restart_evidence(digest, inherited).origin = inherited.origin
            self.inventory.repaired_from[digest] = source_digest
        with replacing(target) as partial:
            shutil.move(result, partial)
            self._drop(source)
            if source.parent == self.folder:
                self._move_into(UNREPAIRED, source)
            elif target.exists() and target.samefile(source):
                self._move_into(UNREPAIRED, target)
            self.make_room(target)
        self.add(target, digest)
        return target

    def mark_verified(self, path: Path, checks: Iterable[str], waived: list[str]) -> None:
        evidence = self.inventory.evidence.setdefault(self.inventory.digest(path), Evidence())
        evidence.checks.update(dict.fromkeys(checks, "passed"))
        evidence.waived = waived
        self._record.unverified = [name for name in self._record.unverified if name != str(path)]
        self.inventory.save()

    def note_file(self, path: Path, check: str, result: CheckResult) -> None:
        self.inventory.evidence.setdefault(self.inventory.digest(path), Evidence()).note(
            check, result
        )
        self.inventory.save()

    def note_built(self, check: str, result: CheckResult) -> None:
        """Record a check on everything that this run builds, repaired or not."""
        self.checks.note(check, result)
        if not self.checks.origin:
            return
        for output in self._record.outputs:
            for digest in (output.sha256, self.inventory.repaired_from.get(output.sha256, "")):
                if evidence := self.inventory.evidence.get(digest):
                    evidence.note(check, result)
        self.inventory.save()

    def has_failed(self, check: str) -> bool:
        known = (self.inventory.evidence.get(output.sha256) for output in self._record.outputs)
        return any(evidence and evidence.checks.get(check) == "failed" for evidence in known)

    def make_room(self, path: Path) -> None:
        """Move a file that is not tfci's out of the way of one that is about to be written."""
        if path.is_file() and not self.inventory.owns(path):
            moved = self._move_into(EARLIER if path.suffix == ".whl" else KEPT, path)
            self.say(f"Moved {path.name}, which tfci did not write, to {moved.parent}.")

    def set_earlier_wheels_aside(self, built: Mapping[str, str] | None = None) -> None:
        """Leave only this run's wheels in the two folders from which later steps take `*.whl`.

        `built` has the names and sha256 of the wheels that come next. Earlier copies of those are
        reused, which spares copying and hashing them again.
        """

        def is_reusable(wheel: Path) -> bool:
            return self.inventory.is_untouched_copy(wheel, (built or {}).get(wheel.name))

        current = self.paths
        for wheel in sorted(set(self.folder.glob("*.whl")) - set(current)):
            if not is_reusable(wheel):
                moved = self._move_into(EARLIER, wheel)
                self.say(f"Moved the earlier {wheel.name} to {moved.parent}.")
        if any(path.suffix == ".whl" for path in current):
            return
        for wheel in filter(is_reusable, self.folder.glob(f"{UNREPAIRED}/*.whl")):
            if not (self.folder / wheel.name).exists():
                self._move_into(".", wheel)
        for wheel in filter(self.inventory.owns, self._root.glob(f"{WHEEL_TEST_FOLDER}/*.whl")):
            if not is_reusable(wheel):
                wheel.unlink()

    def drop_removed(self) -> None:
        """Stop listing the files that a script has deleted, unless it staged them first."""
        for output in self._record.outputs:
            if not output.staged_at and not Path(output.path).exists():
                self._drop(Path(output.path))

    def attach_evidence(self) -> None:
        for output in self._record.outputs:
            output.evidence = self.inventory.evidence.get(output.sha256, output.evidence)

    def _restart_evidence(self, digest: str, model: Evidence) -> Evidence:
        earlier = self.inventory.evidence.pop(digest, Evidence())
        standing = {name: earlier.checks[name] for name in earlier.checks_that("failed")}
        evidence = self.inventory.evidence[digest] = Evidence(checks=standing)
        for check, result in model.checks.items():
            # Only a pass in this run clears an earlier failure. A pass inherited from the input
            # wheel does not, as it may be older than the failure.
            if model is self.checks or not (check in standing and result == "passed"):
                evidence.note(check, result)
        return evidence

    def _drop(self, path: Path) -> None:
        self._record.outputs = [o for o in self._record.outputs if o.path != str(path)]
        self._record.unverified = [name for name in self._record.unverified if name != str(path)]

    def _move_into(self, subfolder: str, file: Path) -> Path:
        """Move a file, replacing only one of tfci's own. Beside another, use a numbered folder."""
        inventory, folder = self.inventory, self.folder / subfolder
        places = chain([folder], (folder / str(number) for number in count(2)))
        is_ours = inventory.owns(file)
        target = next(
            path
            for path in (place / file.name for place in places)
            if not path.exists() or inventory.owns(path) or filecmp.cmp(path, file, shallow=False)
        )
        is_ours = is_ours and (not target.exists() or inventory.owns(target))
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
        known = inventory.files.pop(file, None)
        inventory.files.pop(target, None)
        if is_ours and known:
            inventory.register(target, known.sha256, known.commit)
        inventory.save()
        return target
