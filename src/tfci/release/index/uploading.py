"""Sending wheels to an index with twine."""

import html
import re
import sys
import threading
from collections.abc import Iterator, Sequence

from packaging.utils import NormalizedName, canonicalize_name

from tfci.errors import TransferError
from tfci.machine import Finished, Host
from tfci.release.contents import Wheel
from tfci.release.index.reading import Index
from tfci.release.index.twine_settings import TwineSettings, twine_variables
from tfci.release.parallel import each
from tfci.release.progress import Say
from tfci.release.retries import Transient, is_transient_status, with_retries
from tfci.sizes import human

_TWINES = 4
# A large wheel gets its own twine, as a trusted publisher's token lasts only 15 minutes.
# Small ones share, as starting twine takes longer than sending them.
_BATCH_BYTES, _BATCH_FILES = 32 * 2**20, 16
# twine sets no time-out, so an upload slower than this is taken to have hung.
_GRACE_SECONDS, _SLOWEST_BYTES_A_SECOND = 300, 2**18
# PyPI's cache can serve an old page for some minutes.
_READ_BACK_ATTEMPTS = 12
# twine colours and wraps its output even in a pipe.
_PLAIN_OUTPUT = {"COLUMNS": "2000", "LINES": "25", "PYTHONIOENCODING": "utf-8"}
_REPLY = re.compile(r"Response from \S+\s+((\d{3}).*?)\nERROR ", re.DOTALL)
_MARKUP = re.compile(r"<head>.*?</head>|<[^>]*>|^INFO ", re.DOTALL | re.MULTILINE)
_BROKEN_LINK = re.compile(r"requests\.exceptions\.(Connect|ChunkedEncoding|Proxy|SSL.*EOF)")
_FIX = "Put that right and run again: finished files are kept."


def twine_arguments(twine: TwineSettings, *paths: str) -> list[str]:
    """The address and the login travel in variables. Only --verbose shows the server's reason."""
    fixed = ["--non-interactive", "--disable-progress-bar", "--verbose"]
    attestations = [f"{path}.*.attestation" for path in paths if "--attestations" in twine.options]
    return ["twine", "upload", *fixed, *twine.options, *paths, *attestations]


def waves(wheels: Sequence[Wheel]) -> list[list[Wheel]]:
    """Group the wheels so that none is uploaded before a staged project that it requires."""
    if not wheels:
        return []
    projects = {wheel.name.project for wheel in wheels}
    needs = {wheel.name.file: _required(wheel) & projects for wheel in wheels}
    needed = set().union(*needs.values())
    # Platform wheels can name one another under markers. They still precede their installer.
    first = [wheel for wheel in wheels if not needs[wheel.name.file]] or [
        wheel for wheel in wheels if wheel.name.project in needed
    ]
    return [first, *waves([wheel for wheel in wheels if wheel not in first])]


def _required(wheel: Wheel) -> set[NormalizedName]:
    always = (r for r in wheel.requirements if "extra" not in str(r.marker))
    return {canonicalize_name(requirement.name) for requirement in always} - {wheel.name.project}


def upload_wheels(index: Index, ordered: Sequence[Sequence[Wheel]], say: Say) -> None:
    for wave in ordered:
        each(lambda batch: _upload_batch(index, batch, say), _batches(wave), _TWINES)


def _batches(wheels: Sequence[Wheel]) -> Iterator[list[Wheel]]:
    batch: list[Wheel] = []
    for wheel in wheels:
        if batch and (len(batch) == _BATCH_FILES or _size([*batch, wheel]) > _BATCH_BYTES):
            yield batch
            batch = []
        batch.append(wheel)
    if batch:
        yield batch


def _size(wheels: Sequence[Wheel]) -> int:
    return sum(wheel.file.checksum.size for wheel in wheels)


def _upload_batch(index: Index, pending: list[Wheel], say: Say) -> None:
    def attempt() -> None:
        while pending:
            failure = _run_twine(index.twine, pending)
            # It may be no more than a lost reply, or the answer to twine's retry after one.
            absent = _absent(index, pending) if failure else []
            if failure and absent == pending:
                raise failure
            for wheel in [wheel for wheel in pending if wheel not in absent]:
                say(f"uploaded {wheel.name.file} to {index.twine.url}")
                pending.remove(wheel)

    for wheel in pending:
        say(f"uploading {wheel.name.file} ({human(wheel.file.checksum.size)})")
    with_retries(attempt, say)


def _run_twine(twine: TwineSettings, wheels: Sequence[Wheel]) -> TransferError | None:
    arguments = twine_arguments(twine, *(str(wheel.file.path) for wheel in wheels))
    hung = threading.Event()
    seconds = _GRACE_SECONDS + _size(wheels) / _SLOWEST_BYTES_A_SECOND
    watchdog = threading.Timer(seconds, hung.set)
    watchdog.start()
    try:
        # -P keeps the checkout's own modules from standing in for twine's.
        finished = Host().run(
            [sys.executable, "-Pm", *arguments],
            env=twine_variables(twine) | _PLAIN_OUTPUT,
            cancel=hung,
        )
    finally:
        watchdog.cancel()
    what = f"{twine.url} did not take {wheels[0].name.file}"
    if hung.is_set():
        return Transient(f"{what} in {seconds:.0f} s.", _FIX)
    return failure_of(finished, what) if finished.code else None


def failure_of(finished: Finished, what: str) -> TransferError:
    """twine exits 1 for everything, so the kind of failure has to be read from its output."""
    output = finished.plain_output.rpartition("\nUploading ")[2]
    if reply := _REPLY.search(output):
        reason = " ".join(html.unescape(_MARKUP.sub(" ", reply[1])).split())[:1000]
        failure = Transient if is_transient_status(int(reply[2])) else TransferError
        return failure(f"{what}: HTTP {reason}", _FIX)
    _, said_so, error = output.rpartition("ERROR ")
    reason = " ".join((error if said_so else output.strip().rpartition("\n")[2]).split())
    failure = Transient if _BROKEN_LINK.match(reason) else TransferError
    return failure(f"{what}: {reason or f'twine exited with {finished.code}'}", _FIX)


def read_back(index: Index, wheels: Sequence[Wheel], say: Say) -> None:
    def check() -> None:
        if absent := _absent(index, wheels):
            others = f" and {len(absent) - 1} more" if len(absent) > 1 else ""
            raise Transient(
                f"{index.simple_url} does not list {absent[0].name.file}{others}.",
                "Run again later. If that is not this index's simple API, set the right one in "
                "TFCI_ARTIFACT_FINAL_PYPI_SIMPLE_URL or TFCI_ARTIFACT_FINAL_GAR_SIMPLE_URL.",
            )

    with_retries(check, say, _READ_BACK_ATTEMPTS)


def _absent(index: Index, wheels: Sequence[Wheel]) -> list[Wheel]:
    """The wheels that the index lacks. Raises if it has other bytes under one of their names."""
    pages = each(index.page, {wheel.name.project for wheel in wheels})
    listed = {package.filename: package for page in pages for package in page.packages}
    for wheel in wheels:
        if (there := listed.get(wheel.name.file)) and index.sha256(there) != wheel.file.sha256:
            raise TransferError(
                f"{index.simple_url} now has other bytes under {wheel.name.file}.",
                "Another job has published this version. Release a new one.",
            )
    return [wheel for wheel in wheels if wheel.name.file not in listed]
