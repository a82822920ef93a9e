"""`tfci verify` does some work once, or early. The venv must still be what pip would have made."""

import os
import socket
import sys

import pytest

from rig import elf
from rig.verifying import LOADS_LIBRARY, NATIVE, REPAIR, large_library, native, package, run_verify

# It runs in the venv, and compares every installed file with the wheel that ships.
COMPARE = """
import os, sys, sysconfig, zipfile
wheel, site = zipfile.ZipFile(sys.argv[1]), sysconfig.get_path("platlib")
for member in wheel.infolist():
    path = member.filename.replace("pkg-1.0.data/platlib/", "")
    path = os.path.join(site, path.replace("pkg-1.0.data/scripts", sys.prefix + "/bin"))
    if not path.endswith(("/", "RECORD")):
        assert open(path, "rb").read() == wheel.read(member), path
for name in ("libtwin.so", "libtwin.so.1"):
    print(name, "is inode", os.stat(f"{site}/pkg/{name}").st_ino)
print("Compared all")
"""


@pytest.mark.parametrize("repair", [REPAIR, {}], ids=["repaired", "as it is"])
def test_large_binaries_are_installed_as_they_ship(tmp_path, repair):
    (tmp_path / "compare.py").write_text(COMPARE)
    (tmp_path / "liboutside.so").write_bytes(outside := elf.library("liboutside.so"))
    files = {
        "pkg/libpatched.so": large_library("libpatched.so", links=(outside,) * bool(repair)),
        "pkg/libtwin.so": large_library("libtwin.so"),
        "pkg/libtwin.so.1": large_library("libtwin.so"),
        "pkg-1.0.data/platlib/pkg/libmoved.so": large_library("libmoved.so"),
        "pkg-1.0.data/scripts/tool": large_library("tool"),
    }
    package(tmp_path / "links", name="helper")
    modes = {"modes": {"pkg-1.0.data/scripts/tool": 0o100755}}
    output = run_verify(
        tmp_path,
        package(tmp_path / "in", files=files, tag=NATIVE, zip_options=modes),
        TFCI_WHL_AUDIT_LIBRARY_PATH=tmp_path,
        TFCI_WHL_TEST_COMMAND=f"python {tmp_path}/compare.py {{wheel}}",
        TFCI_WHL_TEST_REQUIRES="helper",  # So this is the second venv to use the binaries.
        **repair,
    ).output
    assert "Compared all" in output
    assert "so pip installs" not in output
    # The loader takes two names of one inode for one library.
    assert len({line.split()[-1] for line in output.splitlines() if " is inode " in line}) == 2


def test_a_large_program_keeps_its_mode_in_a_kept_venv(tmp_path):
    program = elf.compile_c("int main(void) { return 7; }", shared=False) + large_library("pad")
    code = "import subprocess; raise SystemExit(subprocess.call(__path__[0] + '/tool'))"
    files = {"pkg/tool": program, "pkg/libplain.so": large_library("libplain.so")}
    modes = {"modes": {"pkg/tool": 0o100755}}
    wheel = package(tmp_path / "in", code, files, tag=NATIVE, zip_options=modes)
    result = run_verify(tmp_path, wheel, code=73)
    assert "SystemExit: 7" in result.stderr
    venv = result.json["failure"]["fix"].rpartition("The venv is kept: ")[2]
    (folder,) = (tmp_path / venv).glob("lib/*/site-packages/pkg")
    assert (folder / "tool").read_bytes() == program
    assert not os.access(folder / "libplain.so", os.X_OK)


def test_dependencies_are_fetched_once_and_logged_after_the_repair(tmp_path):
    package(tmp_path / "links", name="dep")
    output = run_verify(tmp_path, native(tmp_path / "in", requires=["dep"]), **REPAIR).stderr
    (saved,) = (line for line in output.splitlines() if "Saved" in line and "dep-1.0" in line)
    assert output.index("Installing pkg-") < output.index(saved)


def test_dependencies_follow_the_metadata_that_a_repair_command_wrote(tmp_path):
    for name in ("old", "new"):
        package(tmp_path / "links", name=name)
    code = "import importlib.util, new; assert not importlib.util.find_spec('old')"
    package(tmp_path / "made", code, tag=NATIVE, requires=["new"])
    wheel = package(tmp_path / "in", tag=NATIVE, requires=["old"])
    command = f"cp {tmp_path}/made/*.whl {{dest_dir}}"
    output = run_verify(tmp_path, wheel, TFCI_WHL_REPAIR_COMMAND=command).output
    assert "Imported 1 of 1" in output
    assert "old-1.0" not in output


def test_pip_need_not_accept_the_tag_of_the_input(tmp_path):
    files = {"pkg/libpkg.so": elf.library("libpkg.so")}
    tag = f"py3-none-manylinux_2_999_{elf.MACHINE}"
    result = run_verify(tmp_path, package(tmp_path / "in", LOADS_LIBRARY, files, tag=tag), **REPAIR)
    assert "answer 42" in result.output
    assert "not a supported wheel" not in result.output


def test_a_failed_inspection_stops_pip_where_it_waits_for_the_index(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        # auditwheel's Python holds up the repair until pip has connected.
        (tmp_path / "sitecustomize.py").write_text(
            f"""import sys, time
while "repair" in sys.orig_argv and ":{port:04X} 01" not in open("/proc/net/tcp").read():
    time.sleep(0.05)
"""
        )
        wheel = native(tmp_path / "in", requires=["dep"], after_record={"PKG/__init__.py": ""})
        index = f"--timeout 600 --index-url http://127.0.0.1:{port}"
        variables = {"PIP_NO_INDEX": None, "PYTHONPATH": tmp_path, **REPAIR}
        run_verify(tmp_path, wheel, code=71, pip_args=index, **variables)
        connection, _ = silent.accept()
        with connection:
            connection.settimeout(10)
            request = b"".join(iter(lambda: connection.recv(4096), b""))
    assert request.startswith(b"GET /dep/")


@pytest.mark.parametrize(
    ("name", "mode"), [("pkg-1.0.data/scripts/tool", 0o100644), ("pkg/tool", 0o755)]
)
def test_what_pip_leaves_without_execute_permission_cannot_run(tmp_path, name, mode):
    def verify(mode, code):
        modes = {"modes": {name: mode}}
        wheel = package(tmp_path / "in", files={name: "#!/bin/sh\n"}, zip_options=modes)
        command = '"$(find "$VIRTUAL_ENV" -name tool)"'
        return run_verify(tmp_path, wheel, code=code, TFCI_WHL_TEST_COMMAND=command).output

    assert "Permission denied" in verify(mode, 73)
    assert "so pip installs" not in verify(0o100755, 0)


def test_a_dependency_does_not_overwrite_the_wheels_own_file(tmp_path):
    package(tmp_path / "links", name="dep", files={"pkg/__init__.py": ""})
    result = run_verify(tmp_path, package(tmp_path / "in", "1 / 0", requires=["dep"]), code=73)
    assert "Two files are installed as pkg/__init__.py, so pip installs" in result.output
    assert "ZeroDivisionError" in result.output
    same = package(tmp_path / "in", "", requires=["dep"])
    assert "so pip installs" not in run_verify(tmp_path, same).output


def test_a_dependency_does_not_overwrite_the_wheels_own_command(tmp_path):
    def with_command(folder, name, **about):
        files = {f"{name}-1.0.dist-info/entry_points.txt": f"[console_scripts]\nrun = {name}:main"}
        return package(folder, f"main = lambda: print('ran {name}')", files, name, **about)

    with_command(tmp_path / "links", "dep")
    wheel = with_command(tmp_path / "in", "pkg", requires=["dep"])
    assert "ran pkg" in run_verify(tmp_path, wheel, TFCI_WHL_TEST_COMMAND="run").output


def test_of_two_members_with_one_path_the_one_that_pip_leaves_is_loaded(tmp_path):
    files = {
        "pkg/libpkg.so": large_library("libpkg.so"),
        "pkg-1.0.data/platlib/pkg/libpkg.so": elf.library(
            "libpkg.so", source="answer() { return 7; }"
        ),
    }
    wheel = package(tmp_path / "in", LOADS_LIBRARY, files, tag=NATIVE)
    assert "answer 7" in run_verify(tmp_path, wheel).output


def test_two_copies_of_a_library_load_as_two(tmp_path):
    counter = elf.library("libx.so", source="static int n; int count(void) { return ++n; }")
    files = {"pkg/libx.so": counter, "pkg/libx.so.1": counter}
    code = """import ctypes
print("counted", [ctypes.CDLL(f"{__path__[0]}/libx.so{end}").count() for end in ("", ".1")])
"""
    output = run_verify(tmp_path, package(tmp_path / "in", code, files, tag=NATIVE)).output
    assert "counted [1, 1]" in output
    assert "so pip installs" not in output  # TensorFlow has such copies, and must stay fast.


@pytest.mark.parametrize("library", [elf.library, large_library])
def test_what_a_test_writes_to_its_venv_does_not_reach_the_next(tmp_path, library):
    (tmp_path / "other.so").write_bytes(elf.library("libpkg.so", source="answer() { return 7; }"))
    files = {"pkg/libpkg.so": library("libpkg.so")}
    wheels = [package(tmp_path / "in", LOADS_LIBRARY, files, tag=NATIVE, version=v) for v in "12"]
    command = f"""cd "$VIRTUAL_ENV"/lib/*/site-packages/pkg; touch -r libpkg.so {tmp_path}/then
        cat {tmp_path}/other.so >libpkg.so; touch -r {tmp_path}/then libpkg.so"""
    output = run_verify(tmp_path, *wheels, TFCI_WHL_TEST_COMMAND=command).output
    assert output.count("answer 42") == 2


@pytest.mark.skipif(os.cpu_count() == 1, reason="Only spare cores compile.")
def test_spare_cores_compile_the_dependencies_too(tmp_path):
    package(tmp_path / "links", name="dep", files={"dep/later.py": "", "dep/broken.py": "def"})
    compiled = f"/../dep/__pycache__/later.{sys.implementation.cache_tag}.pyc"
    code = f"""import os, time
for _ in range(600):
    if os.path.exists(__path__[0] + {compiled!r}):
        break
    time.sleep(0.05)
else:
    raise SystemExit("not compiled")
"""
    result = run_verify(tmp_path, package(tmp_path / "in", code, requires=["dep"]))
    assert "broken.py" not in result.output
