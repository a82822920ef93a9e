"""Which of the checkout's files a command is about to edit, as far as its arguments tell."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from tfci import git, upstream


def names_its_files(argv: Sequence[str]) -> bool:
    """Whether the command changes only files that its arguments name."""
    return Path(argv[0]).name in ("cp", "install", "ln", "mv", "sed")


def applies_a_patch(argv: Sequence[str]) -> bool:
    return Path(argv[0]).name == "patch" or list(argv[:2]) == ["git", "apply"]


def files_named(argv: Sequence[str], cwd: Path, root: Path) -> list[str]:
    """List, from the root, the checkout's files that the command may write, existing or not."""
    if any(Path(upstream.UPDATE_VERSION).stem in word for word in argv[:2]):
        return list(upstream.VERSION_FILES)
    written = _patched(argv, cwd) if applies_a_patch(argv) else _written(argv, cwd)
    # A command may replace a link, or write through it.
    paths = {p for path in written for p in (path.parent.resolve() / path.name, path.resolve())}
    inside = (path for path in paths if path.is_relative_to(root) and not os.path.isdir(path))  # noqa: PTH112
    return [str(path.relative_to(root)) for path in inside]


def _patched(argv: Sequence[str], cwd: Path) -> Iterator[Path]:
    """Yield the files that the patches among the arguments name, with and without `a/` or `b/`."""
    for patch in filter(os.path.isfile, (cwd / word.removeprefix("--input=") for word in argv[1:])):
        yield patch  # It may also be the file to patch.
        for name in re.findall(rb"(?m)^(?:---|\+\+\+) ([^\t\r\n\0]{1,255})", patch.read_bytes()):
            yield from (cwd / os.fsdecode(n) for n in (name, name.partition(b"/")[2]))


def _written(argv: Sequence[str], cwd: Path) -> Iterator[Path]:
    program = Path(argv[0]).name
    valued = ("-m", "-o", "-g", "-S", "--mode", "--owner", "--group", "--suffix")
    given = (word for before, word in pairwise(argv) if before not in valued)
    words = [word.removeprefix("--target-directory=") for word in given]
    operands = [cwd / word for word in words if word and not word.startswith("-")]
    if program == "sed":
        yield from filter(os.path.isfile, operands)
        return
    if len(operands) < 2:
        return
    target_first = any(re.fullmatch(r"-[a-zA-Z]*t|--target-directory.*", word) for word in argv)
    destination = operands.pop(0 if target_first else -1)
    for source in operands:
        for file in _files_in(source):
            # `cp -r a/. b` and `cp -rT a b` fill the folder itself, and `cp -r a b` one in it.
            yield destination / file
            if destination.is_dir():
                yield destination / source.name / file
            if program == "mv":
                yield source / file


def _files_in(source: Path) -> list[Path]:
    if not source.is_dir():
        return [Path()]
    return [path.relative_to(source) for path in source.rglob("*") if not path.is_dir()]


def lock_files(root: Path, python: str) -> list[str]:
    """List the files that a requirements updater may write for this Python."""
    listed = git.paths(root, "ls-files", "--cached", "--others", "--exclude-standard", "*.txt")
    names = [*(listed or (path.name for path in root.glob("*.txt")))]
    new = f"requirements_lock_{python.replace('.', '_')}.txt"
    return [name for name in {*names, new} if _is_lock_file(Path(name).name, python)]


def _is_lock_file(name: str, python: str) -> bool:
    version = re.search(r"3[._]?(\d+)", name)
    is_for_another_python = version and f"3.{version[1]}" != python
    return bool(re.search(r"^requirements|(\b|_)lock(\b|_)", name)) and not is_for_another_python
