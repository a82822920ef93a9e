import random

import pytest
from packaging.version import Version

from tfci.config.matrix import Cell
from tfci.release.gate.declared import check_declared
from tfci.release.gate.previous import Promises, check_previous_wheels
from tfci.release.gate.survey import Baseline
from tfci.release.gate.table import Table
from tfci.release.targets import Target, dist_named

LINUX, WINDOWS = "manylinux_2_27_x86_64", "win_amd64"


def named(*tags, version="2.0", project="demo"):
    return [dist_named(f"{project}-{version}-{tag}.whl") for tag in tags]


def cp(minor, platform=LINUX):
    return f"cp3{minor}-cp3{minor}-{platform}"


def broken(staged, previous, requires_python="", declared=()):
    project = staged[0].project
    promises = Promises({project: requires_python}, declared)
    baseline = Baseline(previous[0].version, [wheel.file for wheel in previous])
    return [found.id for found in check_previous_wheels(Table(staged, []), [baseline], promises)]


@pytest.mark.parametrize(
    ("tag", "targets"),
    [
        ("cp311-cp311-manylinux_2_17_aarch64.manylinux2014_aarch64", {"3.11 linux-arm64"}),
        ("cp39-abi3-macosx_11_0_universal2", {"3.9+ macos-arm64", "3.9+ macos-x86_64"}),
        ("cp313-cp313t-win_amd64", {"3.13t windows-x86_64"}),
        ("cp310-cp310-musllinux_1_2_x86_64", {"3.10 musllinux-x86_64"}),
        ("py2.py3-none-any", {"any any"}),
        ("pp310-pypy310_pp73-win32", {"pp310 win32"}),
    ],
)
def test_the_targets_of_a_tag(tag, targets):
    assert {f"{t.python} {t.platform}" for t in named(tag)[0].targets} == targets


def test_any_name_is_a_wheel_with_targets_or_none():
    rng, wheels = random.Random(3), 0
    for _ in range(3000):
        name = list("demo-2.0-cp311-cp311-manylinux_2_27_x86_64.whl")
        for _ in range(rng.randrange(4)):
            name[rng.randrange(len(name))] = rng.choice(["", "-", ".", "_", "/", "7", "é", "t"])
        if wheel := dist_named("".join(name)):
            wheels += 1
            assert wheel.targets and "/" not in wheel.file
            assert broken([wheel], [wheel]) == []
    assert wheels > 1000


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ([cp(9), cp(10)], [cp(10)], ["dropped-python"]),
        ([cp(9), cp(10), cp(11)], [cp(11)], ["missing-previous", "dropped-python"]),
        ([cp(9), cp(10)], [cp(9)], ["missing-previous"]),
        ([cp(9), cp(9, WINDOWS)], [cp(9), cp(10, WINDOWS)], ["missing-previous"]),
        ([cp(9), cp(9, WINDOWS)], [cp(10)], ["missing-previous", "dropped-python"]),
        ([cp(9), cp(12)], [f"cp39-abi3-{LINUX}"], []),
        ([f"cp39-abi3-{LINUX}"], [f"cp310-abi3-{LINUX}"], ["dropped-python"]),
        ([f"cp313-cp313t-{LINUX}", cp(12)], [f"cp312-abi3-{LINUX}"], ["missing-previous"]),
        ([cp(9), cp(9, WINDOWS)], ["py3-none-any"], ["missing-previous"] * 2),
        ([cp(12), f"cp313-cp313t-{LINUX}"], [cp(12), f"cp314-cp314t-{LINUX}"], ["dropped-python"]),
        (["py3-none-any"], [cp(11)], ["missing-previous"]),
    ],
)
def test_against_the_previous_release(before, now, expected):
    assert broken(named(*now), named(*before, version="1.0")) == expected


@pytest.mark.parametrize(
    ("requires_python", "declared", "expected"),
    [
        ("", [], "missing-previous"),
        (">=3.9.2", [], "missing-previous"),
        (">=3.9", ["3.9", "3.10"], "missing-previous"),
        (">=3.10", [], "dropped-python"),
        (">=3.9", ["3.10"], "dropped-python"),
    ],
)
def test_a_patch_release_drops_a_python_only_if_it_says_so(requires_python, declared, expected):
    previous = named(cp(9), cp(10), f"pp39-pypy39_pp73-{LINUX}", version="2.0.0")
    targets = [Target(python, "linux-x86_64") for python in declared]
    assert broken(named(cp(10), version="2.0.1"), previous, requires_python, targets) == [expected]


def test_a_late_wheel_of_one_project_does_not_reopen_anothers_drop():
    table = Table(named(cp(11), version="2.0.1"), named(cp(11), version="2.0.1", project="other"))
    before = named(cp(10), cp(11), cp(12), version="2.0.0", project="other")
    baseline = Baseline(Version("2.0.0"), [wheel.file for wheel in before])
    missing, dropped = check_previous_wheels(table, [baseline], Promises({"demo": ""}, []))
    assert "Python 3.12," in missing.reason and dropped.subject == "Python 3.10"


def test_a_whole_project_is_missing():
    previous = named(cp(11), version="1.0") + named(cp(11), version="1.0", project="demo_cpu")
    assert broken(named(cp(11)), previous) == ["missing-previous"]


def test_a_declared_cell_needs_each_of_its_projects():
    def missing(*cells):
        declared = [Cell("", python, "linux", "x86_64", False, names) for python, *names in cells]
        return [found.id for found in check_declared(Table(staged, []), declared)]

    staged = named(cp(11), f"cp313-cp313t-{LINUX}")
    assert missing(["3.11.4", "demo"], ["3.13-ft"]) == []
    assert missing(["3.11", "demo", "demo-cpu"]) == missing(["3.13"]) == ["missing-declared"]
    assert missing(["3.11", "demo"], ["3.11", "demo"]) == ["missing-declared"]
    staged += named(cp(11), project="demo_gpu")
    assert missing(["3.11"], ["3.11", "demo"]) == missing(["3.11"], ["3.11"]) == []
