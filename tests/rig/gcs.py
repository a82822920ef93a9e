"""The GCS emulator, with what it lacks: preconditions, pages, identities and faults."""

import io
import json
import os
import re
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import RequestHandler, Router
from gcp_storage_emulator.storage import Storage
from google.auth import jwt

_OBJECT = re.compile(r"/b/([^/]+)/o(?:/([^/]+))?(?:/rewriteTo/b/([^/]+)/o/([^/]+))?$")


@dataclass
class Call:
    """One request. `verb` is list, get, download, start, chunk, upload, copy, delete or other."""

    verb: str
    uri: str
    query: dict
    identity: str
    source: str = ""

    @property
    def is_write(self):
        return self.verb in ("upload", "copy", "delete")


class _Storage(Storage):
    def __init__(self):
        super().__init__(use_memory_fs=True)
        self._partial = defaultdict(bytearray)

    def get_resumable_byte_count(self, file_id):
        return len(self._partial[file_id])

    def add_to_resumable_upload(self, file_id, content, total_size, expected_start):
        """GCS takes a chunk twice, where the emulator refuses; and appending must not copy all."""
        self._partial[file_id][expected_start:] = content
        is_whole = len(self._partial[file_id]) == total_size
        return bytes(self._partial.pop(file_id)) if is_whole else None

    def _delete_file(self, bucket_name, file_name):
        if bucket_name in self.buckets:
            super()._delete_file(bucket_name, file_name)

    def _write_config_to_file(self):
        """Nothing outlives the server, and saving every object's metadata each time is slow."""


class Gcs:
    """Buckets come into being when they are first named.

    `fault` is called with each Call, outside the lock. It returns None, an HTTP status to answer
    with, "cut" to stop halfway through the reply, "corrupt" to change its last byte, or "lost" to
    do the work and send no reply. It may also return a function to call in place of replying.
    """

    def __init__(self):
        self.storage = _Storage()
        self.lock = threading.RLock()
        self.page_size = 3
        self.copies_take_two_calls = True
        """As copies between locations do."""
        self.calls = []
        self.writes = []
        """The calls that changed an object, in order."""
        self.fault = lambda call: None
        self.lacking = set()
        """The permissions that testIamPermissions leaves out."""
        self.customer_key = False
        """With a customer-managed key, listings leave out the checksums."""
        self.url = None

    @property
    def env(self):
        return {"STORAGE_EMULATOR_HOST": self.url}

    def put(self, uri, data):
        bucket, name = self._split(uri)
        with self.lock:
            found = objects._make_object_resource(
                self.url, bucket, name, "application/octet-stream", str(len(data))
            )
            self.storage.create_file(bucket, name, data, objects._checksums(data, found))

    def remove(self, uri):
        with self.lock:
            self.storage._hard_delete_file(*self._split(uri))

    def files(self, uri):
        """The bytes of each object whose URI starts so, by the rest of its name."""
        bucket, prefix = self._split(uri)
        with self.lock:
            names = sorted(n for n in self.storage.objects.get(bucket, {}) if n.startswith(prefix))
            return {n.removeprefix(prefix): self.storage.get_file(bucket, n) for n in names}

    def generation(self, uri):
        bucket, name = self._split(uri)
        return self.storage.objects.get(bucket, {}).get(name, {}).get("generation", "0")

    def _split(self, uri):
        bucket, _, name = uri.removeprefix("gs://").partition("/")
        with self.lock:
            if bucket not in self.storage.buckets:
                self.storage.create_bucket(bucket, {"name": bucket})
        return bucket, name


class _Handler(RequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, gcs, *args):
        self.gcs = gcs
        super().__init__(gcs.storage, *args)

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if len(body) < int(self.headers.get("Content-Length", 0)):
            self.close_connection = True
            return
        call = self._call(body)
        self.gcs.calls.append(call)
        fault = self.gcs.fault(call)
        if isinstance(fault, int):
            self._reply(fault, {"error": {"code": fault, "message": "an injected fault"}})
        else:
            self._send(self._captured(call, body), fault)

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = _serve

    def _send(self, pieces, fault):
        if fault in ("cut", "lost") or callable(fault):
            self.close_connection = True
        if callable(fault):
            fault()
        elif fault == "cut":
            self.wfile.write(pieces[0] + pieces[-1][: len(pieces[-1]) // 2])
        elif fault == "corrupt":
            self.wfile.write(pieces[0] + pieces[-1][:-1] + bytes([pieces[-1][-1] ^ 1]))
        elif fault != "lost":
            for piece in pieces:
                self.wfile.write(piece)

    def _call(self, body):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        identity = self.headers.get("Authorization", "").removeprefix("Bearer ")
        match = _OBJECT.search(address.path)
        if not match:
            return Call("other", address.path, query, identity)
        bucket, name, to_bucket, to_name = (unquote(part or "") for part in match.groups())
        uri = f"gs://{bucket}/{name}"
        self.gcs._split(uri)
        if to_name:
            return Call("copy", f"gs://{to_bucket}/{to_name}", query, identity, source=uri)
        if "upload_id" in query:
            last, total = re.search(r"(\d+|\*)/(.*)", self.headers["Content-Range"]).groups()
            verb = "upload" if last == "*" or str(int(last) + 1) == total else "chunk"
            name = query["upload_id"].partition(":")[2].rsplit(":", 3)[0]
            return Call(verb, uri + name, query, identity)
        if "uploadType" in query:
            name = json.loads(re.search(rb"\{.*\}", body)[0])["name"]
            verb = "start" if query["uploadType"] == "resumable" else "upload"
            return Call(verb, uri + name, query, identity)
        if not name:
            return Call("list", uri + query.get("prefix", ""), query, identity)
        verb = "delete" if self.command == "DELETE" else "download" if "alt" in query else "get"
        return Call(verb, uri, query, identity)

    def _captured(self, call, body):
        """Do the work under the lock, and return the reply so that it is sent outside it."""
        streams, pieces = (self.rfile, self.wfile), _Pieces()
        self.rfile, self.wfile = io.BytesIO(body), pieces
        try:
            with self.gcs.lock:
                before = self.gcs.generation(call.uri) if call.is_write else None
                self._answer(call, body)
                if call.is_write and self.gcs.generation(call.uri) != before:
                    self.gcs.writes.append(call)
        finally:
            self.rfile, self.wfile = streams
        return pieces

    def _answer(self, call, body):
        if status := self._unmet(call):
            self._reply(status, {"error": {"code": status, "message": "conditionNotMet"}})
        elif call.verb == "list":
            self._list(call)
        elif call.verb == "copy":
            self._copy(call)
        elif call.verb == "download" and "Range" in self.headers:
            start = int(re.fullmatch(r"bytes=(\d+)-", self.headers["Range"])[1])
            self._reply(206, self.storage.get_file(*self.gcs._split(call.uri))[start:])
        elif call.verb == "delete":
            self.gcs.remove(call.uri)
            self._reply(200, {})
        elif call.uri.endswith("/testPermissions"):
            asked = [value for _, value in parse_qsl(urlsplit(self.path).query)]
            self._reply(200, {"permissions": sorted(set(asked) - self.gcs.lacking)})
        elif call.uri == "/token":
            self._token(body)
        else:
            Router(self).handle(self.command)

    def _unmet(self, call):
        if call.verb == "other":
            return None
        generation = self.gcs.generation(call.uri)
        if call.verb == "delete" and generation == "0":
            return 404
        if call.query.get("ifGenerationMatch", generation) != generation:
            return 412
        if call.query.get("generation", generation) != generation:
            return 404
        if call.source and call.query.get("sourceGeneration") not in (
            None,
            self.gcs.generation(call.source),
        ):
            return 404
        return None

    def _list(self, call):
        bucket, prefix = self.gcs._split(call.uri)
        items, prefixes = self.storage.get_file_list(bucket, prefix, call.query.get("delimiter"))
        entries = {item["name"]: item for item in items} | dict.fromkeys(prefixes)
        rest = sorted(name for name in entries if name > call.query.get("pageToken", ""))
        page = rest[: self.gcs.page_size]
        hidden = ("crc32c", "md5Hash") if self.gcs.customer_key else ()
        items = [entries[name] for name in page if entries[name]]
        reply = {
            "items": [{key: item[key] for key in item if key not in hidden} for item in items],
            "prefixes": [name for name in page if not entries[name]],
        }
        self._reply(200, reply | ({"nextPageToken": page[-1]} if page != rest else {}))

    def _copy(self, call):
        """Share the bytes, as GCS does, where the emulator would hash them again."""
        source, (bucket, name) = self.gcs._split(call.source), self.gcs._split(call.uri)
        found = self.storage.get_file_obj(*source)
        reply = {"objectSize": found["size"], "totalBytesRewritten": "0", "done": False}
        if self.gcs.copies_take_two_calls and "rewriteToken" not in call.query:
            self._reply(200, reply | {"rewriteToken": os.urandom(4).hex()})
            return
        made = objects._make_object_resource(self.gcs.url, bucket, name, "", found["size"], found)
        self.storage.create_file(bucket, name, self.storage.get_file(*source), made)
        done = {"totalBytesRewritten": found["size"], "done": True, "resource": made}
        self._reply(200, reply | done)

    def _token(self, body):
        """Google's token endpoint: the token names the account, and `revoked` gets none."""
        claims = jwt.decode(dict(parse_qsl(body.decode()))["assertion"], verify=False)
        account = claims["iss"].partition("@")[0]
        if account == "revoked":
            self._reply(400, {"error": "invalid_grant", "error_description": "revoked key"})
        else:
            self._reply(200, {"access_token": f"token-of-{account}", "expires_in": 3600})

    def _reply(self, status, document):
        body = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _Pieces(list):
    write = list.append


class QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A killed client is no fault.
            super().handle_error(request, client_address)


@contextmanager
def serving(server):
    """Serve in a thread, and yield the address."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def gcs_server():
    """Yield a Gcs. Give its `env` to tfci."""
    gcs = Gcs()
    with serving(QuietServer(("127.0.0.1", 0), partial(_Handler, gcs))) as gcs.url:
        yield gcs
