"""The run as one HTML page that needs no network."""

from pathlib import Path

from tfci.report import summary
from tfci.report.terminal import printable
from tfci.run_record import Record
from tfci.sizes import human

MARK = '<meta name="generator" content="tfci">'


def render(record: Record) -> str:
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
