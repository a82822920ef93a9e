"""The steps of a checkout's script: traced if it is plain, and otherwise one live step."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfci import common_steps, upstream
from tfci.config.load import Config
from tfci.errors import TraceError
from tfci.plan import Command, Live, Print, Step
from tfci.scripts.trace import Traced, trace
from tfci.scripts.translate import translate

_HEAD_READ = 2**18


def find_script(config: Config, name: str) -> Path | None:
    script = upstream.SCRIPTS / name
    return script if (config.root / script).is_file() else None


def script_steps(script: Path, config: Config, arguments: Sequence[str] = ()) -> list[Step]:
    traced = trace(script, config, arguments)
    steps: list[Step] = []
    stop = traced.stop
    for item in traced.commands:
        made = (
            [item.command] if isinstance(item.command, Print) else translate(item.command, config)
        )
        if any(isinstance(step, Command) and _needs_the_shell(step, item, config) for step in made):
            stop = item.place, "a child script that calls this one's functions, or setup.sh"
            break
        steps += made
    if stop:
        place, construct = stop
        argv, where = (f"./{script}", *arguments), common_steps.where(config.settings)
        return [
            Live(argv=argv, where=where, place=place, construct=construct, certain=tuple(steps))
        ]
    if not steps:
        raise TraceError(f"{script} runs no command with these settings.", "Check the env list.")
    return steps


def child_script(argv: Sequence[str], cwd: Path) -> tuple[int, str]:
    """Return the position and the text of the shell script that a command runs, if it runs one."""
    position = 1 if argv[0] == "bash" and argv[1:] else 0
    path = cwd / argv[position]
    if not argv[position].endswith(".sh") or not path.is_file():
        return 0, ""
    with path.open("rb") as stream:
        return position, re.sub(
            r"(?m)^\s*#.*", "", stream.read(_HEAD_READ).decode(errors="replace")
        )


def sources_setup(text: str) -> bool:
    return f"utilities/{upstream.SETUP.name}" in text


def _needs_the_shell(step: Command, item: Traced, config: Config) -> bool:
    """Whether the command is a child script that uses setup.sh or the script's functions."""
    if step.where == "container":
        return False
    _, text = child_script(step.argv, step.cwd or config.root)
    text += " ".join(step.argv[step.argv.index("-c") :]) if "-c" in step.argv else ""
    calls = (
        rf"(?m)(^|[;&|(]|-c )\s*({'|'.join(map(re.escape, ['tfrun', *item.functions]))})(?![\w(.-])"
    )
    return sources_setup(text) or bool(re.search(calls, text))
