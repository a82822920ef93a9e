"""What Bazel's flags come to once the checkout's `--config` names are expanded.

Bazel could say so itself, but only after starting a server, which a plan must not do.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfci.config.bash import this_system

LOCAL_RC_FILES = (".tf_configure.bazelrc", ".bazelrc.user")
"""Imported by TensorFlow's .bazelrc, and ignored by git."""
_BUILD_COMMANDS = ("always", "common", "build", "test", "run")
_TAKES_NEXT_WORD = re.compile(
    r"--(bazelrc|config|profile|\w+_(cache|executor|backend|header|env|file))"
)


def joined(arguments: Iterable[str]) -> Iterator[str]:
    """Rewrite `--flag value` as `--flag=value`, for the flags that tfci reads."""
    remaining = iter(arguments)
    for word in remaining:
        takes_value = _TAKES_NEXT_WORD.fullmatch(word) and not word.startswith("--incompatible")
        yield f"{word}={next(remaining, '')}" if takes_value else word


def value_of(flag: str, arguments: Iterable[str]) -> str | None:
    """The last value given to `--flag`, with its bare and `--no` forms read as true and false."""
    value = None
    for word in joined(arguments):
        if word.startswith(f"--{flag}="):
            value = word.partition("=")[2]
        elif word in (f"--{flag}", f"--no{flag}"):
            value = "true" if word == f"--{flag}" else "false"
    return value


def _configs(root: Path, arguments: Sequence[str], about: str) -> dict[str, list[str]]:
    named = (
        root / word.partition("=")[2] for word in joined(arguments) if word.startswith("--bazelrc=")
    )
    configs: dict[str, list[str]] = {}
    for file in (Path("/etc/bazel.bazelrc"), root / ".bazelrc", Path.home() / ".bazelrc", *named):
        for config, flags in _lines(file, root, about, ()):
            configs.setdefault(config, []).extend(flags)
    return configs


def flags_of_config(root: Path, name: str) -> list[str]:
    """What one config stands for, less the targets that it selects."""
    words = _configs(root, (), f":{re.escape(name)} ").get(name, [])
    return [word for word in joined(words) if word.startswith("--") and word != "--"]


def remote_flags(root: Path, arguments: Sequence[str]) -> list[str]:
    """Expand as far as needed to learn which remote services a command uses."""
    configs = _configs(root, arguments, "--config|remote_")

    def expand(flags: Iterable[str], inside: tuple[str, ...]) -> Iterator[str]:
        for flag in joined(flags):
            name = flag.removeprefix("--config=")
            if name == flag:
                yield flag
            elif name and name not in inside:
                yield from expand(configs.get(name, ()), (*inside, name))

    return list(expand([*configs.get("", ()), f"--config={this_system()}", *arguments], ()))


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
