"""Learning a plain script's commands, without running any of them."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tfci import upstream
from tfci.config.bash import run_bash, variables_in
from tfci.config.load import Config
from tfci.environment import difference
from tfci.plan import Command, Print
from tfci.scripts.plain import instrument
from tfci.scripts.stand_ins import require_same_settings, setup_additions, setup_options
from tfci.scripts.syntax import read_script

_TRACER = Path(__file__).with_name("trace.bash")
_LONGEST_PROGRAM = 100_000  # Linux takes at most 128 KiB in one argument.
_PATTERN_CHARACTER = re.compile(r"[*?[]")

_instrumented = cache(instrument)


@dataclass(frozen=True)
class Traced:
    command: Command | Print
    place: str
    functions: list[str] = field(default_factory=list)
    """The script's functions, which a child process inherits."""


@dataclass
class Trace:
    commands: list[Traced] = field(default_factory=list)
    stop: tuple[str, str] | None = None
    """The file and line from which the script cannot be foreseen, and what is there."""


def trace(script: Path, config: Config, arguments: Sequence[str] = ()) -> Trace:
    """Trace `script`, which is relative to the checkout's root, for as long as it is plain."""
    files = [config.root / script, config.root / upstream.SETUP]
    if config.host == "windows" and (config.root / upstream.WINDOWS_HELPERS).is_file():
        files.append(config.root / upstream.WINDOWS_HELPERS)
    if config.limits:
        return Trace(stop=(f"{script}:1", "an env file that sets `umask` or `ulimit`"))
    tracer = _Tracer(config, files, [f"./{script}", *arguments])
    while (result := tracer.run()) is None:
        pass
    return result


class _Tracer:
    def __init__(self, config: Config, files: list[Path], argv: list[str]) -> None:
        self._config, self._files, self._argv = config, files, argv
        self._keys = [f"/{argv[0]}", "setup", *map(str, files[2:])]
        """What the script asks __tfci_load for, for each file."""

    def run(self) -> Trace | None:
        """Trace once. Return None if the script sources a file that has only now been read."""
        config = self._config
        masks = {str(folder): _masked(str(folder)) for folder in (config.root, config.output_dir)}
        variables = {"TFCI_FIND_BIN": config.settings.find_bin, **config.variables}
        variables.update({n: _swap(value, masks) for n, value in config.tfci_variables.items()})
        program = self._program(masks[str(config.root)])
        if len(os.fsencode(program)) > _LONGEST_PROGRAM:
            return Trace(stop=(self._place("0:1"), "more text than can be traced"))
        run = run_bash(program, config.root, variables, config.host, argv=self._argv)
        result, exports, shadow = Trace(), [], []
        for kind, *raw in run.reports:
            fields = list(map(_unmasked, raw))
            if kind == "exports":
                exports.append(variables_in(fields))
            elif kind == "shadow":
                shadow = raw
            elif kind == "setup":
                require_same_settings(self._place(fields[0]), variables_in(fields[1:]), config)
            elif kind == "print":
                result.commands.append(Traced(Print(text=fields[0]), ""))
            elif kind == "command" and _mixes_quoting(raw[5:], shadow):
                result.stop = self._place(fields[0]), "a pattern that is partly quoted"
            elif kind == "command":
                result.commands.append(
                    self._command(fields, shadow, difference(exports[0], exports[-1]))
                )
            elif kind == "load" and Path(fields[1]).is_file():
                self._keys.append(raw[1])
                self._files.append(Path(os.path.normpath(fields[1])))
                return None
            elif kind in ("stop", "load"):
                what = fields[1] if kind == "stop" else "`source` of a file that is not there"
                result.stop = self._place(fields[0]), what
            elif run.code:
                result.stop = (
                    self._place(fields[0]),
                    f"a command that ends it with status {run.code}",
                )
            if result.stop:
                return result
        if run.code:
            result.stop = self._place("0:1"), "something that bash cannot read"
        return result

    def _program(self, root: str) -> str:
        texts = [
            _instrumented(
                setup_additions(self._config) if number == 1 else read_script(file), number
            )
            for number, file in enumerate(self._files)
        ]
        helpers = (
            texts[2]
            if self._keys[2:3] == [str(self._config.root / upstream.WINDOWS_HELPERS)]
            else ""
        )
        setup = f"{setup_options(self._config)}; __tfci_cd {root}; __tfci_has_tfrun=1"
        texts[1] = "\n".join([setup, helpers, texts[1]])
        names = [self._argv[0], f"./{upstream.SETUP}", *self._keys[2:]]
        cases = (
            f"{shlex.quote(k)}) __tfci_text={shlex.quote(t)} ;;"
            for k, t in zip(self._keys, texts, strict=True)
        )
        lines = [
            "shopt -s extglob",
            f"__tfci_root={shlex.quote(str(self._config.root))} __tfci_masked_root={root}",
            self._config.shell_state,
            f"__tfci_tfrun_runs_in={'container' if self._config.settings.in_container else 'host'}",
            *(f"__tfci_file_{number}={shlex.quote(name)}" for number, name in enumerate(names)),
            "__tfci_load() { case $1 in",
            *cases,
            '*) __tfci_report load "$__tfci_at" "$1"; exit ;; esac; export -n __tfci_text; }',
            f"builtin source {shlex.quote(str(_TRACER))}",
            f"__tfci_cd {root}",
            "__tfci_report_exports exports",
            f'__tfci_load {shlex.quote(self._keys[0])}; eval "$__tfci_text"',
        ]
        return "\n".join(lines)

    def _place(self, at: str) -> str:
        number, line = at.split(":")
        return f"{os.path.relpath(self._files[int(number)], self._config.root)}:{line}"

    def _command(self, fields: list[str], shadow: list[str], env: dict[str, str | None]) -> Traced:
        at, cwd, where, mode, functions, *argv = fields
        command = Command(
            argv=tuple(argv),
            where="container" if where == "container" else "host",
            cwd=None if cwd == str(self._config.root) else Path(cwd),
            env=env,
            globs=tuple(i for i, word in enumerate(shadow) if _PATTERN_CHARACTER.search(word)),
            may_fail=mode == "optional",
        )
        return Traced(command, self._place(at), functions.split())


def _mixes_quoting(argv: list[str], shadow: list[str]) -> bool:
    """Whether a word has both a quoted and an unquoted pattern character."""
    counts = [[len(_PATTERN_CHARACTER.findall(word)) for word in words] for words in (argv, shadow)]
    return len(argv) != len(shadow) or any(
        0 < bare < whole for whole, bare in zip(*counts, strict=True)
    )


def _masked(path: str) -> str:
    """Spell a path with no character that bash splits at or expands. `__tfci_cd` undoes this.

    The scripts leave paths unquoted. Every other character stays, so that `dirname`, `basename` and
    comparisons still give the right answer.
    """
    return re.sub(r"[^\w./+\x80-\U0010ffff-]", lambda match: f"Xtfci{ord(match[0]):02x}", path)


def _unmasked(text: str) -> str:
    return re.sub(r"Xtfci([0-9a-f]{2})", lambda match: chr(int(match[1], 16)), text)


def _swap(text: str, replacements: Mapping[str, str]) -> str:
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(f"(?:{pattern})(?![\\w-])", lambda match: replacements[match[0]], text)
