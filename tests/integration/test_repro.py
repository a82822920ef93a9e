"""From what a developer copied to the right plan."""

import gzip
import json
import zipfile

import pytest

from rig.bazel import commit, git
from rig.checkout import bazel_commands

COMMIT, DIGEST = "ab" * 20, "sha256:" + "cd" * 32
LOCAL = "--repo_env=HERMETIC_PYTHON_VERSION=3.12 --config gpu --config cache --disk_cache=build_output/cache"
KOKORO = """
build_file: "tensorflow/ci/official/pycpp.sh"
env_vars {
  key: "TFCI"
  value: "py312,linux_x86_cuda,rbe"
}
env_vars: [{ key: 'TFCI_DOCKER_ARGS', value: '--privileged' }]
"""
CONSOLE = f"""
KOKORO_GIT_COMMIT_tensorflow={COMMIT}
+ github/tensorflow/ci/official/pycpp.sh
++ export 'TFCI_DOCKER_ARGS=$(touch owned)'
declare -x TFCI="py312,linux_x86_cuda,nightly_upload"
Digest: {DIGEST}
//core:fine_test                       PASSED in 1.0s
//core:shaky_test                       FLAKY, failed in 1 out of 2 in 1.0s
//core:bad_test                        FAILED in 3 out of 3 in 1.0s
//core:slow_test                       TIMEOUT in 300.0s
"""
ACTIONS = "".join(
    f"2026-12-01T10:00:00.1234567Z {line}\r\n"
    for line in [
        "[command]/usr/bin/git log -1 --format=%H",
        COMMIT,
        "##[group]Run ./ci/official/pycpp.sh",
        "\x1b[36;1m./ci/official/pycpp.sh\x1b[0m",
        "env:",
        "  TFCI: py312,linux_x86_cuda,public_cache_push",
        "\x1b[31m\x1b[1mERROR: \x1b[0m/w/core/BUILD:1:1: Compiling a.cc failed: (Exit 1): "
        "cc failed: error executing CppCompile command (from target //core:lib) cc -c a.cc",
    ]
)


@pytest.fixture
def repro(checkout):
    def plan(text, *options, **others):
        return checkout.tfci(
            "repro", "-", "--dry-run", "--json", *options, input=text, **others
        ).json

    return plan


def differences(plan):
    return {entry["what"]: entry["run"] for entry in plan["differences"]}


def test_a_kokoro_config(repro):
    plan = repro(KOKORO)
    assert (
        plan["command"] == "tfci any -e py312,linux_x86_cuda,public_cache,disk_cache --script pycpp"
    )
    assert bazel_commands(plan)[0].startswith(f"bazel test {LOCAL} --profile")
    assert differences(plan) == {"TFCI_DOCKER_ARGS": "--privileged"}
    assert "privileged" not in json.dumps(plan["stages"])


def test_a_console_log(repro, checkout):
    plan = repro(CONSOLE)
    assert bazel_commands(plan) == [
        f"bazel test {LOCAL} --define=x=1 //core:bad_test //core:slow_test"
    ]
    assert differences(plan) == {
        "commit": COMMIT,
        "image": DIGEST,
        "TFCI_DOCKER_ARGS": "$(touch owned)",
    }
    assert not (checkout.root / "owned").exists()
    assert "pycpp_test" in bazel_commands(repro(CONSOLE, "--whole-job"))[0]
    assert f"registry.invalid/build@{DIGEST}" in json.dumps(repro(CONSOLE, "--pinned")["stages"])


def test_a_github_actions_log(repro):
    plan = repro("\ufeff" + ACTIONS)
    assert bazel_commands(plan) == [f"bazel build {LOCAL} --define=x=1 //core:lib"]
    assert plan["commit"] == COMMIT


@pytest.mark.parametrize("report", ["run.json", "script.log"])
def test_tfcis_own_record_and_log(repro, checkout, report):
    checkout.tfci(
        "wheel",
        "-e",
        "here,linux_x86,no_docker,public_cache_push",
        env={"ON_BUILD": "exit 1"},
        code=1,
    )
    plan = repro((checkout.output / report).read_text())
    assert (plan["job"], plan["tfci"]) == (
        "wheel",
        "here,linux_x86,no_docker,public_cache,disk_cache",
    )
    assert list(differences(plan)) == ["TFCI_BAZEL_COMMON_ARGS"]


@pytest.mark.parametrize(
    "line",
    [
        "TFCI=py311,linux_x86 ci/official/wheel.sh",
        "$ tfci wheel -e 'py311,linux_x86'",
        "export TFCI='py311, linux_x86,'\r./ci/official/wheel.sh\r",
    ],
)
def test_a_pasted_command(repro, line):
    plan = repro(line)
    assert (plan["job"], plan["tfci"]) == ("wheel", "py311,linux_x86")


def test_an_excerpt_takes_its_envs_from_the_option_or_the_variable(repro):
    excerpt = (
        "ERROR: /w/core/BUILD:1:1: Compiling a.cc failed: (Exit 1): clang failed: error executing "
        "CppCompile command (from target //core:lib) clang -c a.cc\nTarget //pip:wheel failed to build"
    )
    assert (
        repro(excerpt)["command"] == "tfci any -e here,linux_x86,no_docker --mode build //core:lib"
    )
    assert repro(CONSOLE, "-e", "py311,rbe")["tfci"] == "py311,public_cache,disk_cache"
    assert "-e" in repro(excerpt, env={"TFCI": None}, code=64)["error"]["fix"]


def test_logs_as_people_save_them(checkout, tmp_path):
    def repro(name, **options):
        return checkout.tfci("repro", tmp_path / name, "--dry-run", "--json", **options).json

    packed = gzip.compress(ACTIONS.encode("utf-16"))  # As PowerShell's `>` encodes it.
    (tmp_path / "log.gz").write_bytes(packed)
    (tmp_path / "cut.gz").write_bytes(packed[:-20])
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as logs:
        logs.writestr("0_passed.txt", "TFCI: py311\nRun ./ci/official/wheel.sh\n")
        logs.writestr("1_failed.txt", ACTIONS + "##[error]Process completed with exit code 1.")
        logs.writestr("failed/2_step.txt", "//only:part FAILED\n")
    assert repro("log.gz")["targets"] == repro("logs.zip")["targets"] == ["//core:lib"]
    assert "cannot be unpacked" in repro("cut.gz", code=64)["error"]["cause"]


def test_only_labels_are_taken_from_the_targets_of_any(repro):
    plan = repro(
        "TFCI=py311\nTF_ANY_MODE=run\nTF_ANY_TARGETS=--run_under=rm //a:b\n+ ci/official/any.sh\nTF_ANY_SCRIPT=evil.sh"
    )
    assert bazel_commands(plan) == ["bazel build //a:b"]


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ("TFCI=py311,../utilities/setup.sh\nci/official/wheel.sh", 65, "no env named"),
        ("TFCI=py311,WORKSPACE\nci/official/wheel.sh", 65, "no env named"),
        ("TFCI=py311\nci/official/upload.sh", 64, "never uploads"),
        ("TFCI=py311", 64, "--job"),
        ("nothing of use", 64, "neither a job nor a failed target"),
        ('{"tfci_version": "9", "format": 9', 64, "not a run record"),
    ],
)
def test_refusals(repro, text, code, said):
    error = repro(text, code=code)["error"]
    assert said in error["cause"] + error["fix"]


def test_pinned_runs_the_runs_commit_in_a_worktree(checkout):
    checkout.write("later.txt", "")
    commit(checkout.root, "Later")
    log = f"TFCI=here,linux_x86,no_docker\nHEAD is now at {checkout.commit[:9]} Start\n//a:b FAILED in 1s"
    hook = {"ON_TEST": "git log -1 --format=subject:%s"}
    assert "commit differs" in checkout.tfci("repro", "-", input=log, env=hook).stdout
    assert "subject:Start" in checkout.tfci("repro", "-", "--pinned", input=log, env=hook).stdout
    assert "subject:Start" in (checkout.output / "repro/script.log").read_text()
    assert len(git(checkout.root, "worktree", "list").splitlines()) == 1


def test_failed_targets_keep_their_jobs_edits_and_the_flags_of_its_config(repro, checkout):
    checkout.write(
        ".bazelrc", "test:linux_cpu_wheel_test --//:from_wheel=true -- //a/... -//a:slow\n"
    )
    plan = repro(
        "TFCI=py311,linux_x86,numpy1\n M ci/official/pycpp.sh\n+ ci/official/wheel.sh\n(12:01:02) //a:b FAILED"
    )
    assert [stage["name"] for stage in plan["stages"]] == ["container", "prepare", "test"]
    assert (
        plan["command"]
        == "cp ./numpy1/*.txt . && tfci any -e py311,linux_x86,numpy1 -- --//:from_wheel=true //a:b"
    )


def test_extra_envs_are_taken_and_comments_and_flags_are_not(repro):
    variables = {
        "TFCI": "py311",
        "TF_ANY_EXTRA_ENV": "numpy1",
        "TF_ANY_TARGETS": "--config=asan c/d:all",
    }
    config = "".join(f'env_vars {{ key: "{k}" value: "{v}" }}\n' for k, v in variables.items())
    plan = repro(
        f'build_file: "ci/official/any.sh"\n{config}# env_vars {{ key: "TFCI" value: "py312" }}'
    )
    assert plan["command"] == "tfci any -e py311,numpy1 c/d:all"
    assert differences(plan) == {"TF_ANY_TARGETS": "--config=asan"}


def test_a_matrix_log_gives_the_cell_that_failed(repro, checkout):
    only_312_fails = {"ON_TEST": '[[ "$*" != *=3.12* ]]'}
    pattern = "py{311,312},linux_x86,no_docker{,\\,nightly}"
    log = checkout.tfci("matrix", "pycpp", "-e", pattern, env=only_312_fails, code=78).stdout
    assert (repro(log)["job"], repro(log)["tfci"]) == ("pycpp", "py312,linux_x86,no_docker")
    assert (
        "py312-linux_x86"
        in repro((checkout.output / "run.json").read_text(), code=64)["error"]["fix"]
    )


def test_tfcis_own_summary_is_enough_and_its_flags_are_shown(checkout):
    summary = """FAILED tfci any -e py312,linux_x86_cuda in 1.5 s
        Failed: //:t2
        Rerun only what failed: tfci any -e py312,linux_x86_cuda -- --test_env=MODE=x //:t2"""
    checkout.write("summary.log", summary)
    found = checkout.tfci("repro", "summary.log", "--dry-run", "--json", env={"TFCI": None}).json
    assert found["command"] == "tfci any -e py312,linux_x86_cuda //:t2"
    assert {"what": "flags", "run": "--test_env=MODE=x", "here": "not applied"} in found[
        "differences"
    ]
