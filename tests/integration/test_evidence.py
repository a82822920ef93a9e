"""What may be staged, resumed, replaced and cleaned: a file is known by its bytes."""

import json
import os
import shutil
import signal

import pytest

from rig.bazel import commit, edit, git
from rig.command import REPOSITORY, start_tfci, wait_until
from rig.gcs import gcs_server
from rig.pure_wheel import write_pure_wheel

WHEEL = "tensorflow_cpu-1.0-py3-none-any.whl"
STAGING = "gs://bucket/staging/"


@pytest.fixture
def gcs(checkout):
    with gcs_server() as server:
        checkout.variables |= {**server.env, "TFCI_ARTIFACT_STAGING_GCS_URI": STAGING}
        yield server


def staged(gcs):
    return [name for name in gcs.files(STAGING) if name.endswith(".whl")]


def kill_when(checkout, marker, *args, **env):
    run = start_tfci(*args, cwd=checkout.root, env={**checkout.variables, **env})
    child = int(wait_until(lambda: marker.exists() and marker.read_text(), marker.name))
    run.kill()
    run.communicate()
    os.kill(child, signal.SIGKILL)
    marker.unlink()


def test_a_failed_test_stands_until_the_same_test_passes_on_the_same_bytes(checkout, gcs, tmp_path):
    checkout.tfci("wheel", env={"ON_TEST": "exit 3"}, code=3)
    checkout.tfci("verify")
    (checkout.output / WHEEL).touch()
    copy = shutil.copy(checkout.output / WHEEL, tmp_path)
    assert "wheel_test (failed)" in checkout.tfci("stage", code=64).stderr
    checkout.tfci("clean")
    assert "wheel_test (failed)" in checkout.tfci("stage", copy, code=64).stderr
    untested = {"TFCI_WHL_BAZEL_TEST_ENABLE": "0", "TFCI_ARTIFACT_STAGING_GCS_ENABLE": "1"}
    assert "wheel_test (failed)" in checkout.tfci("wheel", env=untested, code=64).stderr
    checkout.tfci("wheel", "--", "--test_filter=easy")
    checkout.tfci("stage", code=64)
    assert staged(gcs) == []

    (output,) = checkout.tfci("stage", copy, "--allow-failed", "--json").json["outputs"]
    assert output["evidence"]["overridden"] == ["tests --config=linux_cpu_wheel_test"]
    checkout.write("WORKSPACE", "# edited")
    (output,) = checkout.tfci("wheel", "--json", env={"CI_JOB_URL": "run/7"}).json["outputs"]
    assert set(output["evidence"]["checks"].values()) == {"passed"}
    origin = output["evidence"]["origin"]
    assert (origin["commit"], origin["modified"], origin["ci_run"]) == (
        checkout.commit,
        ["WORKSPACE"],
        "run/7",
    )
    checkout.tfci("stage")


def test_a_wheel_is_checked_thoroughly_before_a_job_stages_it(checkout, gcs):
    staging = {"TFCI_ARTIFACT_STAGING_GCS_ENABLE": "1"}
    assert "thorough checks" in checkout.tfci("wheel", "--dry-run", env=staging).stdout
    failed = checkout.tfci("wheel", "--json", env={"ON_TEST": "exit 3"}, code=3).json
    assert "thorough" not in failed["outputs"][0]["evidence"]["checks"]
    (output,) = checkout.tfci("wheel", "--resume", "--json", env=staging).json["outputs"]
    assert output["evidence"]["checks"]["thorough"] == "passed"
    assert output["staged_at"]


def test_turning_a_failed_check_off_does_not_pass_it(checkout, gcs):
    checkout.tfci("build")
    checkout.tfci("verify", env={"TFCI_WHL_SIZE_LIMIT": "10c"}, code=72)
    checkout.tfci("verify", env={"TFCI_WHL_SIZE_LIMIT_ENABLE": "0"})
    assert "size (failed)" in checkout.tfci("stage", code=64).stderr


def test_bare_staging_takes_only_what_a_run_made_at_this_commit(checkout, gcs):
    checkout.tfci("wheel")
    stray = write_pure_wheel(checkout.output, "stray", "1.0")
    assert "has seen stray" in checkout.tfci("stage", code=64).stderr
    assert "staged as unproven" in checkout.tfci("stage", stray).stdout
    stray.unlink()
    commit(checkout.root, "Move on")
    assert f"is from commit {checkout.commit[:12]}" in checkout.tfci("stage", code=64).stderr
    assert staged(gcs) == [stray.name]


def test_the_users_files_in_the_output_folder_are_kept(checkout):
    mine = ["index.html", "junit.xml", "run.json", "script.log"]
    for name in mine:
        checkout.write(f"build_output/{name}", "mine")
    for _ in range(2):
        checkout.tfci("build", env={"TFCI_INDEX_HTML_ENABLE": "1"})
        shutil.rmtree(checkout.root / ".tfci")
    assert "tfci-index.html" in checkout.tfci("build", env={"TFCI_INDEX_HTML_ENABLE": "1"}).stdout
    checkout.tfci("clean")
    left = {
        str(p.relative_to(checkout.output)): p.read_text()
        for p in checkout.output.rglob("*.*")
        if p.suffix != ".whl"
    }
    assert left == dict.fromkeys([*mine[:2], "kept/run.json", "kept/script.log"], "mine")


def test_a_killed_run_is_never_green(checkout, tmp_path):
    checkout.tfci("build", env={"TFCI_INDEX_HTML_ENABLE": "1"})
    kill_when(
        checkout, tmp_path / "pid", "build", ON_BUILD=f"echo $$ >{tmp_path}/pid; exec sleep 60"
    )
    assert json.loads((checkout.output / "run.json").read_text())["status"] == "running"
    assert 'errors="1"' in (checkout.output / "junit.xml").read_text()
    assert not (checkout.output / "index.html").exists()


def test_a_job_that_cannot_start_is_not_green_either(checkout):
    checkout.tfci("build")
    checkout.write("ci/official/envs/future", "TFCI_PYTHON_VERSION=3.99\n")
    checkout.tfci("wheel", "-e", "future,linux_x86,no_docker", code=67)
    assert 'errors="1"' in (checkout.output / "junit.xml").read_text()


def test_resume_works_after_a_kill_during_verification(checkout, tmp_path):
    code = f"import os, time\nif 'HANG' in os.environ: print(os.getpid(), file=open('{tmp_path}/pid', 'w'), flush=True); time.sleep(60)"
    checkout.variables["TFCI_WHL_IMPORT_TEST_CODE"] = code
    kill_when(checkout, tmp_path / "pid", "wheel", HANG="1")
    checkout.tfci("wheel", "--resume")
    assert [call[0] for call in checkout.bazel_calls()] == ["build", "test"]


def test_resume_builds_again_for_another_compiler(checkout):
    checkout.tfci("wheel", env={"ON_TEST": "exit 3", "CC": "gcc"}, code=3)
    assert "CC changed" in checkout.tfci("wheel", "--resume", env={"CC": "clang"}).stdout
    assert [call[0] for call in checkout.bazel_calls()] == ["build", "test", "build", "test"]


def test_resume_never_grafts_another_builds_library(demo):
    demo.tfci("wheel", env={"TFCI_WHL_SIZE_LIMIT": "10c"}, code=72)
    assert demo.tfci(
        "wheel", "--resume", "--json", env={"TFCI_WHL_SIZE_LIMIT": "11c"}, code=72
    ).json["stages"][0]["resumed"]
    edit(demo.root / "native/greeting.c", "Hello", "Goodbye")
    demo.bazel("build", "//:greeting")
    git(demo.root, "checkout", "native")
    shown = demo.tfci("wheel", "--resume").stdout
    assert ("starts again from its build" in shown, "Goodbye" in shown) == (True, False)


def test_what_the_first_release_stored_still_works(checkout, gcs):
    """The data is what it left after `wheel` failed its tests and `verify` then passed."""
    wheel = write_pure_wheel(checkout.output, "tensorflow_cpu", "1.0")
    stored = REPOSITORY / "tests/data/state-format-1"
    for file in stored.rglob("*.json"):
        text = (
            file.read_text()
            .replace("<checkout>", str(checkout.root))
            .replace("<commit>", checkout.commit)
        )
        checkout.write(f".tfci/{file.relative_to(stored)}", text)
    moment = json.loads((checkout.root / ".tfci/ledger.json").read_text())["files"][str(wheel)][
        "stamp"
    ][1]
    os.utime(wheel, ns=(moment, moment))
    checkout.write(".tfci/edits/originals/WORKSPACE", "")
    checkout.write("WORKSPACE", "nightly")

    assert checkout.tfci("clean", "--dry-run", "--json").json["removed"] == [str(wheel)]
    assert "job (failed)" in checkout.tfci("stage", code=64).stderr
    assert (checkout.root / "WORKSPACE").read_text() == ""
    assert checkout.plan("repro", ".tfci/last/wheel.json")["job"] == "wheel"
    assert "older tfci" in checkout.tfci("wheel", "--resume").stdout
    checkout.tfci("stage")
    checkout.write(".tfci/format", "99")
    assert "newer tfci" in checkout.tfci("stage", code=67).stderr


def test_the_first_releases_project_file_gives_the_same_plan(tfci, tmp_path):
    shutil.copy(REPOSITORY / "tests/data/tfci-0.1.0.env", tmp_path / "tfci.env")
    plan = tfci("wheel", "-e", "py311,linux_x86", "--dry-run", "--json").json
    assert [stage["name"] for stage in plan["stages"]] == ["build", "verify", "test"]
    assert (
        "repair to manylinux_2_28_x86_64, inspect, size at most 100k"
        in plan["stages"][1]["steps"][0]["summary"]
    )
    assert plan["stages"][2]["steps"][0]["argv"][-1] == "//:wheel_test"
