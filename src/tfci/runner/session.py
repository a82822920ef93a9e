"""What every real run has: the checkout's lock, its environment, a log, a record and outputs."""

import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal, TextIO

from tfci import __version__, environment, git
from tfci.bazel.installing import with_own_tools
from tfci.config.load import Config
from tfci.errors import Interrupted, TfciError, from_os_error
from tfci.findings import Finding, Waiver, finding_lines, judge
from tfci.machine import cleaning_up
from tfci.masking import mask_data
from tfci.report import github, summary, terminal, workflow
from tfci.run_record import Failure, Record, Setting, StageResult
from tfci.runner import log, report_files
from tfci.runner.log import MARK
from tfci.runner.outputs import Outputs
from tfci.runner.state import locked
from tfci.trouble import machine_trouble

Shown = Literal["everything", "log", "nothing"]
"""What a run prints. The last two are for runs inside another, which reports on them all."""


class Session:
    def __init__(self, job: str, config: Config, echo: TextIO | None, *, append: bool) -> None:
        self._config, self._clock = config, time.monotonic()
        self.record = _new_record(job, config)
        self.current_stage = StageResult(name="")
        self.outputs = Outputs(config, self.record, self.record.warnings.append)
        self.run_log = log.RunLog(report_files.claim_log(self.outputs), echo, append=append)
        self.log, self.outputs.say = self.run_log.write, self.run_log.say

    def elapsed(self) -> float:
        return round(time.monotonic() - self._clock, 3)

    def warn(self, message: str) -> None:
        if message not in self.record.warnings:
            self.record.warnings.append(message)
            self.run_log.say(f"warning: {message}")

    def show_findings(self, findings: list[Finding]) -> None:
        self.record.findings += findings
        for line in finding_lines(findings):
            self.run_log.say("".join(text for text, _ in line))

    def judge(
        self, what: str, findings: Iterable[Finding], waivers: Collection[Waiver]
    ) -> list[Finding]:
        return judge(what, findings, waivers, self.show_findings)

    @contextmanager
    def stage(self, name: str, *, fold: bool = True) -> Iterator[StageResult]:
        result = next((stage for stage in self.record.stages if stage.name == name), None)
        if not result:
            self.record.stages.append(result := StageResult(name=name))
        result.status, result.start, self.current_stage = "running", self.elapsed(), result
        try:
            with workflow.group(name if fold else None, self.run_log.show):
                self.run_log.say(f"\n==> {name}", bold=True)
                yield result
            result.status = "passed"
        except BaseException as error:
            result.status = "interrupted" if isinstance(error, Interrupted) else "failed"
            raise
        finally:
            result.seconds = round(self.elapsed() - result.start, 3)
        outcome = f"is {result.verdict}, after" if result.verdict else "passed in"
        self.run_log.say(f"<== {name} {outcome} {summary.duration(result.seconds)}")

    def save(self) -> Record:
        """Write the record and the reports, and return the record as written: masked."""
        self.record.seconds = self.elapsed()
        self.outputs.attach_evidence()
        masked = Record.model_validate(mask_data(self.record.model_dump()))
        html = self._config.settings.index_html_enable and masked.status != "running"
        report_files.write_reports(masked, self.outputs, html=html)
        return masked


def _new_record(job: str, config: Config) -> Record:
    return Record(
        tfci_version=__version__,
        job=job,
        envs=config.envs,
        checkout=str(config.root),
        output_dir=str(config.output_dir),
        started=datetime.now(UTC),
        commit=git.head_commit(config.root),
        warnings=list(config.warnings),
        settings={
            name: Setting(value=value, source=config.sources.get(name, ""))
            for name, value in config.masked_variables.items()
        },
    )


def _introduce(run: Session, config: Config) -> None:
    """Write the log's first lines, which `tfci repro` reads back."""
    facts = {"version": __version__, "job": run.record.job, "envs": ",".join(config.envs)}
    if run.record.commit:
        facts["commit"] = run.record.commit
    with workflow.as_text(run.run_log.show):
        run.run_log.say("\n".join(f"{MARK} {name}: {value}" for name, value in facts.items()))
    settings = (f"{MARK} {name}={value!r}" for name, value in config.masked_variables.items())
    run.run_log.keep(log.encode("\n".join([*settings, config.printed, *config.warnings]).strip()))


def _note_failure(record: Record, error: BaseException) -> None:
    if isinstance(error, OSError):
        error = from_os_error(error)
    if isinstance(error, TfciError):
        record.status, record.exit_code = "failed", error.exit_code
        failure = Failure(cause=error.cause, fix=error.fix, blame=error.blame)
        failure.is_local = error.is_local
        if machine_trouble(error.cause):
            failure.blame, failure.is_local = "infrastructure", True
    elif isinstance(error, Interrupted):
        record.status, record.exit_code = "interrupted", error.exit_code
        failure = Failure(cause="A signal stopped the run.", fix="", blame="infrastructure")
    else:
        record.status, record.exit_code = "failed", 1
        failure = Failure(cause=f"tfci crashed: {error!r}", fix="", blame="infrastructure")
    if record.failure and record.failure.cause == failure.cause:
        return  # A step has already described it in more detail.
    record.failure = failure


def _conclude(run: Session, as_json: bool, shown: Shown) -> None:
    final = run.save()
    lines = summary.lines(final)
    run.run_log.keep(log.encode(summary.as_plain_text(lines, final)))
    if as_json and shown == "everything":
        terminal.print_json(final.model_dump(mode="json"))
    elif shown != "nothing":
        with workflow.as_text(run.run_log.show):
            terminal.say_lines([(), *lines], stderr=as_json)
    if shown == "everything":
        github.publish(final, run.run_log.show)
    run.run_log.close()
    run.outputs.register(run.outputs.folder / log.FILE_NAME)


@contextmanager
def job_environment(config: Config) -> Iterator[None]:
    """Give every child process and library the job's variables."""
    with environment.applied(with_own_tools(config.variables, config.root)):
        yield


@contextmanager
def session(
    job: str, config: Config, as_json: bool, shown: Shown = "everything", *, append: bool = False
) -> Iterator[Session]:
    echo = None if shown == "nothing" else sys.stderr if as_json else sys.stdout
    with locked(config.root), job_environment(config):
        report_files.withdraw_reports(config.root, config.output_dir)
        run = Session(job, config, echo, append=append)
        try:
            run.save()  # From here on, even a kill cannot leave a report that says "passed".
            _introduce(run, config)
            yield run
            run.record.status, run.record.exit_code, run.record.failure = "passed", 0, None
        except BaseException as error:
            _note_failure(run.record, error)
            raise
        finally:
            with cleaning_up():
                _conclude(run, as_json, shown)
