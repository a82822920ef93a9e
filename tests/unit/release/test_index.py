"""Indexes that differ from the rig's: stand-ins play the difference."""

import hashlib
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from rig.gcs import QuietServer, serving
from rig.index import index_server
from rig.release import wheel
from tfci.release.index.reading import Index
from tfci.release.index.twine_settings import read_twine_settings


def index_at(url, simple_url=""):
    arguments = ["--repository-url", url, "-u", "me", "-p", "a-password"]
    return Index(read_twine_settings(arguments, Path()), simple_url, print)


def answering(status, headers):
    """Answer every request so, except that devpi's `+simple/` is always there."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if "/+simple/" in self.path else status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

    return serving(QuietServer(("127.0.0.1", 0), Handler))


@pytest.mark.parametrize(
    ("status", "headers", "path"),
    [(200, {}, "simple/"), (415, {}, "+simple/"), (200, {"X-Devpi-Api-Version": "2"}, "+simple/")],
)
def test_the_simple_api_is_found(status, headers, path):
    with answering(status, headers) as url:
        assert index_at(f"{url}/me/dev").simple_url == f"{url}/me/dev/{path}"


def test_a_fallback_to_another_host_is_not_followed():
    with index_server() as other:
        elsewhere = other.simple_url.replace("127.0.0.1", "localhost")
        with answering(303, {"Location": f"{elsewhere}demo/"}) as url:
            assert index_at(url, f"{url}/simple").page("demo").packages == []
        assert not other.calls


def test_a_file_listed_without_its_sha256_is_hashed():
    [(name, content)] = wheel().items()
    with index_server() as server:
        (server.folder / name).write_bytes(content)
        listed = {"filename": name, "url": f"/packages/{name}", "hashes": {"md5": "0"}}
        server.pages["demo"] = {"meta": {"api-version": "1.0"}, "name": "demo", "files": [listed]}
        index = index_at(server.url)
        [package] = index.page("demo").packages
        assert index.sha256(package) == hashlib.sha256(content).hexdigest()
