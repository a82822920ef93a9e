"""Reading execution logs that end anywhere, and choosing which recordings to keep."""

import io
import random
from datetime import datetime

import pytest
from google.protobuf import proto

from tfci.bazel.why import history
from tfci.bazel.why.execution_log import _entry_class, entries
from tfci.bazel.why.setups import Setup
from tfci.bazel.why.zstd import zstd


@pytest.mark.parametrize("seed", range(20))
def test_a_log_that_is_cut_short_gives_its_whole_entries(seed):
    chance = random.Random(seed)
    written = [
        _entry_class()(id=number + 1, file={"path": chance.randbytes(chance.randrange(9000))})
        for number in range(60)
    ]
    plain = io.BytesIO()
    for entry in written:
        proto.serialize_length_prefixed(entry, plain)
    log = zstd.compress(plain.getvalue())
    assert list(entries(io.BytesIO(log))) == written
    read = list(entries(io.BytesIO(log[: chance.randrange(len(log) * 2 // 3, len(log))])))
    assert read and read == written[: len(read)]


@pytest.mark.parametrize("seed", range(10))
def test_only_recordings_that_hold_no_last_execution_are_dropped(seed, tmp_path):
    chance, runs = random.Random(seed), {}
    for day in range(1, 13):
        facts = {
            "job": "any",
            "envs": [],
            "commit": None,
            "image": "",
            "verb": "build",
            "flags": [],
        }
        path, outputs = history.next_path(tmp_path), chance.sample("abcdef", chance.randrange(4))
        history.write_recording(path, Setup(started=datetime(2027, 1, day), **facts), outputs, {})
        for recording in history.needless(history.recordings_in(tmp_path)):
            recording.path.unlink()
        last_makers = {output: file for file, made in runs.items() for output in made}
        assert set(tmp_path.glob("why/*")) == {*last_makers.values(), *list(runs)[-1:], path}
        runs[path] = outputs
