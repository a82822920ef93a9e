"""Scripts that are not plain run in real bash, and a fork's changes are never dropped."""

import json
import signal

import pytest

import bash_fuzz
from rig.bazel import commit, edit, git
from rig.checkout import WHEEL as WHEEL_SCRIPT
from rig.checkout import bazel_commands, steps_of
from rig.command import start_tfci, wait_until
from rig.gcs import gcs_server
from rig.live import add_live_wheel_script

WHEEL = "tensorflow_cpu-1.0-py3-none-any.whl"
NOT_PLAIN = "commit=$(git rev-parse HEAD)\n"
SETUP = "ci/official/utilities/setup.sh"
VERIFY = "ci/official/utilities/rename_and_verify_wheels.sh"


@pytest.fixture
def live(checkout):
    checkout.script("wheel.sh", f"    {NOT_PLAIN}{WHEEL_SCRIPT}")
    commit(checkout.root, "Fork it")
    return checkout


def append(checkout, name, text):
    with (checkout.root / name).open("a") as script:
        script.write(text)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_script_runs_as_in_bash(seed, tmp_path):
    assert bash_fuzz.difference(bash_fuzz.script_of(seed), tmp_path)[0] == ""


def test_every_construct_that_is_plain_stays_so(tmp_path):
    body = (
        "\n".join(bash_fuzz.PLAIN[-2:] + bash_fuzz.PLAIN[:-2])
        .replace("$S", "$C")
        .replace("$C", "act x")
    )
    assert bash_fuzz.difference(body + "\n", tmp_path) == ("", False)


def test_a_live_wheel_job_is_observed_verified_staged_and_put_back(live):
    live.write("numpy1/lock.txt", "numpy 1")
    live.write("lock.txt", "mine")
    edit(
        live.root / "ci/official/wheel.sh",
        NOT_PLAIN,
        f"{NOT_PLAIN}echo '# job' >>WORKSPACE; cp numpy1/* .\n",
    )
    live.save_as_windows_would()
    with gcs_server() as gcs:
        env = {**gcs.env, "TFCI": "here,linux_x86,no_docker,versions_upload"}
        env |= {"TFCI_BUILD_PIP_PACKAGE_ADDITIONAL_WHEEL_NAMES": "other", "A_TOKEN": "hush-hush"}
        env["ON_BUILD"] = (
            "cat WORKSPACE lock.txt; echo $A_TOKEN; [[ -e ../tried ]] || { touch ../tried; exit 34; }"
        )
        result = live.tfci("wheel", "--json", env=env)
        assert len([name for name in gcs.files("gs://staging/") if name.endswith(".whl")]) == 2
        assert set(last_receipt(gcs)["checks"].values()) == {"passed"}
    assert "runs live, as ci/official/wheel.sh:2 has the output or status of `git`" in result.stderr
    assert "# job\nnumpy 1***" in (live.output / "script.log").read_text()
    assert [call["attempts"] for call in result.json["invocations"]] == [2, 1, 1]
    assert {
        r for output in result.json["outputs"] for r in output["evidence"]["checks"].values()
    } == {"passed"}
    assert [(live.root / name).read_text() for name in ("WORKSPACE", "lock.txt")] == ["", "mine"]


def last_receipt(gcs):
    return json.loads(gcs.files("gs://staging/").popitem()[1])["evidence"]


def test_a_test_that_fails_after_staging_reaches_the_receipt(live):
    with gcs_server() as gcs:
        env = {**gcs.env, "TFCI": "here,linux_x86,no_docker,versions_upload", "ON_TEST": "exit 3"}
        live.tfci("wheel", env=env, code=3)
        assert "failed" in last_receipt(gcs)["checks"].values()


def test_a_live_failure_is_explained_and_never_staged_or_resumed(live):
    with gcs_server() as gcs:
        env = {**gcs.env, "TFCI": "here,linux_x86,no_docker,versions_upload"}
        assert (
            "over its limit"
            in live.tfci("wheel", env={**env, "TFCI_WHL_SIZE_LIMIT": "9c"}, code=72).stderr
        )
        assert "runs live" in live.tfci("wheel", "--resume", env=env, code=64).stderr
        shown = live.tfci(
            "any", "--script", "wheel", env={**env, "ON_TEST": "exit 3"}, code=3
        ).output
        assert "tests failed" in shown
        live.tfci("wheel", env=env, code=64)
        assert gcs.files("gs://staging/") == {}
    assert live.bazel_calls()[2][-1] == "--remote_upload_local_results=false"


def test_a_failure_of_the_scripts_own_is_placed(checkout):
    checkout.script("pycpp.sh", f"{NOT_PLAIN}set +e; false; set -e\nsh -c 'exit 6'\n")
    assert "at ci/official/pycpp.sh:4." in checkout.tfci("pycpp", code=6).stderr


def test_a_live_build_ends_when_the_wheel_is_built(live):
    live.tfci("build", "--", "--jobs=2")
    assert ([call[-1] for call in live.bazel_calls()], (live.output / WHEEL).exists()) == (
        ["--jobs=2"],
        True,
    )


@pytest.mark.parametrize("how", ["signal", "timeout"])
def test_a_live_run_can_be_stopped(checkout, how):
    checkout.script(
        "pycpp.sh",
        "trap 'touch ../trapped' EXIT\nsed -i 's/^/x/' .gitignore\nbazel test //a | cat\n",
    )
    commit(checkout.root, "Fork it")
    env = {**checkout.variables, "ON_TEST": "touch ../started; exec sleep 60"}
    run = start_tfci("pycpp", *["--timeout=4"] * (how == "timeout"), cwd=checkout.root, env=env)
    if how == "signal":
        wait_until((checkout.root.parent / "started").exists, "the test")
        run.send_signal(signal.SIGINT)
    run.communicate(timeout=30)
    assert run.returncode == (130 if how == "signal" else 124)
    assert ((checkout.root.parent / "trapped").exists(), git(checkout.root, "status", "-s")) == (
        True,
        "",
    )
    assert json.loads((checkout.output / "run.json").read_text())["status"] != "passed"


def test_any_runs_any_script_and_its_children_without_uploads(checkout):
    checkout.script(
        "extra.sh",
        f'{NOT_PLAIN}echo a | xargs -I@ gsutil cp @ gs://b/\ntwine upload x\n./ci/official/child.sh "$1"\n',
    )
    checkout.script("child.sh", 'tfrun bazel build "$1"\nexit 9\n')
    shown = checkout.tfci("any", "--script", "ci/official/extra.sh //x", code=9).stdout
    assert "never uploads: gsutil cp a gs://b/" in shown
    assert checkout.bazel_calls()[0][-2:] == ["//x", "--remote_upload_local_results=false"]
    assert (checkout.output / "script.log").read_text().startswith("==tfci==")


def test_a_live_wheel_job_passes_on_the_demo(demo):
    add_live_wheel_script(demo.root)
    record = demo.tfci("wheel", "--json").json
    assert "manylinux" in record["outputs"][-1]["path"]
    assert [test["status"] for test in record["tests"]] == ["passed"]


def test_what_a_fork_adds_to_setup_takes_effect_or_stops_the_run(checkout):
    checkout.write(
        "ci/official/any.sh",
        'source "${BASH_SOURCE%/*}/utilities/setup.sh"\ntfrun bazel $TF_ANY_MODE --fork $TF_ANY_TARGETS\n',
    )
    append(checkout, SETUP, 'VENDOR=acme\nlevel=3\ntfrun echo scanning at "$level"\n')
    assert (
        "scanning at 3\n" in checkout.tfci("pycpp", env={"ON_TEST": "[[ $VENDOR == acme ]]"}).stdout
    )
    assert bazel_commands(
        checkout.tfci("any", "--dry-run", "--json", "--", "--a=b c", "//d").json
    ) == ["bazel test --fork --a=b c //d"]
    append(
        checkout,
        SETUP,
        "if [[ $TFCI_WHL_NUMPY_VERSION == 1 ]]; then TFCI_DOCKER_ARGS=--privileged; fi\n",
    )
    checkout.plan("pycpp")
    stopped = checkout.tfci("pycpp", "-e", "here,linux_x86,no_docker,numpy1", code=66).stderr
    assert f"{SETUP}:12: TFCI_DOCKER_ARGS=--privileged" in stopped
    waiver = stopped.partition("add ")[2].split()[0]
    checkout.plan("pycpp", "-e", "here,linux_x86,no_docker,numpy1", env={"TFCI_WAIVE": waiver})


def test_a_forks_own_verification_runs_before_tfcis(checkout):
    checkout.write(
        VERIFY,
        'cd "$TFCI_OUTPUT_DIR"\nls -t *.whl | tail -n +2 | xargs rm\nif [[ a ]] && [[ b ]]; then :; fi\n',
    )
    assert [step["kind"] for step in steps_of(checkout.plan("wheel"))].count("command") == 2
    checkout.write(VERIFY, 'cd "$TFCI_OUTPUT_DIR"\n../scan.sh *.whl\n')
    checkout.write("scan.sh", '#!/bin/sh\necho "scanned $1"\n', 0o755)
    shown = checkout.tfci("wheel").stdout
    assert f"scanned {WHEEL}" in shown
    assert f"{VERIFY}:2" in shown
    assert f"{VERIFY}:2" in checkout.tfci("verify", code=66).stderr


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("upload.sh", ["upload", "--dry-run"]),
        ("bisect.sh", ["bisect", "--good=HEAD", "--bad=HEAD", "//a"]),
        ("any.sh", ["any", "--script=pycpp"]),
        ("utilities/setup_docker.sh", ["wheel", "--dry-run", "-e", "here,linux_x86"]),
    ],
)
def test_an_addition_that_cannot_take_effect_stops_the_run(checkout, script, command):
    checkout.write(f"ci/official/{script}", "echo fine\ndocker exec tf ./scan.sh\n")
    assert f"ci/official/{script}:2" in checkout.tfci(*command, code=66).stderr
