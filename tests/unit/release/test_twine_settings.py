"""Reading twine's settings and checking logins. Nothing here contacts an index."""

import itertools
import json
import os
import random
import time
from http.server import BaseHTTPRequestHandler
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT
from twine.utils import DEFAULT_REPOSITORY, TEST_REPOSITORY

from rig.command import FOREIGN
from rig.gcs import QuietServer, gcs_server, serving
from rig.index import identity_token, index_server, write_certificate
from rig.release import service_account_key
from tfci.errors import SettingsError, TransferError
from tfci.release.bucket.credentials import check_credentials, check_index_credentials
from tfci.release.index import trusted_publishing
from tfci.release.index.reading import Index, simple_url_of
from tfci.release.index.trusted_publishing import UploadToken, identity_problem
from tfci.release.index.twine_settings import login, read_twine_settings

URL = "http://127.0.0.1:1/"
TOKEN = "token-in-the-file"
PYPIRC = f"""\
[distutils]
index-servers =
    ours

[ours]
repository = {URL}
username = someone
password = {TOKEN}
"""


@pytest.fixture(autouse=True)
def no_settings_of_this_machine(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(FOREIGN)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")


@pytest.fixture
def check_pypirc(tmp_path):
    def check(content):
        (tmp_path / "rc").write_bytes(content.encode() if isinstance(content, str) else content)
        findings = check_index_credentials(["--config-file", "rc", "-r", "ours"], tmp_path)
        return " ".join(f"{finding.subject} {finding.reason}" for finding in findings)

    return check


def test_arguments_win_over_variables_and_those_over_the_file(monkeypatch, tmp_path):
    def read(*arguments):
        settings = read_twine_settings(arguments, tmp_path)
        return settings.url, settings.username, settings.password

    (tmp_path / ".pypirc").write_text(PYPIRC)
    monkeypatch.setenv("TWINE_REPOSITORY", "ours")
    assert read() == (URL, "someone", TOKEN)
    monkeypatch.setenv("TWINE_PASSWORD", "token-in-a-variable")
    assert read() == (URL, "someone", "token-in-a-variable")
    assert read("--pass=token-as-argument")[2] == "token-as-argument"
    assert read("--repository-url", "http://me:token-in-url@127.0.0.1:2")[:2] == (
        "http://127.0.0.1:2",
        "me",
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PYPIRC.encode("utf-8-sig"), "byte-order mark"),
        (PYPIRC.encode("utf-16"), "byte-order mark"),
        (f"# é\n{PYPIRC}".encode("cp1252"), "not UTF-8"),
        (PYPIRC.replace("    ours", "    theirs"), "must list ours under `index-servers`"),
        (PYPIRC.replace("repository =", "url ="), "no `repository`"),
        (PYPIRC.replace(URL, f"{URL}  # ours"), "no quotes or comment"),
        (PYPIRC.replace(TOKEN, f'"{TOKEN}"'), "in quotes"),
        (PYPIRC.replace("password", " password"), "indented line after `username`"),
        (PYPIRC.replace("password = ", ""), "line 8 of"),
        (PYPIRC + f"password = {TOKEN}\n", "line 9 of"),
    ],
    ids=range(10),
)
def test_a_pypirc_that_twine_cannot_use_names_its_fault(check_pypirc, content, message):
    assert check_pypirc(PYPIRC.replace("\n", "\r\n")) == ""
    assert message in check_pypirc(content)
    assert TOKEN not in check_pypirc(content)


def test_no_damage_to_a_pypirc_crashes_or_shows_the_token(check_pypirc):
    rng, refused = random.Random(5), 0
    for _ in range(150):
        pieces = PYPIRC.replace("\n", " \n ").replace("//", "// ").split(" ")
        for _ in range(rng.randint(1, 3)):
            pieces.insert(
                rng.randrange(len(pieces)), rng.choice(["\n", "[", "]", "=", " ", "%", "\0"])
            )
        message = check_pypirc("".join(pieces).replace("\nours", "\n ours"))
        refused += bool(message)
        assert TOKEN not in message
    assert 40 < refused < 150


@pytest.mark.parametrize("extra", [["--token", TOKEN], [f"--token={TOKEN}"], ["-p", "a", TOKEN]])
def test_an_unknown_argument_is_refused_without_showing_its_value(extra):
    [finding] = check_index_credentials(["--repository-url", URL, *extra], Path())
    assert finding.id == "index-settings" and TOKEN not in finding.reason


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match="absent: No such file"):
        read_twine_settings(["--config-file=absent"], tmp_path)


def test_a_client_certificate_without_its_key_is_refused(tmp_path):
    pem = write_certificate(tmp_path / "client.pem")
    pem.write_text(pem.read_text().partition("-----BEGIN PRIVATE")[0])
    with pytest.raises(SettingsError, match="with its unencrypted key"):
        read_twine_settings(["--repository-url", URL, "--client-cert=client.pem"], tmp_path)


def test_artifact_registrys_keyring_comes_with_tfci(tmp_path, monkeypatch):
    """Only the emulator is contacted, for the token: the registry's name is just the entry's key."""
    [entry] = [e for e in entry_points(group="keyring.backends") if "gauth" in e.value]
    monkeypatch.setattr("keyring.core._keyring_backend", entry.load().GooglePythonAuth())
    url = "https://nowhere-python.pkg.dev/project/repository"
    with gcs_server() as gcs:
        key = service_account_key(tmp_path / "key.json", "runner", gcs)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(key))
        settings = read_twine_settings(["--repository-url", url], tmp_path)
        assert login(settings) == ("oauth2accesstoken", "token-of-runner")
    assert simple_url_of(url) == f"{url}/simple/"


def test_warehouses_simple_api_is_known_without_asking():
    assert simple_url_of(DEFAULT_REPOSITORY) == PYPI_SIMPLE_ENDPOINT
    assert simple_url_of(TEST_REPOSITORY) == TEST_REPOSITORY.replace("legacy", "simple")
    assert simple_url_of(URL) is None


def test_the_login_goes_to_the_uploads_server_alone(tmp_path):
    settings = read_twine_settings(["--repository-url", URL, "-u", "me", "-p", TOKEN], tmp_path)
    index = Index(settings, "", print)
    assert index.login_at(f"{URL}simple/") == ("me", TOKEN)
    assert index.login_at("http://127.0.0.1:2/simple/") is None


class _GitHub(BaseHTTPRequestHandler):
    serials = itertools.count()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        token = identity_token(self.path.rpartition("audience=")[2], next(self.serials))
        self.wfile.write(json.dumps({"value": token}).encode())


def minutes_pass(monkeypatch, minutes):
    later = time.time() + minutes * 60
    monkeypatch.setattr(trusted_publishing, "time", SimpleNamespace(time=lambda: later))


def test_on_github_a_slow_exchange_is_retried_and_an_old_token_renewed(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert "OIDC token permissions" in identity_problem(URL)
    monkeypatch.setattr(trusted_publishing, "_TIMEOUT", 0.5)
    with serving(QuietServer(("127.0.0.1", 0), _GitHub)) as url, index_server() as index:
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", url)
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "token-of-the-job")
        assert identity_problem(URL) is None
        index.fault = lambda call: time.sleep(0.7 * (call is index.calls[0]))
        token = UploadToken(f"{index.url}/legacy/", "", print)

        first = token.current()

        assert len(index.calls) > 1 and token.current() == first
        minutes_pass(monkeypatch, 6)
        assert token.current() != first


def test_on_gitlab_the_one_token_serves_until_it_expires(monkeypatch):
    # On a Google machine, the library would ask the metadata server before it tries GitLab.
    monkeypatch.setattr("id._internal.oidc.ambient.detect_gcp", lambda audience: None)
    monkeypatch.setenv("GITLAB_CI", "true")
    monkeypatch.setenv("TESTPYPI_ID_TOKEN", identity_token("testpypi"))
    with index_server() as index:
        token = UploadToken(f"{index.url}/legacy/", "", print)
        first = token.current()
        minutes_pass(monkeypatch, 14)
        assert token.current() == first and len(index.calls) == 1
        with pytest.raises(TransferError, match=r"HTTP 422 .*invalid-token"):
            UploadToken(f"{index.url}/legacy/", "", print).current()
        minutes_pass(monkeypatch, 16)
        with pytest.raises(TransferError, match="has expired"):
            token.current()


def test_googles_credentials(tmp_path, monkeypatch):
    def problem(key_file):
        return " ".join(finding.reason for finding in check_credentials(str(key_file)))

    key = tmp_path / "key.json"
    assert "No such file" in problem(key)
    assert "default credentials did not work" in problem("")
    for text in ("", "[]", "{}", "\xff"):
        key.write_text(text, encoding="latin-1")
        assert "key.json did not work" in problem(key)
    with gcs_server() as gcs:
        assert problem(service_account_key(key, "publisher", gcs)) == ""
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.url)
        assert problem(tmp_path / "absent.json") == ""
