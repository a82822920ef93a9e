import random
import zipfile
import zlib

import pytest

from rig.wheels import prose, write_zip
from tfci.wheels.repair.compression import loose_members
from tfci.wheels.zip import deflate
from tfci.wheels.zip.archive import open_archive
from tfci.wheels.zip.records import Member
from tfci.wheels.zip.writer import ZipWriter


def test_pieces_join_into_one_stream(monkeypatch):
    monkeypatch.setattr(deflate, "_PIECE", 1000)
    seeded = random.Random(1)
    contents = [prose(seeded, 9000)[:size] for size in (0, 1, 999, 1000, 1001, 2000, 0, 5555)]
    streams = ([content[:7], b"", content[7:]] for content in contents)
    packed = [b"".join(pieces) for pieces in deflate.deflate_each(streams, 6)]
    assert [zlib.decompress(data, -15) for data in packed] == contents


@pytest.mark.parametrize(("count", "zip64_from"), [(3, 2**31), (3, 10), (2**16, 2**31)])
def test_what_is_written_is_read_back(tmp_path, monkeypatch, count, zip64_from):
    monkeypatch.setattr("tfci.wheels.zip.writer._ZIP64_FROM", zip64_from)
    path, content = tmp_path / "a.zip", b"more than ten bytes"
    with path.open("wb") as stream:
        writer = ZipWriter(stream)
        for number in range(count):
            size = len(content)
            writer.add(
                Member(f"é{number}", 0o100644, size, zlib.crc32(content), 0, size), [content]
            )
        writer.finish()
    with zipfile.ZipFile(path) as reference, open_archive(path) as archive:
        assert archive.directory.findings == []
        assert list(archive.files) == reference.namelist()
        assert archive.read("é2", 100) == reference.read("é2") == content


@pytest.mark.parametrize(("level", "text_size", "loose"), [(6, 0, set()), (1, 2**20, {"a"})])
def test_random_bytes_are_not_compressed_again_unless_loose_text_follows(
    tmp_path, level, text_size, loose
):
    seeded = random.Random(3)
    files = {"a": seeded.randbytes(2**21) + prose(seeded, text_size)}
    with open_archive(write_zip(tmp_path / "a.zip", files, level=level)) as archive:
        assert loose_members(archive, archive.files.values(), 6) == loose


@pytest.mark.parametrize(("level", "is_loose"), [(0, True), (1, True), (6, False), (9, False)])
def test_only_loosely_packed_members_are_compressed_again(tmp_path, level, is_loose):
    seeded = random.Random(2)
    files = {"large": prose(seeded, 2**20), **{f"{n}": prose(seeded, 20_000) for n in range(9)}}
    with open_archive(write_zip(tmp_path / "a.zip", files, level=level)) as archive:
        assert loose_members(archive, archive.files.values(), 6) == set(files if is_loose else ())
