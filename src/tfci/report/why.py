"""The answer of `tfci why`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from tfci.report import terminal
from tfci.report.summary import Line

_MOST_LISTED = 20
_LONGEST_TEXT = 300


def show_explanation(answer: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        terminal.print_json(answer)
    else:
        terminal.say_lines([*_runs(answer), *_causes(answer), *_differences(answer["differences"])])


def _runs(answer: dict[str, Any]) -> Iterator[Line]:
    for title, run in (("Last run: ", answer["run"]), ("Against:  ", answer["against"])):
        time = datetime.fromisoformat(run["started"]).astimezone().strftime("%Y-%m-%d %H:%M")
        is_elsewhere = run["output_dir"] != answer["run"]["output_dir"]
        yield title, f"tfci {run['job']}, {time}", f", in {run['output_dir']}" * is_elsewhere


def _causes(answer: dict[str, Any]) -> Iterator[Line]:
    causes = answer["causes"]
    yield ()
    if answer["ran"] is not None:
        yield ((f"Actions: {answer['ran']} ran, {answer['cached']} cache hits", "bold"),)
    for name, run in (("The last run", answer["run"]), ("The other run", answer["against"])):
        if not run["has_execution_log"]:
            yield (f"{name} has no execution log, so actions cannot be compared.",)
    width = len(str(answer["ran"]))
    for cause in causes[:_MOST_LISTED]:
        yield (
            f"  {cause['actions']:{width}}  {cause['kind']}: ",
            (_short(cause["subject"]), "bold"),
            f" ({_short(cause['detail'])})",
        )
    yield from _more(causes)


def _differences(differences: list[dict[str, str]]) -> Iterator[Line]:
    yield ()
    if not differences:
        yield ("No difference is recorded in the commit, the image, Bazel or its options.",)
        return
    yield (("Differences between the two runs", "bold"),)
    for difference in differences[:_MOST_LISTED]:
        before, now = (_short(difference[side]) or "none" for side in ("before", "now"))
        yield (f"  {difference['what']}: {before} -> {now}",)
    yield from _more(differences)


def _more(entries: list[Any]) -> Iterator[Line]:
    if len(entries) > _MOST_LISTED:
        yield (f"  and {len(entries) - _MOST_LISTED} more; --json lists them all",)


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
