"""Running one Bazel step: observed, retried when the infrastructure fails, and explained."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from tenacity import RetryCallState, Retrying, wait_exponential

from tfci.bazel.events import Events, local_path, read_events
from tfci.bazel.exit_codes import Meaning, meaning_of
from tfci.bazel.flags import joined, value_of
from tfci.config.checkout import STATE
from tfci.machine import Machine
from tfci.masking import mask
from tfci.plan import Bazel
from tfci.run_record import BrokenTarget
from tfci.runner.log import RunLog

_LOGS_KEPT = 25
_LOG_LINES = 40
_COMPILER_ERROR = re.compile(r"\b(error|Error)\b[:\[]|undefined reference")


@dataclass
class Outcome:
    code: int
    output: str
    events: Events
    meaning: Meaning
    attempts: int = 1


def run_bazel(
    step: Bazel, machine: Machine, root: Path, scratch: Path, log: RunLog, retries: int
) -> Outcome:
    argv, events_file = _observed(step, root, scratch, colour=log.colour)

    env = {**step.env, **_locale_for(root, machine)}

    def attempt() -> Outcome:
        events_file.unlink(missing_ok=True)
        done = machine.run(argv, cwd=step.cwd or root, env=env, sink=log.write)
        output = done.plain_output
        events = read_events(events_file, with_artifacts=step.verb == "build")
        # A test's own output could look like a failed download.
        evidence = "" if events.failed_actions or events.test_logs else output
        meaning = meaning_of(done.code, events.exit_code, step.verb, evidence)
        return Outcome(done.code, output, events, meaning)

    def last(state: RetryCallState) -> Outcome:
        assert state.outcome
        outcome: Outcome = state.outcome.result()
        outcome.attempts = state.attempt_number
        return outcome

    def worth_another(state: RetryCallState) -> bool:
        outcome = last(state)
        return outcome.code != 0 and outcome.attempts <= min(retries, outcome.meaning.retries)

    def announce(state: RetryCallState) -> None:
        outcome = last(state)
        log.say(f"Bazel exited {outcome.code}: {outcome.meaning.what}. Retrying.", bold=True)

    return Retrying(retry=worth_another, wait=wait_exponential(max=30), before_sleep=announce)(
        attempt
    )


def _locale_for(root: Path, machine: Machine) -> dict[str, str]:
    """Under a path with accents Bazel 7 needs a Latin-1 locale, which few systems have."""
    if str(root).isascii():
        return {}
    folder = root / STATE / "locale"
    make = '[[ -d $1/$2 ]] || { mkdir -p "$1" && localedef -i en_US -f ISO-8859-1 "$1/$2"; }'
    made = machine.run(["bash", "-c", make, "tfci", folder, "en_US.ISO-8859-1"])
    return {} if made.code else {"LOCPATH": str(folder)}


def _observed(step: Bazel, root: Path, scratch: Path, *, colour: bool) -> tuple[list[str], Path]:
    """Add the flags that only watch. Events hold the whole environment, so they stay private."""
    events_file = scratch / "events.json"
    if not step.builds:
        return list(step.argv), events_file
    start, rest = list(step.argv[: step.verb_index]), step.argv[step.flags_end :]
    flags = list(step.argv[step.verb_index + 1 : step.flags_end])
    watching = ["--nobuild_event_json_file_path_conversion", *(["--color=yes"] if colour else [])]
    if theirs := value_of("build_event_json_file", flags):
        events_file = (step.cwd or root) / theirs
    else:
        watching.append(f"--build_event_json_file={events_file}")
    if any(mask(flag) != flag for flag in flags):
        flags = _hide_secrets(flags, scratch / "secrets.bazelrc")
        start.append(f"--bazelrc={scratch / 'secrets.bazelrc'}")
    return [*start, step.verb, *watching, *flags, *rest], events_file


def _hide_secrets(flags: list[str], rc_file: Path) -> list[str]:
    """Keep secrets out of the process list. A config in each flag's place keeps the precedence."""
    shown = []
    lines: list[str] = []
    for flag in joined(flags):
        if flag.startswith("--") and "=" in flag and mask(flag) != flag:
            config = f"tfci_private_{len(lines)}"
            lines.append(f"build:{config} {shlex.quote(flag)}\n")
            flag = f"--config={config}"
        shown.append(flag)
    rc_file.write_text("".join(lines), "utf-8")
    return shown


def attach_test_logs(events: Events, machine: Machine) -> None:
    """Read them now, before the next command replaces them, and where the container has them."""
    failed_first = sorted(events.tests, key=lambda test: test.status != "failed")
    for test in [test for test in failed_first if test.name in events.test_logs][:_LOGS_KEPT]:
        lines = _read(machine, "tail", events.test_logs[test.name])
        if lines[:1] and lines[0].startswith("exec ${PAGER"):
            del lines[:3]  # Bazel's own heading.
        test.log = "\n".join(lines[-_LOG_LINES:])


def broken_targets(outcome: Outcome, machine: Machine) -> list[BrokenTarget]:
    """The targets at fault, causes before the targets that only depend on them."""
    events = outcome.events
    broken: dict[str, str] = {}
    for label, uri in events.failed_actions.items():
        lines = _read(machine, "head", uri) if len(broken) < _LOGS_KEPT else []
        first = next((i for i, line in enumerate(lines) if _COMPILER_ERROR.search(line)), 0)
        broken[label] = "\n".join(lines[max(0, first - 1) :][:_LOG_LINES])
    if not broken:
        broken = dict(events.broken_targets)
    if not events.test_logs and not any(events.failed_actions.values()):
        # Only the console has the file and line of a load error, or a remote's complaint.
        broken[next(iter(broken), "")] = _first_error(outcome.output)
    return [BrokenTarget(label=label, log=log) for label, log in broken.items() if label or log]


def _read(machine: Machine, end: str, uri: str) -> list[str]:
    path = local_path(uri)
    done = machine.run([end, "-c", "65536", path]) if path else None
    text = done.plain_output if done and not done.code else ""
    return [line[:500] for line in mask(text).splitlines()]


def _first_error(output: str) -> str:
    """The first error with the lines that continue it, or else the end of the output."""
    error = re.search(r"(?ms)^(?:ERROR|FATAL).*?(?=^(?:[A-Z]{4,}|Loading|Analyzing):|\Z)", output)
    lines = error[0].splitlines()[:_LOG_LINES] if error else output.splitlines()[-10:]
    return "\n".join(mask(line)[:500] for line in lines)


def cache_trouble(output: str) -> str | None:
    """Bazel only warns when an HTTP cache is away, and then builds everything itself."""
    match = re.search(
        r"WARNING: (?:Remote Cache|Reading from Remote Cache|Writing to Remote Cache):\s*(.*)",
        output,
    )
    return f"The remote cache failed, so Bazel built without it: {match[1]}" if match else None
