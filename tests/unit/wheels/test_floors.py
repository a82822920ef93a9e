from random import Random

from packaging.requirements import Requirement

from tfci.wheels.install.floors import FloorSearch, lower_bounded


def test_only_requirements_with_a_lower_bound_have_a_floor():
    lines = ["a>=1", "b<2", "c==1.0", "d==1.*", "E~=1.2", "f", "a!=1.5"]
    allowed = lower_bounded(map(Requirement, lines))
    assert list(allowed) == ["a", "d", "e"]
    assert "1.5" not in allowed["a"]


def test_the_search_names_each_dependency_whose_lowest_installable_version_fails():
    for seed in range(200):
        random = Random(seed)
        names = "abcdefg"[: random.randint(0, 7)]
        installable = {name: random.choice("1113") for name in names}
        working = {name: random.choice("11124") for name in names}

        def problem_with(pins, installable=installable, working=working):
            if any(version < installable[name] for name, version in pins.items()):
                return None
            return "it fails" * any(version < working[name] for name, version in pins.items())

        search = FloorSearch({name: list("12345") for name in names}, problem_with)
        found = {finding.subject: finding.reason[0] for finding in search.findings()}
        assert found == {name: low for name, low in installable.items() if low < working[name]}


def test_a_dependency_that_only_holds_the_faulty_one_down_is_not_named():
    versions = {"protos": ["1", "2"], "protobuf": ["1", "2"]}
    search = FloorSearch(versions, lambda _: "cannot import google.protobuf.new")
    assert [finding.subject for finding in search.findings()] == ["protobuf"]
