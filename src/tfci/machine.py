"""Running commands so that they can be stopped: the interface, and this machine's side of it."""

import os
import re
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Literal, Protocol

from tfci.errors import Interrupted, MachineError, TimeLimitError
from tfci.masking import MaskedStream

System = Literal["linux", "macos", "windows"]
Argv = Sequence[str | Path]
Sink = Callable[[bytes], None]
Changes = Mapping[str, str | None]
"""Variables to set, and with None to unset."""

COLOUR_CODE = r"\x1b\[[0-9;?]*[A-Za-z]"

_KEPT_OUTPUT = 2**18
_POLL_SECONDS = 0.05
ESCALATION = ((signal.SIGINT, 3.0), (signal.SIGTERM, 1.5), (signal.SIGKILL, 1.0))
"""Each signal that ends a command, and how long it is given. Bazel cancels cleanly on the first."""

_stop_reason: BaseException | None = None
_cleaning_up = False


def this_system() -> System:
    others: dict[str, System] = {"darwin": "macos", "msys": "windows", "cygwin": "windows"}
    return others.get(sys.platform, "linux")


@dataclass(frozen=True)
class Finished:
    code: int
    """The exit code as a shell reports it: 128 + N after signal N."""
    output: str
    """The end of standard output and error, merged and not masked."""

    @property
    def plain_output(self) -> str:
        return re.sub(COLOUR_CODE, "", self.output)


class Machine(Protocol):
    """This host or the job's container. `run` may be called from several threads."""

    @property
    def is_host(self) -> bool: ...

    def run(
        self,
        argv: Argv,
        *,
        cwd: Path | None = None,
        env: Changes | None = None,
        sink: Sink | None = None,
        cancel: threading.Event | None = None,
    ) -> Finished:
        """Run a command to its end, passing masked whole lines of output to `sink`.

        A missing program gives code 127. Setting `cancel` ends the command early.
        """
        ...


class Host:
    is_host = True

    def __init__(self, variables: Mapping[str, str] = os.environ) -> None:
        self.variables = variables

    def run(
        self,
        argv: Argv,
        *,
        cwd: Path | None = None,
        env: Changes | None = None,
        sink: Sink | None = None,
        cancel: threading.Event | None = None,
        stop: Callable[[int], None] | None = None,
    ) -> Finished:
        """Run as Machine.run does. If given, `stop` sends the signals that end the command."""
        raise_if_stopped()
        merged = {**self.variables, **(env or {})}
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env={name: value for name, value in merged.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (FileNotFoundError, PermissionError) as error:
            message = f"{error.filename}: {error.strerror}\n"
            if sink:
                sink(os.fsencode(message))
            return Finished(127 if isinstance(error, FileNotFoundError) else 126, message)
        with child:
            try:
                output = _pump(child, sink, cancel)
            finally:
                if child.poll() is None:
                    _end(child, stop)
        raise_if_stopped()
        code = child.returncode
        return Finished(128 - code if code < 0 else code, output.decode(errors="replace"))


def _pump(
    child: subprocess.Popen[bytes], sink: Sink | None, cancel: threading.Event | None
) -> bytes:
    """Relay output until the child exits, even if a daemon that it started keeps the pipe."""
    assert child.stdout
    watched = [child.stdout.fileno()]
    stream = MaskedStream(sink) if sink else None
    tail = bytearray()
    while not (_pending_stop() or (cancel and cancel.is_set())):
        exited = child.poll() is not None
        if not watched:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
                break
        elif select.select(watched, [], [], 0 if exited else _POLL_SECONDS)[0]:
            chunk = os.read(watched[0], 2**20)
            if not chunk:
                watched = []
            tail += chunk
            del tail[:-_KEPT_OUTPUT]
            if stream:
                stream.write(chunk)
        elif exited:
            break
    if stream:
        stream.close()
    return bytes(tail)


def _end(child: subprocess.Popen[bytes], stop: Callable[[int], None] | None) -> None:
    assert child.stdout

    def signal_group(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)

    for number, patience in ESCALATION:
        (stop or signal_group)(number)
        deadline = time.monotonic() + patience
        while child.poll() is None and time.monotonic() < deadline:
            # A child blocked on a full pipe cannot act on the signal.
            readable = select.select([child.stdout], [], [], _POLL_SECONDS)[0]
            if readable and not os.read(child.stdout.fileno(), 2**20):
                time.sleep(0.005)
        if child.poll() is not None:
            break
    # Background processes ignore SIGINT, and may outlive the one that started them.
    if stop:
        stop(signal.SIGKILL)
    signal_group(signal.SIGKILL)


def _pending_stop() -> BaseException | None:
    return None if _cleaning_up else _stop_reason


def raise_if_stopped() -> None:
    """Let a worker thread learn of a signal, which Python delivers only to the main one."""
    if reason := _pending_stop():
        raise reason


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Let this block run its commands to the end, whatever signals have come or will."""
    global _cleaning_up
    outer, _cleaning_up = _cleaning_up, True
    try:
        yield
    finally:
        _cleaning_up = outer


def _stop(reason: BaseException) -> None:
    global _stop_reason
    # A second signal must not cut short the unwinding after the first.
    if _stop_reason is None:
        _stop_reason = reason
        raise_if_stopped()


def stop_on_signals() -> None:
    """Make Ctrl-C, SIGTERM and a closed terminal end every running command, in every thread."""

    def interrupt(number: int, _: FrameType | None) -> None:
        _stop(Interrupted(number))

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup must keep working
        signal.signal(signal.SIGHUP, interrupt)


def stop_after(seconds: float) -> None:
    late = TimeLimitError(f"The run passed its time limit of {seconds:g} s.", "Raise --timeout.")
    signal.signal(signal.SIGALRM, lambda *_: _stop(late))
    signal.setitimer(signal.ITIMER_REAL, seconds)


@contextmanager
def time_limit(seconds: float) -> Iterator[threading.Event]:
    """Yield an event that is set after this long, to pass to `Machine.run` as `cancel`."""
    expired = threading.Event()
    timer = threading.Timer(seconds, expired.set)
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()


def capture(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a short command on this host, and capture its output and errors separately."""
    try:
        return subprocess.run(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout,
        )
    except (FileNotFoundError, PermissionError) as error:
        raise MachineError(
            f"Cannot run {argv[0]}: {error.strerror}.", f"Install {argv[0]} and put it on PATH."
        ) from None
    except subprocess.TimeoutExpired:
        raise MachineError(
            f"{argv[0]} gave no answer in {timeout:g} s.", f"Check that {argv[0]} works here."
        ) from None
