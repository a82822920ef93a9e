"""`tfci repair`: auditwheel repairs a small stand-in, and tfci repeats that on the real wheel."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from tfci.errors import RepairError
from tfci.files import replacing
from tfci.machine import Sink
from tfci.wheels.record import find_dist_info
from tfci.wheels.repair.assembly import Source, assemble
from tfci.wheels.repair.auditwheel import Auditwheel, Edits, refusal, without_noise
from tfci.wheels.repair.compression import loose_members
from tfci.wheels.repair.patching import Patcher
from tfci.wheels.repair.pruning import Policies, prune
from tfci.wheels.repair.stand_in import stand_in_members, write_stand_in
from tfci.wheels.repair.summary import summarise
from tfci.wheels.rules import Unreadable
from tfci.wheels.scan import Scan, hash_kept, scan_archive
from tfci.wheels.threads import thread_pool
from tfci.wheels.unpacked import Unpacked
from tfci.wheels.zip.archive import Archive, open_archive


@dataclass(frozen=True)
class Repaired:
    path: Path
    scan: Scan
    changed: list[str]
    """The files that are new, or differ from the input's."""


def repair_wheel(
    wheel: Path,
    out_dir: Path,
    auditwheel: Auditwheel,
    scratch: Path,
    log: Sink,
    *protected: Path,
    keep: Unpacked | None = None,
) -> Repaired:
    """Repair `wheel` into `out_dir`, refusing to overwrite it or any of `protected`.

    auditwheel's machine must be able to see `scratch`. Unchanged large binaries stay in `keep`.
    """
    try:
        with open_archive(wheel) as archive, TemporaryDirectory(dir=scratch) as folder:
            repair = _Repair(archive, keep or Unpacked(Path(folder)), auditwheel, Path(folder), log)
            return repair.write_to(out_dir, wheel, *protected)
    except Unreadable as fault:
        raise RepairError(f"Cannot repair {wheel.name}. {fault.cause}", fault.fix) from None


def _destination_of(name: str, out_dir: Path, *protected: Path) -> Path:
    destination = out_dir / name
    if destination.exists() and any(map(destination.samefile, protected)):
        raise RepairError(
            f"The repaired wheel would replace an input or another result, {destination}.",
            "Write to another folder, or repair these wheels one at a time.",
        )
    return destination


class _Repair:
    def __init__(
        self, archive: Archive, keep: Unpacked, auditwheel: Auditwheel, scratch: Path, log: Sink
    ) -> None:
        self._archive, self._keep, self._auditwheel = archive, keep, auditwheel
        self._patcher = Patcher(archive, keep, auditwheel, scratch, log)
        self._scratch, self._log = scratch, log
        self._dist_info = find_dist_info(archive)
        self._level: int = auditwheel.options.level
        with thread_pool(1) as pool:
            policies = pool.submit(auditwheel.policies)
            self._scan = scan_archive(archive, keep=keep, hash_later=True)
        self._in_stand_in = stand_in_members(archive, self._dist_info, self._scan)
        self._summaries = self._summarise(policies.result())

    def _summarise(self, policies: Policies | None) -> dict[str, bytes]:
        binaries = self._scan.binaries
        outlines = {name: binary.outline for name, binary in binaries.items() if binary.outline}
        # With --ldpaths auditwheel may not find the C runtime, and then that need matters.
        if policies and self._auditwheel.options.ldpaths is None:
            outlines = prune(outlines, policies, binaries, self._auditwheel.plat)
        return {name: summarise(outline) for name, outline in outlines.items()}

    def write_to(self, out_dir: Path, *protected: Path) -> Repaired:
        archive, level = self._archive, self._level
        with thread_pool(2) as pool:
            # auditwheel uses one core, so this work is done on the others meanwhile.
            hashing = pool.submit(hash_kept, archive, self._keep, self._scan)
            sampling = pool.submit(loose_members, archive, archive.files.values(), level)
            output_path, output_scan, edits = self._repair_stand_in()
            hashing.result()
            loose = sampling.result()
        destination = _destination_of(output_path.name, out_dir, *protected)
        with ExitStack() as stack, replacing(destination) as partial:
            output = stack.enter_context(open_archive(output_path))
            if f"{self._dist_info}/" not in (member.name for member in output.directory.members):
                # auditwheel did not repack it, as with --allow-pure-python-wheel.
                shutil.copyfile(archive.path, partial)
                return Repaired(destination, self._scan, [])
            patched = [
                Source(stack.enter_context(open_archive(path)), scan, set(scan.digests), set())
                for path, scan in self._patcher.patch(edits, loose).items()
            ]
            from_input = archive.files.keys() - (self._in_stand_in - output.files.keys())
            new = self._changed(output_scan) - self._summaries.keys()
            new_loose = loose_members(output, map(output.files.__getitem__, sorted(new)), level)
            scan = assemble(
                partial,
                Source(archive, self._scan, from_input, loose),
                patched,
                Source(output, output_scan, new, new_loose),
                self._dist_info,
                level,
            )
        return Repaired(destination, scan, sorted(new | self._changed(scan)))

    def _changed(self, scan: Scan) -> set[str]:
        return {name for name, _ in scan.digests.items() - self._scan.digests.items()}

    def _repair_stand_in(self) -> tuple[Path, Scan, Edits]:
        """Run auditwheel. If it changes a summary itself, run it again with that file whole."""
        archive, summaries = self._archive, self._summaries
        while True:
            folder = Path(mkdtemp(dir=self._scratch))
            stand_in = folder / archive.path.name
            write_stand_in(stand_in, archive, self._dist_info, self._in_stand_in, summaries)
            finished, edits = self._auditwheel.repair(stand_in, folder / "out", summaries)
            messages = without_noise(finished.output).replace(str(stand_in), str(archive.path))
            output_path = next(folder.glob("out/*.whl"), None)
            if output_path and not finished.code:
                with open_archive(output_path) as output:
                    scan = scan_archive(output)
                if not self._drop_changed_summaries(scan):
                    self._log(messages.encode(errors="replace"))
                    return output_path, scan, edits
            elif summaries and "CalledProcessError" in messages:
                summaries.clear()  # A tool failed, perhaps only because it was given a summary.
            else:
                self._log(messages.encode(errors="replace"))
                raise refusal(archive.path, messages, finished.code)

    def _drop_changed_summaries(self, output_scan: Scan) -> bool:
        changed = [
            name
            for name, summary in self._summaries.items()
            if output_scan.digests.get(name) != sha256(summary).digest()
        ]
        for name in changed:
            del self._summaries[name]
        return bool(changed)
