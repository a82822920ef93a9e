"""Why Bazel ran what it ran: the last run against the earlier ones, or against another folder."""

import shlex
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfci import run_record
from tfci.bazel.flags import CommandLine
from tfci.bazel.why.causes import root_causes
from tfci.bazel.why.history import Recording, recordings_in, split_last_run
from tfci.bazel.why.setups import Setup, differences, setup_of
from tfci.errors import UsageError


def explain(output_dir: Path, other: Path | None) -> dict[str, Any]:
    """Return the answer as `--json` prints it."""
    mine = recordings_in(output_dir)
    earlier, last_run = split_last_run(mine)
    if not last_run:
        raise UsageError(
            f"No Bazel build is recorded in {output_dir}.",
            "Run a job first. If it has another output folder, set TFCI_OUTPUT_DIR to that.",
        )
    if other and other.resolve() == output_dir:
        other = None
    if not (other or earlier):
        raise UsageError(
            f"Only one run is recorded in {output_dir}, so there is none to compare it with.",
            "Name another run's output folder, such as CI's: `tfci why OUTPUT_DIR`.",
        )
    theirs = recordings_in(other) if other else earlier
    now = [recording.setup for recording in last_run]
    before = [recording.setup for recording in split_last_run(theirs)[1]]
    before = before or _from_run_record(other or output_dir)
    has_logs = _has_log(last_run) and _has_log(theirs)
    actions = [action for recording in last_run for action in recording.graph.actions]
    cached = sum(action.cache_hit for action in actions)
    causes = root_causes(mine, theirs if other else None) if has_logs else []
    return {
        "run": _describe(now[0], output_dir, _has_log(last_run)),
        "against": _describe(before[0], other or output_dir, _has_log(theirs)),
        "ran": len(actions) - cached if _has_log(last_run) else None,
        "cached": cached if _has_log(last_run) else None,
        "causes": [asdict(cause) for cause in causes],
        "differences": _differences(before, now),
    }


def _has_log(recordings: list[Recording]) -> bool:
    return any(recording.setup.has_log for recording in reversed(recordings))


def _describe(setup: Setup, folder: Path, has_log: bool) -> dict[str, Any]:
    facts = setup.model_dump(mode="json", include={"job", "envs", "started"})
    return {**facts, "output_dir": str(folder), "has_execution_log": has_log}


def _from_run_record(folder: Path) -> list[Setup]:
    """Describe the commands of a run that left no recording, as an older tfci's did."""
    path, setups = folder / run_record.FILE_NAME, []
    if path.is_file():
        record = run_record.parse_record(path.read_bytes(), path)
        for call in record.invocations:
            with suppress(ValueError):  # Masking may have broken the command's quotes.
                command = CommandLine.parse(shlex.split(call.command) or [""])
                setups += [setup_of(record, command, {})] if command.builds else []
    if not setups:
        raise UsageError(
            f"No Bazel build is recorded in {folder}.",
            "Name the output folder of one job: the folder that holds its run.json.",
        )
    return setups


def _differences(before: list[Setup], now: list[Setup]) -> list[dict[str, str]]:
    """Compare each command with the closest of the other run's, one of the same verb if any."""
    found: list[dict[str, str]] = []
    for new in now:
        alike = [old for old in before if old.verb == new.verb] or before
        closest = min((differences(old, new) for old in alike), key=len)
        found += [difference for difference in closest if difference not in found]
    return found
