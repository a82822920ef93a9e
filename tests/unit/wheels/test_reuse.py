"""Whatever blocks are reused, the result must inflate to the edited content."""

import random
import zlib
from itertools import product

import pytest
from isal import isal_zlib

from rig import elf
from rig.wheels import damage, prose
from tfci.wheels.repair import reuse
from tfci.wheels.zip import blocks
from tfci.wheels.zip.archive import open_archive
from tfci.wheels.zip.deflate import deflate_each
from tfci.wheels.zip.records import DEFLATED, Member
from tfci.wheels.zip.writer import ZipWriter

TEXT = prose(random.Random(0), 2**20)


def random_section(seeded):
    size, at = seeded.randrange(200_000), seeded.randrange(2**19)
    return seeded.choice([TEXT[at : at + size]] * 3 + [seeded.randbytes(size), bytes(3 * size)])


def deflate_at_random(seeded, content):
    """Mix stored, fixed, dynamic and empty blocks of many sizes."""
    if seeded.random() < 0.2:
        return isal_zlib.compress(content, wbits=-15)
    strategy = seeded.choice([zlib.Z_DEFAULT_STRATEGY] * 3 + [zlib.Z_FIXED])
    deflater = zlib.compressobj(seeded.choice([1, 6]), 8, -15, seeded.randint(2, 8), strategy)
    step, flush = (
        seeded.randrange(5000, 300_000),
        [zlib.Z_BLOCK, zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH],
    )
    parts = (
        deflater.compress(content[at : at + step]) + deflater.flush(seeded.choice(flush))
        for at in range(0, len(content), step)
    )
    return b"".join(parts) + deflater.flush()


def edit_at_random(seeded, sections):
    """Move, drop and damage sections. Return the content and its shifts, some of them wrong."""
    starts = [sum(map(len, sections[:number])) for number in range(len(sections))]
    placed = list(zip(starts, sections, strict=True))
    if seeded.random() < 0.5:
        seeded.shuffle(placed)
    content, shifts = b"", {}
    for start, section in placed:
        shifts[start] = len(content) - start + seeded.choice([0] * 8 + [1, 40_000])
        content += seeded.choice([section] * 4 + [b"", damage(seeded, section)])
    return content, shifts


@pytest.fixture
def recompress(tmp_path):
    def run(old, packed, new, shifts):
        with (tmp_path / "old.zip").open("wb") as stream:
            writer = ZipWriter(stream)
            writer.add(Member("a", 0, len(old), zlib.crc32(old), DEFLATED), [packed])
            writer.finish()
        (path := tmp_path / "new").write_bytes(new)
        with open_archive(tmp_path / "old.zip") as archive:
            member = archive.files["a"]
            runs = reuse.reusable_runs(reuse.index_blocks(archive, member), path, shifts)
            parts = reuse.splice(archive, member, path, runs)
            (result,) = map(b"".join, deflate_each([parts], 6))
        for library in (zlib, isal_zlib):
            inflater = library.decompressobj(-15)
            assert inflater.decompress(result) == new
            assert (inflater.eof, inflater.unused_data) == (True, b"")
        return result, runs

    return run


def test_any_stream_and_any_edit_give_the_edited_content(recompress, monkeypatch):
    monkeypatch.setattr(reuse, "_SHORTEST_RUN_BITS", 16)
    seeded, alignments = random.Random(5), set()
    for _ in range(100):
        sections = [random_section(seeded) for _ in range(seeded.randint(1, 6))]
        old = b"".join(sections)
        _, runs = recompress(old, deflate_at_random(seeded, old), *edit_at_random(seeded, sections))
        for run in runs:
            alignments |= {("start", run.start_bit % 8), ("end", run.end_bit % 8)}
    assert alignments == set(product(["start", "end"], range(8)))


def test_sections_that_swap_places_are_reused_at_little_cost_in_size(recompress):
    first, second = (prose(random.Random(seed), 2**21) for seed in (1, 2))
    old, new = first + second, second + first
    shifts = {0: len(second), len(first): -len(first)}
    result, runs = recompress(old, zlib.compress(old, wbits=-15), new, shifts)
    assert sum(run.end - run.start for run in runs) > 0.6 * len(new)
    assert len(result) < 1.005 * len(zlib.compress(new, wbits=-15))


def test_runs_that_land_on_the_same_bytes_are_used_once(recompress):
    old = TEXT * 2
    _, runs = recompress(old, zlib.compress(old, 1, -15), TEXT, {len(TEXT): -len(TEXT)})
    assert len(runs) == 1


def test_without_the_system_zlib_everything_is_compressed_again(recompress, monkeypatch):
    packed = zlib.compress(TEXT, 1, -15)
    assert recompress(TEXT, packed, TEXT, {})[1]
    monkeypatch.setattr(blocks, "_LIBZ", "libabsent.so")
    assert not recompress(TEXT, packed, TEXT, {})[1]


def test_a_damaged_file_has_no_sections(tmp_path):
    path, sound = tmp_path / "a.so", elf.extension("a")
    path.write_bytes(sound)
    assert b".text" in reuse.section_offsets(path)
    for content in (b"", sound[:3000], elf.without_sections(sound)):
        path.write_bytes(content)
        assert reuse.section_offsets(path) == {}
