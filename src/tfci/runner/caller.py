"""tfci's end of the link to a live script's command. scripts/client.py is the other end."""

import json
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfci.machine import Argv, Changes, Finished, Host, Sink, raise_if_stopped
from tfci.masking import mask_bytes

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 1.0
_TERMINATED = 128 + signal.SIGTERM


class Caller(Host):
    """This host, as the waiting command sees it: with the script's input, output and limits."""

    def __init__(self, link: socket.socket, turn: threading.Lock) -> None:
        super().__init__()
        self._link, self._turn, self._channel = link, turn, link.makefile("r")
        self.last_code: int | None = None

    def receive(self) -> dict[str, Any] | None:
        """Wait for the next message. Return None if the command has been killed."""
        while not select.select([self._link], [], [], _POLL_SECONDS)[0]:
            raise_if_stopped()
        with suppress(OSError, ValueError):
            message: dict[str, Any] = json.loads(self._channel.readline())
            return message
        return None

    def send(self, **message: Any) -> None:
        with suppress(OSError):  # `receive` reports that it has gone.
            self._link.sendall(json.dumps(message, default=str).encode() + b"\n")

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
        merged = {**os.environ, **(env or {})}
        self.send(
            run=argv, cwd=cwd, env={n: value for n, value in merged.items() if value is not None}
        )
        # The script's other commands are served meanwhile, as in `tfrun a | tfrun b`.
        self._turn.release()
        try:
            result = self.receive() or {"code": _TERMINATED, "output": ""}
            raise_if_stopped()  # A signal ends `docker exec` first, and leaves its command running.
        except BaseException:
            if stop:  # The script's own processes get the signal from the run, and this one cannot.
                stop(signal.SIGINT)
                time.sleep(_GRACE_SECONDS)
                stop(signal.SIGKILL)
            raise
        finally:
            self._turn.acquire()
        output, self.last_code = os.fsencode(result["output"]), result["code"]
        if sink:
            sink(mask_bytes(output))
        return Finished(result["code"], output.decode(errors="replace"))
