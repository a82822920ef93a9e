"""Plans as data, with no command run."""

import random
from typing import get_args

import pytest

from tfci import plan
from tfci.bazel.flags import CommandLine
from tfci.config.load import load_config
from tfci.jobs.read_only import read_only_plan
from tfci.jobs.stages import make_plan
from tfci.jobs.table import JOBS
from tfci.plan import Bazel, Command, Phase, Ref, StageFiles

STAGE = StageFiles(files=Ref.OUTPUTS, uri="gs://bucket/")


@pytest.fixture
def config(tmp_path):
    (tmp_path / "tfci.env").write_text("""
        TFCI_BAZEL_LIB_TARGET=//:lib TFCI_BAZEL_INSTALLER_WHEEL_TARGET=//:pure TFCI_BAZEL_REQUIREMENTS_TARGET=//:up
        TFCI_INSTALLER_WHL_TAGS=py3-none-win_amd64 TFCI_ARTIFACT_BASE_URI=gs://bucket TFCI_WHL_BAZEL_TEST_ENABLE=1
        TFCI_ARTIFACT_STAGING_GCS_ENABLE=1 TFCI_ARTIFACT_STAGING_GCS_URI=gs://bucket/staging
    """)
    return load_config("py311,linux_x86", tmp_path)


def bazel(verb):
    return Bazel(argv=("bazel", verb, "//a"))


def order(config, *steps):
    return [(stage.phase, len(stage.steps)) for stage in make_plan("job", config, steps).stages]


@pytest.mark.parametrize(
    "job", [job for job in JOBS.values() if job.planner], ids=lambda job: job.name
)
def test_each_job_plans_from_settings_alone_and_uploads_last(config, job):
    planned = job.plan(config)
    uploads = [step.uploads for step in planned.steps()]
    assert (planned.job, uploads) == (job.name, sorted(uploads))
    assert not any(step.uploads for step in read_only_plan(planned).steps())


def test_an_upload_waits_for_tests_but_not_for_another_command(config):
    steps = [Command(argv=("a",)), bazel("build"), STAGE, bazel("test"), bazel("info")]
    assert order(config, *steps) == [
        (Phase.PREPARE, 1),
        (Phase.BUILD, 1),
        (Phase.TEST, 2),
        (Phase.STAGE, 1),
    ]
    assert order(config, STAGE, Command(argv=("announce",)), bazel("test")) == [
        (Phase.STAGE, 2),
        (Phase.TEST, 1),
    ]


def test_a_verify_step_shows_the_options_that_run(config):
    changed = config.changed({"TFCI_WHL_SIZE_LIMIT_ENABLE": "1", "TFCI_WHL_SIZE_LIMIT": "2048k"})
    (step,) = JOBS["verify"].plan(changed).steps()
    assert (step.options.size_limit, "size at most 2M" in step.describe()) == (2**21, True)


def test_extra_flags_go_last_on_builds_and_tests_only(config):
    steps = [Bazel(argv=("bazel", "test", "--", "//a")), bazel("run"), bazel("info")]
    changed = make_plan("job", config, steps).with_bazel_flags("--jobs=4")
    assert [step.describe() for step in changed.steps()] == [
        "bazel test --jobs=4 -- //a",
        "bazel run //a",
        "bazel info //a",
    ]


def test_every_kind_of_step_is_in_the_union_that_mypy_checks():
    kinds = {
        kind for kind in vars(plan).values() if isinstance(kind, type) and "kind" in vars(kind)
    }
    assert kinds == set(get_args(plan.Step))


@pytest.mark.parametrize("seed", range(20))
def test_a_command_line_survives_parsing(seed):
    chance = random.Random(seed)
    startup = chance.choices(
        [["--batch"], ["--bazelrc", "build"], ["--output_base=test"]], k=seed % 3
    )
    flags = chance.choices(
        [["-c", "opt"], ["--copt", "-O2"], ["--config", "test"], ["--keep_going"], ["--a=b"]], k=4
    )
    rest = chance.choice([[], ["--", "-//b", "--"]])
    argv = (
        "bazel",
        *(w for f in startup for w in f),
        "test",
        *(w for f in flags for w in f),
        "//a",
        *rest,
    )
    command = CommandLine.parse(argv)
    assert (command.argv, command.verb, command.targets) == (argv, "test", ["//a", *rest[1:]])
    assert [list(argument.words) for argument in command.arguments] == [*flags, ["//a"]]
