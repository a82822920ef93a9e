"""Google Cloud Storage as one identity sees it. Every write here has a precondition."""

import http.client
import io
import itertools
import mimetypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import requests
import urllib3
from google.api_core import exceptions as api_errors
from google.api_core.retry import Retry
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage.blob import Blob
from google.cloud.storage.client import Client

from tfci.errors import TransferError
from tfci.machine import raise_if_stopped
from tfci.release.bucket.checksums import Checksum, LocalFile
from tfci.release.bucket.folders import Folder
from tfci.release.parallel import each
from tfci.release.progress import Say, meter
from tfci.release.retries import ATTEMPTS, is_transient_status

# The library holds a chunk in memory, and its own is 100 MiB.
_UPLOAD_CHUNK = 8 * 2**20
_TIMEOUT_SECONDS = 60
_BROKEN_LINK = (
    ConnectionError,
    TransportError,
    http.client.HTTPException,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    urllib3.exceptions.HTTPError,
)
_FAILURES = (*_BROKEN_LINK, api_errors.GoogleAPIError, GoogleAuthError, requests.RequestException)


class Denied(TransferError):
    """This identity may not do that."""


class Changed(TransferError):
    """Someone else wrote the object after it was listed."""

    def __init__(self, uri: str) -> None:
        super().__init__(
            f"{uri} was changed by someone else during this run.",
            "Find the other job that writes there, let it end, and run again.",
        )


@dataclass(frozen=True)
class Slot:
    """A name in a folder, and the generation that a write expects to find there: 0 for none."""

    folder: Folder
    name: str
    generation: int = 0

    @property
    def uri(self) -> str:
        return f"{self.folder}{self.name}"


@dataclass(frozen=True, kw_only=True)
class Stored(Slot):
    checksum: Checksum


Listing = dict[str, Stored]


class Storage:
    def __init__(self, credentials: Credentials, say: Say) -> None:
        # With any other project, google-auth would ask the metadata server for one.
        self._client = Client(project=None, credentials=credentials)
        # The library reads a download 8 KiB at a time, which is too slow for a fast link.
        self._downloads = AuthorizedSession(credentials)  # type: ignore[no-untyped-call]
        self._downloads.configure_mtls_channel()  # type: ignore[no-untyped-call]
        self._say = say

    def files(self, folder: Folder) -> Listing:
        """List every object under the folder, except the console's folder placeholders."""
        with _as_transfer_error(f"list {folder}"):
            blobs = self._client.list_blobs(
                folder.bucket, prefix=folder.prefix, retry=self._retry(str(folder))
            )
            listed = [blob for blob in blobs if not blob.name.endswith("/")]
            # With a customer-managed key, only an object's own metadata has its checksum.
            each(
                lambda blob: blob.reload(retry=self._retry(str(folder))),
                [blob for blob in listed if not blob.crc32c],
            )
        return {file.name: file for file in (_stored(folder, blob) for blob in listed)}

    def subfolders(self, folder: Folder) -> list[str]:
        with _as_transfer_error(f"list {folder}"):
            listing = self._client.list_blobs(
                folder.bucket, prefix=folder.prefix, delimiter="/", retry=self._retry(str(folder))
            )
            prefixes = [prefix for page in listing.pages for prefix in page.prefixes]
        return [prefix.removeprefix(folder.prefix).rstrip("/") for prefix in prefixes]

    def lacks(self, bucket: str, permissions: Sequence[str]) -> list[str]:
        with _as_transfer_error(f"read the permissions on gs://{bucket}"):
            held = self._client.bucket(bucket).test_iam_permissions(
                permissions, retry=self._retry(f"gs://{bucket}")
            )
        return [permission for permission in permissions if permission not in held]

    def download(self, file: Stored, path: Path) -> LocalFile:
        with path.open("wb") as target:
            self._download_to(file, target)
        local = LocalFile.read(path)
        _require_listed_bytes(file, local.checksum)
        return local

    def read(self, file: Stored) -> bytes:
        target = io.BytesIO()
        self._download_to(file, target)
        _require_listed_bytes(file, Checksum.of(target.getvalue()))
        return target.getvalue()

    def _download_to(self, file: Stored, target: BinaryIO) -> None:
        """Fetch the stored bytes, compressed or not. A retry continues where the stream broke."""
        name = quote(file.folder.prefix + file.name, safe="")
        url = f"{self._client.api_endpoint}/download/storage/v1/b/{file.folder.bucket}/o/{name}"
        moved = meter(f"downloading {file.name}", file.checksum.size, self._say)

        def attempt() -> None:
            rest = {"Range": f"bytes={target.tell()}-"} if target.tell() else {}
            with self._downloads.get(
                f"{url}?alt=media&generation={file.generation}",
                headers={"Accept-Encoding": "gzip", **rest},
                stream=True,
                timeout=_TIMEOUT_SECONDS,
            ) as reply:
                if not reply.ok:
                    raise api_errors.from_http_response(reply)  # type: ignore[no-untyped-call]
                if reply.status_code != http.client.PARTIAL_CONTENT:
                    target.seek(0)
                for block in reply.raw.stream(2**20, decode_content=False):
                    moved(target.tell())
                    target.write(block)

        with _as_transfer_error(f"download {file.uri}"):
            self._retry(file.uri)(attempt)()

    def write(self, content: bytes, slot: Slot) -> None:
        self._send(io.BytesIO(content), Checksum.of(content), slot)

    def upload(self, file: LocalFile, slot: Slot) -> None:
        size = file.checksum.size
        moved = meter(f"uploading {slot.name}", size, self._say)

        def before_sending(start: int) -> None:
            moved(start)
            if file.path.stat().st_size != size:
                raise TransferError(f"{file.path} changed while it was being sent.", "Run again.")

        with _Source(file.path, before_sending) as stream:
            self._send(stream, file.checksum, slot)

    def _send(self, stream: BinaryIO, checksum: Checksum, slot: Slot) -> None:
        blob = self._blob(slot)
        blob.chunk_size = _UPLOAD_CHUNK
        blob.crc32c = checksum.crc32c  # The server then refuses any other bytes.
        with self._writing(slot, checksum):
            blob.upload_from_file(
                stream,
                size=checksum.size,
                content_type=mimetypes.guess_type(slot.name)[0],
                if_generation_match=slot.generation,
                checksum=None,
                retry=self._retry(slot.uri),
            )

    def copy(self, source: Stored, slot: Slot) -> None:
        """Copy inside GCS, from exactly the generation that was listed."""
        blob, token = self._blob(slot), None
        moved = meter(f"copying {slot.name}", source.checksum.size, self._say)
        with self._writing(slot, source.checksum, source):
            while True:
                token, copied, _ = blob.rewrite(
                    self._blob(source, source.generation),
                    token=token,
                    if_generation_match=slot.generation,
                    retry=self._retry(slot.uri),
                )
                moved(copied)
                if token is None:
                    break

    def delete(self, file: Stored) -> None:
        # A 404 can answer the retry of a delete whose reply was lost.
        with _as_transfer_error(f"delete {file.uri}"), suppress(api_errors.NotFound):
            try:
                self._blob(file).delete(
                    if_generation_match=file.generation, retry=self._retry(file.uri)
                )
            except api_errors.PreconditionFailed:
                raise Changed(file.uri) from None

    @contextmanager
    def _writing(
        self, slot: Slot, checksum: Checksum, source: Stored | None = None
    ) -> Iterator[None]:
        """Ignore a failed precondition if the bytes are there, as after a retried write."""
        with _as_transfer_error(f"write {slot.uri}"):
            try:
                yield
            except (api_errors.PreconditionFailed, api_errors.NotFound) as refusal:
                blob = self._client.bucket(slot.folder.bucket).get_blob(
                    slot.folder.prefix + slot.name, retry=self._retry(slot.uri)
                )
                if blob and _stored(slot.folder, blob).checksum == checksum:
                    return
                if isinstance(refusal, api_errors.PreconditionFailed):
                    raise Changed(slot.uri) from None
                if source:
                    raise Changed(source.uri) from None
                raise

    def _blob(self, slot: Slot, generation: int | None = None) -> Blob:
        bucket = self._client.bucket(slot.folder.bucket)
        return bucket.blob(slot.folder.prefix + slot.name, generation=generation)

    def _retry(self, uri: str) -> Retry:
        """Count attempts. The library's deadline would pass during one long download."""
        failures = itertools.count(1)

        def should_retry(error: Exception) -> bool:
            raise_if_stopped()
            if not _is_transient(error) or next(failures) >= ATTEMPTS:
                return False
            self._say(f"retrying {uri}: {_reason(error)}")
            return True

        return Retry(should_retry, initial=0.5, maximum=30, timeout=None)


class _Source(io.FileIO):
    def __init__(self, path: Path, on_read: Callable[[int], None]) -> None:
        super().__init__(path)
        self._on_read = on_read

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self._on_read(self.tell() - len(data))
        return data


def _stored(folder: Folder, blob: Blob) -> Stored:
    name = blob.name.removeprefix(folder.prefix)
    return Stored(folder, name, blob.generation, checksum=Checksum(blob.size, blob.crc32c))


def _require_listed_bytes(file: Stored, found: Checksum) -> None:
    if found != file.checksum:
        raise TransferError(
            f"{file.uri} arrived with other bytes than the bucket lists.",
            "Run again. If it repeats, check the proxy and the disk.",
        )


def _is_transient(error: Exception) -> bool:
    response = getattr(error, "response", None)
    if response is not None:
        return is_transient_status(response.status_code)
    return isinstance(error, _BROKEN_LINK)


def _reason(error: BaseException) -> str:
    response = getattr(error, "response", None)
    if response is not None:
        return f"HTTP {response.status_code} {' '.join(response.text.split())[:400]}".strip()
    return str(error) or type(error).__name__


@contextmanager
def _as_transfer_error(action: str) -> Iterator[None]:
    try:
        yield
    except (api_errors.Forbidden, api_errors.Unauthorized) as error:
        raise Denied(
            f"May not {action}: {_reason(error)}",
            "Grant the identity that right on the bucket, then run again.",
        ) from None
    except _FAILURES as error:
        raise TransferError(
            f"Could not {action}: {_reason(error)}",
            "Check the URI and the network, then run again: finished files are kept.",
        ) from None
