"""Opening a log as people save it: plain, gzipped or zipped, in UTF-8 or UTF-16."""

import codecs
import gzip
import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, TextIO

from tfci.errors import UsageError

UNREADABLE = (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
"""What damaged or encrypted data raises, some of it only as it is read."""


def logs_in(stream: io.BufferedReader, origin: str, largest: int) -> Iterator[tuple[str, TextIO]]:
    """Yield the name and the text of each log. Only a zip holds more than one."""
    if stream.peek(2).startswith(b"\x1f\x8b"):
        yield origin, _text(gzip.GzipFile(fileobj=stream))
    elif not stream.peek(4).startswith(b"PK\3\4"):
        yield origin, _text(stream)
    else:
        with tempfile.TemporaryFile() as copy:
            if not stream.seekable():
                shutil.copyfileobj(stream, copy)
            with zipfile.ZipFile(stream if stream.seekable() else copy) as archive:
                for member in _whole_logs(archive, origin, largest):
                    yield f"{member.filename} in {origin}", _text(archive.open(member))


def _whole_logs(archive: zipfile.ZipFile, origin: str, largest: int) -> list[zipfile.ZipInfo]:
    """List the jobs' logs in a zip from GitHub, without the copies of their steps in folders."""
    logs = [m for m in archive.infolist() if m.filename.endswith((".txt", ".log"))]
    logs = [log for log in logs if "/" not in log.filename] or logs
    if not logs:
        raise UsageError(f"{origin} holds no .txt or .log file.", "Give the job's log.")
    if sum(log.file_size for log in logs) > largest:
        raise UsageError(f"The logs in {origin} are over 4 GiB.", "Give the failed job's only.")
    return logs


def _text(stream: Any) -> TextIO:
    """Decode a log as UTF-8, or as the UTF-16 that Windows PowerShell's `>` writes."""
    is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8-sig", "replace", newline="\n")
