"""From a failed CI run to the same job on this machine, with no uploads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tfci import common_steps, environment, git
from tfci.bazel.rerun import any_command, own_flags
from tfci.commands.ci_log import FailedRun
from tfci.config.checkout import env_names, unknown_env
from tfci.config.load import Config, listed, load_config
from tfci.config.settings import PREFIX
from tfci.errors import TfciError, UsageError
from tfci.jobs.any import Request, any_job
from tfci.jobs.read_only import load_read_only, read_only_plan, without_uploads
from tfci.jobs.stages import make_plan
from tfci.jobs.table import ANY
from tfci.masking import mask, mask_variable
from tfci.plan import Bazel, Live, Phase, Plan

_NEVER_COMPARED = ("TFCI_GIT_DIR", "TFCI_OUTPUT_DIR")


@dataclass(frozen=True)
class Reproduction:
    failed: FailedRun
    config: Config
    plan: Plan
    command: str
    targets: list[str]
    differences: list[dict[str, str]]
    """Where this machine is unlike the run: each has `what`, `run` and `here`."""

    def as_json(self) -> dict[str, object]:
        return {
            "job": self.failed.job and self.failed.job.name,
            "tfci": ",".join(self.config.envs),
            "command": self.command,
            "targets": self.targets,
            "commit": self.failed.commit,
            "image_digest": self.failed.image_digest,
            "differences": self.differences,
        }


def local_envs(failed: FailedRun, root: Path, given: str | None) -> list[str]:
    """Choose the envs: those given with -e, or else the text's, or else `$TFCI`."""
    names = failed.variables.get("TFCI", "").replace(",", " ").split()
    own = listed(given, root) if given or not names else []
    names = own or names
    if not names:
        raise UsageError(
            "The text names no TFCI value.", "Give the job's envs with -e, or set TFCI."
        )
    extra = failed.variables.get("TF_ANY_EXTRA_ENV", "").replace(",", " ").split()
    names += [name.removeprefix("ci/official/envs/") for name in extra if name not in names]
    known = env_names(root)
    for name in names:
        # A path would let the log choose any file on this machine to run.
        if name not in known and name not in own:
            raise unknown_env(name[:100], root)
    return without_uploads(
        names, root, also={name for name in names if name.split("_")[0] == "rbe"}
    )


def reproduce(
    failed: FailedRun,
    root: Path,
    envs: str | None,
    extra_env: str,
    *,
    whole_job: bool,
    pinned: bool,
) -> Reproduction:
    config = load_read_only(",".join(local_envs(failed, root, envs)), root, extra=extra_env)
    if pinned and failed.image_digest and config.settings.in_container:
        from tfci.docker.image import split_reference

        image = f"{split_reference(config.settings.docker_image)[0]}@{failed.image_digest}"
        config = config.changed({"TFCI_DOCKER_IMAGE": image, "TFCI_DOCKER_REBUILD_ENABLE": ""})
    targets = [] if whole_job else failed.targets
    plan, command = (
        _failed_targets(failed, config, targets) if targets else _whole_job(failed, config)
    )
    differences = _differences(failed, config)
    if targets and (flags := [mask(flag) for flag in failed.flags if flag not in command]):
        differences.append({"what": "flags", "run": " ".join(flags), "here": "not applied"})
    return Reproduction(
        failed=failed,
        config=config,
        plan=plan,
        command=command,
        targets=targets,
        differences=differences,
    )


def _failed_targets(failed: FailedRun, config: Config, targets: list[str]) -> tuple[Plan, str]:
    """Run the targets with their job's flags, and after its edits to the sources."""
    mode = "test" if failed.failed_tests else "build"
    if not (failed.job and failed.job.is_self_contained):
        plan = any_job(config, Request(tuple(targets), mode))
        return plan, any_command(config.envs, mode, targets)
    whole = failed.job.plan(config)
    if whole.has(Live):  # Its flags and edits are known only by running it.
        return _whole_job(failed, config)
    builds = [step for step in whole.steps() if isinstance(step, Bazel) and step.command.builds]
    like = next((step for step in builds if step.command.verb == mode), next(iter(builds), None))
    flags = own_flags(like.command, config.settings.bazel_common_args, config.root) if like else []
    rerun = common_steps.bazel(config, mode, *flags, *targets)
    prepare = [
        step for stage in whole.stages if stage.phase == Phase.PREPARE for step in stage.steps
    ]
    plan = make_plan("any", config, [*prepare, replace(rerun, env=like.env) if like else rerun])
    first = [step.describe() for step in prepare]
    return read_only_plan(plan), " && ".join(
        [*first, any_command(config.envs, mode, [*flags, *targets])]
    )


def _whole_job(failed: FailedRun, config: Config) -> tuple[Plan, str]:
    labels, _ = failed.any_words()
    if failed.job == ANY and labels:
        mode = "test" if failed.variables.get("TF_ANY_MODE", "test") in ("test", "") else "build"
        request = Request(tuple(labels), mode)
    elif failed.job and failed.job != ANY:
        request = Request(script=failed.job.name)
    else:
        raise UsageError(
            "The text names neither a job nor a failed target.", "Name the job with --job."
        )
    command = any_command(config.envs, request.mode, request.targets, request.script)
    return any_job(config, request), command


def _differences(failed: FailedRun, config: Config) -> list[dict[str, str]]:
    found = []
    commit = git.head_commit(config.root) or "none"
    if failed.commit and not commit.startswith(failed.commit):
        found.append({"what": "commit", "run": failed.commit, "here": commit})
    if failed.image_digest and (digest := _local_digest(config)) != failed.image_digest:
        found.append({"what": "image", "run": failed.image_digest, "here": digest})
    if flags := [w for w in failed.any_words()[1] if w not in config.settings.bazel_common_args]:
        found.append({"what": "TF_ANY_TARGETS", "run": " ".join(flags), "here": "only its labels"})
    for name, value in failed.variables.items():
        here = config.variables.get(name, "")
        compared = name.startswith(PREFIX) and name not in _NEVER_COMPARED
        if compared and not name.startswith("TFCI_ARTIFACT_") and value.split() != here.split():
            theirs, ours = (mask_variable(name, text) for text in (value, here))
            if theirs != ours:
                found.append({"what": name, "run": theirs, "here": ours})
    return found


def _local_digest(config: Config) -> str:
    from tfci.docker.image import local_image

    if not config.settings.in_container:
        return "no container"
    try:
        with environment.applied(config.variables):
            return local_image(config.settings.docker_image)[1]
    except TfciError:
        return f"{config.settings.docker_image}, not pulled yet"


@contextmanager
def at_commit_of(failed: FailedRun, root: Path) -> Iterator[Path]:
    """Yield the checkout as the run had it, with its outputs sent to this one's folder."""
    from tfci.commands.worktree import check_out, require_commit, worktree
    from tfci.runner.state import locked

    if not failed.commit:
        raise UsageError("The text names no commit.", "Run without --pinned.")
    commit = require_commit(root, failed.commit)
    os.environ["TFCI_OUTPUT_DIR"] = str(load_config("", root).output_dir / "repro")
    with locked(root), worktree(root, commit) as copy:
        check_out(root, commit)
        yield copy
