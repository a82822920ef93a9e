"""Each kind of file that PyPI refuses, and the checks of a source distribution."""

import random

import pytest
from packaging.metadata import parse_email

from rig.release import saved, sdist, tar, wheel
from rig.wheels import damage
from tfci.release.bucket.checksums import LocalFile
from tfci.release.contents import Dist
from tfci.release.gate.pypi_rules import check_dist
from tfci.release.kinds import kind_of
from tfci.release.sdist import inspect_sdist
from tfci.release.targets import dist_named

SOUND = [
    "Classifier: Programming Language :: Python :: 3",
    "License-Expression: MIT",
    f"Summary: {'s' * 512}",
    f"Project-URL: {'l' * 32}, https://demo.invalid/a?b",
    "Author-email: A Name <a@example.org>",
    "Provides-Dist: other",
]


def refusals(folder, files, fields=()):
    [path] = saved(folder, files)
    dist = Dist(dist_named(path.name), LocalFile.read(path), parse_email("\n".join(fields))[0])
    return [f"{found.id}:{found.subject.partition(': ')[2]}" for found in check_dist(dist)]


def test_sound_files_pass(tmp_path):
    tags = "macosx_10_9_universal2.macosx_26_0_arm64.musllinux_1_2_riscv64.linux_armv7l.win32"
    points = "[console_scripts]\nDemo.1 = demo:main\n[plugins]\nany name = demo"
    assert refusals(tmp_path, wheel(platform=tags, entry_points=points), SOUND) == []
    assert refusals(tmp_path, sdist(project="a_b"), SOUND) == []


@pytest.mark.parametrize(
    "fields",
    [
        "Classifier: Topic :: Unheard Of",
        "Classifier: Natural Language :: Ukranian",
        "Classifier: Private :: Do Not Upload",
        "License: MIT\nLicense-Expression: MIT",
        f"Summary: {'s' * 513}",
        f"Project-URL: {'l' * 33}, https://demo.invalid",
        "Project-URL: Home, demo.invalid",
        "Home-page: www.demo.invalid",
        "Download-URL: ftp://demo.invalid",
        "Author-email: nobody",
        "Maintainer-email: a@localhost",
        "Metadata-Version: 2.0",
    ],
    ids=lambda fields: fields[:40],
)
def test_a_field_that_pypi_refuses(tmp_path, fields):
    assert refusals(tmp_path, wheel(), [fields]) == [f"index-metadata:{fields.partition(':')[0]}"]


def test_the_other_faults_that_pypi_refuses(tmp_path):
    assert refusals(tmp_path, wheel(), ["Name: demo\n\n \n"]) == ["index-metadata:Description"]
    for points in ("no section", "[console_scripts]\n../demo = demo:main", "[a]\nb = c\nb = d"):
        assert refusals(tmp_path, wheel(entry_points=points)) == ["index-metadata:entry_points.txt"]
    misnamed = [wheel(project="Demo"), wheel(project="a.b"), wheel(info="Demo-2.0.0.dist-info")]
    for files in (*misnamed, sdist(project="a-b")):
        assert refusals(tmp_path, files) == ["index-name:"]
    for tag in ("macosx_12_3_arm64", "manylinux_2_28_arm64", "win_x86_64", "linux_x86_64"):
        assert refusals(tmp_path, wheel(platform=tag)) == ["index-tag:"]


def sdist_faults(folder, content):
    [path] = saved(folder, {"demo-2.0.0.tar.gz": content})
    return [found.id for found in inspect_sdist(path, dist_named(path.name)).findings]


def test_the_faults_of_a_source_distribution(tmp_path):
    about = b"Metadata-Version: 2.4\nName: demo\nVersion: 2.0.0\nLicense-File: LICENSE\n"
    sound = {"demo-2.0.0/PKG-INFO": about, "demo-2.0.0/LICENSE": b""}
    assert sdist_faults(tmp_path, tar(sound)) == []
    other_version = sound | {"demo-2.0.0/PKG-INFO": about.replace(b"2.0.0", b"1.0")}
    assert sdist_faults(tmp_path, tar(other_version)) == ["metadata-version"]
    for members in (sound | {"README": b""}, sound | {"../x": b""}, {"demo-2.0.0/PKG-INFO": about}):
        assert sdist_faults(tmp_path, tar(members)) == ["sdist-layout"]
    rng = random.Random(7)
    refused = sum(bool(sdist_faults(tmp_path, damage(rng, tar(sound)))) for _ in range(100))
    assert refused > 80


def test_only_known_and_declared_kinds_of_file_are_published():
    kinds = {
        "demo-2.0.0-py3-none-any.whl": "wheel",
        "demo-2.0.0.tar.gz": "sdist",
        "demo-2.0.0.tar.gz.publish.attestation": "attestation",
        "libtensorflow-cpu-windows-x86_64.zip": "archive",
        "libtensorflow_jni-gpu-linux-x86_64.tar.gz": "archive",
        "libtensorflow_proto.zip": "archive",
        "docs-2.0.0.tar.gz": "declared",
        "absent-1.0.tar.gz.publish.attestation": None,
        "keys/libtensorflow.jar": None,
        "credentials.env": None,
    }
    assert {name: kind_of(name, kinds, ["*.tar.gz"]) for name in kinds} == kinds
