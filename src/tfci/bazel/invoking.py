"""Running one Bazel command: observed, retried when the infrastructure fails, and explained."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from tenacity import RetryCallState, Retrying, wait_exponential

from tfci.bazel.events import Events, local_path, read_events
from tfci.bazel.exit_codes import Meaning, meaning_of
from tfci.bazel.failed_tests import LOG_BYTES, LOG_LINES, LOGS_KEPT, excerpt, fetch_test_files
from tfci.bazel.flags import CommandLine
from tfci.bazel.rc_files import expanded_flags
from tfci.machine import Changes, Machine, Sink
from tfci.masking import mask
from tfci.run_record import BrokenTarget

EXECUTION_LOG = "--execution_log_compact_file"
_FIRST_WITH_LOG = (7, 4)
_LOG_REFUSED = re.compile(f"(Unrecognized option: |Must specify at most one of .*){EXECUTION_LOG}")
_COMPILER_ERROR = re.compile(r"\b(error|Error)\b[:\[]|undefined reference")


@dataclass(frozen=True)
class Place:
    runner: Machine
    """Runs Bazel itself."""
    machine: Machine
    """Reads the files that Bazel leaves."""
    cwd: Path
    env: Changes
    scratch: Path
    """A private folder: the event file holds the whole environment."""


@dataclass
class Outcome:
    code: int
    output: str
    events: Events
    broken_targets: list[BrokenTarget]
    meaning: Meaning
    test_files: dict[str, dict[str, Path]]
    """See `fetch_test_files`. Some last only as long as the scratch folder."""
    attempts: int = 1


def invoke(
    command: CommandLine,
    place: Place,
    sink: Sink,
    say: Callable[[str], None],
    *,
    retries: int,
    colour: bool,
    watch: Callable[[Path, Path], AbstractContextManager[None]],
) -> Outcome:
    """Run a Bazel command, and retry it if the infrastructure fails.

    `watch` surrounds each attempt, and is given the event file and the execution log.
    """
    events_file = place.cwd / (
        command.value_of("build_event_json_file") or place.scratch / "events"
    )
    log_file = place.scratch / "execution-log"
    asks_for_log = command.builds and _can_ask_for_log(command, place.cwd)

    def attempt() -> Outcome:
        nonlocal asks_for_log
        for file in (events_file, log_file):
            file.unlink(missing_ok=True)
        observed = command
        if command.builds:
            observed = _observed(command, events_file, log_file if asks_for_log else None, colour)
        argv = _without_secrets(observed, place.scratch / "secrets.bazelrc").argv
        with watch(events_file, log_file):
            done = place.runner.run(argv, cwd=place.cwd, env=place.env, sink=sink)
        if asks_for_log and done.code == 2 and _LOG_REFUSED.search(done.plain_output):
            say("Bazel refused the flag with which tfci records actions. Running without it.")
            asks_for_log = False
            return attempt()
        events = read_events(events_file, with_artifacts=command.verb == "build")
        test_files = fetch_test_files(events, place.machine, place.scratch)
        broken = _broken_targets(events, done.plain_output, place.machine) if done.code else []
        logs = [target.log for target in broken] + [
            t.log for t in events.tests if t.status == "failed"
        ]
        meaning = meaning_of(
            done.code,
            events.exit_code,
            command.verb,
            "\n".join([done.plain_output, *logs]) if done.code else "",
            actions_failed=bool(events.failed_actions or events.test_logs),
        )
        return Outcome(done.code, done.plain_output, events, broken, meaning, test_files)

    def last(state: RetryCallState) -> Outcome:
        assert state.outcome
        outcome: Outcome = state.outcome.result()
        outcome.attempts = state.attempt_number
        return outcome

    def should_retry(state: RetryCallState) -> bool:
        outcome = last(state)
        return outcome.code != 0 and outcome.attempts <= min(retries, outcome.meaning.retries)

    def announce(state: RetryCallState) -> None:
        say(f"Bazel exited {last(state).code}: {last(state).meaning.what}. Retrying.")

    return Retrying(retry=should_retry, wait=wait_exponential(max=30), before_sleep=announce)(
        attempt
    )


def locale_for(root: Path, folder: Path, machine: Machine) -> dict[str, str]:
    """Make, in `folder`, the Latin-1 locale that Bazel 7 needs under a path with accents."""
    if str(root).isascii():
        return {}
    make = '[[ -d $1/$2 ]] || { mkdir -p "$1" && localedef -i en_US -f ISO-8859-1 "$1/$2"; }'
    made = machine.run(["bash", "-c", make, "tfci", folder, "en_US.ISO-8859-1"])
    return {} if made.code else {"LOCPATH": str(folder)}


def _can_ask_for_log(command: CommandLine, folder: Path) -> bool:
    """Guess whether Bazel has the compact execution log, and the user asks for no log of theirs."""
    pinned = folder / ".bazelversion"
    text = os.environ.get("USE_BAZEL_VERSION") or (pinned.is_file() and pinned.read_text("latin-1"))
    version = re.match(r"(\d+)\.(\d+)", text or "")
    if version and (int(version[1]), int(version[2])) < _FIRST_WITH_LOG:
        return False
    flags = expanded_flags(folder, command, "execution_log_")
    return not any(re.search(r"execution_log_\w+_file", flag.name) for flag in flags)


def _observed(
    command: CommandLine, events_file: Path, log_file: Path | None, colour: bool
) -> CommandLine:
    """Add the flags that only observe, first, so that the command's own flags override them."""
    flags = ["--nobuild_event_json_file_path_conversion", *["--color=yes"] * colour]
    if not command.value_of("build_event_json_file"):
        flags.append(f"--build_event_json_file={events_file}")
    if log_file:
        flags.append(f"{EXECUTION_LOG}={log_file}")
    return replace(command, words=(*flags, *command.words))


def _without_secrets(command: CommandLine, rc_file: Path) -> CommandLine:
    """Move secret flags to an rc file. A config in each one's place keeps the precedence."""
    words: list[str] = []
    lines: list[str] = []
    for argument in command.arguments:
        if argument.is_flag and mask(argument.text) != argument.text:
            config = f"tfci_private_{len(lines)}"
            lines.append(f"{command.verb}:{config} {shlex.quote(argument.text)}\n")
            words.append(f"--config={config}")
        else:
            words += argument.words
    if not lines:
        return command
    rc_file.write_text("".join(lines), "utf-8", "surrogateescape")
    return replace(command, startup=(*command.startup, f"--bazelrc={rc_file}"), words=tuple(words))


def _broken_targets(events: Events, output: str, machine: Machine) -> list[BrokenTarget]:
    """List the targets at fault, causes before the targets that only depend on them."""
    broken: dict[str, str] = {}
    for label, uri in events.failed_actions.items():
        lines = _head(machine, uri) if len(broken) < LOGS_KEPT else []
        first = next((i for i, line in enumerate(lines) if _COMPILER_ERROR.search(line)), 0)
        broken[label] = "\n".join(lines[max(0, first - 1) :][:LOG_LINES])
    if not broken:
        broken = dict(events.broken_targets)
    if not events.test_logs and not any(events.failed_actions.values()):
        # Only the console has the file and line of a load error, or a remote's complaint.
        broken[next(iter(broken), "")] = _first_error(output)
    return [BrokenTarget(label=label, log=log) for label, log in broken.items() if label or log]


def _head(machine: Machine, uri: str) -> list[str]:
    path = local_path(uri)
    done = machine.run(["head", "-c", str(LOG_BYTES), path]) if path else None
    return excerpt(done.output) if done and not done.code else []


def _first_error(output: str) -> str:
    """Return the first error with the lines that continue it, or else the end of the output."""
    error = re.search(r"(?ms)^(?:ERROR|FATAL).*?(?=^(?:[A-Z]{4,}|Loading|Analyzing):|\Z)", output)
    lines = error[0].splitlines()[:LOG_LINES] if error else output.splitlines()[-10:]
    return "\n".join(mask(line)[:500] for line in lines)


def cache_trouble(output: str) -> str | None:
    """Return a warning if Bazel said that its remote cache failed."""
    match = re.search(
        r"WARNING: (?:Remote Cache|Reading from Remote Cache|Writing to Remote Cache):\s*(.*)",
        output,
    )
    return f"The remote cache failed, so Bazel built without it: {match[1]}" if match else None
