"""Writing a run's log, record and reports into a folder that may hold the user's files too."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from tfci import run_record
from tfci.bazel.why import history
from tfci.bazel.why.setups import Setup
from tfci.config.checkout import find_root
from tfci.errors import TfciError
from tfci.files import replacing, write_atomically
from tfci.masking import MaskedStream
from tfci.report import junit, page
from tfci.run_record import Record
from tfci.runner import log
from tfci.runner.inventory import inventory_of
from tfci.runner.outputs import Outputs
from tfci.runner.state import locked

_JUNIT, _PAGE = "junit.xml", "index.html"
_RESULTSTORE = "Bazel_Test_and_Build_Results/sponge_log.xml"
TEST_LOGS = "testlogs"
# The list of outputs can be lost, as to `git clean`. These marks still tell tfci's own reports.
_MARKS = (log.MARK.encode(), b'"tfci_version"', junit.MARK.encode(), page.MARK.encode())


def _is_report(path: Path, root: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        head = stream.read(400)
    return any(mark in head for mark in _MARKS) or inventory_of(root).owns(path)


def _spare(path: Path) -> Path:
    """Return the name that a report takes where the user has a file under its own."""
    return path.with_name(f"tfci-{path.name}")


def withdraw_reports(root: Path, folder: Path) -> None:
    """Remove an earlier run's verdicts, which would pass for the next run's."""
    for name in (run_record.FILE_NAME, _JUNIT, _RESULTSTORE, _PAGE):
        for path in (folder / name, _spare(folder / name)):
            if _is_report(path, root):
                path.unlink()
    inventory_of(root).remove_own_files(folder / TEST_LOGS)


def withdraw_green_reports(checkout: str | None) -> None:
    """Remove the last run's reports if it passed, so that they cannot stand for a refused run.

    The refused run's settings may be unreadable, so the folder is that of the newest record.
    """
    root = find_root(checkout)
    records = [p for p in inventory_of(root).files if p.name == run_record.FILE_NAME and p.exists()]
    if last := max(records, key=lambda path: path.stat().st_mtime_ns, default=None):
        with suppress(TfciError, OSError), locked(root):
            if run_record.parse_record(last.read_bytes(), last).status == "passed":
                withdraw_reports(root, last.parent)


def claim_log(outputs: Outputs) -> Path:
    """Free the names of the log and the record, which programs rely on. Return the log's path."""
    outputs.folder.mkdir(parents=True, exist_ok=True)
    for name in (log.FILE_NAME, run_record.FILE_NAME):
        if not _is_report(outputs.folder / name, outputs.inventory.root):
            outputs.make_room(outputs.folder / name)
    return outputs.folder / log.FILE_NAME


def write_reports(record: Record, outputs: Outputs, *, html: bool) -> None:
    written = [outputs.folder / run_record.FILE_NAME]
    texts = {
        _JUNIT: junit.run_report(record),
        _RESULTSTORE: junit.resultstore_report(record),
        _PAGE: page.render(record) if html else None,
    }
    for name, text in texts.items():
        path = outputs.folder / name
        if text and path.exists() and not _is_report(path, outputs.inventory.root):
            note = f"{path} is not tfci's, so the report is in {_spare(path).name}."
            record.warnings.append(note)
            path = _spare(path)
        if text:
            write_atomically(path, text)
            written.append(path)
    write_atomically(written[0], record.model_dump_json(indent=1) + "\n")
    outputs.register(*written)


def keep_test_files(outputs: Outputs, files: dict[str, Path]) -> list[str]:
    """Copy a failed test's logs, masked. Return the copies. The caller saves the inventory."""
    copies = [outputs.folder / TEST_LOGS / name for name in files]
    for source, copy in zip(files.values(), copies, strict=True):
        for path in (outputs.folder / TEST_LOGS, copy):
            outputs.make_room(path)
        with replacing(copy) as partial, source.open("rb") as reader, partial.open("wb") as writer:
            stream = MaskedStream(writer.write)
            while chunk := reader.read(2**20):
                stream.write(chunk)
            stream.close()
        outputs.inventory.register(copy)
    return list(map(str, copies))


def keep_recording(outputs: Outputs, setup: Setup, *graph: Any) -> None:
    """Add a Bazel command's recording, and remove those of tfci's that are no longer needed."""
    outputs.make_room(outputs.folder / history.FOLDER)
    path = history.next_path(outputs.folder)
    history.write_recording(path, setup, *graph)
    outputs.register(path)
    for recording in history.needless(history.recordings_in(outputs.folder)):
        if outputs.inventory.owns(recording.path):
            recording.path.unlink()
