"""Plans traced from scripts of each shape that TensorFlow's has had."""

import pytest

from oracle import comparisons
from rig.checkout import bazel_commands, snapshot, steps_of

COMMON = "--repo_env=HERMETIC_PYTHON_VERSION=3.11 --config cpu"
AFTER_BUILD = """
tfrun find ./bazel-bin/tensorflow/tools/pip_package -iname "*.whl" -exec cp {} $TFCI_OUTPUT_DIR \\;
tfrun ./ci/official/utilities/rename_and_verify_wheels.sh
"""
EXPORTED = {
    "TFCI": "py311,linux_x86,versions_upload",
    "TFCI_BAZEL_BAZELRC_ARGS": "--bazelrc=ci.rc",
    "TFCI_BUILD_PIP_PACKAGE_ARGS": "--old",
    "TFCI_BUILD_PIP_PACKAGE_BASE_ARGS": "--base",
    "TFCI_BAZEL_HERMETIC_CUDA_UMD_ENABLE": "1",
}
SHAPES = {
    "2.16": (
        "tfrun bazel build $TFCI_BAZEL_COMMON_ARGS //pip_package/v2:wheel $TFCI_BUILD_PIP_PACKAGE_ARGS",
        'gsutil cp -n "$TFCI_OUTPUT_DIR"/*.whl "$TFCI_ARTIFACT_STAGING_GCS_URI"',
        [f"bazel build {COMMON} //pip_package/v2:wheel --old"],
    ),
    "2.17": (
        "tfrun bazel build $TFCI_BAZEL_COMMON_ARGS //pip_package:wheel $TFCI_BUILD_PIP_PACKAGE_ARGS",
        "gsutil -m cp $TFCI_OUTPUT_DIR/*.whl $TFCI_ARTIFACT_STAGING_GCS_URI\n"
        'tfrun bazel test --config="${TFCI_BAZEL_TARGET_SELECTING_CONFIG_PREFIX}_wheel_test"',
        [f"bazel build {COMMON} //pip_package:wheel --old", "bazel test --config=linux_cpu_wheel_test"],
    ),
    "2.18": (
        "tfrun bazel $TFCI_BAZEL_BAZELRC_ARGS build --config=cuda_wheel //pip_package:wheel",
        'gsutil cp -n "$TFCI_OUTPUT_DIR"/*.whl "$TFCI_ARTIFACT_STAGING_GCS_URI"',
        ["bazel --bazelrc=ci.rc build --config=cuda_wheel //pip_package:wheel"],
    ),
    "2.20": (
        "tfrun bazel build //pip_package:wheel $TFCI_BUILD_PIP_PACKAGE_BASE_ARGS \\\n"
        "  $TFCI_BUILD_PIP_PACKAGE_WHEEL_NAME_ARG --verbose_failures",
        'gsutil cp -n "$TFCI_OUTPUT_DIR"/*.whl "$TFCI_ARTIFACT_STAGING_GCS_URI"',
        ["bazel build //pip_package:wheel --base --repo_env=WHEEL_NAME=tensorflow_cpu --verbose_failures"],
    ),
    "computed flags": (
        'flags=(--a); UMD=""\n'
        'if [[ $TFCI_BAZEL_HERMETIC_CUDA_UMD_ENABLE == 1 ]]; then UMD="--@cuda//:umd=true"; flags+=("b c"); fi\n'
        'if [[ $TFCI_PYTHON_VERSION =~ ^3\\.([0-9]+) ]]; then echo hello; minor=${BASH_REMATCH[1]}; fi\n'
        'tfrun bazel build "${flags[@]}" $UMD --minor=$minor //pip_package:wheel',
        'gcloud storage cp --no-clobber "$TFCI_OUTPUT_DIR"/*.whl "$TFCI_ARTIFACT_STAGING_GCS_URI"',
        ["bazel build --a b c --@cuda//:umd=true --minor=11 //pip_package:wheel"],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("build", "ending", "expected"), SHAPES.values(), ids=SHAPES)
def test_each_shape_of_script(checkout, build, ending, expected):
    checkout.script("wheel.sh", build + AFTER_BUILD + ending)
    plan = checkout.plan("wheel", env=EXPORTED)
    assert bazel_commands(plan) == expected
    steps = [step for step in steps_of(plan) if step["kind"] != "print"]
    kinds = [step["kind"] for step in steps]
    assert kinds[:5] == ["docker", "start-container", "bazel", "collect-wheels", "verify"]
    assert steps[2]["where"] == "container"
    assert (kinds[-1], steps_of(plan)[-1]["uri"]) == ("stage", f"gs://staging/{checkout.commit}/")


def test_every_name_is_verified_and_staging_comes_last(checkout):
    names = {"TFCI_BUILD_PIP_PACKAGE_ADDITIONAL_WHEEL_NAMES": "other"}
    plan = checkout.plan("wheel", "-e", "py311,linux_x86,nightly_upload", env=names)
    assert [stage["name"] for stage in plan["stages"]] == [
        "container", "prepare", "build", "verify", "build 2", "verify 2", "test", "stage",
    ]  # fmt: skip
    assert bazel_commands(plan)[0].endswith("WHEEL_NAME=tf_nightly_cpu")
    built = checkout.plan("build", env=names)
    assert [stage["name"] for stage in built["stages"]] == ["build", "build 2"]


def test_windows_is_planned_exactly_and_never_run(checkout):
    options = ["-e", "py311,windows_x86,versions_upload", "--host", "windows"]
    wheel = checkout.plan("wheel", *options)
    assert bazel_commands(wheel) == ["bazel --output_user_root=C:/t build //pip:wheel"]
    assert steps_of(wheel)[-1]["patterns"] == ["*.whl"]
    assert bazel_commands(checkout.plan("pycpp", *options))[1].endswith(" C:/drive/profile.json.gz")
    assert (
        "Windows jobs can be planned, but not run"
        in checkout.tfci("pycpp", "-e", "py311,windows_x86", code=67).stderr
    )
    assert checkout.bazel_calls() == []


def test_other_commands_are_recorded_and_not_run(checkout):
    checkout.write("tools/act.sh", "#!/bin/sh\ntouch acted\n", 0o755)
    checkout.script(
        "pycpp.sh",
        """
        set -x
        cd tools
        ./act.sh "*.txt" *.md
        A="b c" $TFCI_GIT_DIR/tools/act.sh >&2
        sed -i s/a/b/ WORKSPACE
        rm -f acted || true
        """,
    )
    before = snapshot(checkout.root)
    steps = steps_of(checkout.plan("pycpp"))
    assert snapshot(checkout.root) == before
    assert [step["argv"][0].removeprefix(str(checkout.root)) for step in steps] == [
        "./act.sh",
        "/tools/act.sh",
        "sed",
        "rm",
    ]
    assert (steps[0]["globs"], steps[0]["cwd"]) == ([2], str(checkout.root / "tools"))
    assert steps[1]["env"] == {"A": "b c"}
    assert [step.get("may_fail", False) for step in steps[2:]] == [False, True]


def test_the_c_librarys_script_is_traced(checkout):
    checkout.script(
        "libtensorflow.sh",
        """
        if [[ $(uname -s) != MSYS_NT* ]]; then
          tfrun bazel test $TFCI_BAZEL_COMMON_ARGS --config=lib_test
          tfrun bazel build $TFCI_BAZEL_COMMON_ARGS --config=lib_build
        fi
        tfrun bash ./ci/official/utilities/repack.sh "$TFCI_OUTPUT_DIR" "$TFCI_LIB_SUFFIX"
        gsutil cp "$TFCI_OUTPUT_DIR"/*.tar.gz "$TFCI_ARTIFACT_STAGING_GCS_URI"
    """,
    )
    plan = checkout.plan("libtensorflow", "-e", "py311,linux_x86,no_docker,versions_upload")
    assert [step["kind"] for step in steps_of(plan)] == [
        "bazel",
        "bazel",
        "command",
        "check-archives",
        "stage",
    ]


STAGE = 'gsutil cp "$TFCI_OUTPUT_DIR"/*.whl gs://bucket/folder/'
VERIFY = "./ci/official/utilities/rename_and_verify_wheels.sh"


@pytest.mark.parametrize(
    ("lines", "kinds"),
    [
        (f"{STAGE}; ./announce.sh; rm *.whl", "verify stage command command"),
        (f"{STAGE}; bazel test //a; ./announce.sh", "verify bazel stage command"),
        (STAGE.replace("cp", "cp -a public-read") + "; bazel test //a", "verify bazel upload"),
        (STAGE.replace("cp", "-h Cache-Control:no-cache cp"), "verify upload"),
        (STAGE.replace("folder/", "name.whl"), "verify upload"),
        (
            "gsutil cp input gs://bucket/; gsutil cp gs://bucket/a .; bazel test //a",
            "verify upload command bazel",
        ),
        (f'tfrun bash -c "{VERIFY} && ./scan.sh"', "verify command"),
        (f'tfrun bash -c "{VERIFY}; ./scan.sh"', "command verify"),
    ],
)
def test_only_what_tfci_knows_exactly_is_replaced_or_moved(checkout, lines, kinds):
    copy = 'tfrun sudo cp bazel-bin/pip/wheel_house/* "$TFCI_OUTPUT_DIR"'
    checkout.script("wheel.sh", f"tfrun bazel build //pip:wheel\n{copy}\n{lines}\n")
    assert [step["kind"] for step in steps_of(checkout.plan("wheel"))] == [
        "bazel",
        "collect-wheels",
        *kinds.split(),
    ]


def test_a_setting_exported_before_verification_holds_and_build_keeps_what_precedes_it(checkout):
    checkout.script(
        "wheel.sh",
        "bazel run //:generate\nbazel build //pip:wheel\nexport TFCI_WHL_SIZE_LIMIT=1G"
        + AFTER_BUILD,
    )
    assert "size at most 1G" in steps_of(checkout.plan("wheel"))[-1]["checks"]
    assert bazel_commands(checkout.plan("build")) == [
        "bazel run //:generate",
        "bazel build //pip:wheel",
    ]


@pytest.mark.parametrize(
    "line",
    [
        '{ echo "build --x"; } > .bazelrc',
        'trap "/bin/rm -rf ci" EXIT',
        "while [ ! -f x ]; do sleep 1; done",
        "x=$(echo a | sed 's/a/b/w made')",
        "x=$(echo a | sed -e 's/a/b/' -i WORKSPACE)",
        "[ a > made ]",
        "echo ${x:-`touch made`} ${x%$(touch made)}",
        "printf -v 'a[$(touch made)]' x",
        "cat <<EOF >made\ntext\nEOF",
        "false",
    ],
)
def test_a_dry_run_shows_what_is_certain_then_where_it_cannot_foresee(checkout, line):
    checkout.script(
        "pycpp.sh", f"tfrun bazel build //:first\n{line}\ntfrun bazel build //:second\n"
    )
    before = snapshot(checkout.root)
    first, live = steps_of(checkout.plan("pycpp"))
    assert (first["argv"][-1], live["place"]) == ("//:first", "ci/official/pycpp.sh:3")
    assert snapshot(checkout.root) == before


def test_a_script_that_does_not_parse_is_left_to_bash(checkout):
    checkout.script("pycpp.sh", "tfrun bazel build //:first\nif then fi\n")
    assert steps_of(checkout.plan("pycpp"))[-1]["kind"] == "live"


def test_a_checkout_from_before_2_16_gets_one_message(checkout):
    (checkout.root / "ci/official/envs/ci_default").unlink()
    checkout.write("ci/official/envs/nightly_cpu", "TFCI_BAZEL_COMMON_ARGS=(--config cpu)\n")
    assert "2.16 and later" in checkout.tfci("wheel", "-e", "absent", code=65).stderr


def test_an_empty_answer_is_no_plan(checkout):
    checkout.script("pycpp.sh", "x=1\n")
    assert "runs no command" in checkout.tfci("pycpp", code=66).stderr


def test_the_oracle_agrees_with_the_plans_and_can_disagree(checkout):
    results = comparisons(checkout.root, ["py312,linux_x86_cuda,disk_cache,nightly"])
    assert [(theirs is not None, theirs == ours) for _, theirs, ours in results] == [
        (True, True)
    ] * 3
    with (checkout.root / "ci/official/utilities/setup.sh").open("a") as setup:
        setup.write('TFCI_BAZEL_COMMON_ARGS+=" --added_by_a_fork"\n')
    assert all(
        theirs != ours for _, theirs, ours in comparisons(checkout.root, ["py312,linux_x86"])
    )
