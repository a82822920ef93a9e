"""The wheel job on a checkout like TensorFlow's, with a stand-in for its hours-long build."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from rig.bazel import commit, git
from rig.command import TFCI, environment, start_tfci, wait_until
from rig.gcs import gcs_server
from rig.pure_wheel import write_pure_wheel
from rig.release import without_receipts

WHEEL = "tensorflow_cpu-1.0-py3-none-any.whl"
NIGHTLY = "here,linux_x86,no_docker,nightly,numpy1"
HANG = "echo $$ > ../hanging; exec sleep 60"


def top_wheels(checkout):
    return sorted(path.name for path in checkout.output.glob("*.whl"))


def alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def start_hanging(checkout, *args, hook="ON_BUILD"):
    run = start_tfci(*args, cwd=checkout.root, env={**checkout.variables, hook: HANG})
    marker = checkout.root.parent / "hanging"
    return run, int(wait_until(lambda: marker.exists() and marker.read_text(), "the build"))


def test_only_this_builds_wheels_are_collected_and_all_are_verified(checkout):
    write_pure_wheel(checkout.root / "bazel-bin/pip", "stale", "0.1")
    write_pure_wheel(checkout.output, "earlier", "0.2")
    checkout.save_as_windows_would()
    names = {"TFCI_BUILD_PIP_PACKAGE_ADDITIONAL_WHEEL_NAMES": "other", "ON_BUILD": "echo compiling"}
    result = checkout.tfci("wheel", "--json", env=names)
    both = ["other-1.0-py3-none-any.whl", WHEEL]
    assert top_wheels(checkout) == both
    assert sorted(path.name for path in (checkout.output / "unrepaired").iterdir()) == both
    assert (checkout.output / "extra_wheels/earlier-0.2-py3-none-any.whl").exists()
    assert [path.name for path in (checkout.root / "dist").iterdir()] == [WHEEL]
    assert result.json == json.loads((checkout.output / "run.json").read_text())
    assert "compiling" in result.stderr
    assert "compiling" in (checkout.output / "script.log").read_text()

    checkout.tfci("wheel", env={"WHEEL_VERSION": "2.0"})
    assert [path.name for path in (checkout.root / "dist").iterdir()] == [
        WHEEL.replace("1.0", "2.0")
    ]
    assert "made no wheel" in checkout.tfci("wheel", env={"NO_WHEEL": "1"}, code=69).stderr


def test_build_then_verify_then_stage(checkout):
    with gcs_server() as gcs:
        staging = {**gcs.env, "TFCI_ARTIFACT_STAGING_GCS_URI": "gs://bucket/staging"}
        checkout.tfci("build")
        assert "did not pass all its tests" in checkout.tfci("stage", env=staging, code=64).stderr
        checkout.tfci("verify", env={"TFCI_WHL_SIZE_LIMIT": "10c"}, code=72)
        assert top_wheels(checkout) == [WHEEL]
        checkout.tfci("verify")
        assert "staged at gs://bucket/staging/" in checkout.tfci("stage", env=staging).stdout
        assert list(without_receipts(gcs.files("gs://bucket/staging/"))) == [WHEEL]


def test_a_wheel_is_staged_only_after_its_tests_and_resume_spares_the_build(checkout):
    with gcs_server() as gcs:
        env = {**gcs.env, "TFCI": "here,linux_x86,no_docker,versions_upload"}
        checkout.tfci("wheel", env={**env, "ON_TEST": "exit 3"}, code=3)
        assert gcs.files("gs://staging/") == {}
        record = checkout.tfci("wheel", "--resume", "--json", env=env).json
        assert [stage["resumed"] for stage in record["stages"]] == [True, True, False, False]
        assert list(without_receipts(gcs.files("gs://staging/"))) == [f"{checkout.commit}/{WHEEL}"]
    assert [call[0] for call in checkout.bazel_calls()] == ["build", "test", "test"]
    assert "no failed `tfci wheel`" in checkout.tfci("wheel", "--resume", env=env, code=64).stderr


def test_resume_takes_a_new_size_limit_and_refuses_other_changes(checkout):
    checkout.tfci("wheel", env={"TFCI_WHL_SIZE_LIMIT": "10c"}, code=72)

    def refusal(**env):
        return checkout.tfci("wheel", "--resume", env=env, code=64).stderr

    assert "TFCI_BAZEL_COMMON_ARGS" in refusal(TFCI_BAZEL_COMMON_ARGS="--other")
    source = checkout.write("new.cc", "")
    assert "sources have changed" in refusal()
    source.unlink()
    built = (checkout.output / WHEEL).read_bytes()
    (checkout.output / WHEEL).write_bytes(built + b"x")
    assert WHEEL in refusal()
    (checkout.output / WHEEL).write_bytes(built)
    checkout.tfci("wheel", "--resume")
    assert [call[0] for call in checkout.bazel_calls()] == ["build", "test"]


@pytest.fixture
def nightly(checkout):
    """A job that edits a clean file, a file with uncommitted edits and a lock, and adds a lock."""
    edit = (
        "for name in ('.bazelrc', 'deep/clean.h', 'deep/dirty.h'): open(name, 'a').write('dev')\n"
    )
    checkout.write("tensorflow/tools/ci_build/update_version.py", edit)
    for name in (".bazelrc", "deep/clean.h", "deep/dirty.h", "lock.txt"):
        checkout.write(name, "committed\r\n")
    for name in ("lock.txt", "new_lock.txt"):
        checkout.write(f"numpy1/{name}", "numpy 1")
    commit(checkout.root, "Add the nightly files")
    checkout.write("deep/dirty.h", "mine\r\n")
    checkout.variables["TFCI"] = NIGHTLY
    return checkout


def assert_restored(checkout):
    assert git(checkout.root, "status", "--porcelain") == "M deep/dirty.h"
    assert (checkout.root / "deep/dirty.h").read_bytes() == b"mine\r\n"


@pytest.mark.parametrize("code", [0, 1])
def test_edits_are_seen_by_the_build_and_then_undone(nightly, code):
    hook = f"cat deep/dirty.h lock.txt new_lock.txt; echo; exit {code}"
    assert "devnumpy 1numpy 1" in nightly.tfci("build", env={"ON_BUILD": hook}, code=code).stdout
    assert_restored(nightly)


def test_after_a_kill_the_next_run_undoes_the_edits_but_not_the_users(nightly):
    run, build = start_hanging(nightly, "build")
    run.kill()
    run.communicate()
    os.kill(build, signal.SIGKILL)
    nightly.write(".bazelrc", "changed since")
    result = nightly.tfci("build", "-e", "here,linux_x86,no_docker")
    assert ".bazelrc has changed since" in result.output
    assert (nightly.root / ".bazelrc").read_text() == "changed since"
    git(nightly.root, "checkout", ".bazelrc")
    assert_restored(nightly)


def test_a_kill_during_the_edit_itself_is_undone_too(nightly):
    script = "import os; open('.bazelrc', 'w').write('half'); os.kill(os.getppid(), 9)\n"
    nightly.write("tensorflow/tools/ci_build/update_version.py", script)
    git(nightly.root, "commit", "-qm", "Break it", "tensorflow")
    nightly.tfci("build", code=-9)
    time.sleep(0.3)
    nightly.write("lock.txt", "changed since")
    nightly.tfci("build", "-e", "here,linux_x86,no_docker")
    assert (nightly.root / ".bazelrc").read_bytes() == b"committed\r\n"
    assert (nightly.root / "lock.txt").read_text() == "changed since"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_build_and_a_second_run_is_refused_until_then(nightly, number):
    run, build = start_hanging(nightly, "build")
    assert str(run.pid) in nightly.tfci("wheel", code=68).stderr
    run.send_signal(number)
    run.communicate(timeout=20)
    assert run.returncode == 128 + number
    assert not alive(build)
    assert json.loads((nightly.output / "run.json").read_text())["status"] == "interrupted"
    assert_restored(nightly)


def test_a_time_out_stops_a_step_that_ignores_signals(checkout):
    stubborn = {"ON_BUILD": f"trap '' INT TERM; {HANG}"}
    assert "time limit" in checkout.tfci("build", "--timeout", "3", env=stubborn, code=124).stderr
    assert not alive(int((checkout.root.parent / "hanging").read_text()))


@pytest.mark.parametrize(
    ("hook", "code", "tries", "blame"),
    [
        ("exit 1", 1, 1, "code"),
        ("exit 2", 2, 1, "setup"),
        ("exit 36", 36, 1, "infrastructure"),
        ("echo 'clang: error: unable to execute command: Killed'; exit 1", 1, 1, "infrastructure"),
        ("echo 'cannot write a.o: No space left on device'; exit 1", 1, 1, "infrastructure"),
        ("echo '  7 | fail(\"No space left on device\")'; exit 1", 1, 1, "code"),
        ("exit 37", 37, 2, "infrastructure"),
        ("exit 34", 34, 3, "infrastructure"),
        (
            "echo 'ERROR: java.io.IOException: Error downloading [x]'; exit 1",
            1,
            3,
            "infrastructure",
        ),
    ],
)
def test_only_the_infrastructure_is_retried(checkout, hook, code, tries, blame):
    record = checkout.tfci("build", "--json", env={"ON_BUILD": hook}, code=code).json
    assert (len(checkout.bazel_calls()), record["failure"]["blame"]) == (tries, blame)


def test_secrets_reach_no_output_and_no_process_list(checkout):
    env = {
        "TFCI_BAZEL_COMMON_ARGS": "--remote_header x-key=first-secret --remote_cache=http://u:second-secret@h",
        "SOME_TOKEN": "third-secret",
        "ON_BUILD": "cat ${1#*=}; printf third-; sleep 0.1; echo secret; exit 1",
    }
    result = checkout.tfci("build", env=env, code=1)
    assert "--remote_header=x-key=***" in result.stdout
    written = "".join(path.read_text() for path in checkout.output.iterdir())
    assert "-secret" not in result.output + written + str(checkout.bazel_calls())
    assert not (checkout.root / ".tfci/scratch").exists()


def test_a_closed_pipe_does_not_cost_the_build(checkout):
    variables = environment({**checkout.variables, "ON_BUILD": "seq 100000"})
    pipeline = f"set -o pipefail; {TFCI} build | head -1"
    done = subprocess.run(
        ["bash", "-c", pipeline], cwd=checkout.root, env=variables, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert "100000" in (checkout.output / "script.log").read_text()


def test_a_full_disk_is_named(checkout):
    checkout.output.mkdir()
    (checkout.output / "script.log").symlink_to("/dev/full")
    message = checkout.tfci("build", code=74).stderr
    assert "No space left" in message and "TMPDIR" in message


def test_a_missing_python_stops_the_job_before_the_build(checkout):
    checkout.write("ci/official/envs/future", "TFCI_PYTHON_VERSION=3.99\n")
    assert (
        "Python 3.99" in checkout.tfci("wheel", "-e", "future,linux_x86,no_docker", code=67).stderr
    )
    assert checkout.bazel_calls() == []


def test_clean_removes_only_what_tfci_left(checkout):
    cached = {
        "TFCI": "here,linux_x86,no_docker,disk_cache",
        "ON_BUILD": "mkdir -p build_output/cache/ac",
    }
    checkout.tfci("wheel", env=cached)
    checkout.write("build_output/notes.txt", "mine")
    checkout.write(f"build_output/unrepaired/{WHEEL}", "changed by me")
    planned = checkout.tfci("clean", "--dry-run", "--json").json["removed"]
    assert str(checkout.output / WHEEL) in planned
    assert checkout.tfci("clean", "--json").json["removed"] == planned
    assert sorted(path.name for path in checkout.output.iterdir()) == [
        "cache",
        "notes.txt",
        "unrepaired",
    ]
    assert not (checkout.root / "dist").exists()
    assert checkout.tfci("clean", "--caches").stdout == f"Removed {checkout.output / 'cache'}\n"


def test_clean_in_a_copy_leaves_the_original_and_survives_a_damaged_list(checkout, tmp_path):
    checkout.tfci("build")
    subprocess.run(["cp", "-a", checkout.root, tmp_path / "copy"], check=True)
    checkout.tfci("clean", cwd=tmp_path / "copy")
    checkout.write(".tfci/outputs.json", "")
    assert checkout.tfci("clean").stdout == "Nothing to remove.\n"
    assert top_wheels(checkout) == [WHEEL]


def test_a_wheel_of_the_users_is_never_overwritten(checkout):
    checkout.write(f"build_output/{WHEEL}", "mine")
    for _ in range(3):
        checkout.tfci("build")
    assert (checkout.output / "extra_wheels" / WHEEL).read_text() == "mine"
    assert len(list((checkout.output / "extra_wheels").rglob("*.whl"))) == 2


def test_resume_outlasts_another_job_and_notices_an_ignored_rc_file(checkout):
    checkout.write(".git/info/exclude", ".bazelrc.user\n")
    checkout.tfci("wheel", env={"ON_TEST": "exit 3", "DB_PASSWORD": "build"}, code=3)
    checkout.tfci("any", "//a")
    local = checkout.write(".bazelrc.user", "build -c dbg\n")
    assert "sources have changed" in checkout.tfci("wheel", "--resume", code=64).stderr
    local.unlink()
    assert checkout.tfci("wheel", "--resume", "--json").json["stages"][0]["resumed"]


def test_a_missing_program_is_not_blamed_on_the_code(checkout):
    checkout.script("pycpp.sh", "tfrun no-such-program")
    assert checkout.tfci("pycpp", "--json", code=69).json["failure"]["blame"] == "setup"
