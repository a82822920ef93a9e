"""Every rule of the gate, through a real run. `Site.findings` insists that nothing was written."""

import subprocess

import pytest

from rig.bazel import commit, git
from rig.command import environment
from rig.index import PASSWORD, USER, index_server, json_page
from rig.release import (
    LATEST,
    LINUX,
    MACOS,
    NO_INDEX,
    OTHER_COMMIT,
    STAGING,
    VERSIONS,
    WINDOWS,
    c_archive,
    requires,
    saved,
    sdist,
    service_account_key,
    tar,
    wheel,
    wheels,
)


def subjects(text):
    return [line.split(": ")[0] for line in text.splitlines()]


def test_empty_staging_deletes_nothing(site):
    site.put(LATEST, wheel("1.0.0"))
    site.put(STAGING, {"placeholder/": b""})
    assert site.findings() == {"staging-empty": f"{STAGING}: it is empty\n"}


def test_every_fault_of_the_staged_files_is_reported_at_once(site):
    [(damaged, content)] = wheel("2.0.1", "312").items()
    site.stage(wheel() | {damaged: content[:-40], "demo-2.0.0.tar.gz": tar({"setup.py": b""})})
    site.stage({"libtensorflow-cpu-linux-x86_64.tar.gz": tar({})})
    site.put(STAGING, dict.fromkeys(["demo.whl", "a\x1b[2J", "SHA256SUMS", "credentials.env"], b""))
    site.put(STAGING + "extra_wheels/", wheel("1.0.0"))
    site.put(STAGING + "declared/", wheel("1.0.0"))

    found = site.findings(env={"TFCI_RELEASE_EXTRA_FILES": "declared/* SHA*"})

    assert "2.0.0: demo-2.0.0" in found["one-version"] and damaged in found["one-version"]
    assert subjects(found["staged-name"]) == ["SHA256SUMS", r"'a\x1b[2J'", "demo.whl"]
    assert subjects(found["unknown-file"]) == [
        "credentials.env",
        f"extra_wheels/{min(wheel('1.0.0'))}",
    ]
    assert "declared/demo-1.0.0" in found["nested-wheel"]
    assert "not one folder with a PKG-INFO" in found["sdist-layout"]
    assert damaged in found["zip-damaged"]
    assert "libtensorflow-cpu-linux-x86_64.tar.gz" in found["clib-no-library"]
    assert not [call for call in site.gcs.calls if call.uri.endswith("credentials.env")]


def test_what_the_receipts_say_against_a_release(site):
    good, also_good, failed, killed, dirty, stray, bare, swapped = (
        wheel(python=f"3{minor}") for minor in range(10, 18)
    )
    site.stage(good | also_good | swapped, untracked=["gha-creds.json"])
    site.stage(failed, checks={"wheel_test": "failed"}, overridden=["wheel_test"])
    site.stage(killed, checks={"verify": "passed", "wheel_test": "pending", "job": "unfinished"})
    site.stage(dirty, modified=["setup.py"])
    site.stage(stray, commit=OTHER_COMMIT)
    site.put(STAGING, bare | wheel(python="317", data=b"not what the receipt is for"))
    errors = {
        "failed-check": failed,
        "unfinished-check": killed,
        "dirty-tree": dirty,
        "one-commit": stray,
    }

    found = site.findings()

    expected = errors | {"unproven": bare | swapped, "untracked-files": good | also_good}
    assert {rule: subjects(text) for rule, text in found.items()} == {
        rule: list(files) for rule, files in expected.items()
    }
    assert (
        "wheel_test: the check failed, and the file was staged with --allow"
        in found["failed-check"]
    )
    waivers = [f"--waive={rule}:{name}" for rule, files in errors.items() for name in files]
    strict = site.upload(*waivers, env={"TFCI_RELEASE_REQUIRE_RECEIPTS": "1"}, code=76)
    assert "has errors: unproven." in strict.stderr and not site.writes
    assert f"  {', '.join(bare | swapped)}: no receipt" in strict.stdout
    assert "The gate refused 2.0.0. Nothing was written." in strict.stdout


def test_sound_files_that_do_not_belong_in_the_release(site):
    (site.checkout / "tensorflow").mkdir()
    (site.checkout / "tensorflow/tf_version.bzl").write_text('TF_VERSION = "2.1.0"\n')
    twin, unrepaired = (
        wheel(platform=f"manylinux2014_x86_64.{LINUX}"),
        wheel(platform="linux_x86_64"),
    )
    site.put(VERSIONS + "2.0.0/", wheel())
    site.stage(twin | unrepaired | c_archive("1.9.0"))
    site.stage(c_archive(name="libtensorflow_jni-cpu-linux-x86_64.tar.gz"))
    site.stage(
        c_archive(name="libtensorflow-gpu-linux-x86_64.tar.gz")
        | {"libtensorflow.tar.gz": tar({"a": b""})}
    )

    found = site.findings(env=NO_INDEX)

    assert {rule: subjects(text) for rule, text in found.items()} == {
        "same-tag": list(twin),
        "unrepaired": list(unrepaired),
        "archive-version": list(c_archive()),
        "checkout-version": ["demo"],
    }


def test_malformed_destinations(site):
    site.stage(wheel())
    found = site.findings(
        env={
            "TFCI_ARTIFACT_FINAL_GCS_URI": "gs://releases//",
            "TFCI_ARTIFACT_LATEST_GCS_URI": "gs://staging/run/latest",
            "TFCI_ARTIFACT_FINAL_GAR_ENABLE": "1",
            "TFCI_ARTIFACT_FINAL_GAR_ARGS": site.index.twine_args,
        }
    )
    assert set(found) == {"destination", "unsafe-delete"}
    assert "empty part" in found["destination"] and "both indexes" in found["destination"]


def test_latest_may_not_hold_releases(site):
    site.stage(wheel())
    site.put("gs://releases/nightly/1.0.0-dev20240105/", wheel("1.0.0.dev20240105"))
    found = site.findings(env={"TFCI_ARTIFACT_LATEST_GCS_URI": "gs://releases/nightly"})
    assert set(found) == {"unsafe-delete"}


def test_other_bytes_or_another_version_among_the_published_files(site):
    site.stage(wheel(data=b"rebuilt"))
    site.put(VERSIONS + "2.0.0/", wheel() | wheel("9.0.0"))
    site.put_on_index(wheel())

    assert set(site.findings()) == {"bucket-conflict", "index-conflict", "one-version"}
    assert set(site.findings("--overwrite")) == {"index-conflict", "one-version"}


def test_a_waiver_must_name_a_rule_that_allows_one(site):
    assert "cannot be waived" in site.upload("--waive", "index-conflict", code=64).stderr
    assert not site.gcs.calls


def test_what_pypi_would_refuse(site):
    direct = requires(f"helper @ {site.index.url}/packages/helper-1.0-py3-none-any.whl")
    site.put_on_index(wheel("1.0", "3", "any", project="helper"))
    site.stage(wheel("2.0.0+cuda", platform="linux_x86_64", metadata=direct))
    site.stage(
        wheel("2.0.0+cuda", project="Other", metadata=["Classifier: Private :: No", "Odd: 1"])
    )
    attested = f"{site.index.twine_args} --attestations"
    limit = {
        "TFCI_ARTIFACT_FINAL_PYPI_FILE_LIMIT": "100c",
        "TFCI_ARTIFACT_FINAL_PYPI_ARGS": attested,
    }

    result = site.upload("--dry-run", "--json", env=limit, code=76)

    refusals = {f["id"] for f in result.json["findings"] if f["severity"] == "error"}
    kinds = ("tag", "name", "metadata", "version", "direct-url", "file-limit", "attestation")
    assert refusals == {"metadata-field", *(f"index-{kind}" for kind in kinds)}
    assert [stage["name"] for stage in result.json["stages"]] == ["gate"]
    assert PASSWORD not in result.output and not site.writes


def test_a_late_wheel_within_and_past_the_projects_limits(site):
    old, files = wheel("1.0.0"), wheels(pythons=["311", "312"])
    site.stage(files)
    total = sum(map(len, (old | files).values()))

    site.index.pages["demo"] = json_page(old | wheel(), 13)
    site.upload("--dry-run", env={"TFCI_ARTIFACT_FINAL_PYPI_PROJECT_LIMIT": f"{total}c"})
    archived = {"project-status": {"status": "archived"}}
    site.index.pages["demo"] = json_page(old | wheel(), 15, yanked=True, **archived)
    found = site.findings(env={"TFCI_ARTIFACT_FINAL_PYPI_PROJECT_LIMIT": f"{total - 1}c"})

    assert set(found) == {"index-window", "index-closed", "index-quota", "withdrawn"}
    assert "1 B over" in found["index-quota"] and "yanked" in found["withdrawn"]


def test_dependencies_that_differ_or_do_not_resolve(site):
    site.put_on_index(wheel("1.0", "311", LINUX, project="helper"))
    extra = ["Provides-Extra: gpu", *requires('cuda; extra == "gpu"')]
    site.stage(wheels(pythons=["311", "312"], metadata=[*requires("Helper >=1"), *extra]))
    site.stage(wheel(platform=MACOS, metadata=[*extra, *requires("helper>=1")]))
    site.stage(wheel(platform="manylinux_2_27_s390x", metadata=requires("helper>=1")))

    found = site.findings()

    assert found["same-dependencies"].count("\n") == 1
    assert "s390x.whl: beside" in found["same-dependencies"]
    assert "lacks `cuda" in found["same-dependencies"]
    assert subjects(found["requirements"]) == [*wheel(platform=MACOS), *wheel(python="312")]
    assert subjects(found["extra-requirements"]) == [f"{min(wheel())}[gpu]"]
    assert "linux-s390x" in found["requirements-unchecked"]


def test_installer_wheels_can_be_waived_one_by_one_however_many_they_are(site):
    installers = wheels(pythons=["311", "312", "313"], platforms=[WINDOWS], metadata=requires("a"))
    site.stage(
        installers | wheels(pythons=["311", "312"]) | wheel(python="313", metadata=requires("b"))
    )

    result = site.upload(
        "--json", f"--waive=same-dependencies:*{WINDOWS}.whl", env=NO_INDEX, code=76
    )

    found = {f["subject"]: f["severity"] for f in result.json["findings"] if "same-" in f["id"]}
    assert found == dict.fromkeys(installers, "waived") | {min(wheel(python="313")): "error"}
    assert not site.writes


def test_requirements_resolve_from_staging_and_the_named_indexes_only(site):
    needs = requires('demo_win==2.0.0rc1; sys_platform == "win32"', "numbers")
    site.stage(wheels("2.0.0rc1", platforms=[LINUX, WINDOWS], metadata=needs))
    site.stage(wheel("2.0.0rc1", platform=WINDOWS, project="demo_win"))
    with index_server(private=True) as other:
        for name, content in wheel("1.0", "3", "any", project="numbers").items():
            (other.folder / name).write_bytes(content)
        with_login = other.simple_url.replace("//", f"//{USER}:{PASSWORD}@")

        assert set(site.findings(env={"UV_INDEX": with_login})) == {"requirements"}
        assert not other.calls
        found = site.findings(env={"TFCI_RELEASE_INSTALL_INDEXES": other.simple_url})
        assert found == {"unreadable": f"{other.simple_url}: it refuses the login with HTTP 401\n"}
        named = {"TFCI_RELEASE_INSTALL_INDEXES": with_login}
        assert site.upload("--dry-run", "--json", env=named).json["findings"] == []


@pytest.mark.parametrize("place", ["bucket", "index"])
def test_a_late_wheel_must_match_the_published_ones(site, place):
    published = wheel(metadata=["Requires-Python: >=3.9"])
    site.put(VERSIONS + "2.0.0/", published) if place == "bucket" else site.put_on_index(published)
    site.stage(wheel(python="312", metadata=["Requires-Python: >=3.10"]))

    found = site.findings()

    assert set(found) == {"same-dependencies", "uneven-destinations"}
    assert "adds `Python >=3.10`; lacks `Python >=3.9`" in found["same-dependencies"]


@pytest.mark.parametrize("place", ["bucket", "index"])
def test_what_the_previous_release_or_the_last_final_one_had_is_missing(site, place):
    releases = {
        "1.9.0": wheel("1.9.0", platform=WINDOWS),
        "1.10.0": wheels("1.10.0", ["39", "310", "311"], [LINUX, MACOS]) | sdist("1.10.0"),
        "2.0.0-rc1": wheels("2.0.0rc1", ["310", "312"]),
        "3.0.0": wheel("3.0.0", "314"),
    }
    if place == "bucket":
        releases["1.10.0"] |= c_archive() | wheel("1.10.0", project="demo_cpu") | {"junk": b""}
    for version, files in releases.items():
        site.put(f"{VERSIONS}{version}/", files) if place == "bucket" else site.put_on_index(files)
    site.stage(wheels(pythons=["310", "311"]) | wheel(platform="macosx_14_0_arm64"))

    result = site.upload(code=76)

    assert not site.writes
    rows = [line.split() for line in result.stdout.splitlines()]
    start = rows.index(["demo", "linux-x86_64", "macos-arm64"])
    assert rows[start + 1 : start + 5] == [
        ["3.9", "dropped", "dropped"],
        ["3.10", "staged", "MISSING"],
        ["3.11", "staged", "staged"],
        ["3.12", "MISSING", "-"],
    ]
    assert "demo: macos-arm64: no wheel for Python 3.10, which 1.10.0 had" in result.stdout
    lost = ["demo-*.tar.gz", *c_archive()] if place == "bucket" else ["demo-*.tar.gz"]
    assert f"  {', '.join(lost)}: absent, and 1.10.0 had it" in result.stdout
    assert ("demo-cpu: no wheel at all" in result.stdout) == (place == "bucket")
    assert "warning [dropped-python]" in result.output
    assert "add missing-previous missing-file to TFCI_WAIVE" in result.stderr


def test_each_declared_cell_needs_a_wheel_of_its_own(site):
    site.stage(wheel() | wheel(python="3", platform="any"))
    site.put(VERSIONS + "2.0.0/", wheel(python="312"))
    declared = {"TFCI_RELEASE_MATRIX": "py{312,313},linux_x86 py311,linux_x86{,_cuda}", **NO_INDEX}

    assert site.findings(env=declared)["missing-declared"].splitlines() == [
        "any project: py313,linux_x86: no wheel for Python 3.13 on linux-x86_64",
        "any project: py311,linux_x86_cuda: no wheel for Python 3.11 on linux-x86_64 besides "
        f"{min(wheel())}, which counts for py311,linux_x86",
    ]


def test_a_matrix_that_names_its_projects_allows_no_other(site):
    (site.checkout / "cpu").write_text("TFCI_BUILD_PIP_PACKAGE_ARGS=--repo_env=WHEEL_NAME=demo_cpu")
    (site.checkout / "installer").write_text(
        "TFCI_INSTALLER_WHL_ENABLE=1 TFCI_INSTALLER_WHL_PROJECT_NAME=demo\n"
        f"TFCI_INSTALLER_WHL_TAGS='cp311-cp311-{WINDOWS} cp312-cp312-{WINDOWS}'"
    )
    site.stage(wheel(project="demo_cpu", platform="linux_x86_64") | wheel(platform=WINDOWS))
    site.stage(wheel(project="stray"))

    found = site.findings("--matrix=py311,linux_x86,cpu", "--matrix=installer", env=NO_INDEX)

    assert subjects(found.pop("unrepaired")) == list(
        wheel(project="demo_cpu", platform="linux_x86_64")
    )
    assert found == {
        "missing-declared": "demo: installer: no wheel for Python 3.12 on windows-x86_64\n",
        "undeclared-project": "stray: the matrix builds only demo, demo-cpu\n",
    }


def test_a_second_commit_of_one_day_is_told_how_to_get_its_own_nightly(site):
    (site.checkout / "build").touch()
    git(site.checkout, "init", "-q")
    commit(site.checkout, "Late in the evening")
    evening = environment({"GIT_COMMITTER_DATE": "2024-01-04T23:30:00-08:00"})
    amend = "git -c user.name=A -c user.email=a@demo.invalid commit -q --amend --no-edit"
    subprocess.run(amend.split(), cwd=site.checkout, env=evening, check=True)
    for date, expected in ((None, "20240105"), ("20240106", "20240106")):
        env = {"TFCI_ARTIFACT_BASE_URI": "gs://bucket", "TFCI_RELEASE_NIGHTLY_DATE": date}
        assert f"BUILD_DATE={expected}" in site.tfci("env", "-e", "nightly_upload", env=env).stdout
    site.put(VERSIONS + "2.0.0-dev20240105/", wheels("2.0.0.dev20240105", ["311", "312"]))
    site.stage(wheels("2.0.0.dev20240105", ["311", "312"], data=b"the second commit's"))

    output = site.upload(env=NO_INDEX, code=76).stdout

    assert output.count("other bytes") == output.count("export TFCI_RELEASE_NIGHTLY_DATE=") == 1
    assert not site.writes


def test_an_index_with_no_login_and_one_with_wrong_arguments(site):
    site.stage(wheel())
    found = site.findings(
        env={
            "TFCI_ARTIFACT_FINAL_PYPI_ARGS": f"--repository-url {site.index.url} -u releaser",
            "TFCI_ARTIFACT_FINAL_GAR_ARGS": f"{site.index.twine_args} --tokn",
        }
    )
    assert set(found) == {"index-login", "index-settings"}
    assert "--tokn" in found["index-settings"]


def test_destinations_that_cannot_be_read(site):
    site.stage(wheel())
    site.gcs.fault = lambda call: 403 if call.uri.startswith(VERSIONS) else None
    site.index.fault = lambda call: 404

    found = site.findings()

    assert set(found) == {"unreadable"}
    assert f"May not list {LATEST}" in found["unreadable"]
    assert "neither simple/ nor +simple/" in found["unreadable"]


def test_a_download_with_other_bytes_is_noticed(site):
    site.stage(wheel() | {"notes.txt": b"notes"})
    site.gcs.fault = lambda call: "corrupt" if call.uri.endswith("notes.txt") else None
    assert "notes.txt arrived with other bytes" in site.findings()["unreadable"]


def test_a_release_larger_than_the_disk_is_not_downloaded(site):
    site.stage({"notes.txt": b""})
    site.gcs.storage.get_file_obj("staging", "run/notes.txt")["size"] = str(2**60)
    assert "TMPDIR" in site.upload(code=74).stderr
    assert not [call for call in site.gcs.calls if call.verb == "download"]


def test_a_revoked_key(site):
    site.stage(wheel())
    key = service_account_key(site.folder / "key.json", "revoked", site.gcs)
    found = site.findings(env={"TFCI_ARTIFACT_FINAL_GCS_SA_PATH": key, **site.with_logins})
    assert set(found) == {"credentials"} and "revoked key" in found["credentials"]


def test_an_identity_that_may_not_delete(site):
    site.stage(wheel())
    site.gcs.lacking = {"storage.objects.delete"}
    key = service_account_key(site.folder / "key.json", "runner", site.gcs)
    found = site.findings(env={"GOOGLE_APPLICATION_CREDENTIALS": key, **site.with_logins})
    assert found == {
        "bucket-permission": "gs://releases: the identity lacks storage.objects.delete\n"
    }


@pytest.mark.parametrize("place", ["manifest", "bucket", "index"])
def test_a_wheel_that_has_lost_something_since_the_previous_release(site, place):
    old = wheels("2.0.0", ["311", "312"], files=["tools.py"]) | wheel(platform=MACOS)
    if place == "manifest":
        site.upload(*saved(site.folder / "old", old), env=NO_INDEX)
    else:
        site.put(VERSIONS + "2.0.0/", old) if place == "bucket" else site.put_on_index(old)
    lacking = wheels("2.0.1", ["311", "312"])
    site.stage(lacking | (with_header := wheel("2.0.1", platform=MACOS, files=["include/a.h"])))
    found = site.findings()
    compared = list(lacking)[0 if place == "manifest" else 1 :]
    assert sorted(subjects(found["diff-patch-module"])) == compared
    assert "demo.tools: is gone" in found["diff-patch-module"]
    assert subjects(found["diff-include"]) == list(with_header)
    downloads = [c for c in site.gcs.calls if c.verb == "download" and "demo-2.0.0-" in c.uri]
    assert len(downloads) == (2 if place == "bucket" else 0)
