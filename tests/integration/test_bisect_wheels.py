"""`tfci bisect --wheels`, on made-up nightlies with gaps and broken versions."""

import hashlib
import json
import shlex

import pytest

from rig.gcs import gcs_server
from rig.index import index_server
from rig.wheels import make_wheel
from tfci.release.bucket.checksums import Checksum

PURE = "py3-none-any"
REPRO = """
import sys, helper, night
print("answer", night.answer)
sys.exit(night.answer != helper.EXPECTED)
"""


def version(day):
    return f"1.0.dev202603{day:02}"


def nightly(folder, day, code="answer = 42", requires="", tag=PURE, files=None):
    code = f"__git_version__ = 'v1-{day}-g{day:07}abc'\n{code}\n"
    metadata = f"Requires-Dist: {requires}\n" if requires else ""
    members = {"night/__init__.py": code, **(files or {})}
    about = {"name": "night", "version": version(day), "tag": tag, "metadata": metadata}
    return make_wheel(folder, members, **about)


@pytest.fixture
def bisect(tfci, tmp_path):
    """Run in a folder like a checkout, whose own `night` must not hide the installed one."""
    (work := tmp_path / "work/night").mkdir(parents=True)
    (work / "__init__.py").write_text("raise ImportError('the source tree')")
    (work.parent / "helper.py").write_text("EXPECTED = 42")
    (work.parent / "repro.py").write_text(REPRO)

    def run(good, bad, *more, script="repro.py", env=None, code=0):
        pip = {"XDG_CACHE_HOME": tmp_path / "cache", "PIP_FIND_LINKS": tmp_path / "wheels"}
        ends = ["--good", good, "--bad", bad, "--script", script]
        options = {"cwd": work.parent, "env": pip | (env or {}), "code": code}
        return tfci("bisect", "--wheels", "Night", *ends, *more, **options)

    return run


def verdicts(record):
    return {step["version"][-2:]: step["verdict"] for step in record["details"]["steps"]}


def test_finds_the_first_bad_nightly_past_gaps_and_broken_ones(bisect, tfci, tmp_path):
    with index_server() as index:
        for number in ("1.0", "2.0"):
            make_wheel(index.folder, name="dep", version=number, tag=PURE)
        for day in (2, 3, 9):
            nightly(index.folder, day, requires="dep", files={"night/old.py": ""})
        nightly(index.folder, 10, "answer = 41", requires="dep")
        nightly(index.folder, 11, "raise SystemExit(125)")
        nightly(index.folder, 12, tag="cp311-cp311-win_amd64")
        nightly(index.folder, 13, requires="no-such-project")
        nightly(index.folder, 14, "answer = 41")
        # The first version to be installed allows only the older dep, and so all others get it.
        nightly(index.folder, 20, "import os; os.abort()", requires="dep<2")
        pip = {"PIP_NO_INDEX": None, "PIP_FIND_LINKS": None, "PIP_INDEX_URL": index.simple_url}
        check = "import importlib.metadata as m\nassert m.version('dep') == '1.0'\n"
        (tmp_path / "work/helper.py").write_text(f"import night\n{check}EXPECTED = 42")

        record = bisect("2026-03-02", "2026-03-31", "--json", env=pip).json
        details = record["details"]
        assert (details["last_good"], details["first_bad"]) == (version(9), version(10))
        assert (verdicts(record)["11"], verdicts(record)["13"]) == ("skip", "skip")
        assert "crashed with SIGABRT" in details["steps"][0]["reason"]
        assert (details["good_commit"], details["bad_commit"]) == ("0000009abc", "0000010abc")
        assert "--good 0000009abc --bad 0000010abc --script wheel" in details["next"]
        assert (
            f"PYTHONSAFEPATH=1 python3 {tmp_path}/work/repro.py" in shlex.split(details["next"])[0]
        )
        assert any("night.old" in line for line in details["conclusion"])
        assert details["changed_dependencies"] == record["warnings"] == []

        index.calls.clear()
        bisect(version(9), version(20), env=pip, script="/bin/false", code=78)
        assert not [c for c in index.calls if "night-1.0" in str(c)], "both ends were cached"
    tfci("clean", "--caches", cwd=tmp_path / "work", env={"XDG_CACHE_HOME": tmp_path / "cache"})
    assert not list((tmp_path / "cache").rglob("*.whl"))


def test_says_when_skips_or_dependencies_leave_doubt(bisect, tmp_path):
    wheels = tmp_path / "wheels"
    for number in ("1.0", "2.0"):
        make_wheel(wheels, name="dep", version=number, tag=PURE)
    nightly(wheels, 1, requires="dep<2")
    nightly(wheels, 2, tag="cp311-cp311-win_amd64")
    nightly(wheels, 3).write_bytes(b"not a zip")
    nightly(
        wheels,
        4,
        "import time; time.sleep(60) if 'repro' in __import__('sys').argv[0] else 0",
        "dep",
    )
    record = bisect(version(1), version(4), "--json", "--script-timeout=2", code=78).json
    details = record["details"]
    assert (details["first_bad"], details["suspects"]) == (None, list(map(version, (2, 3, 4))))
    assert details["steps"][0]["reason"] == "the script did not end in 2 s"
    assert details["changed_dependencies"] == ["dep 1.0 -> 2.0"]
    assert "--good 0000001abc --bad 0000004abc" in details["next"]


def test_a_version_that_does_not_import_is_not_blamed_for_another_fault(bisect, tmp_path):
    wheels = tmp_path / "wheels"
    make_wheel(wheels, {"checker.py": ""}, name="checker", tag=PURE)
    for day, code in enumerate(
        ["answer = 42", "answer = 42", "1 / 0", "answer = 42", "answer = 0"]
    ):
        nightly(wheels, day + 1, code)
    (tmp_path / "work/helper.py").write_text("import checker; EXPECTED = 42")
    needs = {"TFCI_WHL_TEST_REQUIRES": "checker"}
    record = bisect(version(1), version(5), "--json", env=needs).json
    assert (record["details"]["first_bad"], verdicts(record)["03"]) == (version(5), "skip")
    bisect(version(4), version(5), env=needs)
    assert len(list((tmp_path / "work/build_output/bisect").iterdir())) == 2


def test_takes_wheels_and_commits_from_a_bucket_and_repeats(bisect, tmp_path):
    flaky = "import os; first = not os.path.exists('ran'); open('ran', 'w'); answer = 42 * first"
    with gcs_server() as gcs:
        for day, code in ((1, "answer = 42"), (2, flaky)):
            folder = f"gs://releases/nightly/1.0-dev202603{day:02}/"
            gcs.put(folder + "night-1.0-cp311-cp311-win_amd64.whl", b"for another machine")
            content = (wheel := nightly(tmp_path / "built", day, code)).read_bytes()
            gcs.put(folder + wheel.name, content)
            file = {"name": wheel.name, "sha256": hashlib.sha256(content).hexdigest()}
            file |= vars(Checksum.of(content))
            file["evidence"] = {"origin": {"job": "wheel", "envs": [], "commit": str(day) * 40}}
            manifest = {"format": 2, "version": version(day), "commit": None, "files": [file]}
            gcs.put(folder + "release-manifest.json", json.dumps(manifest).encode())
        options = ["--bucket=gs://releases/nightly", "--repeat=2", "--json"]
        details = bisect("20260301", "20260302", *options, env=gcs.env).json["details"]
    assert (details["first_bad"], details["bad_commit"]) == (version(2), "2" * 40)


def test_a_dry_run_and_bad_input_write_nothing(bisect, tmp_path):
    for day in (1, 5, 9):
        nightly(tmp_path / "wheels", day)
    before = set(tmp_path.rglob("*"))
    plan = bisect("2026-03-04", "2026-03-06", "--dry-run", "--json").json
    assert plan["versions"] == [version(1), version(5), version(9)]
    assert "not older" in bisect(version(9), version(1), code=64).stderr
    assert f"run from {version(1)} to {version(9)}" in bisect("0.9", version(9), code=64).stderr
    assert "does not exist" in bisect(version(1), version(9), script="no.py", code=64).stderr
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("status", "failing"),
    [(502, "night-1.0.dev20260302"), (503, "dep-"), (429, "dep-"), (403, "dep-")],
)
def test_an_outage_of_the_index_stops_the_search_and_a_lost_file_is_a_skip(bisect, status, failing):
    with index_server() as index:
        make_wheel(index.folder, name="dep", tag=PURE)
        nightly(index.folder, 1)
        nightly(index.folder, 2, requires="dep")
        nightly(index.folder, 3, "answer = 41")
        pip = {"PIP_NO_INDEX": None, "PIP_INDEX_URL": index.simple_url, "PIP_RETRIES": "1"}

        def search(answer, code):
            index.fault = lambda call: answer if call.name.startswith(failing) else None
            return bisect(version(1), version(3), "--json", env=pip, code=code).json

        assert "No version is to blame" in search(status, 77)["failure"]["cause"]
        assert verdicts(search(404, 78))["02"] == "skip"
