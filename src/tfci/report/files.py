"""The reports that a run leaves in its output folder."""

from collections.abc import Collection
from pathlib import Path

from tfci.files import write_atomically
from tfci.report import junit, summary
from tfci.report.terminal import printable
from tfci.run_record import Record
from tfci.sizes import human


def write_reports(
    record: Record, folder: Path, *, html: bool, earlier: Collection[Path]
) -> list[Path]:
    reports = {
        folder / "junit.xml": junit.run_report(record),
        folder / "Bazel_Test_and_Build_Results/sponge_log.xml": junit.resultstore_report(record),
        folder / "index.html": _page(record) if html else None,
    }
    for path, text in reports.items():
        if text:
            write_atomically(path, text)
        elif path in earlier:
            path.unlink()  # It would pass for this run's.
    return [path for path, text in reports.items() if text]


def _page(record: Record) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(duration=summary.duration, human=human)
    template = environment.from_string(Path(__file__).with_name("index.html").read_text("utf-8"))
    page = template.render(
        run=record,
        blame=summary.BLAME,
        totals=summary.totals(record),
        failures=summary.failures(record),
        wheels=[output for output in record.outputs if output.path.endswith(".whl")],
    )
    return printable(page)
