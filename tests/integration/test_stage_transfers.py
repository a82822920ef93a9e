"""Staging's transfers against the emulator, and the emulator's own additions."""

import hashlib
import json
import random

import pytest
import requests

from rig.gcs import gcs_server
from rig.release import evidence, without_receipts
from tfci.errors import SettingsError, TransferError, UsageError
from tfci.evidence import Evidence
from tfci.masking import add_secret
from tfci.release.bucket.staging import stage_files

URI = "gs://staging/run/"
THREE_CHUNKS = 17 * 2**20


@pytest.fixture
def gcs(monkeypatch):
    with gcs_server() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture
def write(tmp_path):
    def write(name, data=b"a\r\nb\rc\n"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        return path

    return write


def stage(files, uri=URI, known=None, **options):
    with_evidence = dict.fromkeys(files, Evidence.model_validate(known or {}))
    return stage_files(with_evidence, uri, lambda line: None, **options)


def last_receipt(gcs):
    return json.loads(list(gcs.files(URI + "a.whl.receipt-").values())[-1])


def test_the_emulator_enforces_preconditions_and_pages(gcs):
    for name in "abcd":
        gcs.put(URI + name, b"old")
    objects = f"{gcs.url}/storage/v1/b/staging/o"
    for method, path in [("DELETE", "run%2Fa"), ("POST", "run%2Fb/rewriteTo/b/staging/o/run%2Fa")]:
        assert requests.request(method, f"{objects}/{path}?ifGenerationMatch=1").status_code == 412
    assert "nextPageToken" in requests.get(objects).json()
    assert not gcs.writes


def test_files_are_created_once(gcs, write):
    files = [write("a.whl"), write("é b.tar.gz", b"archive"), write("empty", b"")]
    lines = []

    staged = stage_files(dict.fromkeys(files, Evidence()), URI.rstrip("/"), lines.append)

    assert without_receipts(gcs.files(URI)) == {path.name: path.read_bytes() for path in files}
    assert [file.sha256 for file in staged] == [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    ]
    assert f"staged {URI}a.whl (7 B)\n".encode() in lines
    assert {call.query["ifGenerationMatch"] for call in gcs.writes} == {"0"}
    assert [file.created for file in stage([*files, files[0]])] == [False] * 3
    assert len(gcs.writes) == 6


def test_newer_evidence_replaces_a_receipt_and_only_a_build_clears_a_failure(gcs, write):
    files = [write("a.whl")]
    for known, expected in [
        (evidence(checks={"wheel_test": "pending"}), "pending"),
        (evidence(checks={"wheel_test": "failed"}), "failed"),
        ({}, "failed"),
        ({"checks": {"wheel_test": "passed"}}, "failed"),
        (evidence(checks={"verify": "passed"}), "failed"),
        (evidence(checks={"wheel_test": "passed"}), "passed"),
        ({}, "passed"),
    ]:
        stage(files, known=known)
        receipt = last_receipt(gcs)
        assert receipt["evidence"]["checks"]["wheel_test"] == expected
        assert receipt["evidence"]["origin"]["job"] == "wheel"
    assert (receipt["format"], receipt["sha256"]) == (
        1,
        hashlib.sha256(files[0].read_bytes()).hexdigest(),
    )
    assert [call.query["ifGenerationMatch"] for call in gcs.writes] == ["0"] * 5


def test_a_failure_that_another_job_records_meanwhile_is_kept_and_no_secret_is(gcs, write):
    files = [write("a.whl")]
    add_secret("token-in-the-address")

    def fail_first(call):
        if call.is_write:
            gcs.fault = lambda call: None
            stage(files, known=evidence(checks={"wheel_test": "failed"}))

    gcs.fault = fail_first
    stage(files, known=evidence(ci_run="https://ci.invalid/?token-in-the-address"))

    assert last_receipt(gcs)["evidence"]["checks"] == {"job": "passed", "wheel_test": "failed"}
    assert "ci.invalid" in str(gcs.files(URI)) and "token-in" not in str(gcs.files(URI))


def test_other_bytes_stop_every_file_until_replaced(gcs, write):
    gcs.put(URI + "b.whl", b"earlier build")
    files = [write("a.whl"), write("b.whl", b"rebuilt")]

    with pytest.raises(TransferError, match=r"b\.whl is already staged") as refusal:
        stage(files)

    assert "--replace" in refusal.value.fix
    assert not gcs.writes
    stage(files, replace=True)
    assert gcs.files(URI)["b.whl"] == b"rebuilt"


@pytest.mark.parametrize("size", [10, THREE_CHUNKS])
def test_a_job_that_stages_the_name_meanwhile_keeps_it(gcs, write, size):
    gcs.fault = lambda call: (
        gcs.put(call.uri, b"rival") if call.verb == "upload" and call.uri.endswith(".whl") else None
    )

    with pytest.raises(TransferError, match="already staged with other bytes"):
        stage([write("a.whl", bytes(size))])

    assert without_receipts(gcs.files(URI)) == {"a.whl": b"rival"}


@pytest.mark.parametrize("fault", [503, 429, "lost"])
def test_each_kind_of_request_survives_a_fault(gcs, write, fault):
    large = random.Random(1).randbytes(THREE_CHUNKS)
    met = set()

    def once_for_each(call):
        if call.verb != "other" and (call.verb, call.uri) not in met:
            met.add((call.verb, call.uri))
            return fault
        return None

    gcs.fault = once_for_each
    stage([write("large.whl", large), write("small.whl", b"small")])

    assert without_receipts(gcs.files(URI)) == {"large.whl": large, "small.whl": b"small"}
    assert {verb for verb, _ in met} >= {"list", "start", "chunk", "upload"}


@pytest.mark.parametrize(("data", "reason"), [(b"broken", "CRC32C"), (b"cut", "changed")])
def test_a_file_that_changes_on_its_way_is_not_staged(gcs, write, data, reason):
    path = write("a.whl", b"tested")

    def rewrite_after_hashing(call):
        if call.verb == "list":
            path.write_bytes(data)

    gcs.fault = rewrite_after_hashing

    with pytest.raises(TransferError, match=reason):
        stage([path])

    assert without_receipts(gcs.files(URI)) == {}


def test_a_refusal_shows_the_servers_reason(gcs, write):
    gcs.fault = lambda call: 403 if call.is_write else None
    with pytest.raises(TransferError, match=r"May not write .*a\.whl.*an injected fault"):
        stage([write("a.whl")])


def test_bad_requests_reach_no_server(gcs, write):
    with pytest.raises(SettingsError, match="empty part"):
        stage([write("a.whl")], "gs://staging/nightly//")
    with pytest.raises(UsageError, match=r"Several files are named a\.whl"):
        stage([write("a.whl"), write("other/a.whl")])
    assert not gcs.calls
