"""Trusted publishing: trading the CI job's identity token for an upload token.

twine would trade once in each process, and PyPI takes an identity token only once. GitLab gives a
job just one. So tfci makes the trade, and gives every twine the result.
"""

import threading
import time
from urllib.parse import urljoin

import id as ambient_identity
import requests
from twine.utils import DEFAULT_REPOSITORY

from tfci.errors import TransferError
from tfci.masking import add_secret
from tfci.release.progress import Say
from tfci.release.retries import Transient, is_transient_status, with_retries

_LIFETIME_SECONDS, _RENEW_BEFORE_SECONDS = 900, 600
_TIMEOUT = (15, 60)
_FIX = "Check that the project's trusted publisher names this workflow and environment."


def _audience(upload_url: str) -> str:
    return "pypi" if upload_url.startswith(DEFAULT_REPOSITORY) else "testpypi"


def identity_problem(upload_url: str) -> str | None:
    """Ask only the CI platform. Trading its token at the index can create a project there."""
    try:
        token = ambient_identity.detect_credential(_audience(upload_url))
    except ambient_identity.IdentityError as error:
        return f"no API token was found, and trusted publishing failed: {error}"
    return None if token else "no API token was found, and this is not a trusted publisher's job"


class UploadToken:
    def __init__(self, upload_url: str, ca_bundle: str, say: Say) -> None:
        self._url, self._ca_bundle, self._say = upload_url, ca_bundle, say
        self._lock = threading.Lock()
        self._token, self._expires, self._spent_identity = "", 0.0, ""

    def current(self) -> str:
        """Return a token with time left for a large upload, if the CI platform allows one."""
        with self._lock:
            if time.time() > self._expires - _RENEW_BEFORE_SECONDS:
                try:
                    with_retries(self._renew, self._say)
                except Transient as error:
                    # Make the error final, so that the upload does not retry the renewal too.
                    raise TransferError(error.cause, error.fix) from None
            if time.time() > self._expires:
                raise TransferError(
                    "The upload token has expired, and this CI job has only one identity token.",
                    "Run the job again: finished files are kept.",
                )
            return self._token

    def _renew(self) -> None:
        url = urljoin(self._url, "/_/oidc/mint-token")
        try:
            identity = ambient_identity.detect_credential(_audience(self._url)) or ""
            if identity == self._spent_identity:
                return
            add_secret(identity)
            reply = requests.post(
                url, json={"token": identity}, timeout=_TIMEOUT, verify=self._ca_bundle or None
            )
            granted = reply.json() if reply.ok else {}
        except (requests.RequestException, ambient_identity.IdentityError) as error:
            raise Transient(f"Could not get an upload token from {url}: {error}", _FIX) from None
        if "token" not in granted:
            failure = Transient if is_transient_status(reply.status_code) else TransferError
            reason = " ".join(reply.text.split())[:1000]
            raise failure(f"{url} gave no upload token: HTTP {reply.status_code} {reason}", _FIX)
        add_secret(granted["token"])
        self._token, self._spent_identity = granted["token"], identity
        self._expires = granted.get("expires") or time.time() + _LIFETIME_SECONDS
