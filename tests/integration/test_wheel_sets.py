"""`tfci verify` on several wheels, and with a project's own repair and test commands."""

import re
import subprocess

import pytest

from rig import elf
from rig.verifying import NATIVE, PLAT, REPAIR, checks_of, native, package, run_verify


@pytest.fixture
def verify(tmp_path):
    return lambda *arguments, **options: run_verify(tmp_path, *arguments, **options)


def test_a_plugin_is_tested_with_the_core_of_this_build(verify, tmp_path):
    package(tmp_path / "links", "hook = 1", name="core", version="9")

    def pair(core, requirement):
        code, requires = "from core import hook", [requirement]
        plugin = package(tmp_path / "in", code, name="plugin", requires=requires)
        return plugin, package(tmp_path / "in", core, name="core")

    assert "cannot import name 'hook'" in verify(*pair("", "core"), code=73).output
    assert not list(tmp_path.glob("out/*.whl"))
    assert len(verify(*pair("hook = 1", "core==1.0")).json["outputs"]) == 2


def test_a_pure_wheel_is_not_repaired_and_a_foreign_one_is_not_installed(verify, tmp_path):
    folder = tmp_path / "in"
    wheels = [
        native(folder),
        pure := package(folder, "import pkg", name="pure", requires=["pkg"]),
        windows := package(folder, "1 / 0", name="far", tag="py3-none-win_amd64"),
        needy := package(folder, "import far", name="needy", requires=["far"]),
    ]
    result = verify(
        *wheels, "-e", f"linux_{'x86' if elf.MACHINE == 'x86_64' else 'arm64'},no_docker", **REPAIR
    )
    assert ["import" in checks for checks in checks_of(result)] == [True, True, False, False]
    assert PLAT in result.json["outputs"][0]["path"]
    assert (tmp_path / "out" / pure.name).read_bytes() == pure.read_bytes()
    first, second = (text for text in result.json["warnings"] if "not installed" in text)
    assert first.startswith(f"{windows.name} was inspected and not installed: it is for another")
    assert second.startswith(f"{needy.name} was inspected and not installed: it needs far")


def test_a_tag_whose_python_is_missing_is_the_machines_fault(verify, tmp_path):
    wheel = package(tmp_path / "in", tag=f"cp320-cp320-linux_{elf.MACHINE}")
    assert "needs Python 3.20" in verify(wheel, code=67).json["failure"]["cause"]


def test_a_repair_command_takes_the_place_of_auditwheel(verify, tmp_path):
    wheel = native(tmp_path / "in put")
    before, repaired = wheel.read_bytes(), package(tmp_path / "made", tag=NATIVE)

    def repair(command, code):
        return verify(wheel, code=code, TFCI_WHL_REPAIR_COMMAND=command, **REPAIR)

    repair("test -s {wheel}; : > '{wheel}'; cp made/*.whl {dest_dir}", 0)
    assert (tmp_path / "out" / wheel.name).read_bytes() == repaired.read_bytes()
    assert wheel.read_bytes() == before
    assert "left 0 wheels" in repair("true", 70).output
    assert "not a link" in repair("ln -s {wheel} {dest_dir}", 70).output
    assert "not a repaired copy" in repair("cp {wheel} {dest_dir}/b-1-py3-none-any.whl", 70).output
    assert repair("false", 70).json["failure"]["blame"] == "code"
    assert repair("no-such-program {wheel}", 67).json["failure"]["blame"] == "setup"


def test_a_test_command_cannot_change_the_wheel_or_use_the_machines_pytest(verify, tmp_path):
    wheel = package(tmp_path / "in")
    verify(wheel, TFCI_WHL_TEST_COMMAND="test -s {wheel}; echo more >>{wheel}")
    assert (tmp_path / "out" / wheel.name).read_bytes() == wheel.read_bytes()
    refused = verify(wheel, code=73, TFCI_WHL_TEST_COMMAND="pytest --version")
    assert "pytest is not in the test's venv" in refused.output


def test_a_test_command_gets_its_extras_and_requirements_and_a_failure_keeps_the_venv(
    verify, tmp_path
):
    for name in ("plotter", "checker"):
        package(tmp_path / "links", name=name)
    about = {"metadata": "Provides-Extra: draw\n", "requires": ["plotter; extra == 'draw'"]}
    wheel = package(tmp_path / "in", "answer = 42", **about)
    (tmp_path / "check.py").write_text(
        "import sys, checker, plotter, pkg; assert pkg.answer == int(sys.argv[1])"
    )

    def test(expected, code):
        command = f"python {{project}}/check.py {expected}"
        needs = {"TFCI_WHL_TEST_EXTRAS": "draw", "TFCI_WHL_TEST_REQUIRES": "checker"}
        return verify(wheel, code=code, TFCI_WHL_TEST_COMMAND=command, **needs)

    fix = test(41, 73).json["failure"]["fix"]
    kept = tmp_path / re.search("The venv is kept: (.*)", fix)[1]
    subprocess.run([kept / "bin/python", tmp_path / "check.py", "42"], check=True)
    assert test(42, 0).json["outputs"][0]["evidence"]["checks"]["test"] == "passed"
    assert not kept.exists()


@pytest.mark.parametrize(("code", "blame"), [(1, "code"), (125, "setup")])
def test_a_test_command_can_say_that_it_could_not_judge(verify, tmp_path, code, blame):
    result = verify(package(tmp_path / "in"), code=73, TFCI_WHL_TEST_COMMAND=f"exit {code}")
    assert result.json["failure"]["blame"] == blame
