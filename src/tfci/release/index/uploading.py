"""Sending wheels and source distributions to an index with twine."""

import html
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from packaging.utils import NormalizedName, canonicalize_name

from tfci.errors import TransferError
from tfci.machine import Finished, Host, time_limit
from tfci.release.contents import Contents, Dist
from tfci.release.index.reading import Index
from tfci.release.index.trusted_publishing import UploadToken
from tfci.release.index.twine_settings import twine_variables
from tfci.release.parallel import each
from tfci.release.progress import Say
from tfci.release.retries import Transient, is_transient_status, with_retries
from tfci.sizes import human

_TWINES = 4
# A large file gets its own twine, as a trusted publisher's token lasts only 15 minutes.
# Small ones share, as starting twine takes longer than sending them.
_BATCH_BYTES, _BATCH_FILES, _WORTH_A_TWINE = 32 * 2**20, 16, 5
# twine sets no time-out, so an upload slower than this is taken to have hung.
_GRACE_SECONDS, _SLOWEST_BYTES_A_SECOND = 300, 2**18
# PyPI's cache can serve an old page for some minutes.
_READ_BACK_ATTEMPTS = 12
# twine colours and wraps its output even in a pipe.
_PLAIN_OUTPUT = {"COLUMNS": "2000", "LINES": "25", "PYTHONIOENCODING": "utf-8"}
_REPLY = re.compile(r"Response from \S+\s+((\d{3}).*?)\nERROR ", re.DOTALL)
_MARKUP = re.compile(r"<head>.*?</head>|<[^>]*>|^INFO ", re.DOTALL | re.MULTILINE)
_BROKEN_LINK = re.compile(r"requests\.exceptions\.(Connect|ChunkedEncoding|Proxy|SSL.*EOF)")
_FIX = "Fix that cause and run again: finished files are kept."


def waves(dists: Sequence[Dist]) -> list[list[Dist]]:
    """Group the files so that none is uploaded before a staged project that it requires.

    Source distributions go last, so that no installer builds one for want of a wheel.
    """
    if not (wheels := [dist for dist in dists if dist.name.is_wheel]):
        return [list(dists)] if dists else []
    projects = {wheel.name.project for wheel in wheels}
    needs = {wheel.name.file: _required(wheel) & projects for wheel in wheels}
    needed = set().union(*needs.values())
    # Platform wheels can name one another under markers. They still precede their installer.
    first = [wheel for wheel in wheels if not needs[wheel.name.file]] or [
        wheel for wheel in wheels if wheel.name.project in needed
    ]
    return [first, *waves([dist for dist in dists if dist not in first])]


def _required(wheel: Dist) -> set[NormalizedName]:
    always = (r for r in wheel.requirements if "extra" not in str(r.marker))
    return {canonicalize_name(requirement.name) for requirement in always} - {wheel.name.project}


class Uploader:
    def __init__(self, index: Index, contents: Contents, sent: list[str], say: Say) -> None:
        """Prepare to upload. The name of each file that arrives is appended to `sent`."""
        self._index, self._contents, self._sent, self._say = index, contents, sent, say
        self._twine = index.twine
        self._token = UploadToken(index.twine.url, index.twine.ca_bundle, say)

    def arguments(self, dists: Sequence[Dist], spell: Callable[[Path], str] = str) -> list[str]:
        """Build twine's command line, without the address and login, which go in variables.

        twine shows the server's reason for a refusal only with --verbose.
        """
        options = ["--non-interactive", "--disable-progress-bar", "--verbose", *self._twine.options]
        if self._twine.client_cert:
            options.append(f"--client-cert={self._twine.client_cert}")
        paths = [dist.file.path for dist in dists]
        if self._twine.sends_attestations:
            paths += [path for dist in dists for path in self._contents.attestations(dist)]
        return ["twine", "upload", *options, *map(spell, paths)]

    def upload(self, ordered: Sequence[Sequence[Dist]]) -> None:
        for wave in ordered:
            each(self._upload_batch, _batches(wave), _TWINES)

    def _upload_batch(self, pending: list[Dist]) -> None:
        def attempt() -> None:
            while pending:
                failure = self._run_twine(pending)
                # The files may have arrived all the same, if only a reply was lost.
                absent = _absent(self._index, pending) if failure else []
                if failure and absent == pending:
                    raise failure
                for dist in [dist for dist in pending if dist not in absent]:
                    self._say(f"uploaded {dist.name.file} to {self._twine.url}")
                    self._sent.append(dist.name.file)
                    pending.remove(dist)

        for dist in pending:
            self._say(f"uploading {dist.name.file} ({human(dist.file.checksum.size)})")
        with_retries(attempt, self._say)

    def _run_twine(self, dists: Sequence[Dist]) -> TransferError | None:
        variables = twine_variables(self._twine) | _PLAIN_OUTPUT
        if self._twine.may_publish_as_trusted and not self._index.login[1]:
            variables["TWINE_PASSWORD"] = self._token.current()
        seconds = _GRACE_SECONDS + _size(dists) / _SLOWEST_BYTES_A_SECOND
        with time_limit(seconds) as hung:
            # -P keeps Python from importing the checkout's modules in place of twine's.
            argv = [sys.executable, "-Pm", *self.arguments(dists)]
            finished = Host().run(argv, env=variables, cancel=hung)
        what = f"{self._twine.url} did not take {dists[0].name.file}"
        if hung.is_set():
            return Transient(f"{what} in {seconds:.0f} s.", _FIX)
        return failure_of(finished, what) if finished.code else None


def _batches(dists: Sequence[Dist]) -> Iterator[list[Dist]]:
    """Share a wave equally among the twines, but start none for only a few small files."""
    count = max(math.ceil(len(dists) / _BATCH_FILES), min(_TWINES, len(dists) // _WORTH_A_TWINE), 1)
    most = math.ceil(len(dists) / count)
    batch: list[Dist] = []
    for dist in dists:
        if batch and (len(batch) == most or _size([*batch, dist]) > _BATCH_BYTES):
            yield batch
            batch = []
        batch.append(dist)
    if batch:
        yield batch


def _size(dists: Sequence[Dist]) -> int:
    return sum(dist.file.checksum.size for dist in dists)


def failure_of(finished: Finished, what: str) -> TransferError:
    """Classify a failure from twine's output, since its exit code is always 1."""
    output = finished.plain_output.rpartition("\nUploading ")[2]
    if reply := _REPLY.search(output):
        reason = " ".join(html.unescape(_MARKUP.sub(" ", reply[1])).split())[:1000]
        failure = Transient if is_transient_status(int(reply[2])) else TransferError
        return failure(f"{what}: HTTP {reason}", _FIX)
    _, said_so, error = output.rpartition("ERROR ")
    reason = " ".join((error if said_so else output.strip().rpartition("\n")[2]).split())
    failure = Transient if _BROKEN_LINK.match(reason) else TransferError
    return failure(f"{what}: {reason or f'twine exited with {finished.code}'}", _FIX)


def read_back(index: Index, dists: Sequence[Dist], say: Say) -> None:
    def check() -> None:
        if absent := _absent(index, dists):
            others = f" and {len(absent) - 1} more" if len(absent) > 1 else ""
            raise Transient(
                f"{index.simple_url} does not list {absent[0].name.file}{others}.",
                "Run again later. If that is not this index's simple API, set the right one in "
                "TFCI_ARTIFACT_FINAL_PYPI_SIMPLE_URL or TFCI_ARTIFACT_FINAL_GAR_SIMPLE_URL.",
            )

    with_retries(check, say, _READ_BACK_ATTEMPTS)


def _absent(index: Index, dists: Sequence[Dist]) -> list[Dist]:
    """Return the files that the index lacks. Raise if it has other bytes under such a name."""
    pages = each(index.page, {dist.name.project for dist in dists})
    listed = {package.filename: package for page in pages for package in page.packages}
    for dist in dists:
        if (there := listed.get(dist.name.file)) and index.sha256(there) != dist.file.sha256:
            raise TransferError(
                f"{index.simple_url} now has other bytes under {dist.name.file}.",
                "Another job has published this version. Release a new one.",
            )
    return [dist for dist in dists if dist.name.file not in listed]
