"""Small real wheels, and a bucket and an index to release them to."""

import base64
import gzip
import hashlib
import io
import json
import subprocess
import sys
import tarfile
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from rig.command import Result, environment, run_tfci, start_tfci
from rig.gcs import Gcs, gcs_server
from rig.index import Index, index_server

STAGING = "gs://staging/run/"
VERSIONS = "gs://releases/versions/"
LATEST = "gs://releases/versions/latest/"
LINUX, MACOS, WINDOWS = "manylinux_2_27_x86_64", "macosx_12_0_arm64", "win_amd64"
BUCKET_SETTINGS = {
    "TFCI_ARTIFACT_STAGING_GCS_URI": STAGING,
    "TFCI_ARTIFACT_FINAL_GCS_ENABLE": "1",
    "TFCI_ARTIFACT_FINAL_GCS_URI": VERSIONS.rstrip("/"),
    "TFCI_ARTIFACT_LATEST_GCS_URI": LATEST,
}
NO_INDEX = {"TFCI_ARTIFACT_FINAL_PYPI_ENABLE": ""}
NO_BUCKET = dict.fromkeys([*BUCKET_SETTINGS, "STORAGE_EMULATOR_HOST"])
MANIFEST, SUMS = "release-manifest.json", "SHA256SUMS"
COMMIT, OTHER_COMMIT = "a1" * 20, "b2" * 20


def wheel(
    version="2.0.0",
    python="311",
    platform=LINUX,
    *,
    project="demo",
    metadata=(),
    data=b"",
    info=None,
    entry_points=None,
    files=(),
):
    """Return `{name: bytes}`. The same arguments give the same bytes."""
    tag = f"py3-none-{platform}" if python == "3" else f"cp{python}-cp{python}-{platform}"
    info = info or f"{project}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {project}", f"Version: {version}", *metadata]
    about = f"Wheel-Version: 1.0\nGenerator: rig\nRoot-Is-Purelib: false\nTag: {tag}\n"
    members = {
        f"{project}/__init__.py": f"TAG = {tag!r}\n".encode(),
        f"{project}/data.bin": data,
        **{f"{project}/{name}": b'#include "absent.h"\n' for name in files},
        f"{info}/METADATA": "\n".join([*fields, ""]).encode(),
        f"{info}/WHEEL": about.encode(),
    }
    if entry_points:
        members[f"{info}/entry_points.txt"] = entry_points.encode()
    record = "".join(f"{name},{_digest(body)},{len(body)}\n" for name, body in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, body in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, body)
    return {f"{project}-{version}-{tag}.whl": content.getvalue()}


def _digest(body):
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(body).digest()).decode().rstrip("=")


def wheels(version="2.0.0", pythons=("311",), platforms=(LINUX,), **options):
    cells = (wheel(version, python, where, **options) for python in pythons for where in platforms)
    return {name: content for cell in cells for name, content in cell.items()}


def tar(members):
    content = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=content, mode="w", mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        for name, body in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    return content.getvalue()


def sdist(version="2.0.0", project="demo"):
    about = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n".encode()
    folder = f"{project}-{version}"
    return {f"{folder}.tar.gz": tar({f"{folder}/PKG-INFO": about, f"{folder}/setup.py": b""})}


def c_archive(version="2.0.0", name="libtensorflow-cpu-linux-x86_64.tar.gz"):
    return {name: tar({f"lib/libtensorflow_framework.so.{version}": b"!<arch>\n"})}


def evidence(commit=COMMIT, checks=None, overridden=(), **origin):
    """What a job that has passed leaves, as JSON."""
    return {
        "origin": {"job": "wheel", "envs": ["py311"], "commit": commit, **origin},
        "checks": checks or {"job": "passed"},
        "overridden": list(overridden),
    }


def saved(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def without_receipts(files):
    return {name: content for name, content in files.items() if ".receipt-" not in name}


def requires(*requirements):
    return [f"Requires-Dist: {requirement}" for requirement in requirements]


def service_account_key(path, account, gcs):
    """Write a key that is redeemed at the emulator, for the token `token-of-ACCOUNT`."""
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key = {
        "type": "service_account",
        "project_id": "demo",
        "client_email": f"{account}@demo.invalid",
        "private_key": pem.decode(),
        "token_uri": f"{gcs.url}/token",
    }
    path.write_text(json.dumps(key))
    return path


@dataclass
class Site:
    """A checkout, a bucket and an index, with the settings that join them."""

    folder: Path
    gcs: Gcs
    index: Index

    @property
    def env(self):
        private = {"HOME": self.folder, "TMPDIR": self.folder / "tmp"}
        no_keyring = {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}
        extra = {"TFCI_RELEASE_EXTRA_FILES": "*notes.txt"}
        return BUCKET_SETTINGS | self.gcs.env | self.index.env | private | no_keyring | extra

    @property
    def with_logins(self):
        """Settings under which Google's library logs in, though it still talks to the emulator."""
        return {"STORAGE_EMULATOR_HOST": None, "API_ENDPOINT_OVERRIDE": self.gcs.url}

    @property
    def checkout(self):
        return self.folder / "checkout"

    @property
    def writes(self):
        """Every attempt to write, whether or not it changed anything."""
        calls = [*self.gcs.calls, *self.index.calls]
        return [call for call in calls if call.is_write or call.verb in ("start", "chunk")]

    @property
    def state(self):
        return self.gcs.files("gs://releases/"), self.index.files(), self.gcs.files(STAGING)

    def put(self, uri, files):
        for name, content in files.items():
            self.gcs.put(uri + name, content)

    def stage(self, files, **known):
        """Put files in staging, each with a receipt of format 1."""
        self.put(STAGING, files)
        for name, content in files.items():
            digest = hashlib.sha256(content).hexdigest()
            receipt = {"format": 1, "name": name, "sha256": digest, "evidence": evidence(**known)}
            self.gcs.put(
                f"{STAGING}{name}.receipt-{digest[:16]}-1.json", json.dumps(receipt).encode()
            )

    def published(self, uri):
        """A folder's files, without the two that tfci adds."""
        return {
            n: content for n, content in self.gcs.files(uri).items() if n not in (MANIFEST, SUMS)
        }

    def put_on_index(self, files):
        saved(self.index.folder, files)

    def tfci(self, *args, env=None, **options):
        return run_tfci(*args, "-C", self.checkout, env=self.env | (env or {}), **options)

    def start(self, *args, env=None):
        return start_tfci(*args, "-C", self.checkout, env=self.env | (env or {}))

    def upload(self, *args, **options):
        return self.tfci("upload", *args, **options)

    def with_stand_ins(self, *args, pypi, registry_host, env):
        """Run tfci with loopback servers in the places of TestPyPI and Artifact Registry."""
        program = f"""if True:
            import id._internal.oidc.ambient as platforms, twine.utils
            platforms.detect_gcp = lambda audience: None  # It could ask the metadata server.
            twine.utils.TEST_REPOSITORY = {pypi!r}
            from tfci.cli.main import main
            from tfci.release.index import reading
            reading._ARTIFACT_REGISTRY = {registry_host!r}
            main()"""
        argv = [sys.executable, "-c", program, *map(str, args), "-C", self.checkout]
        done = subprocess.run(argv, env=environment(self.env | env), capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    def findings(self, *args, env=None):
        """Expect the gate to refuse a real run. Return each rule's findings, as text."""
        before = self.writes
        record = self.upload("--json", *args, env=env, code=76).json
        assert self.writes == before
        return by_rule(record)


def by_rule(record):
    found = {}
    for finding in record["findings"]:
        found[finding["id"]] = found.get(finding["id"], "") + "{subject}: {reason}\n".format(
            **finding
        )
    return found


@contextmanager
def release_site(folder, **index_options):
    for name in ("checkout", "tmp"):
        (folder / name).mkdir(parents=True)
    with gcs_server() as gcs, index_server(**index_options) as index:
        yield Site(folder, gcs, index)
