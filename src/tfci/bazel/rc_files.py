"""An estimate of what Bazel's rc files say, for advice only.

Bazel could answer exactly, but only after starting a server. No safety rule may rest on this.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfci.bazel.flags import Argument, CommandLine, split_arguments
from tfci.machine import this_system

_BUILD_COMMANDS = ("always", "common", "build", "test", "run")


def flags_of_config(root: Path, name: str) -> list[Argument]:
    """Return what one config stands for, less the targets that it selects."""
    words = _configs(root, (), f":{re.escape(name)} ").get(name, [])
    return [flag for flag in split_arguments(words) if flag.name]


def expanded_flags(root: Path, command: CommandLine, about: str) -> list[Argument]:
    """Expand a command's configs, reading only the rc lines that hold the pattern `about`."""
    configs = _configs(root, command.startup, f"--config|{about}")

    def expand(words: Iterable[str], inside: tuple[str, ...]) -> Iterator[Argument]:
        for flag in split_arguments(words):
            if flag.name != "config":
                yield flag
            elif flag.value and flag.value not in inside:
                yield from expand(configs.get(flag.value, ()), (*inside, flag.value))

    return list(expand([*configs.get("", ()), f"--config={this_system()}", *command.words], ()))


def _configs(root: Path, startup: Sequence[str], about: str) -> dict[str, list[str]]:
    named = (root / flag.value for flag in split_arguments(startup) if flag.name == "bazelrc")
    configs: dict[str, list[str]] = {}
    for file in (Path("/etc/bazel.bazelrc"), root / ".bazelrc", Path.home() / ".bazelrc", *named):
        for config, flags in _lines(file, root, about, ()):
            configs.setdefault(config, []).extend(flags)
    return configs


def _lines(
    file: Path, root: Path, about: str, inside: tuple[Path, ...]
) -> Iterator[tuple[str, list[str]]]:
    """Yield the lines that hold the pattern `about`. Splitting the others would be slow."""
    if file in inside or not file.is_file():
        return
    for line in file.read_text("utf-8-sig", "replace").replace("\\\n", " ").splitlines():
        if line.lstrip().startswith("#") or not re.search(f"import |{about}", line):
            continue
        try:
            head, *rest = shlex.split(line, comments=True)
        except ValueError:
            continue  # Bazel reports the open quote itself.
        command, _, config = head.partition(":")
        if command in ("import", "try-import") and rest:
            imported = root / rest[0].replace("%workspace%", str(root))
            yield from _lines(imported, root, about, (*inside, file))
        elif command in _BUILD_COMMANDS:
            yield config, rest
