"""Continuing a failed run, when nothing that its finished stages depended on has changed."""

import hashlib
import json
from pathlib import Path

from tfci import git
from tfci.config.load import Config
from tfci.errors import UsageError
from tfci.files import sha256
from tfci.plan import Plan
from tfci.run_record import Record, parse_record
from tfci.runner.recorder import Recorder, last_record_of
from tfci.runner.sources import sources_digest

# The way past a failed stage is often one of its own settings, which no earlier stage reads.
_ONLY_READ_BY = {
    "verify": ("TFCI_WHL_SIZE_LIMIT", "TFCI_WAIVE", "TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS"),
    "stage": ("TFCI_ARTIFACT_",),
}


def plan_digests(plan: Plan) -> dict[str, str]:
    texts = {stage.name: json.dumps(stage.as_json(), default=str) for stage in plan.stages}
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}


def _refusal(reason: str) -> UsageError:
    return UsageError(f"Cannot resume: {reason}.", "Undo that change, or run without --resume.")


def resumable(plan: Plan, config: Config) -> Record:
    path = last_record_of(plan.job, config.root)
    earlier = parse_record(path.read_bytes(), path) if path.exists() else None
    if not earlier or earlier.status == "passed":
        raise UsageError(
            f"There is no failed `tfci {plan.job}` to resume in {config.root}.",
            "Run without --resume.",
        )
    _compare_settings(earlier, config)
    digests = plan_digests(plan)
    for name in (stage.name for stage in earlier.stages if stage.status == "passed"):
        if digests.get(name) != earlier.plan_digests.get(name):
            raise _refusal(f"the commands of the {name} stage have changed")
    commit = git.head_commit(config.root)
    if earlier.sources_digest != sources_digest(config.root, config.output_dir, commit):
        raise _refusal(
            "the sources have changed"
            + (f" (it ran at {earlier.commit})" if commit != earlier.commit else "")
        )
    for output in earlier.outputs:
        file = Path(output.path)
        if not file.is_file() or sha256(file) != output.sha256:
            raise _refusal(f"the output {file} has changed or gone")
    return earlier


def _compare_settings(earlier: Record, config: Config) -> None:
    finished = {stage.name.split()[0] for stage in earlier.stages if stage.status == "passed"}
    free = tuple(
        p for stage, prefixes in _ONLY_READ_BY.items() if stage not in finished for p in prefixes
    )
    old, new = {name: s.value for name, s in earlier.settings.items()}, config.masked_variables
    changed = [
        n for n in sorted({*old, *new}) if old.get(n) != new.get(n) and not n.startswith(free)
    ]
    if changed:
        raise _refusal(f"these settings have changed: {', '.join(changed)}")


def carry_over(earlier: Record, plan: Plan, run: Recorder) -> None:
    record = run.record
    passed = {stage.name for stage in earlier.stages if stage.status == "passed"}
    for stage, result in zip(plan.stages, record.stages, strict=True):
        if stage.name in passed and not stage.is_set_up:
            result.status, result.resumed = "passed", True
    record.outputs, record.unverified = earlier.outputs, earlier.unverified
    record.findings = [finding for finding in earlier.findings if finding.severity != "error"]
    record.invocations = [call for call in earlier.invocations if call.exit_code == 0]
    if not any(
        stage.status != "passed" and stage.name.startswith(("test", "check"))
        for stage in earlier.stages
    ):
        record.tests = earlier.tests
    run.made.update(run.output_paths())
