"""Finding credentials in `os.environ`, and checking them without writing anything."""

import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path

import google.auth
from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import Request
from google.oauth2 import service_account

from tfci.config.settings import Settings
from tfci.errors import SettingsError, TransferError
from tfci.findings import Finding
from tfci.masking import add_secret
from tfci.release import rules

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_TOKEN_SECONDS = 20


def uses_emulator() -> bool:
    return bool(os.environ.get("STORAGE_EMULATOR_HOST"))


def key_file_of(settings: Settings) -> str:
    """Return the key that writes releases, or "" for the default credentials."""
    path = settings.artifact_final_gcs_sa_path
    return str(Path(settings.git_dir, path)) if path and settings.artifact_final_gcs_enable else ""


def google_credentials(key_file: str) -> Credentials:
    """Load the key file, or else the default credentials, and test them by fetching a token."""
    if uses_emulator():
        return AnonymousCredentials()  # type: ignore[no-untyped-call]
    try:
        credentials = _from_key(key_file) if key_file else google.auth.default(_SCOPES)[0]
        request = functools.partial(Request(), timeout=_TOKEN_SECONDS)
        credentials.refresh(request)  # type: ignore[no-untyped-call]
    except (GoogleAuthError, OSError, ValueError) as error:
        source = f"The key file {key_file}" if key_file else "Google's default credentials"
        reason = error.strerror if isinstance(error, OSError) else error.args[0]
        raise TransferError(f"{source} did not work: {reason}", rules.CREDENTIALS.fix) from None
    add_secret(credentials.token or "")
    return credentials


def reader_credentials() -> Credentials:
    """Return the default credentials, or without any the anonymous ones, for a public bucket."""
    try:
        return google_credentials("")
    except TransferError:
        return AnonymousCredentials()  # type: ignore[no-untyped-call]


def _from_key(key_file: str) -> Credentials:
    info = json.loads(Path(key_file).read_bytes())
    if not isinstance(info, dict):
        raise ValueError("it is not a service account's JSON key")
    return service_account.Credentials.from_service_account_info(  # type: ignore[no-any-return,no-untyped-call]
        info, scopes=_SCOPES
    )


def check_credentials(key_file: str) -> list[Finding]:
    """Check that Google accepts the key file, or the default credentials if it is empty."""
    try:
        google_credentials(key_file)
    except TransferError as error:
        return [rules.CREDENTIALS.broken("GCS", error.cause)]
    return []


def check_index_credentials(arguments: Sequence[str], root: Path) -> list[Finding]:
    """Check that twine's arguments give an index and a login, without contacting it."""
    # Staging needs only the first half of this module, and twine is slow to import.
    from tfci.release.index.twine_settings import login_problem, read_twine_settings

    try:
        settings = read_twine_settings(arguments, root)
    except SettingsError as error:
        return [rules.INDEX_SETTINGS.broken("twine", error.cause)]
    problem = login_problem(settings)
    return [rules.INDEX_LOGIN.broken(settings.url, problem)] if problem else []
