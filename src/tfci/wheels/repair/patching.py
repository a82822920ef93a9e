"""Running on the real files the patchelf and strip commands that auditwheel chose for summaries."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from isal import isal_zlib

from tfci.machine import Sink
from tfci.wheels.repair.assembly import Source
from tfci.wheels.repair.auditwheel import Auditwheel, Edits
from tfci.wheels.repair.reuse import Span, index_blocks, reusable_runs, section_offsets, splice
from tfci.wheels.scan import scan_archive
from tfci.wheels.threads import thread_pool
from tfci.wheels.zip.archive import Archive, read_range
from tfci.wheels.zip.records import Member

# patchelf needs twice a file's size in memory. Only files this many times smaller than the
# largest are patched at the same time as it, so that the peak stays near auditwheel's.
_MUCH_SMALLER = 16


class Patcher:
    """Unpacks members into a folder that auditwheel's machine can see, and edits them there."""

    def __init__(self, archive: Archive, folder: Path) -> None:
        self._archive, self._folder = archive, folder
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
        return sorted(names, key=lambda name: (-self._archive.files[name].size, name))

    def patch(
        self, edits: Edits, loose: Collection[str], auditwheel: Auditwheel, log: Sink
    ) -> Source:
        """Make the edits. The compressed blocks of `loose` members are not reused."""
        archive, folder = self._archive, self._folder
        self.unpack(edits)
        reusable = self._largest_first(edits.keys() - loose)
        with thread_pool(2) as editors, thread_pool() as pool:
            editing = [
                editors.submit(auditwheel.apply, group, folder, archive.path, log)
                for group in self._concurrent_groups(edits)
            ]
            indexes = [pool.submit(index_blocks, archive, archive.files[n]) for n in reusable]
            for group in editing:
                group.result()
            runs = pool.map(self._reusable_runs, reusable, [index.result() for index in indexes])
            patched = _UnpackedFiles(archive, folder, edits)
            scan = scan_archive(patched)
            runs_of = dict(zip(reusable, runs, strict=True))
        contents = {
            name: splice(archive, archive.files[name], folder / name, runs_of.get(name, ()))
            for name in edits
        }
        return Source(patched, scan, set(edits), contents)

    def _concurrent_groups(self, edits: Edits) -> Iterable[Edits]:
        sizes = {name: self._archive.files[name].size for name in edits}
        limit = max(sizes.values(), default=0) / _MUCH_SMALLER
        large = {name: edits[name] for name in edits if sizes[name] >= limit}
        small = {name: edits[name] for name in edits if sizes[name] < limit}
        return filter(None, (large, small))

    def _reusable_runs(self, name: str, index: dict[Span, bytes]) -> list[Span]:
        path = self._folder / name
        old, new = self._old_sections[name], section_offsets(path)
        shifts = {at: new[section] - at for section, at in old.items() if section in new}
        return reusable_runs(index, path, shifts)


class _UnpackedFiles(Archive):
    """Some members of an archive as they now are in a folder, in the form that a scan reads."""

    def __init__(self, archive: Archive, folder: Path, names: Iterable[str]) -> None:
        self.path, self.directory, self.folders = folder, archive.directory, archive.folders
        self.files = {name: self._measure(archive.files[name]) for name in names}

    def _measure(self, old: Member) -> Member:
        member, crc = Member(old.name, old.mode, (self.path / old.name).stat().st_size), 0
        for chunk in self.unpacked(member):
            crc = isal_zlib.crc32(chunk, crc)
        return member._replace(crc=crc)

    def unpacked(self, member: Member) -> Iterator[bytes]:
        with (self.path / member.name).open("rb") as stream:
            yield from read_range(stream.fileno(), 0, member.size)
