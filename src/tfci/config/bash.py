"""Running a checkout's shell code in real bash, and collecting what it reports."""

import fcntl
import os
import selectors
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tfci.errors import MachineError
from tfci.machine import System, this_system

PRELUDE = Path(__file__).with_name("prelude.bash")
_LOADER = Path(__file__).with_name("source.bash")
_IMITATIONS = {
    "linux": ("Linux", "linux-gnu"),
    "macos": ("Darwin", "darwin24"),
    "windows": ("MSYS_NT-10.0", "msys"),
}
_BASHS_OWN = ("_", "IFS", "OLDPWD", "PWD", "SHLVL", "SHELLOPTS", "BASHOPTS")


@dataclass(frozen=True)
class BashRun:
    code: int
    printed: str
    reports: list[list[str]]

    def current_file(self) -> str:
        """Return the file that bash was reading when it stopped."""
        reading = []
        for kind, *fields in self.reports:
            if kind == "enter":
                reading.append(fields[0])
            elif kind == "leave":
                reading.pop()
        return reading[-1] if reading else ""


def out_of_reach(descriptor: int) -> int:
    """Move a descriptor above the numbers that bash and shell scripts pick for themselves."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 100)
    os.close(descriptor)
    return moved


def variables_in(pairs: Iterable[str]) -> dict[str, str]:
    split = (pair.partition("=") for pair in pairs)
    return {n: value for n, _, value in split if n not in _BASHS_OWN and not n.startswith("__tfci")}


def run_bash(
    program: str,
    root: Path,
    variables: Mapping[str, str],
    system: System,
    *,
    argv: Sequence[str] = ("bash",),
    keep_open: Iterable[int] = (),
) -> BashRun:
    """Run `program` after prelude.bash, in the checkout's root, as if on `system`."""
    reader, writer = os.pipe()
    writer = out_of_reach(writer)
    uname, os_type = _IMITATIONS[system]
    imitation = (
        "__tfci_uname=" if system == this_system() else f"__tfci_uname={uname} OSTYPE={os_type}"
    )
    lines = [
        f"__tfci_fd={writer} __tfci_loader={shlex.quote(str(_LOADER))} {imitation}",
        f"builtin source {shlex.quote(str(PRELUDE))}",
        program,
    ]
    try:
        bash = subprocess.Popen(
            ["bash", "--norc", "-c", "\n".join(lines), *argv],
            cwd=root,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(writer, *keep_open),
        )
    except FileNotFoundError:
        raise MachineError("There is no bash on PATH.", "Install bash 3.2 or later.") from None
    finally:
        os.close(writer)
    with bash, os.fdopen(reader, "rb"):
        assert bash.stdout
        reported, output = _drain(bash, reader, bash.stdout.fileno())
    fields = os.fsdecode(reported).split("\0")[:-1]
    printed = output.decode(errors="replace")
    for own in (f"{_LOADER}: eval: ", f"{_LOADER}: "):
        printed = printed.replace(own, "")
    return BashRun(bash.returncode, printed.strip(), list(_split_reports(fields)))


def _drain(bash: subprocess.Popen[bytes], *pipes: int) -> list[bytes]:
    """Read until bash exits, and no longer: an env file may leave a tunnel that holds the pipes."""
    received = {pipe: bytearray() for pipe in pipes}
    with selectors.DefaultSelector() as selector, ExitStack() as ending:
        ending.callback(bash.kill)
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            exited = bash.poll() is not None
            ready = selector.select(0 if exited else 0.05)
            for key, _ in ready:
                received[key.fd] += (chunk := os.read(key.fd, 2**16))
                if not chunk:
                    selector.unregister(key.fd)
            if exited and not ready:
                break
        bash.wait()
    return [bytes(data) for data in received.values()]


def _split_reports(fields: list[str]) -> Iterator[list[str]]:
    start = 0
    while start < len(fields):
        end = start + 1 + int(fields[start])
        yield fields[start + 1 : end]
        start = end
