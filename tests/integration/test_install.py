"""The install test, and how `tfci verify` joins it to repair, inspection and the size limit."""

import errno
import os
import sys
from random import Random

import pytest

from rig import auditwheels, elf
from rig.command import environment
from rig.index import index_server
from rig.verifying import (
    LOADS_LIBRARY,
    NATIVE,
    PLAT,
    PYTHON,
    REPAIR,
    SMALL_TENSORFLOW,
    large_library,
    native,
    package,
    run_verify,
    tensorflow,
)
from tfci.errors import InstallError, MachineError, TfciError
from tfci.machine import Host
from tfci.wheels import verify as verifying
from tfci.wheels.install.installer import open_installer
from tfci.wheels.interpreter import find_python
from tfci.wheels.options import VerifyOptions


@pytest.fixture
def verify(tmp_path):
    def run(wheel, code=0, **options):
        result = run_verify(tmp_path, wheel, code=code, **options)
        assert len(list(tmp_path.glob("out/*.whl"))) == (code == 0)
        return result

    return run


@pytest.fixture
def call(tmp_path):
    """Call the function, for what only a caller can choose or see."""

    def run(wheel, machine=None, plat=None, **options):
        (scratch := tmp_path / "scratch").mkdir()
        (out := tmp_path / "out").mkdir()
        log, chosen = [], VerifyOptions(PYTHON, plat, **options)
        machine = machine or Host(environment())
        place = verifying.Workplace(
            machine, tmp_path, out, scratch, tmp_path / "venvs", log.append, lambda _: None
        )
        (verified,) = verifying.verify_wheels([wheel], chosen, place)
        return verified, b"".join(log).decode()

    return run


def test_the_grafted_wheel_is_the_one_that_is_imported(verify, tmp_path):
    (tmp_path / "liboutside.so").write_bytes(outside := elf.library("liboutside.so"))
    wheel = native(tmp_path / "in", links=(outside,))
    code = "import pkg; assert 'pkg.libs/liboutside-' in open('/proc/self/maps').read()"
    settings = {"TFCI_WHL_IMPORT_TEST_CODE": code, "TFCI_WHL_AUDIT_LIBRARY_PATH": tmp_path}
    assert "answer 42" in verify(wheel, **settings, **REPAIR).output


def test_what_ships_is_inspected_and_not_what_came_in(verify, tmp_path):
    wheel = native(tmp_path / "in", after_record={"pkg/unlisted.py": ""})
    assert "TFCI_WAIVE" in verify(wheel, code=71).stderr
    assert "answer 42" in verify(wheel, **REPAIR).output


def test_a_tag_that_this_machine_does_not_accept_fails_the_install(verify, tmp_path):
    wheel = package(tmp_path / "in", tag=f"py3-none-manylinux_2_999_{elf.MACHINE}")
    assert "not a supported wheel" in verify(wheel, code=73).stderr


@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize("start", [b"", large_library("data")], ids=["data", "large binary"])
def test_a_byte_that_flips_as_the_result_is_written_is_caught(
    call, tmp_path, monkeypatch, is_installed, start
):
    repair_wheel, marker = verifying.repair_wheel, b"stored as it is"

    def repair_badly(*arguments, **options):
        repaired = repair_wheel(*arguments, **options)
        repaired.path.write_bytes(repaired.path.read_bytes().replace(marker, marker.capitalize()))
        return repaired

    monkeypatch.setattr(verifying, "repair_wheel", repair_badly)
    monkeypatch.setattr(verifying, "runs_on", lambda *_: is_installed)
    # Deflate stores random bytes as they are, so the marker can be found in the archive.
    noise = Random(1).randbytes(200_000)
    data = start + noise[:100_000] + marker + noise[100_000:]
    files = {"pkg/data": data, "pkg/a.so": elf.library("a.so")}
    with pytest.raises(TfciError, match="pkg/data"):
        call(package(tmp_path / "in", files=files, tag=NATIVE), plat=PLAT)


def test_large_binaries_are_copied_where_there_are_no_hard_links(call, tmp_path, monkeypatch):
    refused = []

    def refuse(_, link):
        refused.append(link.name)
        raise OSError(errno.EPERM, "no hard links here")

    monkeypatch.setattr(os, "link", refuse)
    files = {"pkg/libpkg.so": large_library("libpkg.so")}
    _, log = call(package(tmp_path / "in", LOADS_LIBRARY, files, tag=NATIVE))
    assert "answer 42" in log
    assert refused == ["libpkg.so"]


def test_a_finding_stops_the_wheel_until_it_is_waived(verify, tmp_path):
    wheel = package(tmp_path / "in", files={"pkg/a.py": "", "pkg/A.py": ""})
    assert "add zip-case to TFCI_WAIVE" in verify(wheel, code=71).stderr
    assert "waived [zip-case]" in verify(wheel, TFCI_WAIVE="zip-case").output


def test_the_size_limit(verify, tmp_path):
    limit = {"TFCI_WHL_SIZE_LIMIT_ENABLE": "1", "TFCI_WHL_SIZE_LIMIT": "100c"}
    result = verify(package(tmp_path / "in"), code=72, **limit)
    assert "limit of 100 bytes" in result.stderr
    assert "TFCI_WHL_SIZE_LIMIT" in result.stderr


def test_a_crash_is_reported_with_its_signal_and_last_words(verify, tmp_path):
    wheel = package(tmp_path / "in", "print('last words'); import os; os.abort()")
    cause = verify(wheel, code=73).stderr
    assert "crashed with SIGABRT" in cause
    assert "last words" in cause


def test_nothing_but_the_wheel_can_be_imported(verify, tmp_path):
    (tmp_path / "out").mkdir()
    for folder in (tmp_path, tmp_path / "out"):
        (folder / "undeclared.py").touch()
    result = verify(package(tmp_path / "in", "import undeclared"), code=73, PYTHONPATH=tmp_path)
    assert "No module named 'undeclared'" in result.stderr


def test_pips_configuration_and_arguments_hold_and_uvs_do_not(verify, tmp_path):
    for version in ("1", "2"):
        package(tmp_path / "links", f"print('got', {version})", name="dep", version=version)
    (tmp_path / "pins.txt").write_text("dep==1")
    (tmp_path / "pip.conf").write_text(f"[install]\nconstraint = {tmp_path}/pins.txt\n")
    wheel = package(tmp_path / "in", "import dep", metadata="Requires-Dist: dep\n")
    variables = {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "UV_REQUIRE_HASHES": "1"}
    output = verify(
        wheel, pip_args="--no-index -f ../links", PIP_FIND_LINKS=None, **variables
    ).output
    assert "got 1" in output
    assert "so pip installs" not in output


def test_pip_installs_by_itself_with_an_argument_that_only_its_install_has(verify, tmp_path):
    package(tmp_path / "links", "print('got dep')", name="dep")
    wheel = package(tmp_path / "in", "import dep", requires=["dep"])
    output = verify(wheel, pip_args="--force-reinstall").output
    assert output.index("so pip installs") < output.index("got dep")


@pytest.mark.parametrize(
    ("status", "login", "blame"),
    [
        (503, "", "infrastructure"),
        (401, "", "setup"),
        (401, "me:hunter2@", "setup"),
        (403, "me:hunter2@", "setup"),
        (404, "", "code"),
    ],
)
def test_a_page_that_the_index_does_not_give_is_not_blamed_on_the_wheel(
    verify, tmp_path, status, login, blame
):
    wheel = package(tmp_path / "in", requires=["dep>=1"])
    with index_server() as index:
        index.fault = lambda call: status
        url = index.simple_url.replace("://", f"://{login}")
        result = verify(
            wheel, code=73, pip_args=f"--retries 0 -i {url}", PIP_NO_INDEX=None, PIP_RETRIES="0"
        )
    assert result.json["failure"]["blame"] == blame
    assert "hunter2" not in result.output


def test_a_mistyped_argument_of_pips_is_not_blamed_on_the_wheel(verify, tmp_path):
    result = verify(package(tmp_path / "in"), code=73, pip_args="--no-indx")
    assert result.json["failure"]["blame"] == "setup"


def test_a_dependency_that_only_uv_would_accept_fails(verify, tmp_path):
    package(tmp_path / "links", name="dep", metadata=f"Requires-Python: >=3,<{PYTHON}\n")
    result = verify(package(tmp_path / "in", requires=["dep"]), code=73)
    assert "requires a different Python" in result.json["failure"]["cause"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"code": SMALL_TENSORFLOW + "add = lambda a, b: a"}, r"gave \[1, 2, 3, 4\]"),
        ({"code": SMALL_TENSORFLOW + "keras = types"}, "not Keras"),
        ({"api": "absent"}, "No module named 'tensorflow.absent'"),
    ],
)
def test_tensorflows_own_checks(call, tmp_path, fault, message):
    with pytest.raises(InstallError, match=message):
        call(tensorflow(tmp_path, **fault))


def test_the_numpy_1_variant_and_the_published_nightly_run_under_numpy_1(call, tmp_path):
    for version in ("1.26.4", "2.0"):
        package(tmp_path / "links", f"print('numpy {version}')", name="numpy", version=version)
    about = {"code": SMALL_TENSORFLOW + "import numpy", "metadata": "Requires-Dist: numpy\n"}
    tensorflow(tmp_path / "links", name="tf_nightly_cpu", **about)
    wheel = tensorflow(tmp_path, name="tf_nightly_numpy1", **about)
    _, log = call(wheel, numpy1=True, pip_args=("-f", "../links"))
    assert log.count("numpy 1.26.4\n") == 2


class WithoutTfci(Host):
    """Stands for a container: its `python3` has auditwheel 6.1, and its commands are noted."""

    is_host = False

    def __init__(self, tools=""):
        folder = f"{tools}:" * bool(tools) + auditwheels.python_of("6.1").rpartition("/")[0]
        super().__init__(environment({"PATH": f"{folder}:{auditwheels.PATH_WITH_PATCHELF}"}))
        self.commands = []

    def run(self, argv, **options):
        self.commands.append(" ".join(map(str, argv)))
        return super().run(argv, **options)


def test_another_machine_uses_its_own_tools_and_sees_no_password(call, tmp_path):
    machine, wheel = WithoutTfci(), native(tmp_path / "in")
    index = ("--index-url", "https://user:hunter2@index.invalid/simple")
    verified, log = call(wheel, machine, PLAT, pip_args=index)
    assert "answer 42" in log
    assert verified.path.name.endswith(f"{PLAT}.whl")
    assert list(verified.checks.seconds) == ["repair", "inspect", "install", "import"]
    assert any(
        command.startswith("python3 ") and "defer_edits.py" in command
        for command in machine.commands
    )
    assert not any(str(wheel) in command or "hunter2" in command for command in machine.commands)


def test_an_old_patchelf_is_not_blamed_on_the_code(call, tmp_path):
    (tmp_path / "patchelf").write_text("#!/bin/sh\necho patchelf 0.9\n")
    (tmp_path / "patchelf").chmod(0o755)
    with pytest.raises(MachineError, match=r"patchelf 0\.9 found") as raised:
        call(native(tmp_path / "in"), WithoutTfci(tmp_path), PLAT)
    assert (raised.value.blame, raised.value.is_local) == ("setup", True)


def test_a_python_that_does_not_run_is_passed_over(tmp_path):
    for version in (PYTHON, "3.99"):
        (tmp_path / f"python{version}").write_text("#!/bin/sh\nexit 127\n")
        (tmp_path / f"python{version}").chmod(0o755)
    machine = Host({"PATH": str(tmp_path)})
    assert find_python(PYTHON, machine).path == sys.executable
    with pytest.raises(MachineError, match=r"no working Python 3\.99-ft") as raised:
        find_python("3.99-ft", machine)
    assert "python3.99t" in raised.value.fix


def test_a_probe_gives_up_where_pip_would_search_on(tmp_path):
    links, machine = tmp_path / "links", Host(environment())
    package(links, name="low")
    for version in range(20):
        package(links, name="many", version=version, requires=["low>1"] * bool(version))
    python, wanted = find_python(PYTHON, machine), ["low==1.0", "many"]
    with open_installer(tmp_path / "venvs", machine, print, ["-f", str(links)]) as installer:
        assert (installer.install(python, wanted).site_packages / "many-0.dist-info").exists()
        with pytest.raises(InstallError, match="longer than usual"):
            installer.install(python, wanted, is_probe=True)
