"""`tfci any` never uploads."""

import itertools
import json

import pytest

from rig.checkout import bazel_commands, steps_of

COMMON = "--repo_env=HERMETIC_PYTHON_VERSION=3.11 --config cpu"


def test_variables_and_options_say_the_same(checkout):
    variables = {
        "TF_ANY_TARGETS": "//a/... -//a:slow",
        "TF_ANY_MODE": "build",
        "TF_ANY_EXTRA_ENV": "rbe",
    }
    expected = [f"bazel build {COMMON} --config rbe //a/... -- -//a:slow"]
    assert bazel_commands(checkout.plan("any", "-e", "py311,linux_x86", env=variables)) == expected
    options = [
        "--mode",
        "build",
        "--extra-env",
        "rbe",
        "--dry-run",
        "--json",
        "--",
        "//a/...",
        "-//a:slow",
    ]
    assert bazel_commands(checkout.tfci("any", "-e", "py311,linux_x86", *options).json) == expected


@pytest.mark.parametrize(
    "envs", list(itertools.permutations(["linux_x86", "nightly_upload", "sly"]))
)
def test_no_order_of_envs_uploads(checkout, envs):
    checkout.write(
        "ci/official/envs/sly",
        ". ci/official/envs/nightly_upload\nTFCI_DOCKER_REBUILD_UPLOAD_ENABLE=1\n",
    )
    exported = {
        "TFCI_ARTIFACT_STAGING_GCS_ENABLE": "1",
        "TFCI_DOCKER_REBUILD_ENABLE": "1",
        "TFCI_DOCKER_REBUILD_ARGS": ".",
    }
    plan = checkout.plan(
        "any", "--script", "ci/official/wheel.sh", "-e", ",".join(["py311", *envs]), env=exported
    )
    text = json.dumps(plan["stages"])
    assert (plan["job"], "gs://" in text, "push" in text) == ("wheel", False, False)
    assert {"public_cache", "disk_cache"} < set(plan["envs"])


def test_a_scripts_own_uploads_are_dropped(checkout):
    checkout.script(
        "pycpp.sh",
        "tfrun bazel test //a\ngsutil cp log.txt gs://b/\ngsutil cp $TFCI_OUTPUT_DIR/* gs://b/\n",
    )
    assert [step["kind"] for step in steps_of(checkout.plan("any", "--script", "pycpp"))] == [
        "bazel"
    ]


def test_another_script_runs_with_the_upload_settings_off(checkout):
    checkout.script(
        "own.sh", 'echo "[$TFCI_ARTIFACT_STAGING_GCS_URI] $TFCI_BAZEL_COMMON_ARGS"; exit 7'
    )
    variables = {
        "TF_ANY_SCRIPT": "ci/official/own.sh",
        "TFCI": "py311,linux_x86,no_docker,nightly_upload",
    }
    checkout.write(
        "ci/official/own.sh", "#!/bin/bash\n" + (checkout.root / "ci/official/own.sh").read_text()
    )
    assert (
        f"[] {COMMON} --config cache --disk_cache"
        in checkout.tfci("any", env=variables, code=7).stdout
    )


def test_a_script_saved_with_crlf_runs(checkout):
    checkout.write("own.sh", '#!/bin/bash\r\nset -e\r\necho "I am ${BASH_SOURCE[0]}."\r\n', 0o755)
    assert "I am ./own.sh." in checkout.tfci("any", "--script", "own.sh").stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--script", "ci/official/upload.sh"], "never uploads"),
        ([], "nothing to run"),
        (["--script", "absent.sh"], "neither a job nor a file"),
    ],
)
def test_refusals(checkout, arguments, said):
    assert said in checkout.tfci("any", *arguments, code=64).stderr


def test_tensorflows_installer_and_updater_commands(checkout):
    checkout.script("installer_wheel.sh", "bazel run :setup_py_binary")
    env = {
        "TFCI_INSTALLER_WHL_ENABLE": "1",
        "TFCI_INSTALLER_WHL_TAGS": "cp311-cp311-win_amd64",
        "TFCI_INSTALLER_WHL_NIGHTLY_PROJECT_NAME": "tf_nightly",
    }
    update, run, _ = steps_of(checkout.plan("installer-wheel", "-e", "nightly", env=env))
    assert update["edits_sources"]
    assert run["argv"][:3] == ["bazel", "run", "--repo_env=HERMETIC_PYTHON_VERSION=3.13"]
    assert run["env"] == {"collaborator_build": "True", "project_name": "tf_nightly"}
    checkout.write("ci/official/requirements_updater/BUILD.bazel", "")
    assert bazel_commands(checkout.plan("requirements", "-e", "py312", "--pre")) == [
        "bazel run //ci/official/requirements_updater:requirements.update --repo_env=HERMETIC_PYTHON_VERSION=3.12 -- --pre"
    ]
    checkout.write("ci/official/requirements_updater/WORKSPACE", "")
    assert bazel_commands(checkout.plan("requirements", "-e", "py312")) == [
        "bazel run //:requirements_3_12.update"
    ]


def test_every_build_is_kept_from_the_cache_as_it_runs_and_the_plan_is_the_scripts(checkout):
    arguments = ["any", "--", "--remote_upload_local_results", "//a", "-//a:slow"]
    assert (
        "=false"
        not in bazel_commands(checkout.tfci("any", "--dry-run", "--json", *arguments[1:]).json)[0]
    )
    checkout.tfci(*arguments)
    checkout.tfci("any", "--script", "wheel")
    flag = "--remote_upload_local_results=false"
    first, *others = checkout.bazel_calls()
    assert (first[-3:], [call[-1] for call in others]) == ([flag, "--", "-//a:slow"], [flag, flag])


def test_secrets_in_arguments_and_in_a_scripts_own_log_are_masked(checkout):
    flags = [
        "--test_env=HF_TOKEN=first-secret",
        "--remote_header=Authorization=Token second-secret",
    ]
    shown = checkout.tfci("any", "--", *flags, "//a").output + str(checkout.bazel_calls())
    checkout.write(
        "own.sh", '#!/bin/sh\necho "$A_TOKEN $1" | tee "$TFCI_OUTPUT_DIR/script.log"\n', 0o755
    )
    checkout.tfci("any", "--script", "own.sh word", env={"A_TOKEN": "third-secret"})
    log = (checkout.output / "script.log").read_text()
    assert log.startswith("==tfci==")
    assert "*** word" in log
    assert "-secret" not in shown + log
