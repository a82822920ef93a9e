import random

import pytest
from packaging.version import Version

from tfci.release.bucket.folders import Folder, folder_name, version_named


@pytest.mark.parametrize(
    ("version", "name"),
    [
        ("2.16.0", "2.16.0"),
        ("2.16.0rc1", "2.16.0-rc1"),
        ("2.16.0.dev20240105", "2.16.0-dev20240105"),
        ("2.15.0.post1", "2.15.0-post1"),
    ],
)
def test_folders_are_spelled_as_upstream_spells_them(version, name):
    assert folder_name(Version(version)) == name


def test_a_folders_name_gives_back_its_version():
    pick = random.Random(1).choice
    for _ in range(500):
        parts = [("", "1!"), ("2.0", "2.16.10"), ("", "a0", "b2", "rc11"), ("", ".post3")]
        version = Version("".join(map(pick, [*parts, ("", ".dev7"), ("", "+cuda12.rc1")])))
        assert str(version_named(folder_name(version))) == str(version)


@pytest.mark.parametrize("name", ["latest", "2027", "2.x", ""])
def test_other_names_are_no_version(name):
    assert version_named(name) is None


@pytest.mark.parametrize(
    "uri",
    ["", "b/x", "gs://", "gs://bucket//", "gs://bucket/a//b", "gs://bucket/a/..", "gs://bucket/*"],
)
def test_malformed_uris_are_refused(uri):
    with pytest.raises(ValueError, match=r"not set|not of the form|empty part|relative part"):
        Folder.parse(uri)


def test_any_text_is_refused_or_spelled_back():
    rng, accepted = random.Random(2), 0
    for _ in range(3000):
        uri = "gs://bucket" + "".join(rng.choices("//ab.-é *\n", k=rng.randrange(7)))
        try:
            folder = Folder.parse(uri)
        except ValueError:
            continue
        accepted += 1
        assert str(folder) == uri.removesuffix("/") + "/"
        assert "//" not in folder.prefix
    assert accepted > 300


def test_a_folder_holds_only_what_is_under_it():
    latest = Folder.parse("gs://bucket/latest")
    assert latest.holds(latest)
    assert latest.holds(latest / "docs")
    assert not latest.holds(Folder.parse("gs://bucket/latest-gpu"))
    assert not latest.holds(Folder.parse("gs://other/latest"))
