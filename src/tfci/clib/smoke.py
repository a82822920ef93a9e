"""Compiling and running a C program against a libtensorflow archive."""

import os
import shlex
import shutil
from pathlib import Path

from tfci.clib.members import BadArchive, Entry, open_entries
from tfci.errors import InstallError, MachineError
from tfci.machine import Finished, Machine, Sink
from tfci.wheels.install.failures import describe_exit, last_lines

HEADER = "tensorflow/c/c_api.h"
_PROGRAM = Path(__file__).with_name("smoke_test.c")
_LIBRARIES = [
    f"**/lib/{name}{suffix}"
    for name in ("libtensorflow", "libtensorflow_cc")
    for suffix in (".so*", ".*dylib")
]
_NOT_FOUND = 127


def applies_to(archive: Path) -> bool:
    """Whether the archive has TensorFlow's C header. `check_archive` reports a damaged one."""
    try:
        with open_entries(archive) as entries:
            return any(f"/{entry.name}".endswith(f"/{HEADER}") for entry in entries)
    except BadArchive:
        return False


def run_smoke_test(archive: Path, machine: Machine, scratch: Path, log: Sink) -> None:
    root, program = scratch.absolute() / "unpacked", scratch.absolute() / "smoke_test"
    _unpack(archive, root)
    include = _find(archive, root, [f"**/{HEADER}"]).parents[HEADER.count("/")]
    library = _find(archive, root, _LIBRARIES)
    source = Path(shutil.copy(_PROGRAM, program.parent))
    # Newer archives keep part of the C API in the framework library.
    libraries = [library, *sorted(library.parent.glob("libtensorflow_framework.*"))[:1]]
    arguments: list[str | Path] = [source, "-I", include, *libraries, "-o", program]
    _require(_compile(arguments, machine, log), f"Compiling against {archive.name}")
    search = dict.fromkeys(("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"), str(library.parent))
    _require(machine.run([program], env=search, sink=log), f"A program linked to {archive.name}")


def _unpack(archive: Path, root: Path) -> None:
    """Unpack the archive, making links last so that nothing is written through one."""
    links: list[Entry] = []
    try:
        with open_entries(archive) as entries:
            for entry in entries:
                if entry.escapes:
                    raise BadArchive(f"{entry.name} leads outside it")
                (root / entry.name).parent.mkdir(parents=True, exist_ok=True)
                if entry.content:
                    with (root / entry.name).open("wb") as file:
                        shutil.copyfileobj(entry.content, file)
                else:
                    links.append(entry)
    except BadArchive as error:
        raise InstallError(f"Cannot unpack {archive.name}: {error}.", "Build it again.") from None
    for link in links:
        (root / link.name).symlink_to(root / link.target)


def _find(archive: Path, root: Path, patterns: list[str]) -> Path:
    for pattern in patterns:
        if found := sorted(filter(Path.is_file, root.glob(pattern))):
            return found[0]
    raise InstallError(
        f"{archive.name} has no {patterns[0].removeprefix('**/')}.",
        "Check what the packaging target collects.",
    )


def _compile(arguments: list[str | Path], machine: Machine, log: Sink) -> Finished:
    chosen = shlex.split(os.environ.get("CC", "")) if machine.is_host else []
    for compiler in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if (finished := machine.run([*compiler, *arguments], sink=log)).code != _NOT_FOUND:
            return finished
    raise MachineError("Found no C compiler.", "Install gcc or clang, or name a compiler in CC.")


def _require(finished: Finished, what: str) -> None:
    if finished.code:
        raise InstallError(
            f"{what} {describe_exit(finished.code)}:\n{last_lines(finished.output)}",
            "Check that the archive has every header and library that the C API needs.",
        )
