"""Reading a package index through its simple API."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import pypi_simple
import requests
from packaging.version import Version
from pypi_simple import DistributionPackage, ProjectPage
from twine.utils import DEFAULT_REPOSITORY

from tfci.errors import TransferError
from tfci.files import sha256
from tfci.machine import raise_if_stopped
from tfci.release import rules
from tfci.release.index.twine_settings import TwineSettings, login
from tfci.release.progress import Say
from tfci.release.retries import Transient, is_transient_status, with_retries
from tfci.release.targets import dist_named

T = TypeVar("T")

_TIMEOUT = (15, 60)
# A keyring may hand out short-lived tokens, and ask a server for each.
_LOGIN_SECONDS = 120
_ARTIFACT_REGISTRY = "-python.pkg.dev"
_BROKEN_LINK = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)
_NOT_AN_INDEX = (ValueError, pypi_simple.UnsupportedRepoVersionError)


class _Redirected(Exception):
    """The index has no such project, and points at another index that might."""


class Index:
    def __init__(self, twine: TwineSettings, simple_url: str, say: Say) -> None:
        self.twine = twine
        self._given_simple_url = simple_url
        self._say = say
        self._session = requests.Session()
        self._session.cert = twine.client_cert or None
        self._login_in = functools.lru_cache(1)(lambda period: login(twine))

    @property
    def login(self) -> tuple[str, str]:
        return self._login_in(time.monotonic() // _LOGIN_SECONDS)

    @functools.cached_property
    def simple_url(self) -> str:
        known = self._given_simple_url or simple_url_of(self.twine.url)
        return (known or self._find_simple_url()).rstrip("/") + "/"

    def _find_simple_url(self) -> str:
        """Probe for it, as a wrong guess would look like an index with nothing published."""
        base = self.twine.url.rstrip("/")
        for url in (f"{base}/simple/", f"{base}/+simple/"):
            reply = self._request(url, lambda reply: reply, allow_redirects=False)
            # To devpi, `simple` is the name of a project.
            is_project = "X-Devpi-Api-Version" in reply.headers and "/+" not in url
            if reply.status_code == 200 and not is_project:
                return url
        raise TransferError(f"{base}/ has neither simple/ nor +simple/.", rules.UNREADABLE.fix)

    def login_at(self, url: str) -> tuple[str, str] | None:
        """Return the login for `url` if it is on the upload's own server. PyPI needs none."""
        if self.twine.is_pypi or urlsplit(url)[:2] != urlsplit(self.twine.url)[:2]:
            return None
        return self.login if self.login[1] else None

    def page(self, project: str) -> ProjectPage:
        """Fetch a project's page. For a project that the index lacks, it is empty."""
        empty = ProjectPage(project, [], None, None)

        def read(reply: requests.Response) -> ProjectPage:
            if reply.status_code == 404:
                return empty
            reply.raise_for_status()
            return ProjectPage.from_response(reply, project)

        try:
            return self._request(
                f"{self.simple_url}{project}/",
                read,
                headers={"Accept": pypi_simple.ACCEPT_JSON_PREFERRED, "Cache-Control": "max-age=0"},
                hooks={"response": _stay_on_host},
            )
        except _Redirected:
            return empty

    def how_to_yank(self, project: str, version: Version) -> str:
        if self.twine.is_pypi:
            page = urljoin(self.simple_url, f"/manage/project/{project}/release/{version}/")
            return f"Choose Yank at {page}"
        address = urlsplit(self.twine.url)
        if not _is_artifact_registry(self.twine.url):
            return (
                f"Yank or delete {project} {version} at {self.twine.url}, with that index's tools."
            )
        owner, _, repository = address.path.strip("/").rpartition("/")
        region = address.netloc.removesuffix(_ARTIFACT_REGISTRY)
        where = f"--project={owner} --repository={repository} --location={region}"
        return f"gcloud artifacts versions delete {version} --package={project} {where}"

    def sha256(self, package: DistributionPackage) -> str:
        if "sha256" in package.digests:
            return package.digests["sha256"].lower()
        with tempfile.NamedTemporaryFile() as copy:
            return sha256(self.download(package.url, Path(copy.name)))

    def size(self, package: DistributionPackage) -> int:
        if package.size is not None:
            return package.size
        return self._request(package.url, _length, method="HEAD")

    def download(self, url: str, path: Path) -> Path:
        def save(reply: requests.Response) -> Path:
            reply.raise_for_status()
            with path.open("wb") as stream:
                for block in reply.iter_content(2**20):
                    raise_if_stopped()
                    stream.write(block)
            return path

        return self._request(url, save)

    def _request(
        self, url: str, read: Callable[[requests.Response], T], method: str = "GET", **options: Any
    ) -> T:
        # Only an argument, not the session's setting, wins over REQUESTS_CA_BUNDLE.
        options |= {"auth": self.login_at(url), "verify": self.twine.ca_bundle or None}

        def attempt() -> T:
            try:
                with self._session.request(
                    method, url, stream=True, timeout=_TIMEOUT, **options
                ) as reply:
                    _raise_for_refusal(reply)
                    return read(reply)
            except (requests.RequestException, *_NOT_AN_INDEX) as error:
                is_tls = isinstance(error, requests.exceptions.SSLError)
                failure = (
                    Transient if isinstance(error, _BROKEN_LINK) and not is_tls else TransferError
                )
                raise failure(f"Could not read {url}: {error}", rules.UNREADABLE.fix) from None

        return with_retries(attempt, self._say)


def is_yanked(page: ProjectPage, version: Version) -> bool:
    files = [p for p in page.packages if (d := dist_named(p.filename)) and d.version == version]
    return bool(files) and all(file.is_yanked for file in files)


def _is_artifact_registry(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(_ARTIFACT_REGISTRY)


def simple_url_of(upload_url: str) -> str | None:
    """Derive the simple API of Warehouse, which runs PyPI, and of Artifact Registry."""
    url = upload_url.rstrip("/") + "/"
    if url == DEFAULT_REPOSITORY:
        return pypi_simple.PYPI_SIMPLE_ENDPOINT
    if _is_artifact_registry(url):  # It has only project pages, so a probe would find nothing.
        return f"{url}simple/"
    return urljoin(url, "../simple/") if url.endswith("/legacy/") else None


def _raise_for_refusal(reply: requests.Response) -> None:
    """Raise for a login failure or a transient error, and leave other statuses to the caller."""
    if is_transient_status(reply.status_code) or reply.status_code in (401, 403):
        failure = Transient if is_transient_status(reply.status_code) else TransferError
        cause = f"{reply.url} answered HTTP {reply.status_code} {reply.reason}"
        raise failure(cause, rules.UNREADABLE.fix)


def _stay_on_host(reply: requests.Response, **_: object) -> None:
    if reply.is_redirect:
        target = urljoin(reply.url, reply.headers["Location"])
        if urlsplit(target).hostname != urlsplit(reply.url).hostname:
            raise _Redirected


def _length(reply: requests.Response) -> int:
    reply.raise_for_status()
    return int(reply.headers.get("Content-Length", ""))
