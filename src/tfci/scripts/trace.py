"""Learning a job's commands from the checkout's own script, without running any of them."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfci.config.bash import out_of_reach, run_bash, variables_in
from tfci.config.load import Config
from tfci.errors import TraceError
from tfci.plan import Command

_TRACER = Path(__file__).with_name("trace.bash")
_NO_PATH = "/tfci-no-path"
# The scripts leave paths unquoted, so they are traced with names that hold no space.
_OUTPUT_PLACEHOLDER = "/tfci-output-folder"
_FIX = "Move that logic into a script of its own, and call it with `tfrun bash SCRIPT`."


@dataclass(frozen=True)
class _Place:
    root: Path
    file: str
    counted: int
    source: str

    def __str__(self) -> str:
        """Bash's count of lines lags in a subshell, and in version 3.2, so find the text itself."""
        path = self.root / self.file
        lines = path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
        holding = [n for n, text in enumerate(lines, start=1) if self.source in text]
        if 0 < self.counted <= len(lines):
            holding = [n for n in holding if n >= self.counted]
        return f"{self.file}:{next(iter(holding), self.counted)}"


@dataclass(frozen=True)
class _Recorded:
    command: Command
    place: _Place = field(compare=False)
    status_is_read: bool = field(compare=False)


@dataclass(frozen=True)
class _Trace:
    recorded: list[_Recorded]
    failure: str | None


def trace(script: Path, config: Config) -> list[Command]:
    """Return the commands that `script`, relative to the checkout's root, would run."""
    traced = _trace_once(script, config)
    if traced.failure:
        raise TraceError(traced.failure, _FIX)
    if not traced.recorded:
        raise TraceError(f"{script} runs no command with these settings.", "Check the env list.")
    return [
        _weigh_failure(script, config, traced, number) if item.status_is_read else item.command
        for number, item in enumerate(traced.recorded, start=1)
    ]


def _weigh_failure(script: Path, config: Config, traced: _Trace, number: int) -> Command:
    """Trace again with this command failing, to learn what the script makes of its status."""
    item = traced.recorded[number - 1]
    failing = _trace_once(script, config, failing=number)
    if failing == traced:
        return replace(item.command, may_fail=True)
    if failing.failure and len(failing.recorded) == number:
        return item.command
    raise TraceError(f"{item.place} branches on whether `{item.command.argv[0]}` succeeds.", _FIX)


def _trace_once(script: Path, config: Config, failing: int = 0) -> _Trace:
    with _plain_root(config.root) as (root, descriptors):
        aliases = {_OUTPUT_PLACEHOLDER: str(config.output_dir), root: str(config.root)}
        hidden = {real: alias for alias, real in aliases.items()}
        variables = {"TFCI_FIND_BIN": config.settings.find_bin, **config.variables}
        variables.update({n: _swap(value, hidden) for n, value in config.tfci_variables.items()})
        where = "container" if config.settings.in_container else "host"
        program = (
            f"__tfci_tfrun_runs_in={where} __tfci_failing={failing} __tfci_no_path={_NO_PATH}\n"
            f"cd {root} 2>/dev/null\n"
            f"builtin source {shlex.quote(str(_TRACER))}\n"
            f"source ./{shlex.quote(str(script))}"
        )
        run = run_bash(
            program, config.root, variables, config.host, name=f"./{script}", keep_open=descriptors
        )
    aliases[_NO_PATH] = config.variables.get("PATH", os.defpath)
    reports = [[_swap(text, aliases) for text in report] for report in run.reports]

    recorded = []
    failure = None
    exports: list[dict[str, str]] = []
    for kind, *fields in reports:
        if kind == "exports":
            exports.append(variables_in(fields))
            continue
        file, line, source, *details = fields
        place = _Place(config.root, file.removeprefix("./"), int(line), source)
        if kind == "command":
            cwd, status_is_read, where, *argv = details
            command = Command(
                argv=tuple(argv),
                where="container" if where == "container" else "host",
                # `docker exec` starts each command afresh, whatever the script has changed.
                cwd=None if where == "container" or cwd == str(config.root) else Path(cwd),
                env={} if where == "container" else _difference(exports[0], exports[-1]),
                globs=_unquoted_globs(source, argv),
            )
            recorded.append(_Recorded(command, place, bool(status_is_read)))
        elif kind == "refuse":
            return _Trace(recorded, f"{place} cannot be traced: it {details[0]}.\n  {source}")
        elif run.code:
            said = _swap(run.printed, aliases).splitlines()[-5:]
            failure = "\n  ".join([f"{place} stopped with status {run.code}:", source, *said])
    if run.code and not failure:
        failure = f"{script} stopped with status {run.code}: {run.printed[-500:]}"
    return _Trace(recorded, failure)


@contextmanager
def _plain_root(root: Path) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield a space-free name for the root, by which the script can still read the checkout."""
    if re.fullmatch(r"[\w./+-]+", str(root)):
        yield str(root), ()
        return
    descriptor = out_of_reach(os.open(root, os.O_RDONLY))
    try:
        yield f"/dev/fd/{descriptor}", (descriptor,)
    finally:
        os.close(descriptor)


def _swap(text: str, replacements: Mapping[str, str]) -> str:
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(f"(?:{pattern})(?![\\w-])", lambda match: replacements[match[0]], text)


def _difference(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    return {n: after.get(n) for n in sorted({*before, *after}) if before.get(n) != after.get(n)}


def _unquoted_globs(source: str, argv: list[str]) -> tuple[int, ...]:
    """Bash hands over `*.whl` and `"*.whl"` alike, so the script's text must tell them apart."""
    bare = re.sub(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|\$\{[^}]*\}""", "\0", source)
    fragments = re.findall(r"[*?][^\s\0$]*", bare)
    return tuple(i for i, word in enumerate(argv) if any(part in word for part in fragments))
