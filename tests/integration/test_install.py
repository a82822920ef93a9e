"""The install test, and how `tfci verify` joins it to repair, inspection and the size limit."""

import sys

import pytest

from rig import auditwheels, elf
from rig.command import environment
from rig.wheels import make_wheel
from tfci.errors import InstallError, MachineError
from tfci.machine import Host
from tfci.wheels.interpreter import find_python
from tfci.wheels.options import VerifyOptions
from tfci.wheels.verify import STAGES, Workplace, verify_wheels

PYTHON = "{}.{}".format(*sys.version_info)
PURE, NATIVE = "py3-none-any", f"py3-none-linux_{elf.MACHINE}"
PLAT = f"manylinux_2_28_{elf.MACHINE}"
REPAIR = {"TFCI_WHL_AUDIT_ENABLE": "1", "TFCI_WHL_AUDIT_PLAT": PLAT}
LOADS_LIBRARY = "import ctypes; print('answer', ctypes.CDLL(__path__[0] + '/libpkg.so').answer())"
SMALL_TENSORFLOW = """
import types
class Tensor(list):
    shape = (4,)
    numpy = tolist = lambda self: self
constant = Tensor
add = lambda a, b: Tensor(map(sum, zip(a, b)))
keras = types.ModuleType("keras")
config = types.SimpleNamespace(list_physical_devices=lambda kind: [])
"""


@pytest.fixture
def verify(tfci, tmp_path):
    def run(wheel, *arguments, code=0, pip_args="", **variables):
        settings = {
            "TFCI_PYTHON_VERSION": PYTHON,
            "TFCI_OUTPUT_DIR": tmp_path / "out",
            "TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS": pip_args,
        }
        result = tfci("verify", wheel, "-C", ".", *arguments, env=settings | variables, code=code)
        assert len(list(tmp_path.glob("out/*.whl"))) == (code == 0)
        return result

    return run


@pytest.fixture
def call(tmp_path):
    """Call the function, for what only a caller can choose or see."""

    def run(wheel, machine=None, plat=None, **options):
        (tmp_path / "scratch").mkdir()
        (tmp_path / "out").mkdir()
        log, chosen = [], VerifyOptions(PYTHON, plat, **options)
        machine = machine or Host(environment())
        place = Workplace(
            machine, tmp_path / "scratch", tmp_path / "out", log.append, lambda _: None
        )
        (verified,) = verify_wheels([wheel], chosen, place)
        return verified, b"".join(log).decode()

    return run


def package(folder, code="", files=None, name="pkg", tag=PURE, **about):
    files = {f"{name}/__init__.py": code, **(files or {})}
    return make_wheel(folder, files, name=name, tag=tag, **about)


def native(folder, links=(), **about):
    files = {"pkg/libpkg.so": elf.library("libpkg.so", links=links)}
    return package(folder, LOADS_LIBRARY, files, tag=NATIVE, **about)


def tensorflow(folder, code=SMALL_TENSORFLOW, api="math", name="tensorflow", **about):
    listing = f"tensorflow._api.v2.{api}\ntensorflow._api.v2.summary.experimental\n"
    files = {"tensorflow/_api/v2/api_packages.txt": listing, "tensorflow/math.py": ""}
    return package(folder, files={**files, "tensorflow/__init__.py": code}, name=name, **about)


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


def test_a_new_tag_that_this_machine_does_not_accept_fails_the_install(call, tmp_path):
    # The override that PEP 600 gives a system, here to say that it accepts no manylinux wheel.
    override = "def manylinux_compatible(*_): return False"
    files = {"_manylinux.py": override, "pkg/_ext.so": elf.extension("_ext")}
    wheel = package(tmp_path / "in", files=files, tag=NATIVE)
    with pytest.raises(InstallError, match="not a supported wheel"):
        call(wheel, plat=PLAT)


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


def test_uv_follows_pips_configuration_and_arguments_and_not_its_own(verify, tmp_path):
    for version in ("1", "2"):
        package(tmp_path / "links", f"print('got', {version})", name="dep", version=version)
    (tmp_path / "pins.txt").write_text("dep==1")
    (tmp_path / "pip.conf").write_text(f"[install]\nconstraint = {tmp_path}/pins.txt\n")
    wheel = package(tmp_path / "in", "import dep", metadata="Requires-Dist: dep\n")
    variables = {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "UV_REQUIRE_HASHES": "1"}
    output = verify(wheel, pip_args="--no-index -f ../links", **variables).output
    assert "got 1" in output
    assert "pip decides" not in output


def test_pip_takes_over_for_an_argument_that_uv_lacks(verify, tmp_path):
    wheel = package(tmp_path / "in", metadata="Requires-Dist: absent\n")
    result = verify(wheel, pip_args="--prefer-binary", code=73)
    assert "uv has no match for --prefer-binary" in result.output
    assert "No matching distribution found for absent" in result.stderr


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


def test_a_gpu_build_is_imported_without_cuda_and_with_it(call, tmp_path):
    package(tmp_path / "links", name="cuda")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Test card'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    code = (
        SMALL_TENSORFLOW + "import importlib.util as u; print('cuda:', bool(u.find_spec('cuda')))"
    )
    extra = "Provides-Extra: and-cuda\nRequires-Dist: cuda; extra == 'and-cuda'\n"
    machine = Host(environment({"PATH": f"{tmp_path}:{auditwheels.PATH_WITH_PATCHELF}"}))
    wheel = tensorflow(tmp_path, code, metadata=extra)
    verified, log = call(wheel, machine, gpu=True, pip_args=("-f", "../links"))
    assert log.index("cuda: False") < log.index("cuda: True")
    assert [(f.id, f.severity) for f in verified.findings] == [("gpu-unseen", "warning")]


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

    def __init__(self):
        folder = auditwheels.python_of("6.1").rpartition("/")[0]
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
    assert tuple(verified.seconds) == STAGES
    assert any(
        command.startswith("python3 ") and "defer_edits.py" in command
        for command in machine.commands
    )
    assert not any(str(wheel) in command or "hunter2" in command for command in machine.commands)


def test_a_python_that_does_not_run_is_passed_over(tmp_path):
    for version in (PYTHON, "3.99"):
        (tmp_path / f"python{version}").write_text("#!/bin/sh\nexit 127\n")
        (tmp_path / f"python{version}").chmod(0o755)
    machine = Host({"PATH": str(tmp_path)})
    assert find_python(PYTHON, machine) == sys.executable
    with pytest.raises(MachineError, match=r"no working Python 3\.99-ft") as raised:
        find_python("3.99-ft", machine)
    assert "python3.99t" in raised.value.fix
