"""The end of a run, on one screen."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tfci.report.terminal import Styled, printable
from tfci.run_record import Record, StageResult, TestResult
from tfci.sizes import human

Line = Sequence[Styled]
STYLES = {
    "passed": "green",
    "failed": "bold red",
    "interrupted": "yellow",
    "not run": "dim",
    "good": "green",
    "bad": "bold red",
    "skip": "yellow",
}
BLAME = {
    "code": "The code failed.",
    "infrastructure": "The infrastructure failed, not the code.",
    "setup": "The set-up is at fault, not the code.",
}
_MOST_LISTED = 8
_LOG_BUDGET = 24
_CASE_WIDTH = 300


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def totals(record: Record) -> dict[str, str]:
    """Return the one-line figures that every report shows."""
    figures = {}
    if actions := record.action_counts():
        figures["Actions"] = (
            "{local} ran locally, {remote} ran remotely, {cached} cache hits".format(**actions)
        )
    if counts := Counter(test.status for test in record.tests):
        figures["Tests"] = ", ".join(
            f"{count} {status}" for status, count in sorted(counts.items())
        )
    timed = [stage for stage in record.stages if stage.seconds and not stage.verdict]
    timed.sort(key=lambda stage: -stage.seconds)
    if len(timed) > 2 and record.status == "passed":
        figures["Slowest"] = ", ".join(f"{s.name} {duration(s.seconds)}" for s in timed[:3])
    return figures


def failures(record: Record) -> list[tuple[str, str, bool]]:
    """List each failed target or test: its name, its log, and whether to show the log's end."""
    targets = record.failure.targets if record.failure else []
    broken = [(target.label or "Bazel", target.log, False) for target in targets]
    return broken + [
        (test.name, "\n".join([*_cases(test), test.log]), not (test.is_check or test.cases))
        for test in record.tests_that("failed")
    ]


def _cases(test: TestResult) -> list[str]:
    return [f"{case.name}: {' '.join(case.message.split())[:_CASE_WIDTH]}" for case in test.cases]


def lines(record: Record) -> list[Line]:
    verdict = (record.status.upper(), f"{STYLES[record.status]} bold")
    return [
        (verdict, f" {record.title} in {duration(record.seconds)}"),
        *_stages(record.stages),
        *((f"{name}: {value}",) for name, value in totals(record).items()),
        *_checks(record),
        *_pins(record),
        *_outputs(record),
        *((f"Results: {link}",) for call in record.invocations for link in call.links),
        *(_findings(record) if record.ran_a_plan else ()),
        *((("warning: ", "bold yellow"), warning) for warning in record.warnings),
        *_failures(record),
        *((line,) for line in record.details.get("conclusion", ())),
        (f"Log and reports: {record.output_dir}",),
    ]


def plain(line: Line) -> str:
    return "".join(part if isinstance(part, str) else part[0] for part in line)


def as_plain_text(summary: list[Line], record: Record) -> str:
    texts = list(map(plain, summary))
    if record.failure:
        texts += [f"error: {record.failure.cause}", f"fix: {record.failure.fix}"]
    return printable("\n" + "\n".join(texts))


def _stages(stages: list[StageResult]) -> Iterator[Line]:
    width = max((len(stage.name) for stage in stages), default=0)
    for stage in stages:
        time = (
            "in the earlier run"
            if stage.resumed
            else duration(stage.seconds)
            if stage.seconds
            else ""
        )
        parts = ", ".join(f"{name} {duration(seconds)}" for name, seconds in stage.parts.items())
        detail = f"  ({parts})" if parts else ""
        status = (f"{stage.result:10} " if time else stage.result, STYLES.get(stage.result, ""))
        subject = f"{time:>12}  {stage.subject}" if stage.subject else time
        yield f"  {stage.name:{width}}  ", status, subject, (detail, "dim")


def _checks(record: Record) -> Iterator[Line]:
    for test in (test for test in record.tests if test.is_check):
        yield (f"  {test.status:8}", STYLES.get(test.status, "dim")), test.name


def _pins(record: Record) -> Iterator[Line]:
    if record.details.get("pins") == []:
        yield ("No pin changed.",)
    for pin in record.details.get("pins", ()):
        old, new = pin["old"] or "(new)", pin["new"] or "(removed)"
        yield (f"  {pin['file']}: {pin['name']} {old} -> {new}",)


def _outputs(record: Record) -> Iterator[Line]:
    for output in record.outputs:
        limit = f" of {human(output.limit)}" if output.limit else ""
        yield (record.short_path(output), "bold"), f"  {human(output.size)}{limit}"
        yield ((f"  sha256 {output.sha256}", "dim"),)
        if output.staged_at:
            yield (f"  staged at {output.staged_at}",)


def _findings(record: Record) -> Iterator[Line]:
    errors = [finding for finding in record.findings if finding.severity == "error"]
    for finding in errors[:_MOST_LISTED]:
        yield (f"[{finding.id}] ", "bold red"), f"{finding.subject}: {finding.reason}"
        yield ("  fix: ", "bold"), finding.fix
    others = Counter((f.severity, f.id) for f in record.findings if f.severity != "error")
    for (severity, rule), count in others.items():
        yield (f"{severity}: ", "yellow"), f"{rule} ({count}); see script.log"


def failure_lines(record: Record) -> Iterator[Line]:
    failed = failures(record)
    tests = {test.name: test for test in record.tests_that("failed")}
    share = max(2, _LOG_BUDGET // max(2, min(len(failed), _MOST_LISTED)))
    for name, log, from_end in failed[:_MOST_LISTED]:
        yield ("Failed: ", "bold red"), name
        test = tests.get(name)
        kept = log.splitlines()[-share:] if from_end else log.splitlines()[:share]
        if test and len(test.cases) > share:
            kept.append("and more cases")
        elif test and test.cases:
            kept[len(test.cases) :] = test.log.splitlines()[::-1][: share - len(test.cases)][::-1]
        yield from (((" | ", "dim"), line) for line in kept)
        if test and test.files:
            yield ((f" Whole log: {test.files[0]}", "dim"),)
    if len(failed) > _MOST_LISTED:
        yield (f"and {len(failed) - _MOST_LISTED} more; run.json lists them all",)


def _failures(record: Record) -> Iterator[Line]:
    if flaky := [test.name for test in record.tests_that("flaky")]:
        yield ("Flaky, and passed on a retry: ", "yellow"), " ".join(flaky[:_MOST_LISTED])
    yield from failure_lines(record)
    if record.failure and record.status == "failed" and record.ran_a_plan:
        yield ((BLAME[record.failure.blame], "bold"),)
        if rerun := record.failure.rerun:
            short = rerun if len(rerun) < 600 else f"tfci repro {record.output_dir}/run.json"
            yield "Rerun only what failed: ", (short, "bold")
