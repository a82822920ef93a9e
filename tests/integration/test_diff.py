"""`tfci diff`, and the stored surfaces that it can also work from."""

import json
import random

import pytest

from rig import elf
from rig.wheels import DIST_INFO, damage, make_wheel
from tfci.errors import FileError
from tfci.wheels.diff import compare
from tfci.wheels.inspection import read_surface
from tfci.wheels.rules import RULES
from tfci.wheels.surface import Surface

LINUX = f"cp311-cp311-manylinux_2_28_{elf.MACHINE}"
MACOS, WINDOWS = "cp311-cp311-macosx_12_0_arm64", "cp311-cp311-win_amd64"
API = "tensorflow/_api/v2"
HEADER, DECLARES = "pkg/include/a.h", "int x_open(void);\nint x_close(\n  int handle);\n"


def wheel(files=None, version="1.0", tag=LINUX, **options):
    return {"files": files, "version": version, "tag": tag, **options}


def library(*names, flags=()):
    return elf.compile_c("".join(f"int {name}(void) {{}}" for name in names), *flags)


def searching(*paths):
    return wheel({"pkg/a.so": elf.extension("a", *(f"-Wl,-rpath,{path}" for path in paths))})


def lost_function(build, tag, name="pkg/libx.so"):
    old = {HEADER: DECLARES, name: build("x_open", "x_close")}
    new = {**old, name: build("x_open")}
    return tuple(wheel(files, tag=tag) for files in (old, new, {**new, "pkg/y": build("x_close")}))


def with_header(*texts):
    old = wheel({HEADER: DECLARES, "pkg/libx.so": library("x_open", "x_close")})
    return old, *(wheel({HEADER: text, "pkg/libx.so": library("x_open")}) for text in texts)


def needing(name):
    return wheel({"pkg/libx.so": elf.library("libx.so", links=(elf.library(name),))})


MODULE = {"pkg/tools/__init__.py": "", "pkg/tools/a.py": ""}
PRIVATE = {"pkg/_a.py": "", "pkg/tests/b.py": "", "pkg/c_test.py": "", "pkg/libx.so": library("x")}
PRIVATE["pkg/examples/d.py"] = ""
TF_API = {f"{API}/api_packages.txt": "", f"{API}/nn/__init__.py": ""}
BROKEN = {"pkg/include/b.h": '#include "llvm/b.h"'}
# An old wheel, a new one that breaks only the named rule, and a new one that breaks none.
CASES = {
    "diff-patch-module": (wheel(MODULE), wheel({}, "1.0.1"), wheel(MODULE, "1.0.1")),
    "diff-patch-module: private": (wheel(MODULE | PRIVATE), wheel(PRIVATE, "1.0.1"), wheel(MODULE, "1.0.1")),
    "diff-patch-module: its rc": (wheel({"a.py": ""}), wheel({}, "1.0.1rc1"), wheel({"a/__init__.py": ""}, "1.0.1rc1")),
    "diff-patch-module: compiled": (
        wheel({"pkg/a.abi3.so": elf.extension("a")}), wheel({}, "1.0.1"), wheel({"pkg-1.0.1.data/purelib/pkg/a.py": ""}, "1.0.1")
    ),
    "diff-patch-module: TensorFlow": (
        wheel({**TF_API, "tensorflow/python/a.py": ""}), wheel({**TF_API, f"{API}/nn/__init__.py": None}, "1.0.1"), wheel(TF_API, "1.0.1")
    ),
    "diff-module: minor": (wheel(MODULE), wheel({}, "1.1"), wheel(MODULE, "1.1")),
    "diff-module: rc": (wheel(MODULE, "1.0rc1"), wheel({}, "1.0rc2"), wheel(MODULE, "1.0rc2")),
    "diff-module: dev": (wheel(MODULE, "1.0.dev1"), wheel({}, "1.0.dev2"), wheel(MODULE, "1.0")),
    "diff-floor: glibc": (wheel(), *(wheel({}, v, LINUX.replace("2_28", "2_31")) for v in ("1.0.1", "1.1"))),
    "diff-floor: macOS": (
        wheel(tag="py3-none-macosx_10_9_universal2"),
        *(wheel({}, "1.0.1", f"py3-none-macosx_{major}_0_arm64") for major in (12, 11)),
    ),
    "diff-function: ELF": lost_function(library, LINUX),
    "diff-function: no sections, and the older hash table": lost_function(
        lambda *names: elf.without_sections(library(*names, flags=["-Wl,--hash-style=sysv"])), LINUX
    ),
    "diff-function: Mach-O": lost_function(lambda *names: elf.macho(exports=names), MACOS),
    "diff-function: PE": lost_function(lambda *names: elf.pe(exports=names), WINDOWS),
    "diff-function: undeclared": with_header(DECLARES, "int x_open(void); // int x_close(int);"),
    "diff-function: now a macro": with_header(DECLARES, DECLARES + "#define x_close(h) 0\n"),
    "diff-function: now inline": with_header(
        f'extern "C" {{\nstd::size_t n;\n{DECLARES}}}', f"{DECLARES}static inline int x_close(int h) {{ return 0; }}"
    ),
    "diff-include: no longer shipped": (
        wheel({"pkg/a.h": '#include "b.h"', "pkg/b.h": ""}), wheel({"pkg/a.h": '#include "b.h"'}), wheel({"pkg/a.h": ""})
    ),
    "diff-include: a new one": (wheel(BROKEN), wheel({HEADER: '#include "llvm/c.h"'}), wheel({HEADER: '#include "llvm/b.h"'})),
    "diff-include: in a header that was sound": (
        wheel({**BROKEN, HEADER: ""}), wheel({HEADER: '#include "llvm/b.h"'}), wheel({**BROKEN, HEADER: ""})
    ),
    "binary-search-path: a new warning": (
        searching("/tmp/abc/lib", "/opt/gcc-13"), searching("/opt/x"), searching("/tmp/xyz/lib", "/opt/gcc-14")
    ),
    "binary-external-library: a new warning": (needing("liba.so"), needing("libb.so"), needing("liba.so")),
    "install-entry-point: one more": tuple(
        wheel({"pkg-1.0.dist-info/entry_points.txt": f"[console_scripts]\n{lines}"}) for lines in ("a", "a\nb", "c")
    ),
    "install-long-path: a new warning": (wheel(tag=WINDOWS), wheel({"a" * 150: ""}, tag=WINDOWS), wheel(tag=WINDOWS)),
}  # fmt: skip


def stored(path):
    return Surface.from_json(json.loads(json.dumps(read_surface(path).to_json())))


@pytest.mark.parametrize("case", CASES)
def test_finds_the_fault_and_accepts_its_twin(tmp_path, case):
    old, faulty, sound = (
        stored(make_wheel(tmp_path / str(number), **about))
        for number, about in enumerate(CASES[case])
    )
    rule = case.partition(":")[0]
    found = [(finding.id, finding.severity) for finding in compare(old, faulty).findings]
    assert found == [(rule, "warning" if rule == "diff-module" else "error")]
    assert compare(old, sound).findings == []


def test_every_rule_has_a_case():
    assert {rule for rule in RULES if rule.startswith("diff")} <= {c.split(":")[0] for c in CASES}


@pytest.fixture
def releases(tmp_path):
    old = {
        **MODULE,
        HEADER: DECLARES,
        "pkg/libx.so": library("x_open", "x_close", "_Z1fv", flags=["-Wl,-rpath,$ORIGIN"]),
        f"{DIST_INFO}/entry_points.txt": "[console_scripts]\nrun=pkg:main\n",
    }
    new = {HEADER: DECLARES, "pkg/libx.so": library("x_open", "x_read", flags=["-lm"])}
    return (
        make_wheel(tmp_path, old, tag=LINUX, metadata="Requires-Dist: Six (>=1)\n"),
        make_wheel(tmp_path, new, tag=LINUX, version="1.0.1", metadata="Requires-Dist: six>=1\nRequires-Python: >=3.11\n"),
    )  # fmt: skip


def test_json_lists_every_change(tfci, releases):
    report = tfci("diff", *releases, "--json", code=71).json
    assert report["changes"] == {
        "modules": {"added": [], "removed": ["pkg.tools", "pkg.tools.a"]},
        "c_symbols": {"added": ["x_read"], "removed": ["x_close"]},
        "headers": {"added": [], "removed": []},
        "entry_points": {"added": [], "removed": ["[console_scripts] run = pkg:main"]},
        "requirements": {"added": ["python>=3.11"], "removed": []},
        "libraries": {"added": ["libm.so.6"], "removed": []},
        "search_paths": {"added": [], "removed": ["$ORIGIN"]},
    }
    assert report["old"] == {
        "path": str(releases[0]),
        "size": releases[0].stat().st_size,
        "cpp_symbols": 1,
        "floors": {elf.MACHINE: "glibc 2.28"},
    }
    assert not report["ok"]
    assert [finding["subject"] for finding in report["findings"]] == ["pkg.tools", "x_*"]


def test_shows_one_screen_and_fails_until_waived(tfci, releases):
    shown = tfci("diff", *releases, code=71).stdout
    assert "Public modules    3 -> 1\n              -2  pkg.tools, pkg.tools.a\n" in shown
    assert "x_*: headers still declare 1 that no library exports now: x_close\n" in shown
    waivers = ["--waive=diff-patch-module:pkg.tools", "--waive=diff-function"]
    assert "(waived: 2)" in tfci("diff", *releases, *waivers).stdout


def test_refuses_what_it_cannot_compare(tfci, releases, tmp_path):
    old, new = releases
    other = make_wheel(tmp_path, tag=WINDOWS)
    assert "are for different platforms" in tfci("diff", old, other, code=64).stderr
    old.write_bytes(b"")
    assert f"Cannot read {old.name}." in tfci("diff", old, new, code=71).stderr


def test_a_stored_surface_is_whole_or_refused(releases):
    surface, seeded, refused = read_surface(releases[0]), random.Random(5), 0
    sound = surface.to_json()
    assert Surface.from_json(sound) == surface
    with pytest.raises(FileError, match="has format 2"):
        Surface.from_json({**sound, "format": 2})
    for _ in range(300):
        data = damage(seeded, sound["data"].encode()).decode("latin-1")
        try:
            assert Surface.from_json({**sound, "data": data}) == surface
        except FileError:
            refused += 1
    assert refused > 200
