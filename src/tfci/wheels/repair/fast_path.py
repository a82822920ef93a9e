"""`tfci repair`: auditwheel judges a stand-in, and its changes are applied to the real wheel."""

import shutil
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp

from tfci.errors import RepairError
from tfci.files import replacing
from tfci.machine import Sink
from tfci.wheels.record import find_dist_info
from tfci.wheels.repair.assembly import Source, assemble
from tfci.wheels.repair.auditwheel import Auditwheel, refusal, words_of
from tfci.wheels.repair.compression import loose_members
from tfci.wheels.repair.pruning import Policies, prune
from tfci.wheels.repair.stand_in import members_to_show, unpatched_outlines, write_stand_in
from tfci.wheels.repair.summary import summarise
from tfci.wheels.rules import Unreadable
from tfci.wheels.scan import Scan, scan_archive
from tfci.wheels.threads import thread_pool
from tfci.wheels.zip.archive import Archive, open_archive


@dataclass(frozen=True)
class Repaired:
    path: Path
    scan: Scan
    changed: list[str]
    """The files that are new, or differ from the input's."""


def repair_wheel(
    wheel: Path, out_dir: Path, auditwheel: Auditwheel, scratch: Path, log: Sink, *inputs: Path
) -> Repaired:
    """The result never replaces `wheel`, or any of `inputs`: the run's other inputs and results."""
    try:
        with open_archive(wheel) as archive:
            return _Repair(archive, auditwheel, scratch, log).write_to(out_dir, wheel, *inputs)
    except Unreadable as fault:
        raise RepairError(f"Cannot repair {wheel.name}. {fault.cause}", fault.fix) from None


def _destination_of(name: str, out_dir: Path, *inputs: Path) -> Path:
    destination = out_dir / name
    if destination.exists() and any(map(destination.samefile, inputs)):
        raise RepairError(
            f"The repaired wheel would replace an input or another result, {destination}.",
            "Write to another folder, or repair these wheels one at a time.",
        )
    return destination


class _Repair:
    def __init__(self, archive: Archive, auditwheel: Auditwheel, scratch: Path, log: Sink) -> None:
        self._archive, self._auditwheel, self._scratch, self._log = (
            archive,
            auditwheel,
            scratch,
            log,
        )
        self._dist_info = find_dist_info(archive)
        self._level: int = auditwheel.options.level
        with thread_pool(1) as pool:
            policies = pool.submit(auditwheel.policies)
            self._scan = scan_archive(archive)
        self._shown = members_to_show(archive, self._dist_info, self._scan)
        self._summaries = {} if auditwheel.options.strip else self._summarise(policies.result())

    def _summarise(self, policies: Policies | None) -> dict[str, bytes]:
        outlines = unpatched_outlines(self._scan, self._auditwheel.options.exclude)
        # With search paths of the user's own, even the runtime may go unfound, and so matter.
        if policies and self._auditwheel.options.ldpaths is None:
            outlines = prune(outlines, policies, self._scan.binaries, self._auditwheel.plat)
        return {name: summarise(outline) for name, outline in outlines.items()}

    def write_to(self, out_dir: Path, *inputs: Path) -> Repaired:
        archive = self._archive
        with thread_pool(1) as pool:
            loose = pool.submit(loose_members, archive, archive.files.values(), self._level)
            verdict, verdict_scan = self._settled_verdict()
        destination = _destination_of(verdict.name, out_dir, *inputs)
        with open_archive(verdict) as judged, replacing(destination) as partial:
            if f"{self._dist_info}/" not in (member.name for member in judged.directory.members):
                # auditwheel did not repack it, as with --allow-pure-python-wheel.
                shutil.copyfile(archive.path, partial)
                return Repaired(destination, self._scan, [])
            changed = self._changed(judged, verdict_scan)
            removed = self._shown - judged.files.keys()
            original = Source(archive, self._scan, archive.files.keys() - removed, loose.result())
            fresh = loose_members(judged, map(judged.files.__getitem__, changed), self._level)
            changes = Source(judged, verdict_scan, set(changed), fresh)
            scan = assemble(partial, original, changes, self._dist_info, self._level)
        return Repaired(destination, scan, changed)

    def _changed(self, judged: Archive, verdict_scan: Scan) -> list[str]:
        return sorted(
            name
            for name in judged.files.keys() - self._summaries.keys()
            if verdict_scan.digests[name] != self._scan.digests.get(name)
        )

    def _settled_verdict(self) -> tuple[Path, Scan]:
        """Ask until auditwheel has touched no summary, giving it whole each file that it did."""
        while True:
            folder = Path(mkdtemp(prefix="repair-", dir=self._scratch))
            stand_in = folder / self._archive.path.name
            write_stand_in(stand_in, self._archive, self._dist_info, self._shown, self._summaries)
            finished = self._auditwheel.repair(stand_in, folder / "out")
            words = words_of(finished.output).replace(str(stand_in), str(self._archive.path))
            verdict = next(folder.glob("out/*.whl"), None)
            if verdict and not finished.code:
                with open_archive(verdict) as judged:
                    scan = scan_archive(judged)
                if not self._drop_touched_summaries(scan):
                    self._log(words.encode(errors="replace"))
                    return verdict, scan
            elif self._summaries and "CalledProcessError" in words:
                self._summaries.clear()  # patchelf or strip failed, perhaps only on a summary.
            else:
                self._log(words.encode(errors="replace"))
                raise refusal(self._archive.path, words, finished.code)

    def _drop_touched_summaries(self, verdict_scan: Scan) -> bool:
        touched = [
            name
            for name, summary in self._summaries.items()
            if verdict_scan.digests.get(name) != sha256(summary).digest()
        ]
        for name in touched:
            del self._summaries[name]
        return bool(touched)
