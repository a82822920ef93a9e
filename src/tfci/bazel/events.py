"""Reading Bazel's event file a line at a time, keeping only what a run reports."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tfci.run_record import TestResult

ARTIFACT_SUFFIXES = (".whl", ".tar.gz", ".zip")
_KIND = re.compile(rb'\{\s*"id":\s*\{\s*"(\w+)"')
_ALWAYS_READ = {b"actionCompleted", b"testSummary", b"buildMetrics", b"buildFinished"}
_TEST_STATUSES = {"PASSED": "passed", "FLAKY": "flaky", "FAILED": "failed", "TIMEOUT": "failed"}


@dataclass
class Events:
    exit_code: int | None = None
    """Bazel's own verdict. None if it wrote no events, or did not finish them."""
    artifacts: list[tuple[str, str]] = field(default_factory=list)
    """The name and URI of each wheel and archive that the named targets made."""
    digests: dict[Path | None, str] = field(default_factory=dict)
    """Bazel's digest of each such file, which is its sha256 unless a flag says otherwise."""
    failed_actions: dict[str, str] = field(default_factory=dict)
    """Each target's first failed action, as the URI of its standard error."""
    broken_targets: dict[str, str] = field(default_factory=dict)
    """Targets that could not be loaded or built, with Bazel's reason."""
    tests: list[TestResult] = field(default_factory=list)
    test_logs: dict[str, str] = field(default_factory=dict)
    """The URI of each failed or flaky test's last failed log."""
    test_files: dict[str, list[str]] = field(default_factory=dict)
    """The URIs of the log and the XML report of each failed shard and attempt."""
    actions: Counter[str] = field(default_factory=Counter)


def local_path(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix("file://"))) if uri.startswith("file://") else None


def read_events(path: Path, *, with_artifacts: bool) -> Events:
    events = Events()
    file_sets: dict[str, Any] = {}
    wanted_sets = []
    for kind, identity, event in _interesting(path, with_artifacts):
        label = identity.get("label") or " ".join(identity.get("pattern", ()))
        if "aborted" in event:
            if event["aborted"].get("reason") in ("LOADING_FAILURE", "ANALYSIS_FAILURE") and label:
                events.broken_targets.setdefault(label, event["aborted"].get("description", ""))
        elif kind == "namedSet":
            members = event["namedSetOfFiles"]
            files = [f for f in members.get("files", ()) if f["name"].endswith(ARTIFACT_SUFFIXES)]
            events.digests |= {local_path(f.get("uri", "")): f.get("digest", "") for f in files}
            nested = [child["id"] for child in members.get("fileSets", ())]
            file_sets[identity["id"]] = (
                [(file["name"], file.get("uri", "")) for file in files],
                nested,
            )
        elif kind == "targetCompleted":
            completed = event.get("completed", {})
            if "failureDetail" in completed:
                events.broken_targets.setdefault(
                    label, completed["failureDetail"].get("message", "")
                )
            for group in completed.get("outputGroup", ()):
                if group["name"] == "default":
                    wanted_sets += [file_set["id"] for file_set in group.get("fileSets", ())]
        elif kind == "actionCompleted" and not event["action"].get("success"):
            output = event["action"].get("stderr") or event["action"].get("stdout") or {}
            events.failed_actions.setdefault(label, output.get("uri", ""))
        elif kind == "testResult":
            for file in event["testResult"].get("testActionOutput", ()):
                if file["name"] in ("test.log", "test.xml"):
                    events.test_files.setdefault(label, []).append(file.get("uri", ""))
        elif kind == "testSummary":
            _add_test(events, label, event["testSummary"])
        elif kind == "buildMetrics":
            for runner in event["buildMetrics"].get("actionSummary", {}).get("runnerCount", ()):
                if place := _place_of(runner["name"]):
                    events.actions[place] += runner.get("count", 0)
        elif kind == "buildFinished":
            events.exit_code = event["finished"].get("exitCode", {}).get("code", 0)
    events.artifacts = _flatten(wanted_sets, file_sets)
    return events


def _interesting(path: Path, with_artifacts: bool) -> Iterator[tuple[str, Any, Any]]:
    """Parse only the events that matter. Most of the file is progress and passing tests."""
    if not path.exists():
        return
    read = _ALWAYS_READ | ({b"namedSet", b"targetCompleted"} if with_artifacts else set())
    with path.open("rb", buffering=2**20) as lines:
        for line in lines:
            match = _KIND.match(line)
            if match and (match[1] in read or _tells_of_failure(match[1], line)):
                try:
                    event = json.loads(line)
                except ValueError:
                    continue  # A killed Bazel leaves half a line.
                kind = match[1].decode()
                yield kind, event["id"][kind], event


def _tells_of_failure(kind: bytes, line: bytes) -> bool:
    if kind == b"testResult":
        return b'"PASSED"' not in line
    return b'"aborted"' in line or b'"failureDetail"' in line


def _add_test(events: Events, label: str, summary: Any) -> None:
    status: Any = _TEST_STATUSES.get(summary.get("overallStatus"), "skipped")
    seconds = float(summary.get("totalRunDuration", "0s").removesuffix("s"))
    events.tests.append(TestResult(name=label, status=status, seconds=seconds))
    if summary.get("failed"):
        events.test_logs[label] = summary["failed"][-1].get("uri", "")


def _place_of(runner: str) -> str | None:
    if runner in ("total", "internal"):
        return None
    return "cached" if "cache hit" in runner else "remote" if runner == "remote" else "local"


def _flatten(roots: list[str], file_sets: dict[str, Any]) -> list[tuple[str, str]]:
    artifacts, seen, pending = set(), set(), list(roots)
    while pending:
        identity = pending.pop()
        if identity not in seen and identity in file_sets:
            seen.add(identity)
            files, nested = file_sets[identity]
            artifacts.update(files)
            pending += nested
    return sorted(artifacts)
