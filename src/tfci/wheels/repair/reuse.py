"""Reusing the input's compressed blocks for the parts of a patched file that did not change.

patchelf and strip move or drop a few sections, and leave most bytes as they were. Compressing
those again would take longer than the rest of the repair. Section headers suggest where each
block's content went, and its SHA-256 decides whether it is really there.
"""

from bisect import bisect
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from tfci.wheels.binaries.elf import Elf
from tfci.wheels.binaries.image import Damaged, Image
from tfci.wheels.binaries.outline import NOBITS, Section
from tfci.wheels.zip.archive import Archive, read_range
from tfci.wheels.zip.blocks import copy_blocks, inflate_by_block
from tfci.wheels.zip.deflate import WINDOW, Deflated
from tfci.wheels.zip.records import Member

# Joining a run to its neighbours costs a few hundred bytes, which must stay under 1% of it.
_SHORTEST_RUN_BITS = 8 * 2**16


class Span(NamedTuple):
    """Consecutive deflate blocks: where their content is in a file, and their compressed bits."""

    start: int
    end: int
    start_bit: int
    end_bit: int


def index_blocks(archive: Archive, member: Member) -> dict[Span, bytes]:
    """Divide a member into spans of at least one window each, and hash each span's content."""
    index, digest = {}, sha256()
    start = end = start_bit = 0
    for content, bit in inflate_by_block(archive.packed(member)):
        digest.update(content)
        end += len(content)
        if bit is not None and end - start >= WINDOW:
            index[Span(start, end, start_bit, bit)] = digest.digest()
            start, start_bit, digest = end, bit, sha256()
    return index


def section_offsets(path: Path) -> dict[bytes, int]:
    """Read where each section of an ELF file starts. A damaged file has no sections."""
    with path.open("rb") as stream:
        try:
            elf = Elf(Image(stream))
            header = elf.header
            rows = elf.image.table(elf.layout.section, header.sections_at, header.section_count)
            sections = [Section(*row) for row in rows]
            names = sections[header.names_section].offset
            return {
                elf.image.string(names + section.name): section.offset
                for section in sections
                if section.size and section.type != NOBITS
            }
        except (Damaged, IndexError):
            return {}


def reusable_runs(index: dict[Span, bytes], path: Path, shifts: dict[int, int]) -> list[Span]:
    """Find the runs of indexed blocks that the file at `path` can reuse, placed as in that file.

    `shifts` maps offsets in the indexed content to how far the bytes from there on have moved.
    """
    runs: list[Span] = []
    for span in _unchanged(index, path, {0: 0, **shifts}):
        if runs and (runs[-1].end, runs[-1].end_bit) == (span.start, span.start_bit):
            runs[-1] = runs[-1]._replace(end=span.end, end_bit=span.end_bit)
        else:
            # This span may refer back to bytes that changed, so it is only the next one's window.
            runs.append(span._replace(start=span.end, start_bit=span.end_bit))
    chosen: list[Span] = []
    for run in sorted(runs):
        overlaps = chosen and run.start < chosen[-1].end
        if run.end_bit - run.start_bit >= _SHORTEST_RUN_BITS and not overlaps:
            chosen.append(run)
    return chosen


def _unchanged(index: dict[Span, bytes], path: Path, shifts: dict[int, int]) -> Iterator[Span]:
    offsets = sorted(shifts)
    with path.open("rb") as stream:
        for span, expected in index.items():
            shift = shifts[offsets[bisect(offsets, span.start) - 1]]
            moved, digest = span._replace(start=span.start + shift, end=span.end + shift), sha256()
            for chunk in read_range(stream.fileno(), moved.start, moved.end):
                digest.update(chunk)
            if digest.digest() == expected:
                yield moved


def splice(
    archive: Archive, member: Member, path: Path, runs: Iterable[Span]
) -> Iterator[bytes | Deflated]:
    """Yield the file at `path` for `deflate_each`, taking each run from the member's blocks."""
    with path.open("rb") as stream:
        descriptor, offset = stream.fileno(), 0
        for run in runs:
            yield from read_range(descriptor, offset, run.start)
            window = b"".join(read_range(descriptor, run.end - WINDOW, run.end))
            yield Deflated(copy_blocks(archive, member, run.start_bit, run.end_bit), window)
            offset = run.end
        yield from read_range(descriptor, offset, path.stat().st_size)
