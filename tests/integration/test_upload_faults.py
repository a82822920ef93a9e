"""Kills, failing servers and rival runs. Each release must end just as an undisturbed one does."""

import itertools
import json
import signal
import threading
from contextlib import contextmanager
from functools import partial

import pytest

from rig.command import wait_until
from rig.release import (
    LATEST,
    MANIFEST,
    NO_INDEX,
    STAGING,
    SUMS,
    VERSIONS,
    release_site,
    saved,
    wheel,
    wheels,
)

OLD = wheel("1.0.0") | {"notes.txt": b"old"}
NEW = wheel(data=bytes(range(256)) * 400) | {"notes.txt": b"new"}
WHEEL = min(NEW)
FOLDER = VERSIONS + "2.0.0/"


@contextmanager
def after_one_release(folder):
    with release_site(folder) as site:
        site.put(VERSIONS + "1.0.0/", OLD)
        site.put(LATEST, OLD)
        site.put_on_index(wheel("1.0.0"))
        yield site


@pytest.fixture
def site(tmp_path):
    with after_one_release(tmp_path) as site:
        site.stage(NEW)
        yield site


def assert_published(site):
    assert site.gcs.files(FOLDER) == site.gcs.files(LATEST)
    assert site.published(LATEST) == NEW and SUMS in site.gcs.files(LATEST)
    assert site.gcs.files(VERSIONS + "1.0.0/") == OLD
    assert site.index.files() == wheel("1.0.0") | {WHEEL: NEW[WHEEL]}


def takes_effect(call):
    """A copy takes two calls, and only the second writes."""
    return call.is_write and (call.verb != "copy" or "rewriteToken" in call.query)


def once(when, action):
    """A fault that runs `action` just before the first call that `when` picks."""
    lock = threading.Lock()

    def fault(call):
        if when(call) and lock.acquire(blocking=False):
            action()

    return fault


def killed_after_each_write(site, *args):
    """Run the command until it finishes, killing each run at its first write. List the writes."""
    order = []

    def kill_at_first_write(first, call):
        if not takes_effect(call):
            return None
        if not first.acquire(blocking=False):
            return 503
        order.append(getattr(call, "uri", "the index"))
        return run.kill

    for _ in range(20):
        site.gcs.fault = site.index.fault = partial(kill_at_first_write, threading.Lock())
        run = site.start(*args)
        output = run.communicate()[0]
        if run.returncode != -signal.SIGKILL:
            break
    assert run.returncode == 0, output
    return order


def test_stage_upload_and_withdraw_are_killed_at_every_write(tmp_path):
    [path] = saved(tmp_path, {WHEEL: NEW[WHEEL]})
    commands = [("stage", path), ("upload",), ("release", "withdraw", "2.0.0")]
    orders = []
    with after_one_release(tmp_path / "a") as site, after_one_release(tmp_path / "b") as calm:
        for one in (site, calm):
            one.stage({"notes.txt": b"new"})
        for command in commands:
            calm.tfci(*command)
            orders.append(killed_after_each_write(site, *command))
            assert site.state == calm.state
        assert len(calm.gcs.writes + calm.index.writes) == sum(map(len, orders))
        assert site.gcs.files(LATEST) == OLD

    staging, upload, withdrawal = orders
    assert ".receipt-" in staging[0] and staging[1:] == [STAGING + WHEEL]
    assert upload[0] == FOLDER + MANIFEST and upload[3:5] == ["the index", FOLDER + SUMS]
    assert [uri.startswith(LATEST) for uri in upload] == [False] * 5 + [True] * 5
    assert withdrawal[0] == FOLDER + "WITHDRAWN" and len(withdrawal) == 6


@pytest.mark.parametrize("fault", [429, "lost", "cut"])
def test_every_kind_of_request_meets_a_fault(site, fault):
    met = {"gcs": set(), "index": set()}

    def first_of_each_kind(server):
        def inject(call):
            if call.verb in (*met[server], "other") or call.is_write != takes_effect(call):
                return None
            met[server].add(call.verb)
            return fault

        return inject

    site.gcs.fault, site.index.fault = map(first_of_each_kind, met)

    assert "retrying" in site.upload().output

    assert_published(site)
    assert met["gcs"] >= {"list", "download", "copy", "delete"}
    assert met["index"] == {"page", "upload"}


def test_an_outage_that_outlasts_twines_own_tries(site):
    count = itertools.count()
    site.index.fault = lambda call: 503 if call.is_write and next(count) < 6 else None
    assert "HTTP 503" in site.upload().output
    assert_published(site)


def test_a_lost_reply_among_several_wheels_sends_each_once(site):
    ours = wheels(pythons=["310", "312", "313"])
    site.stage(ours)
    site.index.fault = lambda call: "lost" if call.name == list(ours)[1] else None

    site.upload()

    uploads = [call.name for call in site.index.calls if call.is_write]
    assert uploads == sorted([*ours, *wheel()])


def test_a_signal_ends_a_hung_upload(site):
    released = threading.Event()
    site.index.fault = lambda call: 400 if call.is_write and released.wait(60) else None
    run = site.start("upload")
    wait_until(lambda: any(call.is_write for call in site.index.calls), "the upload")

    run.terminate()
    output = run.communicate(timeout=10)[0]

    released.set()
    assert run.returncode == 128 + signal.SIGTERM and "Traceback" not in output
    assert not list((site.folder / "tmp").iterdir())


def test_of_two_concurrent_builds_of_a_version_only_one_writes(site):
    theirs = {"name": "theirs.whl", "size": 1, "sha256": "0", "crc32c": "0"}
    claim = {
        "format": 2,
        "version": "2.0.0",
        "commit": None,
        "files": [theirs, theirs | {"name": WHEEL}],
    }
    rival = partial(site.put, FOLDER, {MANIFEST: json.dumps(claim).encode()})
    site.gcs.fault = once(lambda call: call.is_write, rival)

    assert f"{MANIFEST} was changed by someone else" in site.upload(code=77).stderr

    assert not site.gcs.writes and not site.index.writes
    assert set(site.findings()) == {"bucket-conflict", "unfinished-release"}


def test_a_file_restaged_after_the_gate_is_not_published(site):
    site.gcs.fault = once(lambda call: call.is_write, lambda: site.put(STAGING, {WHEEL: b"?"}))
    assert "changed by someone else" in site.upload(code=77).stderr
    assert WHEEL not in site.gcs.files(FOLDER) and not site.index.writes


@pytest.mark.parametrize("moment", ["copy", "delete"])
def test_a_newer_release_that_overtakes_ours_keeps_latest(site, moment):
    newer = wheel("3.0.0") | {"notes.txt": b"newer"}

    def publish_newer():
        site.put(VERSIONS + "3.0.0/", newer)
        for name in site.gcs.files(LATEST):
            site.gcs.remove(LATEST + name)
        site.put(LATEST, newer)

    site.gcs.fault = once(lambda c: c.verb == moment and c.uri.startswith(LATEST), publish_newer)

    manifest = site.upload("--json", env=NO_INDEX).json["details"]["manifest"]

    assert site.gcs.files(LATEST) == newer
    assert site.published(FOLDER) == NEW
    assert manifest["files"][1]["destinations"] == [FOLDER + "notes.txt"]


def test_other_bytes_that_reach_the_index_first_stop_the_run(site):
    site.index.fault = once(lambda call: call.is_write, lambda: site.put_on_index(wheel()))
    assert "now has other bytes" in site.upload(code=77).stderr
    assert site.gcs.files(LATEST) == OLD


def test_reading_back_finds_a_file_changed_after_its_copy(site):
    spoil = once(lambda call: call.is_write, lambda: site.put(FOLDER, {"notes.txt": b"?"}))
    site.index.fault = spoil
    assert "other bytes than this run wrote: notes.txt" in site.upload(code=77).stderr


def test_a_version_that_is_withdrawn_during_its_upload_does_not_reach_latest(site):
    site.index.fault = once(
        lambda call: call.is_write, lambda: site.put(FOLDER, {"WITHDRAWN": b""})
    )
    assert "withdrawn during this run" in site.upload(code=77).stderr
    assert site.gcs.files(LATEST) == OLD
