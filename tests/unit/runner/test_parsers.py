import itertools
import json
import random

import pytest

from tfci.bazel.events import read_events
from tfci.docker.image import find_pins, split_reference, write_pins
from tfci.runner.steps.checks import case_clashes

SEEDS = range(15)


@pytest.mark.parametrize("seed", SEEDS)
def test_case_clashes_are_found_exactly_when_there_are_any(seed):
    chance = random.Random(seed)
    paths = ["/".join(chance.choices("aAbcdefg", k=chance.randint(1, 3))) for _ in range(4)]
    names = {path[:end] for path in paths for end in range(1, len(path) + 1, 2)}
    clash = any(a.lower() == b.lower() for a, b in itertools.combinations(names, 2))
    assert bool(case_clashes(paths)) == clash


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cut_event_file_gives_what_came_before_the_cut(seed, tmp_path):
    events = [
        {"id": {"testSummary": {"label": f"//:t{n}"}}, "testSummary": {"overallStatus": "PASSED"}}
        for n in range(9)
    ]
    text = "".join(json.dumps(event) + "\n" for event in events)
    cut = text[: random.Random(seed).randrange(len(text))]
    (tmp_path / "events").write_text(cut)
    read = read_events(tmp_path / "events", with_artifacts=True)
    assert (len(read.tests), read.exit_code) == (cut.count('"PASSED"}}'), None)


def test_only_the_default_outputs_of_nested_sets_are_artifacts(tmp_path):
    def file_set(number, name, *nested):
        members = {
            "files": [{"name": name, "uri": f"file:///{name}"}],
            "fileSets": [{"id": n} for n in nested],
        }
        return {"id": {"namedSet": {"id": number}}, "namedSetOfFiles": members}

    groups = [
        {"name": "default", "fileSets": [{"id": "1"}]},
        {"name": "other", "fileSets": [{"id": "2"}]},
    ]
    completed = {"id": {"targetCompleted": {"label": "//:a"}}, "completed": {"outputGroup": groups}}
    events = [
        file_set("0", "a.whl"),
        file_set("1", "a.txt", "0"),
        file_set("2", "b.whl"),
        completed,
    ]
    (tmp_path / "events").write_text("\n".join(map(json.dumps, events)))
    assert read_events(tmp_path / "events", with_artifacts=True).artifacts == [
        ("a.whl", "file:///a.whl")
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_pinning_changes_only_the_named_images_digest(seed, tmp_path):
    chance = random.Random(seed)
    others = [
        b"# caf\xe9",
        b'"r.io/build-arm@sha256:11"',
        b'"r.io/build/x@sha256:22"',
        b"r.io/build",
        b"",
    ]
    lines = [*chance.choices(others, k=6), b'\t"docker://r.io/build@sha256:00",']
    chance.shuffle(lines)
    text = chance.choice([b"\n", b"\r\n"]).join(lines)
    (tmp_path / "pins").write_bytes(text)
    write_pins(tmp_path / "pins", find_pins(tmp_path / "pins", "r.io/build:v2", None), "sha256:ff")
    assert (tmp_path / "pins").read_bytes() == text.replace(b"sha256:00", b"sha256:ff")


@pytest.mark.parametrize(
    ("image", "parts"),
    [
        ("a", ("a", "latest")),
        ("h:5000/a", ("h:5000/a", "latest")),
        ("h:5000/a:v1", ("h:5000/a", "v1")),
        ("a:v1@sha256:0", ("a", "sha256:0")),
    ],
)
def test_image_references(image, parts):
    assert split_reference(image) == parts
