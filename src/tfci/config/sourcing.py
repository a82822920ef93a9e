"""Sourcing env files as upstream's setup.sh does, noting which file set what."""

import re
import shlex
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tfci import masking
from tfci.config.bash import run_bash, variables_in
from tfci.config.checkout import EnvFile, envs_folder
from tfci.errors import SettingsError
from tfci.machine import System

_PUBLIC = ("HOME", "PWD", "USER", "LANG", "SHELL", "TERM", "TMPDIR")
_SHORTEST_HIDDEN = 6


@dataclass(frozen=True)
class Sourced:
    variables: dict[str, str]
    """Everything exported at the end."""
    sources: dict[str, str]
    """The file that last changed each setting."""
    history: list[tuple[str, dict[str, str]]]
    """The settings after each listed env."""
    printed: str
    shell_state: str
    limits: list[str]


def source_files(
    files: list[EnvFile], root: Path, environment: Mapping[str, str], system: System
) -> Sourced:
    program = [
        # Report the variables even if a file fails, so that secrets in its output can be masked.
        "trap '__tfci_report_exports exit \"\"' EXIT",
        # A file's `set -x` would print the value of every variable that it touches.
        "exec 9>/dev/null; BASH_XTRACEFD=9; export -n BASH_XTRACEFD",
        "__tfci_report_output limits __tfci_print_limits",
        "set -ae -o pipefail",
        *(f"source {shlex.quote(str(file.path))}" for file in files),
        "__tfci_report_output state __tfci_print_state",
        "__tfci_report_output limits __tfci_print_limits",
        "trap - EXIT; __tfci_report_exports done",
    ]
    run = run_bash("\n".join(program), root, environment, system)

    sources: dict[str, str] = {}
    history: list[tuple[str, dict[str, str]]] = []
    reading: list[str] = []
    known = environment
    exported = None
    outputs: dict[str, list[str]] = {"state": [], "limits": []}
    for kind, *fields in run.reports:
        if kind in outputs:
            outputs[kind] += fields
            continue
        if kind == "done":
            exported = variables_in(fields)
            masking.learn(exported)
            break
        settings = variables_in(fields[1:])
        changed = {name: value for name, value in settings.items() if known.get(name) != value}
        masking.learn(changed)
        known = settings
        if reading:
            sources.update(dict.fromkeys(changed, reading[-1]))
        if kind == "enter":
            reading.append(_short_name(fields[0], root))
        elif kind == "leave":
            reading.pop()
            if not reading:
                history.append((files[len(history)].name, settings))

    last_seen = {**environment, **(exported or known)}
    printed = _without_other_variables(run.printed, last_seen)
    if exported is None:
        culprit = root / (run.current_file() or files[len(history)].path)
        said = textwrap.indent(printed[-4000:], "  ")
        if needed := re.search(r": (TFCI_\w+): set it to (.*)", printed):
            raise SettingsError(
                f"The env {culprit.name} needs {needed[1]}.",
                f"Set it to {needed[2]}, in tfci.env or in the environment.",
            )
        raise SettingsError(
            f"The env file {culprit} stopped with status {run.code}"
            + (f", and printed:\n{said}" if said else ", and printed nothing."),
            "Fix the file. It is bash, run under `set -e`"
            + ("." if said else ", so a last line such as `TEST && X=1` needs `|| true` after it."),
        )
    before, after = (text.splitlines() for text in outputs["limits"])
    limits = [line for line in after if line not in before]
    return Sourced(
        exported, sources, history, printed, "\n".join([*limits, *outputs["state"]]), limits
    )


def _without_other_variables(printed: str, variables: Mapping[str, str]) -> str:
    """Hide what env files printed of any variable that is not a setting, as `env` would."""
    settings = "\n".join(value for name, value in variables.items() if name.startswith("TFCI"))
    hidden = {n: v for n, v in variables.items() if not n.startswith("TFCI") and n not in _PUBLIC}
    pieces = {
        piece: name
        for name, value in hidden.items()
        # Bash may have quoted the value, which breaks it at these characters.
        for piece in re.split(r"""[\n'"\\$`]""", value)
        if len(piece) >= _SHORTEST_HIDDEN and piece not in settings
    }
    for piece in sorted(pieces, key=len, reverse=True):
        printed = printed.replace(piece, f"${pieces[piece]}")
    assignment = re.compile(r"(?m)^((?:\++ |declare -\w+ |export )?(\w+)=).*")
    return masking.mask(
        assignment.sub(lambda m: m[1] + masking.MASK if m[2] in hidden else m[0], printed)
    )


def _short_name(file: str, root: Path) -> str:
    path = root / file
    folder = next((f for f in (envs_folder(root), root) if path.is_relative_to(f)), None)
    return str(path.relative_to(folder) if folder else path)
