"""Every rule of the gate, through a real run. `Site.findings` insists that nothing was written."""

import hashlib
import io
import tarfile
from datetime import UTC, datetime, timedelta

import pytest

from rig.index import PASSWORD, index_server
from rig.release import (
    LATEST,
    LINUX,
    MACOS,
    NO_INDEX,
    STAGING,
    VERSIONS,
    WINDOWS,
    by_rule,
    release_site,
    requires,
    service_account_key,
    wheel,
    wheels,
)


@pytest.fixture
def site(tmp_path):
    with release_site(tmp_path) as site:
        yield site


def json_page(files, days_old, **more):
    time = (datetime.now(UTC) - timedelta(days=days_old)).isoformat()
    listed = [
        {
            "filename": name,
            "url": f"/packages/{name}",
            "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
            "size": len(content),
            "upload-time": time,
        }
        for name, content in files.items()
    ]
    return {"meta": {"api-version": "1.4"}, "name": "demo", "files": listed, **more}


def test_empty_staging_deletes_nothing(site):
    site.put(LATEST, wheel("1.0.0"))
    site.put(STAGING, {"placeholder/": b""})
    assert site.findings() == {"staging-empty": f"{STAGING}: it is empty\n"}


def test_every_fault_of_the_staged_files_is_reported_at_once(site):
    [(damaged, content)] = wheel("2.0.1", "312").items()
    archive = io.BytesIO()
    tarfile.open(fileobj=archive, mode="w:gz").close()
    site.put(STAGING, wheel() | {damaged: content[:-40], "demo.whl": b"", "a\x1b[2J": b""})
    site.put(STAGING, {"libtensorflow-cpu-linux-x86_64.tar.gz": archive.getvalue()})
    site.put(STAGING + "extra_wheels/", wheel("1.0.0"))

    found = site.findings()

    assert "2.0.0: demo-2.0.0" in found["one-version"] and damaged in found.pop("one-version")
    assert "demo.whl" in found["staged-name"] and r"\x1b" in found.pop("staged-name")
    assert "extra_wheels/demo-1.0.0" in found.pop("nested-wheel")
    assert damaged in "".join(found.values())
    assert "libtensorflow-cpu-linux-x86_64.tar.gz" in "".join(found.values())


def test_malformed_destinations(site):
    site.put(STAGING, wheel())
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
    site.put(STAGING, wheel())
    site.put("gs://releases/nightly/1.0.0-dev20240105/", wheel("1.0.0.dev20240105"))
    found = site.findings(env={"TFCI_ARTIFACT_LATEST_GCS_URI": "gs://releases/nightly"})
    assert set(found) == {"unsafe-delete"}


def test_other_bytes_or_another_version_among_the_published_files(site):
    site.put(STAGING, wheel(data=b"rebuilt"))
    site.put(VERSIONS + "2.0.0/", wheel() | wheel("9.0.0"))
    site.put_on_index(wheel())

    assert set(site.findings()) == {"bucket-conflict", "index-conflict", "one-version"}
    assert set(site.findings("--overwrite")) == {"index-conflict", "one-version"}


@pytest.mark.parametrize(
    ("rule", "message"), [("index-conflict", "cannot be waived"), ("index-tags", "mean index-tag?")]
)
def test_a_waiver_must_name_a_rule_that_allows_one(site, rule, message):
    assert message in site.upload("--waive", rule, code=64).stderr
    assert not site.gcs.calls


def test_what_pypi_would_refuse(site):
    direct = requires(f"helper @ {site.index.url}/packages/helper-1.0-py3-none-any.whl")
    site.put_on_index(wheel("1.0", "3", "any", project="helper"))
    site.put(STAGING, wheel("2.0.0+cuda", platform="linux_x86_64", metadata=direct))
    limits = {
        "TFCI_ARTIFACT_FINAL_PYPI_FILE_LIMIT": "100c",
        "TFCI_ARTIFACT_FINAL_PYPI_PROJECT_LIMIT": "100c",
    }

    found = site.findings(env=limits)

    rules = {"index-tag", "index-version", "index-direct-url", "index-file-limit", "index-quota"}
    assert {rule for rule in found if rule.startswith("index-")} == rules
    waived = site.upload("--dry-run", "--json", *(f"--waive={r}" for r in found), env=limits).json
    assert {finding["severity"] for finding in waived["findings"]} == {"waived"}


def test_the_quota_counts_older_releases_to_the_byte(site):
    old, new = wheel("1.0.0"), wheel()
    site.put_on_index(old)
    site.put(STAGING, new)
    total = sum(map(len, (old | new).values()))

    site.upload("--dry-run", env={"TFCI_ARTIFACT_FINAL_PYPI_PROJECT_LIMIT": f"{total}c"})
    found = site.findings(env={"TFCI_ARTIFACT_FINAL_PYPI_PROJECT_LIMIT": f"{total - 1}c"})
    assert "1 B over" in found["index-quota"]


def test_a_late_wheel_after_the_window_or_to_a_closed_project(site):
    site.put_on_index(wheel())
    site.put(STAGING, wheels(pythons=["311", "312"]))

    site.index.pages["demo"] = json_page(wheel(), 13)
    site.upload("--dry-run")
    site.index.pages["demo"] = json_page(wheel(), 15, **{"project-status": {"status": "archived"}})
    assert set(site.findings()) == {"index-window", "index-closed"}


def test_dependencies_that_differ_or_do_not_resolve(site):
    site.put_on_index(wheel("1.0", "311", LINUX, project="helper"))
    extra = ["Provides-Extra: gpu", *requires('cuda; extra == "gpu"')]
    site.put(STAGING, wheels(pythons=["311", "312"], metadata=[*requires("Helper >=1"), *extra]))
    site.put(STAGING, wheel(platform=MACOS, metadata=[*extra, *requires("helper>=1")]))
    site.put(STAGING, wheel(platform="manylinux_2_27_s390x", metadata=requires("helper>=1")))

    found = site.findings()

    assert found["same-dependencies"].count("\n") == 1
    assert "s390x.whl: beside" in found["same-dependencies"]
    assert "lacks `cuda" in found["same-dependencies"]
    unresolved = [line.split(": ")[1] for line in found["requirements"].splitlines()]
    assert unresolved == ["for Python 3.11 on macos-arm64", "for Python 3.12 on linux-x86_64"]
    assert "[gpu]: for Python 3.11 on linux-x86_64" in found["extra-requirements"]
    assert "linux-s390x" in found["requirements-unchecked"]


def test_requirements_resolve_from_staging_and_the_named_indexes_only(site):
    needs = requires('demo_win==2.0.0rc1; sys_platform == "win32"', "numbers")
    site.put(STAGING, wheels("2.0.0rc1", platforms=[LINUX, WINDOWS], metadata=needs))
    site.put(STAGING, wheel("2.0.0rc1", platform=WINDOWS, project="demo_win"))
    with index_server() as public:
        for name, content in wheel("1.0", "3", "any", project="numbers").items():
            (public.folder / name).write_bytes(content)

        assert set(site.findings(env={"UV_INDEX": public.simple_url})) == {"requirements"}
        assert not public.calls
        named = {"TFCI_RELEASE_INSTALL_INDEXES": public.simple_url}
        assert site.upload("--dry-run", "--json", env=named).json["findings"] == []


@pytest.mark.parametrize("place", ["bucket", "index"])
def test_a_late_wheel_must_match_the_published_ones(site, place):
    published = wheel(metadata=["Requires-Python: >=3.9"])
    site.put(VERSIONS + "2.0.0/", published) if place == "bucket" else site.put_on_index(published)
    site.put(STAGING, wheel(python="312", metadata=["Requires-Python: >=3.10"]))

    found = site.findings()

    assert set(found) == {"same-dependencies", "uneven-destinations"}
    assert "adds `Python >=3.10`; lacks `Python >=3.9`" in found["same-dependencies"]


@pytest.mark.parametrize("place", ["bucket", "index"])
def test_a_cell_of_the_previous_release_is_missing(site, place):
    releases = {
        "1.9.0": wheel("1.9.0", platform=WINDOWS),
        "1.10.0": wheels("1.10.0", ["39", "310", "311"], [LINUX, MACOS]),
        "3.0.0": wheel("3.0.0", "314"),
    }
    for version, files in releases.items():
        site.put(f"{VERSIONS}{version}/", files) if place == "bucket" else site.put_on_index(files)
    site.put(STAGING, wheels(pythons=["310", "311"]) | wheel(platform="macosx_14_0_arm64"))

    result = site.upload(code=76)

    assert not site.writes
    rows = [line.split() for line in result.stdout.splitlines()]
    start = rows.index(["demo", "linux-x86_64", "macos-arm64"])
    assert rows[start + 1 : start + 4] == [
        ["3.9", "dropped", "dropped"],
        ["3.10", "staged", "MISSING"],
        ["3.11", "staged", "staged"],
    ]
    assert "warning [dropped-python]" in result.output
    assert "add missing-previous to TFCI_WAIVE" in result.stderr


def test_a_declared_cell_is_missing(site):
    envs = site.checkout / "ci/official/envs"
    envs.mkdir(parents=True)
    (envs / "ci_default").write_text("TFCI_PYTHON_VERSION=\n")
    for minor in (11, 12):
        (envs / f"py3{minor}").write_text(f"TFCI_PYTHON_VERSION=3.{minor}\n")
    (envs / "linux_x86").write_text(f"TFCI_WHL_AUDIT_PLAT={LINUX}\n")
    site.put(STAGING, wheel())

    found = site.findings("--matrix", "py{311,312},linux_x86")

    assert set(found) == {"missing-declared"}
    assert found["missing-declared"].endswith("Python 3.12 on linux-x86_64 (py312,linux_x86)\n")
    site.put(VERSIONS + "2.0.0/", wheel(python="312"))
    declared = {"TFCI_RELEASE_MATRIX": "py{311,312},linux_x86", **NO_INDEX}
    table = site.upload("--dry-run", "--json", env=declared).json["details"]["table"]
    assert [entry["state"] for entry in table] == ["staged", "published"]


def test_an_index_with_no_login_and_one_with_wrong_arguments(site):
    site.put(STAGING, wheel())
    found = site.findings(
        env={
            "TFCI_ARTIFACT_FINAL_PYPI_ARGS": f"--repository-url {site.index.url} -u releaser",
            "TFCI_ARTIFACT_FINAL_GAR_ENABLE": "1",
            "TFCI_ARTIFACT_FINAL_GAR_ARGS": f"{site.index.twine_args} --tokn",
        }
    )
    assert set(found) == {"index-login", "index-settings"}
    assert "--tokn" in found["index-settings"]


def test_destinations_that_cannot_be_read(site):
    site.put(STAGING, wheel())
    site.gcs.fault = lambda call: 403 if call.uri.startswith(VERSIONS) else None
    site.index.fault = lambda call: 404

    found = site.findings()

    assert set(found) == {"unreadable"}
    assert f"May not list {LATEST}" in found["unreadable"]
    assert "neither simple/ nor +simple/" in found["unreadable"]


def test_a_download_with_other_bytes_is_noticed(site):
    site.put(STAGING, wheel() | {"notes.txt": b"notes"})
    site.gcs.fault = lambda call: "corrupt" if call.uri.endswith("notes.txt") else None
    assert "notes.txt arrived with other bytes" in site.findings()["unreadable"]


def test_a_release_larger_than_the_disk_is_not_downloaded(site):
    site.put(STAGING, {"huge": b""})
    site.gcs.storage.get_file_obj("staging", "run/huge")["size"] = str(2**60)
    assert "TMPDIR" in site.upload(code=74).stderr
    assert not [call for call in site.gcs.calls if call.verb == "download"]


def test_a_revoked_key(site):
    site.put(STAGING, wheel())
    key = service_account_key(site.folder / "key.json", "revoked", site.gcs)
    found = site.findings(env={"TFCI_ARTIFACT_FINAL_GCS_SA_PATH": key, **site.with_logins})
    assert set(found) == {"credentials"} and "revoked key" in found["credentials"]


def test_an_identity_that_may_not_delete(site):
    site.put(STAGING, wheel())
    site.gcs.lacking = {"storage.objects.delete"}
    key = service_account_key(site.folder / "key.json", "runner", site.gcs)
    found = site.findings(env={"GOOGLE_APPLICATION_CREDENTIALS": key, **site.with_logins})
    assert found == {
        "bucket-permission": "gs://releases: the identity lacks storage.objects.delete\n"
    }


def test_a_dry_run_that_is_refused_lists_no_write(site):
    site.put(STAGING, wheel(platform="linux_x86_64"))
    result = site.upload("--dry-run", "--json", code=76)
    assert [stage["name"] for stage in result.json["stages"]] == ["gate"]
    assert "index-tag" in by_rule(result.json)
    assert PASSWORD not in result.output
