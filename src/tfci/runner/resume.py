"""Continuing a failed run, when nothing that its finished stages depended on has changed.

A change that the user can undo is refused. Where only Bazel can tell whether a change matters, as
with another compiler, the job starts again from its build.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import BaseModel

from tfci import git
from tfci.bazel.rc_files import expanded_flags
from tfci.config.checkout import STATE
from tfci.config.load import Config
from tfci.errors import TfciError, UsageError
from tfci.evidence import Evidence
from tfci.files import write_atomically
from tfci.masking import mask_data, without_credentials
from tfci.plan import Bazel, Live, Phase, Plan, Print, Stage, StageFiles
from tfci.run_record import Record, parse_record
from tfci.runner.context import Context
from tfci.runner.inventory import inventory_of
from tfci.runner.sources import Sources
from tfci.runner.steps.bazel import LAST_BUILD

# The way past a failed stage is often one of its own settings, which no earlier stage reads.
_ONLY_READ_BY = {
    Phase.VERIFY: (
        "TFCI_WHL_SIZE_LIMIT", "TFCI_WHL_TEST_", "TFCI_WHL_REPAIR_COMMAND", "TFCI_WAIVE",
        "TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS",
    ),
    Phase.STAGE: ("TFCI_ARTIFACT_",),
}  # fmt: skip
_TOOLCHAIN_VARIABLE = re.compile(
    r"CC|CXX|LD|AR|(C|CXX|CPP|LD)FLAGS|(C|LD_LIBRARY_|LIBRARY_|C\w*_INCLUDE_)?PATH|SOURCE_DATE_EPOCH"
    r"|SDKROOT|DEVELOPER_DIR|USE_BAZEL_VERSION"
    r"|(BAZEL|TF|HERMETIC|CUDA|ROCM|CLANG|GCC|PYTHON_|MACOSX_|ML_WHEEL)(?!CI)\w*"
)
# Bazel's client writes its process id in this file of the output base for every command.
_BAZEL_LOCK = "bazel-out/../../../lock"


class Checkpoint(BaseModel):
    format: int = 2
    record: Record
    settings: dict[str, str] | None = None
    """A digest of each setting. None in a checkpoint of format 1, which was only a record."""
    toolchain: dict[str, str] = {}
    """A digest of each variable that can change what Bazel builds."""
    last_build: str = ""
    checks: Evidence = Evidence()


def _path(job: str, root: Path) -> Path:
    """Return the checkpoint's path. Each job has its own, so other jobs may run in between."""
    return root / STATE / "last" / f"{job}.json"


def _digest(text: str) -> str:
    return hashlib.sha256(without_credentials(text)).hexdigest()


def _plan_digests(plan: Plan) -> dict[str, str]:
    texts = {s.name: json.dumps(list(map(asdict, s.steps)), default=str) for s in plan.stages}
    # A resumed run may turn staging on or off. Staging itself runs the thorough checks if due.
    return {name: _digest(re.sub(r', "thorough": \w+', "", text)) for name, text in texts.items()}


def _settings(config: Config) -> dict[str, str]:
    return {name: _digest(value) for name, value in config.tfci_variables.items()}


def _changed(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [name for name in sorted({*old, *new}) if old.get(name) != new.get(name)]


def _refusal(reason: str) -> UsageError:
    return UsageError(f"Cannot resume: {reason}.", "Undo that change, or run without --resume.")


def resumable(plan: Plan, config: Config) -> Checkpoint:
    """Return the job's checkpoint, or refuse and say what has changed."""
    for step in plan.steps():
        if isinstance(step, Live):
            raise UsageError(
                f"Cannot resume: the script runs live, as {step.place} has {step.construct}.",
                "Run without --resume. Bazel will reuse what it has built.",
            )
    path, earlier = _path(plan.job, config.root), None
    with suppress(FileNotFoundError, ValueError):
        stored = json.loads(path.read_bytes())
        if stored.get("format") == 1:
            earlier = Checkpoint(record=parse_record(path.read_bytes(), path))
        else:
            earlier = Checkpoint.model_validate(stored)
    if not earlier or earlier.record.status == "passed":
        raise UsageError(
            f"There is no failed `tfci {plan.job}` to resume in {config.root}.",
            "Run without --resume.",
        )
    if earlier.settings is not None:
        _compare_plans(earlier.record, earlier.settings, plan, config)
        _compare_files(earlier.record, config)
    return earlier


def _compare_plans(record: Record, settings: dict[str, str], plan: Plan, config: Config) -> None:
    passed = [stage for stage in record.stages if stage.status == "passed"]
    done = {stage.phase for stage in passed}
    free = tuple(
        name for phase, names in _ONLY_READ_BY.items() if phase not in done for name in names
    )
    if changed := [n for n in _changed(settings, _settings(config)) if not n.startswith(free)]:
        raise _refusal(f"these settings have changed: {', '.join(changed)}")
    digests = _plan_digests(plan)
    for stage in passed:
        if digests.get(stage.name) != record.plan_digests.get(stage.name):
            raise _refusal(f"the commands of the {stage.name} stage have changed")


def _compare_files(record: Record, config: Config) -> None:
    commit = git.head_commit(config.root)
    if record.sources_digest != Sources(config.root, config.output_dir).state(commit).digest:
        moved = f" (it ran at {record.commit})" if commit != record.commit else ""
        raise _refusal(f"the sources have changed{moved}")
    for output in record.outputs:
        file = Path(output.path)
        if not file.is_file() or inventory_of(config.root).digest(file) != output.sha256:
            raise _refusal(f"the output {file} has changed or gone")


class Progress:
    """Saves a run's checkpoint after each stage, and takes over from an earlier run's."""

    def __init__(self, context: Context) -> None:
        self._context, self._record = context, context.session.record
        self._path = _path(context.plan.job, context.root)
        self._last_build = ""

    def save(self, stage: Stage) -> None:
        context, record = self._context, self._record
        record.sources_digest = context.sources_at_start.result().digest
        record.plan_digests = _plan_digests(context.plan)
        if any(isinstance(step, Bazel) for step in stage.steps):
            self._last_build = self._identify_last_build()
        checkpoint = Checkpoint(
            record=Record.model_validate(mask_data(record.model_dump())),
            settings=_settings(context.config),
            toolchain=self._toolchain(),
            last_build=self._last_build,
            checks=context.outputs.checks,
        )
        write_atomically(self._path, checkpoint.model_dump_json())
        context.session.save()

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)

    def carry_over(self, earlier: Checkpoint) -> None:
        """Take the passed stages and their results, unless the build has to run again."""
        old, new, plan = earlier.record, self._record, self._context.plan
        passed = {stage.name for stage in old.stages if stage.status == "passed"}
        remaining = [s for s in plan.stages if s.name not in passed and not s.phase.is_set_up]
        if reason := self._reason_to_rebuild(earlier, remaining):
            self._context.session.warn(f"{reason}, so the job starts again from its build.")
            return
        for stage, result in zip(plan.stages, new.stages, strict=True):
            if stage.name in passed and not stage.phase.is_set_up:
                result.status, result.resumed = "passed", True
        self._last_build, self._context.outputs.checks = earlier.last_build, earlier.checks
        new.outputs, new.unverified = old.outputs, old.unverified
        new.findings = [finding for finding in old.findings if finding.severity != "error"]
        new.invocations = [call for call in old.invocations if call.exit_code == 0]
        if not any(stage.phase in (Phase.TEST, Phase.CHECK) for stage in remaining):
            new.tests = old.tests

    def _reason_to_rebuild(self, earlier: Checkpoint, remaining: list[Stage]) -> str | None:
        if earlier.settings is None:
            return "An older tfci made the earlier run"
        if changed := _changed(earlier.toolchain, self._toolchain()):
            return f"{', '.join(changed)} changed since the earlier run"
        if earlier.record.image_digest != self._record.image_digest:
            return "The image changed since the earlier run"
        # Bazel brings its own outputs up to date, and staging reads only the output folder.
        steps = (step for stage in remaining for step in stage.steps)
        reads_bazel_bin = not all(isinstance(step, Bazel | StageFiles | Print) for step in steps)
        if reads_bazel_bin and earlier.last_build not in ("", self._identify_last_build()):
            return "Bazel has run here since the earlier run's build"
        return None

    def _toolchain(self) -> dict[str, str]:
        context = self._context
        names = {*filter(_TOOLCHAIN_VARIABLE.fullmatch, os.environ)}
        for step in context.plan.steps():
            if isinstance(step, Bazel):
                flags = expanded_flags(context.root, step.command, "(action|repo)_env")
                names.update(f.value for f in flags if f.name.endswith(("action_env", "repo_env")))
        return {name: _digest(os.environ[name]) for name in names if name in os.environ}

    def _identify_last_build(self) -> str:
        context = self._context
        machine = context.machines.container or context.machines.host
        with suppress(TfciError):  # The container may have died, and that is the failure to report.
            return _digest(machine.run(["cat", LAST_BUILD, _BAZEL_LOCK], cwd=context.root).output)
        return "unknown"
