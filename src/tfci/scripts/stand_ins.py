"""Finding what a fork has added to a script that tfci stands in for, so that none is dropped."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from tfci import upstream
from tfci.config.bash import run_bash
from tfci.config.load import Config
from tfci.config.settings import Settings, variable_of
from tfci.errors import TraceError
from tfci.findings import Finding, errors_in, waive
from tfci.scripts.known_commands import HARMLESS, KNOWN_COMMANDS
from tfci.scripts.syntax import (
    ancestors,
    first_line,
    line_of,
    name_of,
    parse,
    read_script,
    text_of,
    walk,
)
from tfci.waivers import SCRIPT_CHANGE, read_waivers

_READ_BY_TFCI = re.compile(
    "|".join(["TFCI", "OSTYPE", r"TF_ANY_\w+", *map(variable_of, Settings.model_fields)])
)
# Windows-only commands are not reported as script changes, as tfci never runs on Windows.
_ON_WINDOWS = re.compile(r"\[\[ (\$\(uname -s\) ==? MSYS_NT\*|\$is_windows == true) \]\]")
_NOT_ON_WINDOWS = re.compile(r"\[\[ \$\(uname -s\) != MSYS_NT\* \]\]")
_COMPARES_A_SETTING = re.compile(r"\[\[ (\$TFCI_\w+ (==?|!=) \w+|-[nz] \$TFCI_\w+) \]\]")
_NEEDS_ITS_PLACE = re.compile(r"\bTFCI\w*\+?=|\btfrun *\(|\b(trap|exec|docker)\b|envs/|utilities/")


class _Change(NamedTuple):
    node: Node
    conditions: tuple[str, ...]
    """Tests of settings that must all hold for it to run."""


def first_change(script: Path, config: Config) -> str | None:
    """Return the place and text of the first command that tfci's stand-in does not cover."""
    findings = _unwaived(script, _changes(script, config), config)
    return f"{findings[0].subject} (`{findings[0].reason}`)" if findings else None


def require_unchanged(config: Config, *scripts: Path) -> None:
    """Stop if one of these scripts does something that tfci's stand-in would leave out."""
    for script in scripts:
        _stop_for(script, _changes(script, config), config)


def setup_additions(config: Config) -> bytes:
    """Return the statements that a fork has added to setup.sh, on their own lines.

    They run where the script sources setup.sh. An addition that only works in its own place, such
    as one that changes a setting or the container, stops the run.
    """
    parts = ["cleanup_summary.sh", "generate_index_html.sh"]
    parts += ["setup_docker.sh", "cleanup_docker.sh"] * config.settings.in_container
    parts += ["setup_macos.sh"] * (config.host == "macos")
    require_unchanged(config, *(upstream.UTILITIES / part for part in parts))
    if not (changes := _changes(upstream.SETUP, config)):
        return b""
    statements = [*ancestors(changes[0].node)][-1].named_children
    loaded = max((s.end_byte for s in statements if f"{upstream.ENVS}/" in _code(s)), default=0)
    added = {_top_level(change.node) for change in changes}
    movable = {s for s in added if s.start_byte > loaded and not _NEEDS_ITS_PLACE.search(_code(s))}
    stuck = [change for change in changes if _top_level(change.node) not in movable]
    _stop_for(upstream.SETUP, stuck, config)
    # From the last to the first, so that a variable brings along those that its value reads.
    for statement in reversed(statements):
        name = name_of(statement) if statement.type == "variable_assignment" else "TFCI"
        if not name.startswith("TFCI") and any(name in _code(other) for other in movable):
            movable.add(statement)
    text = ""
    for statement in filter(movable.__contains__, statements):
        text += "\n" * (line_of(statement) - 1 - text.count("\n")) + text_of(statement) + "\n"
    return text.encode(errors="surrogateescape")


def setup_options(config: Config) -> str:
    """Return the `set` command for what setup.sh leaves on, less its tracing and `-u`."""
    path = config.root / upstream.SETUP
    text = read_script(path) if path.is_file() else b"set -eo pipefail"
    errexit = [b"-", *re.findall(rb"(?m)^set ([-+])(?:[a-z]*e|o errexit)", text)][-1]
    pipefail = [b"+", *re.findall(rb"(?m)^set .*?([-+])[a-z]*o pipefail", text)][-1]
    return f"set -a {errexit.decode()}e {pipefail.decode()}o pipefail"


def require_same_settings(place: str, variables: Mapping[str, str], config: Config) -> None:
    """Stop a script that changes the settings before it sources setup.sh, which tfci has read."""
    names = set(variables.get("TFCI", "").replace(",", " ").split())
    more = names - set(",".join(config.envs).replace(",", " ").split())
    changed = [
        n
        for n in variables
        if n.startswith("TFCI_") and variables[n] != config.variables.get(n, variables[n])
    ]
    if more or changed:
        raise TraceError(
            f"Before {place}, the script changes {', '.join(changed or ['TFCI'])}, and tfci has "
            "already read the settings.",
            f"Add {','.join(sorted(more))} to the env list." if more else "Export the same values.",
        )


def _stop_for(script: Path, changes: list[_Change], config: Config) -> None:
    if lines := [
        f"  {found.subject}: {found.reason}" for found in _unwaived(script, changes, config)
    ]:
        waiver = f"{SCRIPT_CHANGE.id}:{script}:*"
        raise TraceError(
            "\n".join([f"tfci stands in for {script}, and would not do this:", *lines[:10]]),
            f"{SCRIPT_CHANGE.fix} To go on without it, add {waiver} to TFCI_WAIVE.",
        )


def _unwaived(script: Path, changes: list[_Change], config: Config) -> list[Finding]:
    found = [
        SCRIPT_CHANGE.broken(f"{script}:{line_of(c.node)}", first_line(c.node)) for c in changes
    ]
    return errors_in(waive(found, read_waivers(setting=config.settings.waive))) if found else []


def _changes(script: Path, config: Config) -> list[_Change]:
    """List the unknown commands, less those that these settings rule out."""
    if not (config.root / script).is_file():
        return []
    changes = _unknown_commands(script.name, read_script(config.root / script))

    @cache
    def holds(condition: str) -> bool:
        return not run_bash(condition, config.root, config.variables, config.host).code

    return [change for change in changes if all(map(holds, change.conditions))]


@cache
def _unknown_commands(name: str, text: bytes) -> list[_Change]:
    nodes = list(walk(parse(text)))
    own = _own_variables(nodes)
    lines = (line.strip() for line in f"{KNOWN_COMMANDS[name]}\n{HARMLESS}".splitlines())
    known = [re.compile(line, re.DOTALL) for line in lines if line]
    changes = []
    for node in nodes:
        if (form := _form(node, own)) and not any(pattern.fullmatch(form) for pattern in known):
            conditions = list(_conditions(node))
            if "false" not in conditions:
                changes.append(_Change(node, tuple(conditions)))
    return changes


def _own_variables(nodes: list[Node]) -> set[str]:
    """Find the variables that the script sets only in order to read them itself."""
    assigned, read, exported = set(), set(), set()
    for node in (node for node in nodes if node.type == "variable_name"):
        name, (parent, *above) = text_of(node), ancestors(node)
        if any(
            n.type == "declaration_command" and text_of(n).startswith("export")
            for n in (parent, *above[:1])
        ):
            exported.add(name)
        elif parent.type in ("variable_assignment", "for_statement"):
            assigned.add(name)
        elif not any(_only_shows(n, name) for n in above):
            read.add(name)
    return {name for name in assigned & read - exported if not _READ_BY_TFCI.fullmatch(name)}


def _only_shows(node: Node, name: str) -> bool:
    """Whether a variable that is read here goes nowhere: to the log, or into itself."""
    if node.type == "command" and name_of(node) == "echo":
        return not any(above.type == "command_substitution" for above in ancestors(node))
    return node.type == "variable_assignment" and name_of(node) == name


def _form(node: Node, own: set[str]) -> str | None:
    """Return the node's text as KNOWN_COMMANDS writes it, or None if it has no effect."""
    parent = node.parent
    match node.type:
        case "command" | "declaration_command" | "unset_command" | "ERROR":
            words = " ".join(_spelled(child, own) for child in node.children) or text_of(node)
            return words + _setting_of(node, words)
        case "function_definition":
            return f"{name_of(node)}()"
        case "variable_assignment" if parent and parent.type not in (
            "command",
            "declaration_command",
            "c_style_for_statement",
        ):
            return None if name_of(node) in own else _spelled(node, own)
        case "file_redirect" if not re.fullmatch(r"\d?>&\d|[\d&]?> ?/dev/null", text_of(node)):
            return " ".join(_spelled(child, own) for child in node.children)
        case "test_command":
            names = (text_of(n) for n in walk(node) if n.type.endswith("variable_name"))
            reads_others = not all(name in own or _READ_BY_TFCI.fullmatch(name) for name in names)
            reads_files = any(
                n.type == "test_operator" and re.fullmatch("-[^nz]", text_of(n)) for n in walk(node)
            )
            is_assertion = parent and parent.type in ("program", "do_group", "compound_statement")
            return _spelled(node, own) if reads_others or reads_files or is_assertion else None
    return None


def _setting_of(node: Node, words: str) -> str:
    """Describe the surroundings of a command whose effect depends on them."""
    around = {above.type: above for above in reversed(list(ancestors(node)))}
    if re.fullmatch(r"exit [1-9]\d*", words) and "if_statement" in around:
        return f" if {_unquoted(text_of(around['if_statement'].children[1]))}"
    return " in $()" if words.startswith("which ") and "command_substitution" in around else ""


def _spelled(node: Node, own: set[str]) -> str:
    text = text_of(node).encode(errors="surrogateescape")
    inner = [n for n in walk(node) if n.type in ("command_substitution", "process_substitution")]
    for part in reversed([n for n in inner if not any(a in inner for a in ancestors(n))]):
        text = (
            text[: part.start_byte - node.start_byte]
            + b"$()"
            + text[part.end_byte - node.start_byte :]
        )
    plain = _unquoted(text.decode(errors="replace"))
    return re.sub(r"\$(\w+)", lambda match: "$local" if match[1] in own else match[0], plain)


def _unquoted(text: str) -> str:
    return re.sub(r"\$\{(\w+)([^}]*)\}", r"$\1\2", re.sub("[\"']", "", text))


def _conditions(node: Node) -> Iterator[str]:
    """Yield the simple tests around a node, and `false` for a branch that only Windows takes."""
    for inner, outer in zip([node, *ancestors(node)], ancestors(node), strict=False):
        if outer.type != "if_statement" or inner == outer.children[1]:
            continue
        test, is_else = _unquoted(text_of(outer.children[1])), inner.type.endswith("_clause")
        if (_NOT_ON_WINDOWS if is_else else _ON_WINDOWS).fullmatch(test):
            yield "false"
        elif _COMPARES_A_SETTING.fullmatch(test):
            yield f"{'! ' * is_else}{test}"


def _top_level(node: Node) -> Node:
    return [node, *ancestors(node)][-2]


def _code(node: Node) -> str:
    return re.sub(r"(?m)^\s*#.*", "", text_of(node))
