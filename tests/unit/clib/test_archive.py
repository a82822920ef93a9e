import io
import random
import tarfile

import pytest

from rig import elf
from rig.wheels import damage, write_zip
from tfci.clib.archive import check_archive, is_c_archive
from tfci.clib.rules import RULES

LINUX, MACOS, WINDOWS = f"linux-{elf.MACHINE}.tar.gz", "darwin-arm64.tar.gz", "windows-x86_64.zip"
LIBRARY = elf.library("libx.so.2")
GUARDED = b"// A header.\n#ifndef X_H\n#define X_H\n%s\n#endif  // X_H\n"


def pack(folder, platform, files):
    """A `str` in place of content makes a link."""
    path = folder / f"libx-cpu-{platform}"
    if path.suffix == ".zip":
        return write_zip(path, files)
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def with_header(body):
    return {"lib/libx.so.2": LIBRARY, "./include/x/c/x.h": GUARDED % body, "include/x/y.h": b""}


CASES = [
    (LINUX, {"./lib/libx.so.2": LIBRARY, "./lib/libx.so": "libx.so.2"}, None),
    (MACOS, {"libx.dylib": elf.universal(elf.macho("x86_64"), elf.macho())}, None),
    (WINDOWS, {"lib/x.dll": elf.pe(), "lib/x.lib": b"!<arch>\n"}, None),
    (LINUX, with_header(b'#include "x/y.h"\n#include "../y.h"\n#include "stdint.h"'), None),
    (LINUX, with_header(b'/*\n#include "gone.h"\n*/\n// #include "gone.h"\n#include <z.h>'), None),
    (LINUX, with_header(b'#  include "x/gone.h"'), "clib-include"),
    (LINUX, with_header(b'#include "gone.h"\n#if CPP\nnamespace x {}\n#endif'), "clib-include"),
    (LINUX, with_header(b'#ifdef A\n#include "gone.h"\n#endif'), "clib-optional-include"),
    (LINUX, with_header(b'#include "gone.h"\nnamespace x {}'), "clib-optional-include"),
    (LINUX, {"lib/libx.so": elf.for_foreign_machine(LIBRARY)}, "clib-platform"),
    (MACOS, {"lib/libx.dylib": elf.macho("x86_64")}, "clib-platform"),
    (WINDOWS, {"lib/libx.so": LIBRARY}, "clib-platform"),
    (WINDOWS, {"lib/x.lib": b"!<arch>\n"}, "clib-no-library"),
    (LINUX, {"lib/libx.so": LIBRARY[:20]}, "clib-damaged"),
    (LINUX, {"lib/libx.so.2": LIBRARY, "lib/libx.so": "libx.so.1"}, "clib-link"),
    (LINUX, {"lib/libx.so": "/build/libx.so"}, "clib-path"),
    (WINDOWS, {"..\\x.dll": elf.pe()}, "clib-path"),
]


@pytest.mark.parametrize(("platform", "files", "expected"), CASES)
def test_findings(tmp_path, platform, files, expected):
    found = [finding.id for finding in check_archive(pack(tmp_path, platform, files))]
    assert found == ([expected] if expected else [])


def test_every_rule_has_a_case():
    assert {expected for *_, expected in CASES} == {None, *RULES}


def test_names():
    assert is_c_archive("libtensorflow_jni-cpu-darwin-arm64.tar.gz")
    assert is_c_archive("libtensorflow-cpu-windows-x86_64.zip")
    assert not is_c_archive("libtensorflow_proto.zip")
    assert not is_c_archive("libtensorflow-cpu-linux-x86_64.tar.gz.sha256")


@pytest.mark.parametrize("platform", [LINUX, WINDOWS])
def test_damage_ends_in_a_finding(tmp_path, platform):
    library = elf.pe() if platform == WINDOWS else LIBRARY
    path = pack(tmp_path, platform, {**with_header(b""), "lib/libx.so.2": library})
    sound, seeded, verdicts = path.read_bytes(), random.Random(6), set()
    for _ in range(400):
        path.write_bytes(damage(seeded, sound))
        verdicts.update(finding.id for finding in check_archive(path))
    assert "clib-damaged" in verdicts
    path.write_bytes(sound[:-4])
    assert [finding.id for finding in check_archive(path)] == ["clib-damaged"]
