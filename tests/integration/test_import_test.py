"""What `tfci verify` finds by running a wheel. Each fault has a sound twin."""

import os

import pytest

from rig import elf
from rig.tools import CONDA, OTHER_PYTHON
from rig.verifying import (
    NATIVE,
    PYTHON,
    SMALL_TENSORFLOW,
    checks_of,
    findings_of,
    package,
    run_verify,
    tensorflow,
)

ABORT = "import os; os.abort()"
OPTIONAL = "try:\n import absent\nexcept ImportError:\n raise ImportError('Install absent')"
# Two modules that each import alone, and not after the other.
CLASH = "import sys; assert not hasattr(sys, 'taken'); sys.taken = True"
MODULES = {
    # A file's name, its faulty content, its sound content, and the finding's subject and start.
    "_unlinked.so": (
        elf.loadable_extension("_unlinked", "no_such_function"),
        elf.loadable_extension("_unlinked"),
        ("pkg._unlinked", "error import-extension: ImportError: pkg/_unlinked.so: undefined"),
    ),
    "_misnamed.abi3.so": (
        elf.loadable_extension("_other"),
        elf.loadable_extension("_misnamed"),
        ("pkg._misnamed", "error import-extension: ImportError: dynamic module does not"),
    ),
    "_crashes.so": (
        elf.loadable_extension("_crashes", "abort"),
        elf.loadable_extension("_crashes"),
        ("pkg._crashes", "error import-crash: crashed with SIGABRT"),
    ),
    "_hidden.abi3.so": (
        elf.library("_hidden.abi3.so"),
        elf.loadable_extension("_hidden"),
        ("pkg._hidden", "error import-extension: ImportError: dynamic module does not"),
    ),
    "_quits.so": (
        elf.compile_c("void _exit(int); void PyInit__quits(void) { _exit(1); }"),
        elf.loadable_extension("_quits"),
        ("pkg._quits", "error import-extension: exits with code 1"),
    ),
    "optional/__init__.py": (
        OPTIONAL,
        "",
        ("pkg.optional", "warning check-skipped: needs absent, so pkg.optional._inner was not"),
    ),
    "mistaken.py": (
        "try:\n import lacking\nexcept ImportError:\n raise ImportEror()",
        "",
        ("lacking", "warning import-dependency: is imported by pkg.mistaken"),
    ),
    "dated.py": (
        "raise ModuleNotFoundError(name='calendar')",
        "",
        ("calendar", "warning import-dependency: is imported by pkg.dated"),
    ),
    "_command.py": ("[][0]", "", ("pkg._command", "warning import-failed: IndexError")),
    "deep/faults.py": (
        "import ctypes; ctypes.string_at(0)",
        "",
        ("pkg.deep.faults", "error import-crash: crashed with SIGSEGV"),
    ),
    "_plugin.so": (
        elf.compile_c(
            "void *PyImport_ImportModule(char *);"
            'void *PyInit__plugin(void) { return PyImport_ImportModule("host"); }'
        ),
        elf.loadable_extension("_plugin"),
        ("host", "warning import-dependency: is imported by pkg._plugin"),
    ),
    "raises.py": ("1 / 0", "1 / 1", ("pkg.raises", "warning import-failed: ZeroDivisionError")),
    "exits.py": ("import os; os._exit(3)", "", ("pkg.exits", "warning import-failed: exits with")),
    "plots.py": (
        "import plotter",
        "def plot(): import plotter",
        ("plotter", "warning import-dependency: is imported by pkg.plots, and only the extra draw"),
    ),
    "forgets.py": (
        "import absent",
        OPTIONAL,
        ("absent", "warning import-dependency: is imported by pkg.forgets, and a plain install"),
    ),
}
HARMLESS = {
    "pkg/_private.py": ABORT,
    "pkg/lazy.py": "def load():\n    from . import _hidden",
    "pkg/_for_ctypes.abi3.so": elf.library("_for_ctypes.abi3.so"),
    "pkg/optional/_inner.so": elf.loadable_extension("_inner"),
    "pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\nrun = pkg._command:main\n",
    "pkg/__main__.py": ABORT,
    "pkg/tests/helper.py": ABORT,
    "pkg/for_windows.py": "import winreg",
    "pkg/one_way.py": CLASH,
    "pkg/other_way.py": CLASH,
    "pkg/waits.py": "import threading as t; t.Thread(target=t.Event().wait).start()",
    "pkg/libplain.so": elf.library("libplain.so"),
}


@pytest.fixture
def verify(tmp_path):
    return lambda *arguments, **options: run_verify(tmp_path, *arguments, **options)


def with_modules(folder, column):
    files = {f"pkg/{name}": row[column] for name, row in MODULES.items()}
    about = {"metadata": "Provides-Extra: draw\n", "requires": ["plotter; extra == 'draw'"]}
    return package(folder, files=files | HARMLESS, tag=NATIVE, **about)


def test_each_faulty_module_is_found_in_one_run(verify, tmp_path):
    found = findings_of(verify(with_modules(tmp_path / "in", 0), code=73))
    expected = dict(row[2] for row in MODULES.values())
    assert {name: text[: len(expected.get(name, text))] for name, text in found.items()} == expected


def test_sound_modules_and_those_that_users_do_not_import_stay_quiet(verify, tmp_path):
    result = verify(with_modules(tmp_path / "in", 1))
    assert findings_of(result) == {}
    assert "(extensions: 7)" in result.output


def test_a_namespace_package_must_import_something(verify, tmp_path):
    def namespace(code):
        return package(tmp_path / "in", None, {"space/inner/part.py": code})

    faulty = namespace("import absent")
    assert "error import-nothing" in findings_of(verify(faulty, code=73))[faulty.name]
    assert "Imported 1 of 1" in verify(namespace("")).output
    for name in ("space/_private.py", "space/compiled.pyc"):
        broken = package(tmp_path / "in", None, {name: "1 / 0"})
        assert "error import-nothing" in findings_of(verify(broken, code=73))[broken.name]


def test_a_second_top_level_package_may_lack_another_project_and_nothing_else(verify, tmp_path):
    def beside(code):
        return package(tmp_path / "in", files={"_driver/__init__.py": code})

    assert "warning import-dependency" in findings_of(verify(beside("import plotter")))["plotter"]
    assert set(findings_of(verify(beside("import json.absent")))) == {"json.absent"}
    for code in ("import pkg.absent", "1 / 0"):
        assert "error import-top-level" in findings_of(verify(beside(code), code=73))["_driver"]


def test_a_warning_of_the_compiler_does_not_reach_the_import(verify, tmp_path):
    # The source is written on import, so that no other process can have compiled it.
    code = """import pathlib, warnings
pathlib.Path(__path__[0], "late.py").write_text("x = 1; x is 1")
warnings.simplefilter("error")
from . import late
"""
    assert "SyntaxWarning" not in verify(package(tmp_path / "in", code)).output


def test_a_floor_that_is_too_low_is_named(verify, tmp_path):
    links = tmp_path / "links"
    for name in ("old", "fine"):
        package(links, "", name=name, version="1")
        package(links, "new = True", name=name, version="2")
    package(links, name="old", version="0.5", tag="py2-none-any")

    def needing(*requires):
        files = {"pkg/part.py": "from old import new"}
        return package(
            tmp_path / "in",
            "import fine",
            files,
            requires=requires,
            tag=f"py{PYTHON.replace('.', '')}-none-any",
            metadata=f"Requires-Python: =={PYTHON}.*\n",
        )

    (low,) = findings_of(verify("--thorough", needing("old>=0.5", "fine>=1"))).items()
    assert low[0] == "old"
    assert low[1].startswith("warning dependency-floor: 1 is allowed, and pkg.part then fails")
    assert findings_of(verify("--thorough", needing("old>=2", "fine"))) == {}


def test_the_oldest_and_newest_python_are_tried(verify, tmp_path):
    ends = sorted([PYTHON, OTHER_PYTHON])
    about = {"metadata": f"Requires-Python: >={ends[0]},<={ends[1]}.99\n"}
    path = f"{os.environ['PATH']}:{CONDA / 'bin'}"
    code = f"import sys; assert sys.version.startswith('{PYTHON}.'), 'wrong Python'"
    faulty = package(tmp_path / "in", code, **about)
    found = findings_of(verify("--thorough", faulty, code=73, PATH=path))
    assert found == {
        f"Python {OTHER_PYTHON}: {faulty.name}": "error import-python: AssertionError: wrong Python"
    }
    sound = package(tmp_path / "in", "import sys; print('ran on', sys.version)", **about)
    result = verify("--thorough", sound, PATH=path)
    assert all(f"ran on {version}." in result.output for version in ends)
    assert "thorough" in checks_of(result)[0]


CUSTOM_OPS = """
sysconfig = types.SimpleNamespace(get_compile_flags=list, get_link_flags=list)
op = types.SimpleNamespace(tfci_double=lambda numbers: add(numbers, numbers))
load_op_library = lambda path: op
"""


def test_a_custom_op_must_compile(verify, tmp_path):
    about = {"metadata": f"Requires-Python: =={PYTHON}.*\n"}
    wheel = tensorflow(tmp_path / "in", SMALL_TENSORFLOW + CUSTOM_OPS, **about)
    # The wheel has no headers. `true` spares compiling against TensorFlow's real ones.
    assert "compiled, loaded and ran" in verify("--thorough", wheel, CXX="true").output
    skipped = findings_of(verify("--thorough", wheel, CXX="no-such-compiler"))
    assert skipped == {"custom op": "warning check-skipped: there is no C++ compiler"}
    found = findings_of(verify("--thorough", wheel, code=73))[wheel.name]
    assert found.startswith("error custom-op")
    assert "common_shape_fns.h" in found


CUDART = "libcudart.so.99"
OPENS_CUDA = f"""
#include <dlfcn.h>
#include <stdio.h>
void _ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(void) {{
  fputs(dlopen("{CUDART}", RTLD_NOW) ? "Successfully opened dynamic library {CUDART}\\n"
        : "Could not load dynamic library '{CUDART}'; dlerror\\n", stderr);
}}
"""


def cuda_wheel(folder, search_path, source=OPENS_CUDA):
    runtime = {f"nvidia/runtime/lib/{CUDART}": elf.library(CUDART)}
    package(folder / "links", files=runtime, name="cuda", tag=NATIVE)
    name = "libtensorflow_framework.so.2"
    files = {
        f"tensorflow/{name}": elf.library(name, f"-Wl,-rpath,{search_path}", "-ldl", source=source),
        "tensorflow/python/platform/build_info.py": "build_info = {'is_cuda_build': True}",
    }
    code = (
        SMALL_TENSORFLOW
        + "__path__.insert(0, 'as the real one does')\n"
        + "import importlib.util as u; print('cuda:', bool(u.find_spec('cuda')))"
    )
    extra = {"metadata": "Provides-Extra: and-cuda\n", "requires": ["cuda; extra == 'and-cuda'"]}
    return tensorflow(folder / "in", code, files=files, tag=NATIVE, **extra)


def test_a_cuda_wheel_is_imported_without_its_extra_and_finds_its_libraries_with_it(
    verify, tmp_path
):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Test card'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    wheel = cuda_wheel(tmp_path, "$ORIGIN/../nvidia/runtime/lib")
    result = verify(wheel, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert result.output.index("cuda: False") < result.output.index("cuda: True")
    assert "cuda" in checks_of(result)[0]
    assert [finding["id"] for finding in result.json["findings"]] == ["gpu-unseen"]


@pytest.mark.parametrize("is_on_search_path", [False, True])
def test_the_machines_own_cuda_hides_no_fault(verify, tmp_path, is_on_search_path):
    (tmp_path / CUDART).write_bytes(elf.library(CUDART))
    wheel = cuda_wheel(tmp_path, tmp_path if is_on_search_path else "$ORIGIN")
    found = findings_of(verify(wheel, code=73, LD_LIBRARY_PATH=tmp_path))
    assert found[wheel.name] == f"error cuda-library: does not load {CUDART} from [and-cuda]"


def test_a_cuda_proof_that_cannot_be_made_is_not_a_pass(verify, tmp_path):
    result = verify(wheel := cuda_wheel(tmp_path, "$ORIGIN", "int other;"))
    assert findings_of(result)[wheel.name].startswith("warning cuda-unproven")
    assert "cuda" not in checks_of(result)[0]
