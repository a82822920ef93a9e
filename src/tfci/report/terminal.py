"""Printing for people and for programs. Everything that passes through here is masked."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tfci.findings import Finding, finding_lines
from tfci.masking import mask_data, mask_message

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Styled = str | tuple[str, str]
"""Text, or text and a rich style. It is never read as markup."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

printed_json = False
"""Whether standard output already holds its one JSON document."""


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Mask the text, and disarm the control characters that a file name or a log may hold."""
    return _CONTROL.sub("?", mask_message(text))


def _text(parts: Iterable[Styled]) -> "Text":
    from rich.text import Text

    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def say(*parts: Styled, stderr: bool = False) -> None:
    """Print one line, unwrapped so that paths and commands can be copied."""
    stream = sys.stderr if stderr else sys.stdout
    if (stream.isatty() or os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR"):
        console(stderr=stderr).print(_text(parts), soft_wrap=True)
    else:  # Importing rich would be a third of a quick command's time.
        text = "".join(part if isinstance(part, str) else part[0] for part in parts)
        print(printable(text), file=stream, flush=True)


def say_lines(lines: Iterable[Sequence[Styled]], *, stderr: bool = False) -> None:
    say(*[part for line in lines for part in ("\n", *line)][1:], stderr=stderr)


def warn(message: str) -> None:
    say(("warning: ", "bold yellow"), message, stderr=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Styled]]) -> None:
    """Print columns that fold to fit a terminal, and stay on one line in a file or a pipe."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(header))
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(_text([cell]) for cell in row))
    output = console()
    if not output.is_terminal:
        output.width = 10_000
    for line in output.render_lines(table, pad=False):
        text = _text((segment.text, str(segment.style or "")) for segment in line)
        text.rstrip()
        output.print(text, soft_wrap=True)


def print_findings(findings: Iterable[Finding], *, stderr: bool = False) -> None:
    for line in finding_lines(findings):
        say(*line, stderr=stderr)


def print_json(data: Any, *, one_line: bool = False) -> None:
    global printed_json
    printed_json = True
    sys.stdout.write(json.dumps(mask_data(data), indent=None if one_line else 2) + "\n")
