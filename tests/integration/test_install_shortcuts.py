"""`tfci verify` does some work once, or early. The venv must still be what pip would have made."""

import os
import socket
import sys

import pytest

from rig import elf
from rig.verifying import NATIVE, REPAIR, large_library, native, package, run_verify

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
    output = run_verify(
        tmp_path,
        package(tmp_path / "in", files=files, tag=NATIVE),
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


def test_pip_need_not_accept_the_tag_that_the_repair_replaced(tmp_path):
    native(tmp_path / "made")
    wheel = package(tmp_path / "in", tag=f"py3-none-manylinux_2_999_{elf.MACHINE}")
    command = f"cp {tmp_path}/made/*.whl {{dest_dir}}"
    result = run_verify(tmp_path, wheel, TFCI_WHL_REPAIR_COMMAND=command)
    assert "answer 42" in result.output
    assert "not a supported wheel" not in result.output


def test_a_failed_inspection_stops_pip_where_it_waits_for_the_index(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        wheel = native(tmp_path / "in", requires=["dep"], after_record={"pkg/unlisted.py": ""})
        # The repair ends only when pip has connected.
        wait = f"""while ! grep -q ':{silent.getsockname()[1]:04X} 01' /proc/net/tcp
            do sleep 0.05; done; cp {{wheel}} {{dest_dir}}"""
        index = f"--timeout 600 --index-url http://127.0.0.1:{silent.getsockname()[1]}"
        run_verify(
            tmp_path,
            wheel,
            code=71,
            pip_args=index,
            TFCI_WHL_REPAIR_COMMAND=wait,
            PIP_NO_INDEX=None,
        )
        connection, _ = silent.accept()
        with connection:
            connection.settimeout(10)
            request = b"".join(iter(lambda: connection.recv(4096), b""))
    assert request.startswith(b"GET /dep/")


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
