"""Each finding on a wheel's binaries, paths and headers: a wheel with the fault, and its twin."""

import random
import subprocess
import sys
import zipfile

import pytest

from rig import elf
from rig.command import run_tfci
from rig.wheels import DIST_INFO, make_wheel
from tfci.wheels.inspection import inspect_wheel
from tfci.wheels.rules import RULES
from tfci.wheels.scan import scan_archive
from tfci.wheels.zip.archive import open_archive

LINUX, MUSL = (f"cp311-cp311-{tag}_{elf.MACHINE}" for tag in ("manylinux_2_28", "musllinux_1_2"))
NEWER_LINUX = LINUX.replace("2_28", "2_36")
ARM = "cp311-cp311-manylinux2014_aarch64"
MACOS, WINDOWS = "cp311-cp311-macosx_12_0_arm64", "cp311-cp311-win_amd64"
RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,", "-Wl,--enable-new-dtags,-rpath,"
EXT, LIBY = elf.extension("a"), elf.library("liby.so")
LIBX, LIBX_NEEDING_Y = elf.library("libx.so"), elf.library("libx.so", links=(LIBY,))
INIT, HEADER = "pkg/__init__.py", "pkg/include/x/a.h"
LFS = "version https://lfs.example/spec/v1\noid sha256:00\nsize 9\n"


def wheel(files, tag=LINUX, requires=()):
    metadata = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    return {"files": files, "tag": tag, "metadata": metadata}


def one(binary, tag=LINUX, name="pkg/a.so", **options):
    return wheel({name: binary}, tag, **options)


def needing(*libraries, path=None, module="a"):
    return elf.extension(module, *filter(None, [path]), links=libraries)


def macho(*needs, paths=(), **options):
    return elf.macho(needs=needs, search_paths=paths, exports=["PyInit_a"], **options)


def pyd(imports, **options):
    return elf.pe(imports=imports, exports=["PyInit_a"], **options)


def abi3(tag, python="cp39"):
    return tag.replace("cp311-cp311", f"{python}-abi3")


def calling(function):
    return elf.extension("a", calls=function)


def commands(line):
    return wheel({f"{DIST_INFO}/entry_points.txt": f"# A note\n[console_scripts]\n{line}\n"})


def script(content, mode=0o100644, tag=LINUX):
    name = "pkg-1.0.data/scripts/tool"
    return one(content, tag, name) | {"zip_options": {"modes": {name: mode}}}


def retagged(binary, faulty, sound, **options):
    return one(binary, faulty, **options), one(binary, sound, **options)


def changed(case, files):
    """Pair a wheel with a twin that has these files too."""
    return case, {**case, "files": {**case["files"], **files}}


def aligned(size):
    return elf.for_foreign_machine(elf.extension("a", f"-Wl,-z,max-page-size={size}", "-nostdlib"), "aarch64")  # fmt: skip


def chain(path):
    libraries = {"pkg/lib/libx.so": LIBX_NEEDING_Y, "pkg/lib/liby.so": LIBY}
    return wheel({"pkg/a.so": needing(LIBX_NEEDING_Y, path=f"{path}$ORIGIN/lib"), **libraries})


NO_PATH = wheel({"pkg/a.so": needing(LIBX), "pkg/lib/libx.so": LIBX})
LACKS_X = one(needing(LIBX))
DYLIB = elf.macho(name="@rpath/libx.dylib")
UP_TO_NVIDIA = needing(LIBX, path=f"{RUNPATH}$ORIGIN/../nvidia/x/lib")
TRY = "try:\n    from . import a\nexcept ImportError:\n    {}\n"

# Each name starts with the only rule that the first wheel breaks. The second wheel breaks none.
TWINS = {
    "binary-damaged: ELF": (one(EXT[:3000]), one(EXT)),
    "binary-damaged: Mach-O": (one(macho()[:500], MACOS), one(macho(), MACOS)),
    "binary-damaged: PE": (one(elf.pe()[:600], WINDOWS), one(elf.pe(), WINDOWS)),
    "binary-placeholder: empty": (one(""), one("", name="pkg/a.txt")),
    "binary-placeholder: LFS": (one(LFS, name="pkg/libx.so.1"), one(LIBX, name="pkg/libx.so.1")),
    "binary-placeholder: text": (one("x" * 2000, WINDOWS, "a.pyd"), one(elf.pe(), WINDOWS, "a.pyd")),
    "binary-placeholder: link": (
        wheel({"pkg/a.so": needing(LIBX, path=f"{RPATH}$ORIGIN"), "pkg/libx.so": "libx.so.1"}),
        wheel({"pkg/a.so": EXT, "pkg/libx.so": "libx.so.1"}),
    ),
    "binary-architecture: ELF": (
        wheel({"pkg/a.so": EXT, "pkg/a_arm.so": elf.for_foreign_machine(EXT)}),
        one(EXT),
    ),
    "binary-architecture: Mach-O": (one(elf.macho("x86_64"), MACOS), one(elf.macho(), MACOS)),
    "binary-architecture: half": retagged(elf.macho(), "py3-none-macosx_11_0_universal2", MACOS),
    "binary-architecture: PE": retagged(elf.pe("arm64"), WINDOWS, "cp311-cp311-win_arm64"),
    "binary-architecture: system": retagged(elf.macho(), LINUX, MACOS),
    "binary-architecture: any": retagged(EXT, "py3-none-any", LINUX),
    "binary-python-abi: suffix": retagged(EXT, LINUX, LINUX.replace("311", "312"), name="a.cpython-312.so"),
    "binary-python-abi: abi3": retagged(EXT, abi3(LINUX), LINUX, name="a.cpython-311.so"),
    "binary-python-abi: DLL": retagged(pyd("python312.dll"), WINDOWS, WINDOWS.replace("311", "312"), name="a.pyd"),
    "binary-python-abi: free-threaded": retagged(EXT, LINUX.replace("311-cp311", "313-cp313t"), LINUX, name="a.abi3.so"),
    "binary-python-abi: free-threaded twin": changed(
        one(EXT, LINUX.replace("311-cp311", "313-cp313t"), "a.abi3.so"), {"a.cpython-313t.so": EXT}
    ),
    "binary-abi3: ELF": (one(calling("PyCode_New"), abi3(LINUX)), one(calling("PyList_New"), abi3(LINUX))),
    "binary-abi3: no promise": retagged(calling("_PyObject_GetDictPtr"), abi3(LINUX), LINUX),
    "binary-abi3: newer": retagged(calling("PyType_GetName"), abi3(LINUX), abi3(LINUX, "cp311")),
    "binary-abi3: Requires-Python": (
        one(calling("PyType_GetName"), abi3(LINUX)),
        {**one(calling("PyType_GetName"), abi3(LINUX)), "metadata": "Requires-Python: >=3.11\n"},
    ),
    "binary-abi3: the wheel's own name": changed(
        one(calling("PyOurs"), abi3(LINUX)), {"pkg/libx.so": elf.compile_c("int PyOurs() {}")}
    ),
    "binary-abi3: Mach-O": retagged(macho(imports=["PyCode_New"]), abi3(MACOS), MACOS),
    "binary-abi3: PE": retagged(
        pyd("python3.dll", takes=["PyType_GetName"]), abi3(WINDOWS), abi3(WINDOWS, "cp311"), name="a.pyd"
    ),
    "binary-glibc": retagged(elf.needing_version("a", "libc.so.6", "GLIBC_2.34"), LINUX, NEWER_LINUX),
    "binary-glibc: musl": retagged(elf.needing_version("a", "libc.so.6", "GLIBC_2.17"), MUSL, LINUX),
    "binary-glibc: not libgcc's": (
        one(elf.needing_version("a", "libc.so", "GLIBC_2.0"), MUSL),
        wheel({"pkg/liba.so": elf.needing_version("b", "libgcc_s-1a.so.1", "GLIBC_2.0"), "pkg/libgcc_s-1a.so.1": elf.library("libgcc_s-1a.so.1", "-nostdlib"), INIT: "CDLL('libgcc_s-1a.so')"}, MUSL),
    ),
    "binary-glibc: DT_RELR": retagged(elf.extension("a", "-Wl,-z,pack-relative-relocs"), LINUX, NEWER_LINUX),
    "binary-symbol-version: GLIBCXX": retagged(elf.needing_version("a", "libstdc++.so.6", "GLIBCXX_3.4.25"), LINUX, NEWER_LINUX),
    "binary-symbol-version: a tag with no policy": retagged(
        elf.needing_version("a", "libstdc++.so.6", "CXXABI_1.3.12"), LINUX, LINUX.replace("2_28", "2_30")
    ),
    "binary-musl": retagged(
        elf.extension("a", "-nostdlib", links=(elf.library("libc.musl-x86_64.so.1", "-nostdlib"),)), LINUX, MUSL
    ),
    "binary-processor-level": (one(elf.extension("a", "-Wl,-z,x86-64-v3")), one(EXT)),
    "binary-page-size": (one(aligned(4096), ARM), one(aligned(65536), ARM)),
    "binary-macos": (one(elf.macho(macos=(14, 0)), MACOS), one(elf.macho(macos=(12, 3)), MACOS)),
    "binary-executable-stack": (one(elf.extension("a", "-Wl,-z,execstack")), one(EXT)),
    "binary-missing-library: not shipped": (LACKS_X, one(needing(elf.library("libz.so.1")))),
    "binary-missing-library: not a driver": (LACKS_X, one(needing(elf.library("libcuda.so.1")))),
    "binary-missing-library: no search path": changed(NO_PATH, {"pkg/a.so": needing(LIBX, path=f"{RUNPATH}$ORIGIN/lib")}),
    "binary-missing-library: RUNPATH is not inherited": (chain(RUNPATH), chain(RPATH)),
    "binary-missing-library: no extension brings it": changed(
        NO_PATH, {"pkg/b.so": needing(LIBX, path=f"{RUNPATH}$ORIGIN/lib", module="b")}
    ),
    "binary-missing-library: no code loads it": changed(NO_PATH, {INIT: "CDLL(LIB / 'libx.so')"}),
    "binary-missing-library: installed elsewhere": tuple(
        wheel({"pkg/a.so": needing(LIBX, path=f"{RUNPATH}$ORIGIN/../../.."), f"pkg-1.0.data/{folder}/libx.so": LIBX})
        for folder in ("platlib", "data/lib")
    ),
    "binary-missing-library: a command": tuple(
        script(elf.compile_c("int _start() {}", "-nostdlib", links=links, shared=False), 0o100755)
        for links in ((LIBX,), ())
    ),
    "binary-missing-library: no dependency on the path": (
        one(UP_TO_NVIDIA, requires=["numpy"]), one(UP_TO_NVIDIA, requires=["nvidia-x-cu12; extra == 'cuda'"])
    ),
    "binary-missing-library: no dependency of that name": tuple(
        one(needing(elf.library("libarrow.so.1")), requires=[name]) for name in ("numpy", "pyarrow")
    ),
    "binary-missing-library: only a developer's dependency": tuple(
        one(needing(elf.library("libyaml.so")), requires=[f"pyyaml; extra == '{extra}'"]) for extra in ("dev", "yaml")
    ),
    "binary-missing-library: named only in a comment": (
        wheel({"pkg/a.so": needing(LIBX), "pkg/b.py": "x = 1  # See libx.so"}), one(needing())
    ),
    "binary-missing-library: the project's own": tuple(
        one(needing(elf.library("libpkg_cc.so"), path=f"{RUNPATH}$ORIGIN/../nvidia"), requires=["nvidia-x", other])
        for other in ("pkg-gcs>=0.1", "pkg-metal==1.0")
    ),
    "binary-missing-library: a try that raises": (
        wheel({**LACKS_X["files"], INIT: TRY.format("raise")}), one(EXT)
    ),
    "binary-missing-library: musl has no libstdc++": retagged(
        elf.extension("a", "-nostdlib", links=(elf.library("libstdc++.so.6", "-nostdlib"),)), MUSL, LINUX
    ),
    "binary-missing-library: @rpath": tuple(
        wheel({"pkg/a.so": macho("@rpath/libx.dylib", paths=[path]), "pkg/lib/libx.dylib": DYLIB}, MACOS)
        for path in ("@loader_path", "@loader_path/lib")
    ),
    "binary-missing-library: absolute": tuple(
        wheel({"pkg/a.so": macho(f"{folder}/libx.dylib"), "pkg/libx.dylib": DYLIB}, MACOS)
        for folder in ("/opt/lib", "@loader_path")
    ),
    "binary-missing-library: @loader_path into a dependency": tuple(
        one(macho("@loader_path/../mosek/libtbb.dylib"), MACOS, requires=[name]) for name in ("numpy", "Mosek==11")
    ),
    "binary-missing-library: DLL": tuple(
        one(pyd(f"KERNEL32.dll ACLUI.dll api-ms-win-crt-heap-l1-1-0.dll {dll}"), WINDOWS, "a.pyd", requires=["numpy"])
        for dll in ("libomp140.x86_64.dll", "VCOMP140.DLL")
    ),
    "binary-missing-library: debug runtime": tuple(
        one(pyd(dll), WINDOWS, "a.pyd") for dll in ("vcruntime140_1d.dll", "vcruntime140_1.dll")
    ),
    "binary-missing-library: DLL in another folder": tuple(
        wheel({"pkg/a.pyd": pyd("X.dll"), f"{folder}/x.dll": elf.pe()}, WINDOWS) for folder in ("pkg/lib", "pkg")
    ),
    "binary-missing-library: no add_dll_directory": changed(
        wheel({"pkg/a.pyd": pyd("x.dll"), "pkg/lib/x.dll": elf.pe()}, WINDOWS), {INIT: "os.add_dll_directory(LIB)"}
    ),
    "binary-missing-library: behind add_dll_directory": changed(
        wheel({"pkg/a.pyd": pyd("x.dll"), "pkg/lib/x.dll": elf.pe(imports="y.dll"), INIT: "os.add_dll_directory(LIB)"}, WINDOWS),
        {"pkg/lib/y.dll": elf.pe()},
    ),
    "binary-external-library: a plug-in": (one(LIBX_NEEDING_Y, name="pkg/libx.so"), one(LIBX, name="pkg/libx.so")),
    "binary-external-library: a bare linux tag": tuple(one(a, f"py3-none-linux_{elf.MACHINE}") for a in (needing(LIBX), EXT)),
    "binary-external-library: named in the code": changed(
        wheel({**LACKS_X["files"], INIT: "HINT = 'Install libx.so'"}), {"pkg/a.so": EXT}
    ),
    "binary-external-library: an optional import": changed(
        wheel({**LACKS_X["files"], INIT: TRY.format("a = None")}), {"pkg/a.so": EXT}
    ),
    "binary-external-library: beside a dependency's": tuple(
        one(needing(elf.library("libtorch.so"), *more), requires=["torch"]) for more in ([LIBX], [])
    ),
    "binary-search-path: ELF": tuple(one(needing(path=RUNPATH + path)) for path in ("/build/lib", "/usr/lib")),
    "binary-search-path: Mach-O": tuple(one(macho(paths=[path]), MACOS) for path in ("/build", "@loader_path")),
    "install-entry-point: no function": (commands("run = pkg.cli"), commands("run = pkg.cli:main [extra]")),
    "install-entry-point: no target": (commands("run"), commands("[plugins]\nrun = pkg")),
    "install-entry-point: a path": (commands("../run = pkg:main"), commands("run-3.1 = pkg:App.main")),
    "install-scheme: unknown": (wheel({"pkg-1.0.data/lib/a": ""}), wheel({"pkg-1.0.data/purelib/a": ""})),
    "install-scheme: a loose file": (wheel({"pkg-1.0.data/data": ""}), wheel({"pkg/x.data/a": ""})),
    "install-windows-name: a device": (one("", WINDOWS, "pkg/Aux.py"), one("", WINDOWS, "pkg/auxiliary.py")),
    "install-windows-name: a folder": retagged("", "py3-none-any", LINUX, name="pkg/a:b/c"),
    "install-long-path: length": (one("", WINDOWS, "a" * 150), one("", WINDOWS, "a" * 149)),
    "install-long-path: system": retagged("", WINDOWS, LINUX, name="a" * 150),
    "install-script-mode: a script": (script("#!python\n"), script("#!python\n", 0o100755)),
    "install-script-mode: no file type": (script("#!/bin/sh\n", 0o755), script("@echo off\n")),
    "install-script-mode: a binary": (script(LIBX), script(LIBX, 0o100700)),
    "install-script-mode: system": (script("#!python\n"), script("#!python\n", tag=WINDOWS)),
    "install-script-mode: a command replaces it": changed(script("#!python\n"), commands("tool = pkg:main")["files"]),
    "install-script-mode: a library": (script(LIBX), one(LIBX, name="pkg-1.0.data/scripts/libx.so.1")),
    "install-nothing": (wheel({INIT: None}), wheel({INIT: None}, requires=["other"])),
    "header-include: not shipped": changed(wheel({HEADER: '#include "x/b.h"'}), {"pkg/include/x/b.h": ""}),
    "header-include: under a guard": tuple(
        wheel({HEADER: f'#ifndef A\n#define {name}\n#include "b.h"\n#endif\n'}) for name in "AB"
    ),
    "header-include: not a comment": tuple(wheel({HEADER: f'/* {end}\n#include "b.h"\n*/'}) for end in ("*/", "")),
    "header-include: not a dependency's": tuple(
        wheel({HEADER: '#include "Python.h"\n#include "numpy/a.h"'}, requires=[name]) for name in ("numpy-stubs", "numpy")
    ),
    "header-include: not a stray source": tuple(
        wheel({name: '#include "b.h"'}) for name in ("pkg-1.0.data/headers/a.h", "pkg/src/a.h")
    ),
    "header-include: not another project's": tuple(
        wheel({f"pkg/include/{folder}/a.h": '#include "b.h"'}) for folder in ("pkg", "external")
    ),
    "header-include: found only from another folder": changed(
        wheel({"pkg/include/a.h": '#include "b.h"', "pkg/include/b.h": "", "other/include/c.h": '#include "b.h"'}),
        {"other/b.h": ""},
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """One run of the command serves every case."""
    folder = tmp_path_factory.mktemp("wheels")
    cases = [case for pair in TWINS.values() for case in pair]
    wheels = [make_wheel(folder / str(number), **case) for number, case in enumerate(cases)]
    found = run_tfci("inspect", "--json", *wheels, code=71).json["wheels"]
    return dict(zip(TWINS, zip(found[::2], found[1::2], strict=True), strict=True))


@pytest.mark.parametrize("case", TWINS)
def test_finds_the_fault_and_accepts_its_twin(reports, case):
    if case.endswith(("processor-level", "DT_RELR")) and elf.MACHINE != "x86_64":
        pytest.skip("the linker has these options for x86-64")
    rule, (faulty, sound) = RULES[case.partition(":")[0]], reports[case]
    assert {finding["id"] for finding in faulty["findings"]} == {rule.id}
    assert faulty["ok"] == (rule.severity == "warning")
    assert sound["findings"] == []


def test_every_rule_has_a_case():
    rules = {rule for rule in RULES if rule.startswith(("binary", "install", "header"))}
    assert {case.partition(":")[0] for case in TWINS} == rules


def test_one_cause_is_one_finding_that_can_be_waived_alone(tfci, tmp_path):
    files = {f"pkg/{name}/a.so": needing(LIBX, LIBY) for name in "bcdef"}
    path = make_wheel(tmp_path, files, tag=LINUX)
    shown = tfci("inspect", path, "--waive", "binary-missing-library:libx.so", code=71).stdout
    assert "(error: 1, waived: 1)" in shown
    assert "liby.so: is needed by pkg/b/a.so, pkg/c/a.so, pkg/d/a.so and 2 more, and is" in shown


def test_the_scan_of_a_repair_gives_the_same_findings(tmp_path):
    files = {HEADER: '#include "b.h"', "pkg/a.so": calling("PyCode_New")}
    path = make_wheel(tmp_path, files, tag=abi3(LINUX))
    with open_archive(path) as archive:
        findings = inspect_wheel(path, scan_archive(archive)).findings
    assert findings == inspect_wheel(path).findings
    assert [finding.id for finding in findings] == ["binary-abi3", "header-include"]


def test_the_real_loader_agrees(tmp_path):
    """Scatter an extension and two libraries over folders, with seeded search paths."""
    seeded, verdicts = random.Random(4), set()
    paths = [kind + "$ORIGIN" + up for kind in (RPATH, RUNPATH) for up in ("", ":$ORIGIN/../two")]
    for number in range(40):
        libx = elf.library("libx.so", *seeded.choice([[], *([p] for p in paths)]), links=(LIBY,))
        extension = needing(libx, *seeded.choice([[], [], [LIBY]]), path=seeded.choice(paths))
        files = {f"{seeded.choice(['one', 'two'])}/{name}": content for name, content in (("libx.so", libx), ("liby.so", LIBY))}  # fmt: skip
        path = make_wheel(tmp_path / str(number), {"one/a.so": extension, **files}, tag=LINUX)
        with zipfile.ZipFile(path) as archive:
            archive.extractall(path.parent)
        load = f"import ctypes; ctypes.CDLL({str(path.parent / 'one/a.so')!r})"
        loads = not subprocess.run([sys.executable, "-Sc", load], capture_output=True).returncode
        found = {finding.id for finding in inspect_wheel(path).findings}
        assert found == (set() if loads else {"binary-missing-library"}), number
        verdicts.add(loads)
    assert verdicts == {True, False}
