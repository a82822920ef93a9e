"""Running on the real files the patchelf and strip commands that auditwheel chose for summaries."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tfci.machine import Sink
from tfci.wheels.repair.auditwheel import Auditwheel, Edits
from tfci.wheels.repair.reuse import Span, index_blocks, reusable_runs, section_offsets, splice
from tfci.wheels.scan import Scan, scan_elf_files
from tfci.wheels.threads import thread_pool
from tfci.wheels.unpacked import Unpacked
from tfci.wheels.zip.archive import Archive, crc32, read_range
from tfci.wheels.zip.deflate import Deflated, deflate_each
from tfci.wheels.zip.records import DEFLATED, Member
from tfci.wheels.zip.writer import ZipWriter

# patchelf needs twice a file's size in memory. To keep the peak near auditwheel's, only files under
# 1/16 of the largest are patched in parallel with the rest.
_MUCH_SMALLER = 16


class Patcher:
    """Unpacks members into a folder that auditwheel's machine can see, and edits them there."""

    def __init__(
        self, archive: Archive, unpacked: Unpacked, auditwheel: Auditwheel, scratch: Path, log: Sink
    ) -> None:
        self._archive, self._unpacked = archive, unpacked
        self._auditwheel, self._log = auditwheel, log
        self._folder = scratch / "patched"
        self._old_sections: dict[str, dict[bytes, int]] = {}

    def _unpack(self, name: str) -> None:
        path, member = self._folder / name, self._archive.files[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        if kept := self._unpacked.find(self._archive, member):
            shutil.move(kept, path)
        else:
            with path.open("wb") as stream:
                stream.writelines(self._archive.unpacked(member))
        self._old_sections[name] = section_offsets(path)

    def _largest_first(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: -self._archive.files[name].size)

    def patch(self, edits: Edits, loose: Collection[str]) -> dict[Path, Scan]:
        """Make the edits, and return zips of the edited files, each with its scan.

        The compressed blocks of `loose` members are not reused.
        """
        with thread_pool() as pool:
            list(pool.map(self._unpack, edits))
        sizes = {name: self._archive.files[name].size for name in edits}
        groups: dict[Path, Edits] = {}
        limit = max(sizes.values(), default=0) / _MUCH_SMALLER
        for name, size in sizes.items():
            path = self._folder.with_name("small.zip" if size < limit else "large.zip")
            groups.setdefault(path, {})[name] = edits[name]
        with thread_pool(2) as pool:
            scans = pool.map(lambda path: self._patch_group(groups[path], loose, path), groups)
            return dict(zip(groups, scans, strict=True))

    def _patch_group(self, edits: Edits, loose: Collection[str], path: Path) -> Scan:
        archive = self._archive
        with thread_pool() as pool:
            # patchelf and strip use one core, so the others index the old blocks meanwhile.
            indexes = {
                name: pool.submit(index_blocks, archive, archive.files[name])
                for name in self._largest_first(edits.keys() - loose)
            }
            self._auditwheel.apply(edits, self._folder, archive.path, self._log)
            scan = pool.submit(scan_elf_files, self._folder, edits)
            contents = (
                self._content(name, indexes[name].result() if name in indexes else {})
                for name in edits
            )
            compressed = deflate_each(contents, self._auditwheel.options.level)
            with path.open("wb") as stream:
                writer = ZipWriter(stream)
                for name, packed in zip(edits, compressed, strict=True):
                    writer.add(self._patched_member(name), packed)
                writer.finish()
            return scan.result()

    def _patched_member(self, name: str) -> Member:
        size = (path := self._folder / name).stat().st_size
        with path.open("rb") as stream:
            crc = crc32(read_range(stream.fileno(), 0, size))
        return self._archive.files[name]._replace(size=size, crc=crc, method=DEFLATED)

    def _content(self, name: str, index: dict[Span, bytes]) -> Iterator[bytes | Deflated]:
        path = self._folder / name
        old, new = self._old_sections[name], section_offsets(path)
        shifts = {at: new[section] - at for section, at in old.items() if section in new}
        runs = reusable_runs(index, path, shifts)
        return splice(self._archive, self._archive.files[name], path, runs)
