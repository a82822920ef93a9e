"""Running on the real files the patchelf and strip commands that auditwheel chose for summaries."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from isal import isal_zlib

from tfci.machine import Sink
from tfci.wheels.repair.auditwheel import Auditwheel, Edits
from tfci.wheels.repair.reuse import Span, index_blocks, reusable_runs, section_offsets, splice
from tfci.wheels.scan import Scan, scan_archive
from tfci.wheels.threads import thread_pool
from tfci.wheels.zip.archive import Archive, read_range
from tfci.wheels.zip.deflate import Deflated, deflate_each
from tfci.wheels.zip.records import DEFLATED, Member
from tfci.wheels.zip.writer import ZipWriter

# patchelf needs twice a file's size in memory. Only files this many times smaller than the
# largest are patched at the same time as it, so that the peak stays near auditwheel's.
_MUCH_SMALLER = 16


class Patcher:
    """Unpacks members into a folder that auditwheel's machine can see, and edits them there."""

    def __init__(self, archive: Archive, auditwheel: Auditwheel, scratch: Path, log: Sink) -> None:
        self._archive, self._auditwheel, self._log = archive, auditwheel, log
        self._folder = scratch / "patched"
        self._old_sections: dict[str, dict[bytes, int]] = {}

    def unpack(self, names: Iterable[str]) -> None:
        """Unpack those of these members that are not unpacked yet."""
        with thread_pool() as pool:
            list(pool.map(self._unpack, self._largest_first(set(names) - set(self._old_sections))))

    def _unpack(self, name: str) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as stream:
            stream.writelines(self._archive.unpacked(self._archive.files[name]))
        self._old_sections[name] = section_offsets(path)

    def _largest_first(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: -self._archive.files[name].size)

    def patch(self, edits: Edits, loose: Collection[str]) -> dict[Path, Scan]:
        """Make the edits, and return zips of the edited files, each with its scan.

        The compressed blocks of `loose` members are not reused.
        """
        self.unpack(edits)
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
            patched = _UnpackedFiles(archive, self._folder, edits)
            scan = pool.submit(scan_archive, patched)
            contents = (
                self._content(name, indexes[name].result() if name in indexes else {})
                for name in patched.files
            )
            compressed = deflate_each(contents, self._auditwheel.options.level)
            with path.open("wb") as stream:
                writer = ZipWriter(stream)
                for member, packed in zip(patched.files.values(), compressed, strict=True):
                    crc = _crc(patched.unpacked(member))
                    writer.add(member._replace(crc=crc, method=DEFLATED), packed)
                writer.finish()
            return scan.result()

    def _content(self, name: str, index: dict[Span, bytes]) -> Iterator[bytes | Deflated]:
        path = self._folder / name
        old, new = self._old_sections[name], section_offsets(path)
        shifts = {at: new[section] - at for section, at in old.items() if section in new}
        runs = reusable_runs(index, path, shifts)
        return splice(self._archive, self._archive.files[name], path, runs)


class _UnpackedFiles(Archive):
    """Members of an archive as they now are in a folder. Scanning these saves inflating them."""

    def __init__(self, archive: Archive, folder: Path, names: Iterable[str]) -> None:
        self.path, self.directory, self.folders = folder, archive.directory, archive.folders
        self.files = {
            name: archive.files[name]._replace(size=(folder / name).stat().st_size)
            for name in names
        }

    def unpacked(self, member: Member) -> Iterator[bytes]:
        with (self.path / member.name).open("rb") as stream:
            yield from read_range(stream.fileno(), 0, member.size)


def _crc(chunks: Iterable[bytes]) -> int:
    crc = 0
    for chunk in chunks:
        crc = isal_zlib.crc32(chunk, crc)
    return crc
