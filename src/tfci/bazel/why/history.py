"""The recordings in an output folder: one file for each Bazel command.

An action that is up to date is absent from a command's log. So the last execution of an action may
be many runs old, and a recording is kept for as long as it holds one.

A file is three lines of JSON, compressed with zstd: the `Setup`, the paths of the outputs, and the
`Graph`. Each is read only when it is needed.
"""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from tfci.bazel.why.graph import Graph
from tfci.bazel.why.setups import FORMAT, Setup
from tfci.bazel.why.zstd import zstd
from tfci.errors import UsageError
from tfci.files import replacing

T = TypeVar("T")

FOLDER = "why"
_SUFFIX = ".jsonl.zst"
_LONGEST_LINE = 2**29
_MOST_OLD_FILES = 200
_MOST_OLD_BYTES = 2**27


class Recording:
    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def setup(self) -> Setup:
        return self._read(0, self._parse_setup)

    @cached_property
    def outputs(self) -> frozenset[str]:
        return self._read(1, frozenset)

    @cached_property
    def graph(self) -> Graph:
        return self._read(2, Graph)

    def _parse_setup(self, data: Any) -> Setup:
        if data["format"] > FORMAT:
            raise UsageError(f"{self.path} has recording format {data['format']}.", "Upgrade tfci.")
        return Setup.model_validate(data)

    def _read(self, number: int, parse: Callable[[Any], T]) -> T:
        try:
            with zstd.ZstdFile(self.path) as lines:
                for _ in range(number):
                    lines.readline(_LONGEST_LINE)
                return parse(json.loads(lines.readline(_LONGEST_LINE)))
        except (zstd.ZstdError, EOFError, ValueError, LookupError, TypeError):
            raise UsageError(
                f"{self.path} is damaged, or is not a recording.", "Copy it again, or delete it."
            ) from None


def write_recording(path: Path, setup: Setup, outputs: list[str], graph: dict[str, Any]) -> None:
    options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
    with replacing(path) as partial, zstd.ZstdFile(partial, "w", options=options) as lines:
        for data in (setup.model_dump(mode="json"), outputs, graph):
            lines.write(json.dumps(data, separators=(",", ":")).encode() + b"\n")


def recordings_in(output_dir: Path) -> list[Recording]:
    """List the recordings, the oldest first."""
    return [Recording(path) for path in sorted(output_dir.glob(f"{FOLDER}/{'[0-9]' * 8}{_SUFFIX}"))]


def next_path(output_dir: Path) -> Path:
    last = max((int(recording.path.name[:8]) for recording in recordings_in(output_dir)), default=0)
    return output_dir / FOLDER / f"{last + 1:08}{_SUFFIX}"


def split_last_run(recordings: list[Recording]) -> tuple[list[Recording], list[Recording]]:
    """Return the recordings of the earlier runs, and those of the last."""
    start = len(recordings)
    while start and recordings[start - 1].setup.started == recordings[-1].setup.started:
        start -= 1
    return recordings[:start], recordings[start:]


def needless(recordings: list[Recording]) -> list[Recording]:
    """Choose the recordings that comparing the last run with the earlier ones can do without."""
    older, previous = split_last_run(split_last_run(recordings)[0])
    if not older:
        return []
    replaced = set().union(*(recording.outputs for recording in previous))
    found, files, size = [], 0, 0
    for recording in reversed(older):
        is_superseded = recording.outputs <= replaced
        if not is_superseded:
            replaced |= recording.outputs
            files, size = files + 1, size + recording.path.stat().st_size
        # Once a limit is passed, drop every older recording too. Otherwise `why` could mistake
        # an old execution of an action for its latest.
        if is_superseded or files > _MOST_OLD_FILES or size > _MOST_OLD_BYTES:
            found.append(recording)
    return found
