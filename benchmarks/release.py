"""`tfci upload` beside the same transfers in upstream's order, against loopback servers.

Run as `PYTHONPATH=tests python -m benchmarks.release --cache DIR`. It needs 12 GB of memory.
"""

import argparse
import functools
import json
import os
import queue
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import get_context
from multiprocessing.managers import BaseManager
from pathlib import Path

import pypi_simple

from benchmarks.measure import table, timed
from rig.command import TFCI, environment
from rig.gcs import gcs_server
from rig.index import PASSWORD, USER, index_server
from rig.release import (
    BUCKET_SETTINGS,
    LATEST,
    LINUX,
    MACOS,
    NO_BUCKET,
    STAGING,
    VERSIONS,
    WINDOWS,
    wheel,
)

ROUND_TRIP = 0.05
VERDICTS = {0: "passed", 76: "refused"}
# Linux's default limit for a socket's send buffer, and so for one stream's bytes in flight.
TCP_WINDOW = 4 * 2**20
REAL_PLATFORMS = [
    [f"manylinux{age}_x86_64" for age in ("_2_28", "_2_27", "2014", "2010")],
    [f"manylinux{age}_aarch64" for age in ("_2_28", "_2_27", "2014")],
    ["macosx_14_0_arm64"],
    ["win_amd64"],
]

# A project, the previous release, the one to check, and a part of the names of its files.
CONSECUTIVE = [
    ("numpy", "2.5.4", "2.5.5", ""),
    ("grpcio", "1.86.0", "1.86.1", ""),
    ("ml-dtypes", "0.5.4", "0.6.0", ""),
    ("protobuf", "7.37.0", "7.37.1", "py3-none-any"),
]
THEIR_DEPENDENCIES = {
    "grpcio": [("typing-extensions", "4.15.0", "")],
    "ml-dtypes": [("numpy", "2.2.6", "cp310"), ("numpy", "2.4.6", "cp311"), ("numpy", "2.5.5", "")],
}

# upload.sh's transfers. Those with `gsutil -m` run in parallel, and twine gets all the wheels.
UPSTREAM = """
import os, subprocess, sys, tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from google.cloud.storage import Client
from google.cloud.storage._media.requests import _request_helpers

_request_helpers._SINGLE_GET_CHUNK_SIZE = 2**20  # The library's 8 KiB reads would slow the peer.
client = Client(project=None)
releases = client.bucket("releases")
with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(8) as pool:
    # A listed blob's own download link would go around the link that is being measured.
    names = [blob.name for blob in client.list_blobs("staging")]
    staged = {Path(folder, Path(name).name): client.bucket("staging").blob(name) for name in names}
    list(pool.map(lambda path: staged[path].download_to_filename(path), staged))
    final = {path: releases.blob(f"versions/2.0.0/{path.name}") for path in staged}
    list(pool.map(lambda path: final[path].upload_from_filename(path), staged))

    def mirror(path):
        latest = releases.blob(f"versions/latest/{path.name}")
        token = latest.rewrite(final[path])[0]
        while token:
            token = latest.rewrite(final[path], token=token)[0]

    list(pool.map(mirror, staged))
    arguments = os.environ["TFCI_ARTIFACT_FINAL_PYPI_ARGS"].split()
    wheels = [path for path in staged if path.suffix == ".whl"]
    twine = [sys.executable, "-m", "twine", "upload", "--disable-progress-bar"]
    subprocess.run([*twine, *arguments, *wheels], check=True)
"""


class Bucket:
    def __init__(self):
        self._running = gcs_server()
        self._gcs = self._running.__enter__()
        self._gcs.page_size, self._gcs.copies_take_two_calls = 1000, False

    def url(self):
        return self._gcs.url

    def stage_random(self, python, platform, size):
        # pypiserver reads an upload line by line. With newlines, its parser would set the pace.
        data = random.Random(python + platform).randbytes(size // 4).replace(b"\n", b" ") * 4
        for name, content in wheel("2.0.0", python, platform, data=data).items():
            self._gcs.put(STAGING + name, content)

    def count(self, uri):
        return sum(name.endswith(".whl") for name in self._gcs.files(uri))

    def clear(self, uri):
        for name in self._gcs.files(uri):
            self._gcs.remove(uri + name)


class PackageIndex:
    def __init__(self):
        self._running = index_server(forking=True)
        self._index = self._running.__enter__()

    def url(self):
        return self._index.url

    def folder(self):
        return self._index.folder

    def stop(self):
        self._running.__exit__(None, None, None)


class Link:
    """Relays to the servers, counting bytes. A delayed stream is held to one window a trip."""

    def __init__(self):
        self._round_trip, self._moved = 0, deque()

    def reset(self, round_trip):
        self._round_trip, self._moved = round_trip, deque()

    def moved(self):
        totals = Counter()
        for way, size in list(self._moved):
            totals[way] += size
        return totals

    def to(self, name, url):
        listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        _in_thread(self._accept, listener, name, int(url.rpartition(":")[2]))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    def _accept(self, listener, name, port):
        while True:
            client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            _in_thread(self._carry, client, server, f"to {name}", self._round_trip)
            _in_thread(self._carry, server, client, f"from {name}", 0)

    def _carry(self, source, target, way, handshake):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        travelling, unacknowledged = queue.Queue(64), deque()
        _in_thread(_deliver, travelling, target)
        time.sleep(handshake)
        with suppress(ConnectionError):
            while block := source.recv(2**20):
                now = time.monotonic()
                self._moved.append((way, len(block)))
                travelling.put((now + self._round_trip / 2, block))
                unacknowledged.append((now + self._round_trip, len(block)))
                while unacknowledged and (
                    unacknowledged[0][0] < now or sum(n for _, n in unacknowledged) >= TCP_WINDOW
                ):
                    _sleep_until(unacknowledged.popleft()[0])
        travelling.put(None)


def _deliver(travelling, target):
    for due, block in iter(travelling.get, None):
        _sleep_until(due)
        with suppress(OSError):
            target.sendall(block)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _sleep_until(due):
    time.sleep(max(0, due - time.monotonic()))


def _in_thread(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


class _Process(BaseManager):
    """Each server has its own, so that none waits for another's interpreter lock."""


for _kind in (Bucket, PackageIndex, Link):
    _Process.register(_kind.__name__, _kind)


class Bench:
    def __init__(self, stack):
        def start():
            return stack.enter_context(_Process(ctx=get_context("spawn")))

        self.bucket, self.index, self.link = (
            start().Bucket(),
            start().PackageIndex(),
            start().Link(),
        )
        stack.callback(self.index.stop)
        self.checkout = stack.enter_context(tempfile.TemporaryDirectory())
        index_url = self.link.to("index", self.index.url())
        servers = {
            "STORAGE_EMULATOR_HOST": self.link.to("bucket", self.bucket.url()),
            "TFCI_ARTIFACT_FINAL_PYPI_ENABLE": "1",
            "TFCI_ARTIFACT_FINAL_PYPI_ARGS": f"--repository-url {index_url} -u {USER}",
            "TWINE_PASSWORD": PASSWORD,
        }
        self.env = environment(BUCKET_SETTINGS | servers)

    def tfci(self, command, *args):
        return [TFCI, command, "-C", self.checkout, *args]

    def run(self, argv, round_trip=0, code=0, **options):
        self.link.reset(round_trip)
        timing = timed(argv, env=self.env, **options)
        assert code in (None, timing.code), timing.output
        return timing

    def publish(self, argv, round_trip):
        """Publish staging from nothing, and check that all of it arrived."""
        self.bucket.clear(VERSIONS)
        for path in self.index.folder().iterdir():
            path.unlink()
        timing = self.run(argv, round_trip)
        counts = {self.bucket.count(uri) for uri in (STAGING, VERSIONS + "2.0.0/", LATEST)}
        assert counts == {len(list(self.index.folder().iterdir()))}
        return timing


@contextmanager
def bench():
    with ExitStack() as stack:
        yield Bench(stack)


@contextmanager
def watching_memory():
    """Yield a list that gets samples, in MiB, of the timed command with all its children."""
    samples, done = [], threading.Event()

    def children(pid):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return {int(child) for path in lists for child in path.read_text().split()}

    def total(pid):
        usage = Path(f"/proc/{pid}/smaps_rollup").read_text().partition("\nPss:")[2].split()
        return int(usage[0]) / 2**10 + sum(map(total, children(pid)))

    def watch():
        while not done.wait(0.2):
            with suppress(OSError, IndexError):  # A process has just ended.
                samples.append(sum(map(total, children(os.getpid()) - servers)))

    servers = children(os.getpid())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            yield samples
        finally:
            done.set()


def large(_cache):
    print("### Twelve 300 MB wheels of random bytes\n")
    rows, size = [], 300 * 10**6
    with bench() as b:
        for python in ("310", "311", "312", "313"):
            for platform in (LINUX, MACOS, WINDOWS):
                b.bucket.stage_random(python, platform, size)
        rivals = {"upstream's order": [sys.executable, "-c", UPSTREAM], "tfci": b.tfci("upload")}
        for round_trip in (0, ROUND_TRIP):
            seconds = []
            for name, argv in rivals.items():
                with watching_memory() as memory:
                    seconds.append(b.publish(argv, round_trip).seconds)
                moved = b.link.moved()
                ways = ("from bucket", "to bucket", "to index")
                times = [f"{seconds[-1]:.1f}", f"{seconds[0] / seconds[-1]:.2f}x"]
                crossings = [f"{moved[way] / size / 12:.2f}" for way in ways]
                rows.append(
                    [f"{round_trip * 1000:.0f} ms", name, *times, round(max(memory)), *crossings]
                )
    memory = "Peak MiB, all processes"
    table(
        ["Delay", "Command", "Seconds", "Speed", memory, "Down", "Up to bucket", "Up to index"],
        rows,
    )
    print("The last three columns are bytes over the link, in multiples of the release's size.")
    print(
        f"A delayed stream carries at most {TCP_WINDOW >> 20} MiB each round trip, as TCP does.\n"
    )


def _downloaded(cache, version, *options):
    folder = cache / "release" / f"tensorflow-{version}"
    for tags in REAL_PLATFORMS:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", *options]
        target = ["--python-version=3.11", *(f"--platform={tag}" for tag in tags)]
        subprocess.run(
            [*pip, *target, "-d", folder, f"tensorflow=={version}"], check=True, stdout=sys.stderr
        )
    return folder


def _findings_in(output):
    output.seek(0)
    found = Counter((f["severity"], f["id"]) for f in json.load(output)["findings"])
    return ", ".join(f"{n} {kind} `{rule}`" for (kind, rule), n in sorted(found.items())) or "none"


def real(cache):
    print("### Published `tensorflow` wheels through the gate\n")
    rows = []
    # 2.15.0's installer wheels require other large wheels, which are not fetched.
    cases = [("2.20.0", [], [], 0), ("2.15.0", ["--no-deps"], ["--waive=requirements"], 76)]
    for version, pip_options, waivers, code in cases:
        folder = _downloaded(cache, version, *pip_options)
        ours = sorted(folder.glob("tensorflow-*.whl"))
        with bench() as b, tempfile.TemporaryFile() as output:
            for dependency in set(folder.glob("*.whl")) - set(ours):
                (b.index.folder() / dependency.name).symlink_to(dependency.resolve())
            b.run(b.tfci("stage", *ours))
            gate = b.run(
                b.tfci("upload", "--dry-run", "--json", *waivers), code=code, stdout=output
            )
            findings = _findings_in(output)
        megabytes = round(sum(path.stat().st_size for path in ours) / 10**6)
        figures = [len(ours), megabytes, f"{gate.seconds:.1f}", round(gate.peak_mib)]
        rows.append([version, *figures, VERDICTS[gate.code], findings])
    table(["Version", "Wheels", "MB", "Seconds", "Peak MiB", "Gate", "Findings"], rows)


def projects(cache):
    print("### Other projects' releases through `upload --dry-run FILE...`\n")
    client = pypi_simple.PyPISimple()
    page = functools.cache(client.get_project_page)

    def listed(project, version, part=""):
        return [p for p in page(project).packages if p.version == version and part in p.filename]

    def downloaded(*which):
        paths = {cache / "release" / "projects" / p.filename: p for p in listed(*which)}
        for path in (path for path in paths if not path.exists()):
            client.download_package(paths[path], path)
        return list(paths)

    rows = []
    for project, previous, version, part in CONSECUTIVE:
        files = downloaded(project, version, part)
        with bench() as b, tempfile.TemporaryFile() as output:
            published = [(project, previous), *THEIR_DEPENDENCIES.get(project, [])]
            for path in (path for which in published for path in downloaded(*which)):
                (b.index.folder() / path.name).symlink_to(path)
            b.env = {name: value for name, value in b.env.items() if name not in NO_BUCKET}
            gate = b.run(b.tfci("upload", "--dry-run", "--json", *files), code=None, stdout=output)
            findings = _findings_in(output)
        megabytes = round(sum(path.stat().st_size for path in files) / 10**6)
        figures = [len(files), megabytes, VERDICTS[gate.code]]
        rows.append([f"{project} {version} {part}".strip(), previous, *figures, findings])
    table(["Release", "After", "Files", "MB", "Gate", "Findings"], rows)


def many(_cache):
    print("### Many staged wheels of 100 kB, with 50 ms of delay\n")
    rows = []
    for count in (20, 200):
        with bench() as b, tempfile.TemporaryDirectory() as folder:
            for number in range(count):
                data = random.Random(number).randbytes(10**5)
                made = wheel(python=f"3{10 + number % 5}", project=f"demo{number // 5}", data=data)
                for name, content in made.items():
                    Path(folder, name).write_bytes(content)
            timings = [
                b.run(b.tfci("stage", *Path(folder).iterdir()), ROUND_TRIP),
                b.run(b.tfci("upload", "--dry-run"), ROUND_TRIP),
                b.publish([sys.executable, "-c", UPSTREAM], ROUND_TRIP),
                b.publish(b.tfci("upload"), ROUND_TRIP),
                b.run(b.tfci("upload"), ROUND_TRIP),
            ]
        rows.append([count, *(f"{t.seconds:.1f} s, {t.peak_mib:.0f} MiB" for t in timings)])
    commands = ["`stage`", "`upload --dry-run`", "Upstream's order", "`upload`", "`upload` again"]
    table(["Files", *commands], rows)


def main():
    sections = {"large": large, "real": real, "projects": projects, "many": many}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="where downloads are kept")
    parser.add_argument("--only", choices=sections)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else sections:
        sections[name](arguments.cache.resolve())


if __name__ == "__main__":
    main()
