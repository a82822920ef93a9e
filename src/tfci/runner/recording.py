"""Recording a Bazel command for `tfci why`, and warning while it runs if the cache misses."""

import io
import os
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tfci import upstream
from tfci.bazel.flags import CommandLine
from tfci.bazel.invoking import Place
from tfci.bazel.why import history
from tfci.bazel.why.causes import root_causes
from tfci.bazel.why.execution_log import entries
from tfci.bazel.why.graph import GraphBuilder
from tfci.bazel.why.setups import Head, Setup, read_head, setup_of
from tfci.errors import TfciError
from tfci.machine import cleaning_up
from tfci.runner.context import Context
from tfci.runner.report_files import keep_recording

_POLL_SECONDS = 0.25
_WINDOW = 200
_FEW_HITS = 4
_MISSES = "The remote cache is getting almost no hits"
# A checkout that is only at another commit can still hit the cache, so these prove nothing.
_WEAK_CAUSES = ("source", "repository", "generated file", "input list", "unchanged", "new")


@contextmanager
def recording(
    command: CommandLine, place: Place, context: Context, events_file: Path, log_file: Path
) -> Iterator[None]:
    """Record the command that runs in this block, also if it is interrupted.

    The log is converted while Bazel writes it, so that little is left to do at the end.
    """
    if not command.builds:
        yield
        return
    recorder, ended = _Recorder(command, place, context, events_file), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(recorder.follow, _GrowingFile(log_file, ended))
        try:
            yield
        finally:
            ended.set()
            try:
                with cleaning_up():
                    following.result()
                    recorder.finish(log_file)
            except Exception as error:  # The build's result matters more than its recording.
                cause = (
                    f"{error.cause} {error.fix}" if isinstance(error, TfciError) else repr(error)
                )
                context.session.warn(f"Recording for `tfci why` failed: {cause}")


class _GrowingFile(io.BytesIO):
    """Reads a file that may not exist yet, and waits at its end until the writer has ended."""

    def __init__(self, path: Path, ended: threading.Event) -> None:
        self._path, self._ended, self._offset = path, ended, 0

    def read(self, size: int | None = -1) -> bytes:
        while True:
            has_ended, data = self._ended.is_set(), b""
            if self._path.exists():
                with self._path.open("rb") as stream:
                    stream.seek(self._offset)
                    data = stream.read(size)
            if data or has_ended:
                self._offset += len(data)
                return data
            self._ended.wait(_POLL_SECONDS)


class _Recorder:
    def __init__(
        self, command: CommandLine, place: Place, context: Context, events_file: Path
    ) -> None:
        self._command, self._place, self._context = command, place, context
        self._events_file, self._graph = events_file, GraphBuilder()
        self._has_log = False
        self._started = place.scratch.stat().st_mtime

    def follow(self, log: IO[bytes]) -> None:
        hits: deque[bool] | None = deque(maxlen=_WINDOW)
        for entry in entries(log):
            self._graph.add(entry)
            self._has_log, spawn = True, entry.spawn
            if hits is not None and spawn.remote_cacheable and spawn.mnemonic != b"TestRunner":
                hits.append(spawn.cache_hit or spawn.runner == "remote")
                if len(hits) == _WINDOW and sum(hits) <= _FEW_HITS:
                    self._warn_of_misses(sum(hits), spawn)
                    hits = None

    def finish(self, own_log: Path) -> None:
        if not (head := self._head()):
            return
        machine = self._place.machine
        if self._has_log and head.rc_log:
            # tfci's flag has overridden that of an rc file that it could not see.
            machine.run(["cp", own_log, self._path_of(head.rc_log)])
        elif head.log and not own_log.exists():
            machine.run(["cp", "-p", self._path_of(head.log), own_log])
            if own_log.exists() and own_log.stat().st_mtime >= self._started:
                with own_log.open("rb") as log:
                    for entry in entries(log):
                        self._graph.add(entry)
                        self._has_log = True
        setup = self._setup(head)
        keep_recording(self._context.outputs, setup, *self._graph.as_data(self._checksums()))

    def _path_of(self, option: str) -> Path:
        return self._place.cwd / option.replace("%workspace%", str(self._context.root))

    def _head(self) -> Head | None:
        return read_head(self._events_file, self._command, self._place.scratch)

    def _setup(self, head: Head) -> Setup:
        modified = self._context.sources_at_start.result().modified
        facts = {**head.facts, "modified": modified, "has_log": self._has_log}
        return setup_of(self._context.session.record, self._command, facts)

    def _checksums(self) -> dict[str, str]:
        """Checksum the programs that actions ran. Bazel knows an outside one only by its path."""
        programs = sorted(map(os.fsdecode, self._graph.programs))
        lines = (
            self._place.machine.run(["cksum", *programs]).output.splitlines() if programs else []
        )
        rows = (line.split(" ", 2) for line in lines if line[:1].isdigit())
        return {path: checksum for checksum, _, path in rows}

    def _warn_of_misses(self, hits: int, spawn: Any) -> None:
        head, session = self._head(), self._context.session
        if not head or any(warning.startswith(_MISSES) for warning in session.record.warnings):
            return
        if (setup := self._setup(head)).value_of("remote_cache"):
            session.warn(
                f"{_MISSES}: {hits} in the last {_WINDOW} actions. The likely cause: "
                f"{self._changed_since_earlier_runs(setup) or _likely_cause(setup, spawn)}. "
                "You can stop the build and run `tfci why`, also against CI's output folder."
            )

    def _changed_since_earlier_runs(self, setup: Setup) -> str | None:
        so_far = self._place.scratch / "so-far"
        history.write_recording(so_far, setup, *self._graph.as_data({}))
        earlier = history.recordings_in(self._context.outputs.folder)
        for cause in root_causes([*earlier, history.Recording(so_far)]):
            is_strong = cause.kind not in _WEAK_CAUSES or cause.subject in setup.modified
            if is_strong and cause.actions >= _WINDOW // 2:
                return f"{cause.kind} {cause.subject} ({cause.detail})"
        return None


def _likely_cause(setup: Setup, spawn: Any) -> str:
    """Name what this build has that the one that filled the cache is unlikely to have had."""
    files = (file for files in setup.options.values() for file in files)
    own_files = sorted({f for f in files if f in upstream.LOCAL_RC_FILES or f.startswith("/")})
    path = os.fsencode(os.environ.get("PATH", ""))
    suspects = [f"flags from {', '.join(own_files)}"] if own_files else []
    if any(variable.name == b"PATH" and variable.value == path for variable in spawn.env_vars):
        suspects.append("your PATH, which the actions inherit")
    if setup.modified:
        suspects.append(f"uncommitted changes, as in {setup.modified[0]}")
    return ", or ".join(suspects) or "the cache has no build of this commit with this toolchain"
