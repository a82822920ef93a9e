"""Publishing through the command, to the emulator and a real index."""

import hashlib
import json
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rig.command import environment
from rig.index import PASSWORD, USER, identity_token, index_server, write_certificate
from rig.release import (
    COMMIT,
    LATEST,
    LINUX,
    MACOS,
    MANIFEST,
    NO_INDEX,
    OTHER_COMMIT,
    STAGING,
    SUMS,
    VERSIONS,
    WINDOWS,
    c_archive,
    release_site,
    requires,
    saved,
    sdist,
    service_account_key,
    wheel,
    wheels,
)

FOLDER = VERSIONS + "2.0.0/"


def steps_of(plan):
    return {
        stage["name"]: [(step["kind"], step.get("destination")) for step in stage["steps"]]
        for stage in plan["stages"]
    }


def test_a_release_is_staged_published_and_installed(site, tmp_path):
    ours = f"{sys.version_info.major}{sys.version_info.minor}"
    built = wheels("2.0.0rc1", ["310", ours], [LINUX, MACOS]) | sdist("2.0.0rc1")
    files = built | {"notes.txt": b"new"}
    older = wheel("1.0.0", "310") | {"notes.txt": b"old"}
    site.put(VERSIONS + "1.0.0/", older)
    site.put(LATEST, older)
    site.gcs.customer_key = True
    site.tfci("stage", *saved(tmp_path, files))

    result = site.upload()

    assert site.published(VERSIONS + "2.0.0-rc1/") == site.published(LATEST) == files
    saved(tmp_path / "latest", site.gcs.files(LATEST))
    checked = subprocess.check_output(["sha256sum", "-c", SUMS], cwd=tmp_path / "latest", text=True)
    assert checked.splitlines() == [f"{name}: OK" for name in sorted(files)]
    assert site.index.writes[-1].name == "demo-2.0.0rc1.tar.gz"
    assert (
        f"Published 2.0.0rc1.\n  {VERSIONS}2.0.0-rc1/: of 6 files, 6 sent, 0 already there\n"
        f"  {site.index.simple_url}: of 5 files, 5 sent, 0 already there\n  latest: moved\n"
    ) in result.stdout
    assert site.gcs.files(VERSIONS + "1.0.0/") == older
    assert site.index.files() == built
    assert all("ifGenerationMatch" in call.query for call in site.gcs.writes)
    assert sorted(c.uri for c in site.gcs.calls if c.verb == "download") == [
        f"{VERSIONS}1.0.0/{min(older)}",
        *(STAGING + name for name in site.gcs.files(STAGING)),
    ]
    assert all(f"uploaded {name}" in result.output for name in built)
    assert not list((site.folder / "tmp").iterdir())
    pip = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--only-binary=:all:"]
    subprocess.run(
        [*pip, "-i", site.index.simple_url, "--platform", LINUX, "-t", "site", "demo==2.0.0rc1"],
        env=environment({"PIP_NO_INDEX": None, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}),
        cwd=tmp_path,
        check=True,
    )
    assert f"cp{ours}-cp{ours}-{LINUX}" in (tmp_path / "site/demo/__init__.py").read_text()


def test_the_plan_the_manifest_and_a_second_run(site):
    [(name, content)] = wheel().items()
    [old] = wheel("1.0.0")
    site.stage(files := {name: content, "docs/notes.txt": b"new"})
    site.put(LATEST, wheel("1.0.0") | {"docs/notes.txt": b"old"})

    dry = site.upload("--dry-run", "--json").json

    assert not site.writes and not list(site.checkout.iterdir())
    plan = steps_of(dry)
    assert plan == {
        "gate": [("check", None)],
        "version": [("write", FOLDER + MANIFEST), *(("copy", FOLDER + n) for n in files)],
        "index": [("upload", f"{site.index.url}/")],
        "read-back": [("read-back", FOLDER), ("read-back", site.index.simple_url)],
        "checksums": [("write", FOLDER + SUMS)],
        "latest": [("copy", LATEST + n) for n in (SUMS, *files, MANIFEST)],
        "prune": [("delete", LATEST + old)],
    }
    assert dry["details"]["conclusion"][-1] == "  latest: would move"
    record = site.upload("--json").json
    assert [stage["name"] for stage in record["stages"]] == list(plan)
    planned = plan["version"] + plan["checksums"] + plan["latest"] + plan["prune"]
    assert sorted(call.uri for call in site.gcs.writes) == sorted(uri for _, uri in planned)
    assert record["details"]["verdict"] == dry["details"]["verdict"] | {"outcome": "published"}

    path = site.checkout / "build_output" / MANIFEST
    manifest = json.loads(written := path.read_text())
    assert [bool(file.pop("summary")) for file in manifest["files"]] == [True, False]
    assert manifest == record["details"]["manifest"]
    assert (manifest["format"], manifest["version"], manifest["commit"]) == (2, "2.0.0", COMMIT)
    entry = manifest["files"][0]
    assert (entry["size"], entry["sha256"]) == (len(content), hashlib.sha256(content).hexdigest())
    assert entry["destinations"] == [FOLDER + name, LATEST + name, f"{site.index.simple_url}demo/"]
    public = site.gcs.files(FOLDER)[MANIFEST].decode()
    assert entry["sha256"] in public and STAGING not in public and site.index.url not in public

    writes = site.writes
    assert "latest: already there" in site.upload().stdout
    assert site.writes == writes
    assert path.read_text() == written


def test_late_wheels_join_their_version_and_its_manifest(site):
    first, second, third = (wheel(python=python) for python in ("310", "311", "312"))
    site.put(VERSIONS + "1.0.0/", wheels("1.0.0", ["310", "311", "312"]) | {"notes.txt": b"old"})
    site.put(FOLDER, first | c_archive())
    site.stage(second, ci_run="https://ci.invalid/7")
    site.upload(
        "--waive=missing-previous:linux-x86_64", "--waive=missing-file:notes.txt", env=NO_INDEX
    )
    recorded = json.loads(site.gcs.files(FOLDER)[MANIFEST])
    recorded["files"][1]["summary"] = {"modules": ["demo"]}
    site.put(FOLDER, {MANIFEST: json.dumps(recorded).encode()})
    site.gcs.remove(STAGING + min(second))

    site.stage(third | {"notes.txt": b"newer"}, commit=OTHER_COMMIT)
    assert site.findings(env=NO_INDEX)["one-commit"].count("and the version from a1a1") == 2
    assert not (site.checkout / "build_output" / MANIFEST).exists()
    site.stage(third | {"notes.txt": b"newer"}, checks={"wheel_test": "passed"})
    site.upload(env=NO_INDEX)

    files = first | second | third | c_archive() | {"notes.txt": b"newer"}
    assert site.published(FOLDER) == site.published(LATEST) == files
    assert site.gcs.files(FOLDER)[SUMS].decode().splitlines() == [
        f"{hashlib.sha256(files[name]).hexdigest()}  {name}" for name in sorted(files)
    ]
    assert json.loads(site.gcs.files(FOLDER)[MANIFEST])["files"][1] == recorded["files"][1]
    shown = [" ".join(line.split()) for line in site.tfci("release", "show").stdout.splitlines()]
    assert shown[:2] == [f"2.0.0: published, in {FOLDER}", f"Built from {COMMIT}"]
    assert [line.partition(" KiB ")[2] for line in shown[4:7]] == [
        "unproven - -",
        f"{COMMIT[:12]} passed: job https://ci.invalid/7",
        f"{COMMIT[:12]} passed: wheel_test -",
    ]
    assert shown[-7:] == [
        "Waived at the gate",
        "missing-file:notes.txt",
        "missing-previous:demo: linux-x86_64",
        "",
        "Since 1.0.0",
        f"added {min(c_archive())}",
        "notes.txt grew by 2 B",
    ]


def test_last_nights_published_wheels_do_not_block_tonights(site):
    last_night, tonight = wheel("2.0.0.dev20240104"), wheel("2.0.0.dev20240105")
    site.put(VERSIONS + "2.0.0-dev20240104/", last_night)
    site.stage(last_night | tonight)

    assert "warning [superseded-version]" in site.upload(env=NO_INDEX).stdout

    assert site.published(VERSIONS + "2.0.0-dev20240105/") == site.published(LATEST) == tonight


def test_an_older_version_leaves_latest_alone(site):
    newer = wheel("2.1.0.dev20240105") | {"notes.txt": b"newer"}
    site.put(LATEST, newer)
    site.stage(wheel() | {"notes.txt": b"patch"})

    assert "latest: holds a newer one" in site.upload(env=NO_INDEX).output

    assert site.published(FOLDER) == wheel() | {"notes.txt": b"patch"}
    assert site.gcs.files(LATEST) == newer


def test_overwrite_replaces_a_file_in_the_bucket(site):
    for folder in (FOLDER, LATEST):
        site.put(folder, wheel() | {"notes.txt": b"wrong"})
    site.stage(wheel() | {"notes.txt": b"right"})

    site.upload("--overwrite", env=NO_INDEX)

    assert not [call for call in site.gcs.writes if call.uri.endswith(".whl")]
    assert site.gcs.files(LATEST)["notes.txt"] == b"right"


def test_a_key_that_may_not_read_staging_uploads_what_the_runner_downloaded(site):
    files = wheel() | wheel(python="312", data=random.Random(1).randbytes(9 * 2**20))
    site.stage(files)

    def keep_apart(call):
        in_staging = (call.source or call.uri).startswith(STAGING)
        allowed = "token-of-runner" if in_staging else "token-of-publisher"
        return 403 if call.verb != "other" and call.identity != allowed else None

    site.gcs.fault = keep_apart
    service_account_key(site.checkout / "key.json", "publisher", site.gcs)
    runner = service_account_key(site.folder / "runner.json", "runner", site.gcs)
    keys = {"TFCI_ARTIFACT_FINAL_GCS_SA_PATH": "key.json", "GOOGLE_APPLICATION_CREDENTIALS": runner}

    result = site.upload(env=NO_INDEX | site.with_logins | keys)

    assert site.published(FOLDER) == site.published(LATEST) == files
    verbs = [call.verb for call in site.gcs.writes if call.uri.endswith(".whl")]
    assert verbs == ["upload", "upload", "copy", "copy"]
    assert "token-of-" not in result.output


def test_installers_follow_their_wheels_to_a_private_index_and_no_secret_shows(tmp_path):
    files = wheel(platform=WINDOWS, metadata=requires("demo-win==2.0.0", "numbers"))
    files |= wheel(platform=WINDOWS, project="demo_win")
    command_lines = []

    def note_processes(call):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):  # The process has ended.
                line = path.read_text(errors="replace").replace("\0", " ")
                command_lines.extend([line] if str(tmp_path) in line else [])

    with release_site(tmp_path, private=True) as site, index_server() as second:
        site.stage(files)
        site.put_on_index(wheel("1.0", "3", "any", project="numbers"))
        site.index.fault = second.fault = note_processes
        (site.checkout / "pypirc").write_text(
            f"[distutils]\nindex-servers = ours\n[ours]\nrepository = {site.index.url}\n"
            f"username = {USER}\npassword = {PASSWORD}\n",
            newline="\r\n",
        )
        with_login = second.url.replace("//", f"//{USER}:{PASSWORD}@")
        result = site.upload(
            env={
                "TFCI_ARTIFACT_FINAL_PYPI_ARGS": "--config-file=pypirc -r ours --skip-existing",
                "TFCI_ARTIFACT_FINAL_GAR_ARGS": f"--repository-url {with_login}",
            }
        )

        for index in (site.index, second):
            assert [call.name for call in index.writes] == list(reversed(files))
    stored = [path.read_text() for path in Path(site.checkout, "build_output").rglob("*.*")]
    assert all(any(tool in line for line in command_lines) for tool in ("twine", "pip compile"))
    assert stored
    assert not [text for text in [result.output, *command_lines, *stored] if PASSWORD in text]


def test_a_refusal_by_the_index_leaves_latest_alone_and_says_what_is_public(site):
    site.stage(wheels(pythons=["311", "312"]))
    site.put(LATEST, wheel("1.0.0"))
    site.index.fault = lambda call: 400 if "cp312" in call.name else None

    result = site.upload(code=77)

    assert "HTTP 400 Bad Request an injected fault" in result.stderr
    assert (
        f"is public:\n  {FOLDER}: of 2 files, 2 sent, 0 already there\n"
        f"  {site.index.simple_url}: of 2 files, 1 sent, 0 already there\n  latest: not moved\n"
    ) in result.stdout
    assert site.gcs.files(LATEST) == wheel("1.0.0") and SUMS not in site.gcs.files(FOLDER)
    assert not (site.checkout / "build_output" / MANIFEST).exists()


def test_trusted_publishing_on_gitlab_and_a_registry_behind_a_client_certificate(site):
    files = wheel() | sdist()  # They go in two runs of twine.
    site.stage(files)
    site.put(
        STAGING,
        {f"{name}.publish.attestation": json.dumps({"for": name}).encode() for name in files},
    )
    statuses = iter([503])
    site.index.fault = lambda call: next(statuses, None) if call.verb == "mint" else None
    pypi = site.index.url.replace("127.0.0.1", "localhost") + "/legacy"
    pem = write_certificate(site.folder / "client.pem")
    with index_server(certificate=pem) as registry:
        registry.has_root_page = False
        env = {
            "TFCI_ARTIFACT_FINAL_PYPI_ARGS": f"--repository-url {pypi} --attestations",
            "TFCI_ARTIFACT_FINAL_GAR_ARGS": f"{registry.twine_args} --cert {pem} --client-cert {pem}",
            "GITLAB_CI": "true",
            "TESTPYPI_ID_TOKEN": identity_token("testpypi"),
            "REQUESTS_CA_BUNDLE": None,
            "CURL_CA_BUNDLE": None,
        }

        result = site.with_stand_ins("upload", pypi=f"{pypi}/", registry_host="127.0.0.1", env=env)

        assert result.code == 0, result.output
        assert site.index.files() == registry.files() == files
    assert [call.attestations for call in site.index.writes] == [[{"for": name}] for name in files]
    assert len(site.index.spent_identities) == 1 and "upload-token" not in result.output
