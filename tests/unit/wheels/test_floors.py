from random import Random

from packaging.requirements import Requirement

from tfci.wheels.install.floors import low_floors, lower_bounded


def test_only_requirements_with_a_lower_bound_have_a_floor():
    lines = ["a>=1", "b<2", "c==1.0", "d==1.*", "E~=1.2", "f", "a!=1.5"]
    allowed = lower_bounded(map(Requirement, lines))
    assert list(allowed) == ["a", "d", "e"]
    assert "1.5" not in allowed["a"]


def search(installable, working):
    """Search dependencies that install, and that work, from these versions up."""

    def reach(pins, floors):
        return all(version >= floors[name] for name, version in pins)

    versions = {name: list("12345") for name in working}
    found = low_floors(
        versions,
        lambda pins: reach(pins, installable),
        lambda pins: "" if reach(pins, working) else "it fails",
    )
    return {finding.subject: finding.reason[0] for finding in found}


def test_the_search_names_each_dependency_whose_lowest_installable_version_fails():
    for random in map(Random, range(200)):
        names = "abcdefg"[: random.randint(0, 7)]
        installable = {name: random.choice("11136") for name in names}
        working = {name: random.choice("11124") for name in names}
        expected = {name: low for name, low in installable.items() if low < working[name]}
        assert search(installable, working) == expected


def test_a_dependency_that_only_holds_the_faulty_one_down_is_not_named():
    versions = {"protos": ["1", "2"], "protobuf": ["1", "2"]}
    found = low_floors(versions, lambda _: True, lambda _: "cannot import google.protobuf.new")
    assert [finding.subject for finding in found] == ["protobuf"]
