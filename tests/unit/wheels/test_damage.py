"""Seeded damage to archives and binaries ends in a finding, never in a traceback or a hang."""

import io
import random
import zipfile

import pytest

from rig import elf
from rig.wheels import DIST_INFO, damage, make_wheel, wheel_files
from tfci.findings import errors_in
from tfci.wheels.binaries.reader import format_of, read_binary
from tfci.wheels.inspection import inspect_wheel
from tfci.wheels.repair.summary import summarise

ROUNDS = 600
EXTENSION = elf.extension("_ext", "-Wl,-rpath,$ORIGIN", "-lm")


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_a_damaged_zip_passes_only_if_its_content_is_intact(tmp_path):
    wheel = make_wheel(tmp_path, {"pkg/a.py": "a = 1\n" * 50})
    sound, content, seeded, refused = wheel.read_bytes(), unpacked(wheel), random.Random(1), 0
    for _ in range(ROUNDS):
        wheel.write_bytes(damage(seeded, sound))
        if errors_in(inspect_wheel(wheel).findings):
            refused += 1
        else:
            assert unpacked(wheel) == content
    assert refused > ROUNDS // 2


@pytest.mark.parametrize("name", ["METADATA", "WHEEL", "RECORD"])
def test_damaged_metadata(tmp_path, name):
    metadata = "Requires-Python: >=3.9\nRequires-Dist: a[b]>=1; os_name == 'nt'\n\nTitle\n=====\n"
    member, seeded, found = f"{DIST_INFO}/{name}", random.Random(2), set()
    sound = wheel_files(metadata=metadata)[member]
    for _ in range(ROUNDS // 4):
        wheel = make_wheel(tmp_path, after_record={member: damage(seeded, sound)})
        found.update(finding.id for finding in inspect_wheel(wheel).findings)
    assert len(found) > 1


@pytest.mark.parametrize(
    "sound",
    [
        EXTENSION,
        elf.universal(elf.macho(needs=["x"]), elf.macho("x86_64", exports=["a"], imports=["Py"])),
        elf.pe(imports="python3.dll", takes=["Py"], exports=["a"]),
    ],
    ids=["ELF", "Mach-O", "PE"],
)
def test_a_damaged_binary(sound):
    seeded, damaged = random.Random(3), 0
    tables = [range(64), range(1500), range(max(0, len(sound) - 4500), len(sound))]
    for _ in range(ROUNDS * 2):
        data = damage(seeded, sound, tables)
        if kind := format_of(data):
            binary = read_binary(kind, io.BytesIO(data), "_ext.so")
            damaged += bool(binary.damage)
            if binary.outline:
                summary = read_binary(kind, io.BytesIO(summarise(binary.outline)), "_ext.so")
                assert (summary.needed, summary.glibc) == (binary.needed, binary.glibc)
    assert damaged > ROUNDS // 10
