"""GitHub Actions: error annotations and the job summary."""

import html
import os
import re
from pathlib import Path

from tfci.machine import Sink
from tfci.report import summary, workflow
from tfci.report.terminal import printable
from tfci.run_record import Record
from tfci.sizes import human

_MOST_ANNOTATIONS = 9
"""A step may show ten, and one is the verdict."""
_SOURCE_LINE = re.compile(r"(?m)^([\w./-]+):(\d+):(?:\d+:)? (?:fatal )?error")


def publish(record: Record, show: Sink) -> None:
    if not workflow.active():
        return
    for name, log, _ in summary.failures(record)[:_MOST_ANNOTATIONS]:
        source = _SOURCE_LINE.search(log)
        place = {"file": source[1], "line": source[2]} if source else {}
        show(workflow.command("error", log or "failed", title=name, **place))
    if record.failure:
        show(
            workflow.command(
                "error", f"{record.failure.cause}\n{record.failure.fix}", title=record.title
            )
        )
    if page := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(page).open("a", encoding="utf-8") as stream:
            stream.write(_markdown(record))


def _text(text: str) -> str:
    """Escape text for Markdown, with character references, which are safe anywhere."""
    return re.sub(r"[^A-Za-z0-9 ,\x80-\U0010ffff]", lambda m: f"&#{ord(m[0])};", printable(text))


def _markdown(record: Record) -> str:
    blocks = [f"## {record.status.capitalize()}: {_text(record.title)}"]
    if failure := record.failure:
        blocks.append(f"{_text(failure.cause)} {summary.BLAME[failure.blame]} {_text(failure.fix)}")
        if failure.rerun:
            blocks.append(f"Rerun only what failed: <code>{_text(failure.rerun[:4000])}</code>")
    for name, log, _ in summary.failures(record)[:25]:
        escaped = html.escape(printable(log)).replace("\n", "&#10;")
        blocks += [f"**{_text(name)}**", f"<pre>{escaped}</pre>"]
    stages = (
        f"| {_text(s.name)} | {s.result} | {summary.duration(s.seconds)} |" for s in record.stages
    )
    blocks.append("\n".join(["| Stage | Result | Time |", "|---|---|---|", *stages]))
    blocks += [f"{name}: {_text(value)}" for name, value in summary.totals(record).items()]
    if record.outputs:
        rows = (
            f"| {_text(record.short_path(o))} | {human(o.size)} | `{o.sha256}` |"
            for o in record.outputs
        )
        blocks.append("\n".join(["| Output | Size | sha256 |", "|---|---|---|", *rows]))
    return "\n\n".join(blocks) + "\n\n"
