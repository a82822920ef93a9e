"""The logs and XML reports of tests that failed, fetched before the next command replaces them."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from tfci.bazel.events import Events, local_path
from tfci.machine import COLOUR_CODE, Machine
from tfci.masking import mask
from tfci.run_record import FailedCase

LOGS_KEPT = 25
LOG_LINES = 40
LOG_BYTES = 2**16
_CASES_KEPT = 100
_MESSAGE_LINES = 8
_COPY = 'n=0; while IFS= read -rd "" file; do cp "$file" "$1/$((n++))"; done <"$1/list"'


def fetch_test_files(events: Events, machine: Machine, scratch: Path) -> dict[str, dict[str, Path]]:
    """Return each failed or flaky test's files, by their names under `bazel-testlogs`.

    Each test's result gets its failed cases and the end of its log.
    """
    paths = {
        uri: path
        for uris in events.test_files.values()
        for uri in uris
        if (path := local_path(uri))
    }
    readable = paths if machine.is_host or not paths else _copied_out(paths, machine, scratch)
    readable = {uri: path for uri, path in readable.items() if path.is_file()}
    files = {
        label: {
            str(paths[u]).rpartition("/testlogs/")[2].lstrip("/"): readable[u]
            for u in uris
            if u in readable
        }
        for label, uris in events.test_files.items()
    }
    failed_first = sorted(events.tests, key=lambda test: test.status != "failed")
    for test in [test for test in failed_first if test.name in events.test_logs][:LOGS_KEPT]:
        if log := readable.get(events.test_logs[test.name]):
            test.log = _tail(log)
        reports = (path for name, path in files.get(test.name, {}).items() if name.endswith(".xml"))
        cases = {case.name: case for report in reports for case in _failed_cases(report)}
        test.cases = list(cases.values())[:_CASES_KEPT]
    return files


def excerpt(text: str) -> list[str]:
    return [line[:500] for line in mask(re.sub(COLOUR_CODE, "", text)).splitlines()]


def _copied_out(paths: dict[str, Path], container: Machine, scratch: Path) -> dict[str, Path]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "list").write_bytes(b"".join(os.fsencode(path) + b"\0" for path in paths.values()))
    container.run(["bash", "-c", _COPY, "tfci", folder])
    return {uri: folder / str(number) for number, uri in enumerate(paths)}


def _tail(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - LOG_BYTES))
        lines = excerpt(stream.read().decode(errors="replace"))
    if lines[:1] and lines[0].startswith("exec ${PAGER"):
        del lines[:3]  # Bazel's own heading.
    return "\n".join(lines[-LOG_LINES:])


def _failed_cases(report: Path) -> list[FailedCase]:
    cases = []
    with suppress(ElementTree.ParseError, LookupError, ValueError):  # A crash cuts a report short.
        for _, element in ElementTree.iterparse(report):
            fault = next((child for child in element if child.tag in ("failure", "error")), None)
            # For a test that writes no report, Bazel writes one whose only case has no class.
            if element.tag == "testcase" and element.get("classname") and fault is not None:
                name = f"{element.get('classname')}.{element.get('name')}"
                lines = excerpt((fault.get("message") or fault.text or "").strip())
                cases.append(
                    FailedCase(name=mask(name)[:500], message="\n".join(lines[:_MESSAGE_LINES]))
                )
            if element.tag not in ("failure", "error"):
                element.clear()
    return cases
