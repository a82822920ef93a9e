"""auditwheel's own readers must see the same in a summary as in the file."""

import io
import json
import random
import struct
from pathlib import Path

import auditwheel
import pytest
from auditwheel import elfutils
from auditwheel.lddtree import ldd
from elftools.elf.elffile import ELFFile

from rig import auditwheels, elf
from rig.wheels import damage
from tfci.machine import Host
from tfci.wheels.binaries.elf import Header, Layout
from tfci.wheels.binaries.outline import Outline, Symbol
from tfci.wheels.binaries.reader import read_binary
from tfci.wheels.repair.auditwheel import Auditwheel
from tfci.wheels.repair.pruning import prune
from tfci.wheels.repair.summary import summarise

FILES = {
    "extension": lambda: elf.extension("_ext", "-lm", "-Wl,-rpath,$ORIGIN", calls="PyFPE_jbuf"),
    "other module": lambda: elf.extension("not_ext", "-Wl,--hash-style=sysv"),
    "program": lambda: elf.compile_c("int main(void) { return 0; }", "-no-pie", shared=False),
    "object": lambda: elf.compile_c("int x;", "-c", shared=False),
}


def read(content):
    return read_binary("ELF", io.BytesIO(content), "_ext.so")


def as_auditwheel_sees(path, content):
    path.write_bytes(content)
    file = ELFFile(io.BytesIO(content))
    return (
        ldd(path),
        list(elfutils.elf_find_versioned_symbols(file)),
        elfutils.elf_is_python_extension(path, file),
        elfutils.elf_references_pyfpe_jbuf(file),
        elfutils.get_undefined_symbols(path),
    )


@pytest.mark.parametrize("kind", FILES)
def test_auditwheel_sees_the_same(tmp_path, kind):
    whole, path = FILES[kind](), tmp_path / "_ext.so"
    summary = summarise(read(whole).outline)
    assert as_auditwheel_sees(path, summary) == as_auditwheel_sees(path, whole)
    assert len(summary) < 2000


def test_a_damaged_file_is_summarised_only_if_auditwheel_still_sees_the_same(tmp_path):
    sound = elf.needing_version("_ext", "libabsent.so", "ABSENT_1")
    tables = [range(64), range(1200), range(len(sound) - 1200, len(sound))]
    seeded, path, compared = random.Random(4), tmp_path / "_ext.so", 0

    def seen(content):
        try:
            return as_auditwheel_sees(path, content)
        except Exception as error:
            return type(error)

    for _ in range(400):
        whole = damage(seeded, sound, tables)
        if whole.startswith(b"\x7fELF") and (outline := read(whole).outline):
            assert seen(summarise(outline)) == seen(whole)
            compared += 1
    assert compared > 50


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("order", "<>")
def test_every_word_size_and_byte_order(bits, order):
    layout, ident = Layout(bits, order), b"\x7fELF" + bytes([bits // 32, 1 + (order == ">"), 1])
    section_size = struct.calcsize(layout.section)
    header = Header(ident, 3, 22, 1, 0, 0, 0, 0, 0, 0, 0, section_size, 0, 0)
    symbols = [Symbol(name, (b"", 0, b"")) for name in (b"", b"puts")]
    needs = [(b"libc.so.6", b"GLIBC_2.2"), (b"libc.so.6", b"GLIBC_2.30"), (b"libm.so.6", b"M_1")]
    summary = summarise(Outline(layout, header, b"/ld.so", [], [(1, b"libc.so.6")], needs, symbols))
    file, binary = ELFFile(io.BytesIO(summary)), read(summary)
    assert [
        tag.needed for tag in next(file.iter_segments("PT_DYNAMIC")).iter_tags("DT_NEEDED")
    ] == ["libc.so.6"]
    assert [symbol.name for symbol in file.get_section_by_name(".dynsym").iter_symbols()] == [
        "",
        "puts",
    ]
    assert (binary.needed, binary.glibc, binary.outline.version_needs) == (
        ("libc.so.6",),
        (2, 30),
        needs,
    )


@pytest.mark.parametrize("version", auditwheels.VERSIONS)
def test_pruning_leaves_what_can_affect_the_result(version):
    policies = Auditwheel(Host(), None, python=auditwheels.python_of(version)).policies()
    binaries = {"_ext.so": read(FILES["extension"]())}
    outline = binaries["_ext.so"].outline
    (pruned,) = prune({"_ext.so": outline}, policies, binaries, "manylinux_2_28_x86_64").values()
    assert [name for _, name in pruned.names] == [b"$ORIGIN"]
    assert {symbol.name for symbol in pruned.symbols} == {b"", b"PyFPE_jbuf", b"PyInit__ext"}
    assert pruned.version_needs == outline.version_needs


def test_no_policy_forbids_the_cpp_names_that_outlines_leave_out():
    files = Path(auditwheel.__file__).parent.glob("policy/*-policy.json")
    policies = [policy for file in files for policy in json.loads(file.read_text())]
    forbidden = {name for p in policies for names in p["blacklist"].values() for name in names}
    assert forbidden
    assert not any(name.startswith("_Z") for name in forbidden)
