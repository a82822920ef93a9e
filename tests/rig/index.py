"""A real package index, pypiserver, behind a layer that records requests and injects faults."""

import base64
import hashlib
import io
import json
import re
import shutil
import ssl
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from socketserver import ForkingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import pypiserver
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rig.gcs import QuietServer, serving

USER = "releaser"
PASSWORD = "s3cret-of-the-index"


@dataclass
class Call:
    """One request. `verb` is upload, page, download or mint; `name` is a file's or a project's."""

    verb: str
    name: str
    attestations: list | None = None

    @property
    def is_write(self):
        return self.verb == "upload"


class Index:
    """`fault` works as in rig.gcs, except that it cannot cut or corrupt.

    `pages` stands in for PyPI's JSON page of a project, to say what pypiserver cannot. As on PyPI,
    uploads may go to `legacy/`, and an identity token buys an upload token once.
    """

    def __init__(self, folder, private):
        self.folder = folder
        self.calls = []
        self.writes = []
        self.fault = lambda call: None
        self.pages = {}
        self.has_root_page = True
        """Artifact Registry has only project pages."""
        self.spent_identities = []
        self.url = None
        self._logins = [(USER, PASSWORD)]
        self._app = pypiserver.app(
            roots=[folder],
            disable_fallback=True,
            hash_algo="sha256",
            backend_arg="simple-dir",
            authenticate=["update", "list", "download"] if private else ["update"],
            auther=lambda *login: login in self._logins,
        )

    @property
    def simple_url(self):
        return f"{self.url}/simple/"

    @property
    def twine_args(self):
        return f"--repository-url {self.url}/ -u {USER} -p {PASSWORD}"

    @property
    def env(self):
        return {
            "TFCI_ARTIFACT_FINAL_PYPI_ENABLE": "1",
            "TFCI_ARTIFACT_FINAL_PYPI_ARGS": self.twine_args,
        }

    def put(self, path):
        shutil.copy(path, self.folder)

    def files(self):
        return {path.name: path.read_bytes() for path in sorted(self.folder.iterdir())}

    def __call__(self, environ, start_response):
        call = _call(environ)
        self.calls.append(call)
        fault = self.fault(call)
        if isinstance(fault, int):
            return _answer(environ, start_response, fault, "an injected fault")
        path = environ["PATH_INFO"]
        if path == "/legacy":
            return _answer(environ, start_response, 308, "", ("Location", "/legacy/"))
        if path == "/simple/" and not self.has_root_page:
            return _answer(environ, start_response, 404, "")
        if call.verb == "mint":
            return _answer(environ, start_response, *self._mint(call.name))
        environ["PATH_INFO"] = path.removeprefix("/legacy")
        if call.verb == "page" and call.name in self.pages:
            start_response("200 OK", [("Content-Type", "application/vnd.pypi.simple.v1+json")])
            return [json.dumps(self.pages[call.name]).encode()]
        return self._pass_on(call, fault, environ, start_response)

    def _mint(self, identity):
        claims = json.loads(base64.urlsafe_b64decode(identity.split(".")[1] + "=="))
        if claims["aud"] != "testpypi" or identity in self.spent_identities:
            return 422, json.dumps({"errors": [{"code": "invalid-token"}]})
        self.spent_identities.append(identity)
        self._logins.append(("__token__", token := f"minted-{len(self._logins)}-upload-token"))
        return 200, json.dumps({"success": True, "token": token})

    def _pass_on(self, call, fault, environ, start_response):
        def started(status, *rest):
            if call.is_write and status.startswith("200"):
                self.writes.append(call)
            return start_response(status, *rest)

        body = self._app(environ, started)
        if callable(fault):
            fault()
        if fault:
            raise ConnectionAbortedError  # wsgiref then hangs up without a word.
        return body


def identity_token(audience, serial=0):
    claims = json.dumps({"aud": audience, "jti": serial}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode()}.x"


def json_page(files, days_old=0, yanked=False, **more):
    """PyPI's page for these files of `demo`."""
    time = (datetime.now(UTC) - timedelta(days=days_old)).isoformat()
    listed = [
        {
            "filename": name,
            "url": f"/packages/{name}",
            "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
            "size": len(content),
            "upload-time": time,
            "yanked": yanked,
        }
        for name, content in files.items()
    ]
    return {"meta": {"api-version": "1.4"}, "name": "demo", "files": listed, **more}


def _answer(environ, start_response, status, text, *headers):
    if isinstance(body := environ["wsgi.input"], _Body):
        body.read(int(environ["CONTENT_LENGTH"]))
    start_response(
        f"{status} {HTTPStatus(status).phrase}", [("Content-Type", "text/plain"), *headers]
    )
    return [text.encode()]


def _call(environ):
    path = environ["PATH_INFO"]
    if environ["REQUEST_METHOD"] != "POST":
        verb = "download" if path.startswith("/packages/") else "page"
        return Call(verb, path.strip("/").rpartition("/")[2])
    body = environ["wsgi.input"] = _Body(environ["wsgi.input"], int(environ["CONTENT_LENGTH"]))
    head = body.head.getvalue()
    if path == "/_/oidc/mint-token":
        return Call("mint", json.loads(head)["token"])
    name = re.search(rb'filename="([^"]+)"', head)
    attestations = re.search(rb'name="attestations"\s+(.*)', head)
    return Call(
        "upload", name[1].decode() if name else "", attestations and json.loads(attestations[1])
    )


class _Body:
    """A request's body, with its head read in advance. A short one is not taken for a file."""

    def __init__(self, stream, length):
        self.head = io.BytesIO(stream.read(min(2**16, length)))
        self._stream, self._remaining = stream, length

    def read(self, size):
        size = min(size, self._remaining)
        data = self.head.read(size)
        data += self._stream.read(size - len(data))
        if len(data) < size:
            raise ConnectionAbortedError
        self._remaining -= size
        return data


class _Server(QuietServer, WSGIServer):
    pass


class _ForkingServer(ForkingMixIn, WSGIServer):
    request_queue_size = 128


class _Handler(WSGIRequestHandler):
    def log_message(self, *_):
        pass


def write_certificate(path):
    """Write a self-signed certificate for loopback, with its key, to serve as both ends'."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "rig")])
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path


@contextmanager
def index_server(private=False, forking=False, certificate=None):
    """Yield an Index. Give its `env` to tfci. A private one asks for the password on reads too.

    A forking one takes uploads side by side at full speed, as a deployed one does, and records
    nothing. With a `certificate`, it speaks TLS and requires that same one of its clients.
    """
    with tempfile.TemporaryDirectory(prefix="index-") as folder:
        index = Index(Path(folder), private)
        server = (_ForkingServer if forking else _Server)(("127.0.0.1", 0), _Handler)
        server.set_app(index)
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
            context.load_cert_chain(certificate)
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        with serving(server) as url:
            index.url = url.replace("http", "https") if certificate else url
            yield index
