"""What every real run has: the checkout's lock, a log, a record, and reports at the end."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from tfci import __version__
from tfci import run_record as record
from tfci.config.load import Config
from tfci.errors import (
    Interrupted,
    TfciError,
    from_os_error,
)
from tfci.machine import cleaning_up
from tfci.report import github, summary, terminal, workflow
from tfci.report.files import write_reports
from tfci.run_record import Failure, StageResult
from tfci.runner import log
from tfci.runner.ledger import read_ledger
from tfci.runner.log import MARK
from tfci.runner.recorder import Recorder
from tfci.runner.state import locked

Shown = Literal["everything", "log", "nothing"]
"""What a run prints. The last two are for runs inside another, which reports on them all."""


class Session(Recorder):
    @contextmanager
    def stage(self, name: str, *, fold: bool = True) -> Iterator[StageResult]:
        result = next((stage for stage in self.record.stages if stage.name == name), None)
        if not result:
            self.record.stages.append(result := StageResult(name=name))
        result.status, result.start = "running", self.elapsed()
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
        self.run_log.say(f"<== {name} passed in {summary.duration(result.seconds)}")


def _introduce(run: Session, config: Config) -> None:
    """`tfci repro` reads these lines back."""
    facts = {"version": __version__, "job": run.record.job, "envs": ",".join(config.envs)}
    if run.record.commit:
        facts["commit"] = run.record.commit
    with workflow.as_text(run.run_log.show):
        run.run_log.say("\n".join(f"{MARK} {name}: {value}" for name, value in facts.items()))
    settings = (f"{MARK} {name}={value!r}" for name, value in config.masked_variables.items())
    run.run_log.keep(log.encode("\n".join([*settings, config.printed, *config.warnings]).strip()))


def _note_failure(run: Session, error: BaseException) -> None:
    if isinstance(error, OSError):
        error = from_os_error(error)
    if isinstance(error, TfciError):
        run.record.status, run.record.exit_code = "failed", error.exit_code
        failure = Failure(cause=error.cause, fix=error.fix, blame=error.blame)
    elif isinstance(error, Interrupted):
        run.record.status, run.record.exit_code = "interrupted", error.exit_code
        failure = Failure(cause="A signal stopped the run.", fix="", blame="infrastructure")
    else:
        run.record.status, run.record.exit_code = "failed", 1
        failure = Failure(cause=f"tfci crashed: {error!r}", fix="", blame="infrastructure")
    run.record.failure = run.record.failure or failure


def _conclude(run: Session, config: Config, as_json: bool, shown: Shown) -> None:
    final = run.save()
    ledger = read_ledger(config.root)
    earlier = set(filter(ledger.role_of, ledger.files))
    html = config.settings.index_html_enable
    reports = write_reports(final, config.output_dir, html=html, earlier=earlier)
    lines = summary.lines(final)
    run.run_log.keep(log.encode(summary.as_plain_text(lines, final)))
    logs = [config.output_dir / name for name in (log.FILE_NAME, record.FILE_NAME)]
    run.own([*logs, *reports], "output")
    if as_json and shown == "everything":
        terminal.print_json(final.model_dump(mode="json"))
    elif shown != "nothing":
        with workflow.as_text(run.run_log.show):
            terminal.say_lines([(), *lines], stderr=as_json)
    if shown == "everything":
        github.publish(final, run.run_log.show)


@contextmanager
def session(
    job: str, config: Config, as_json: bool, shown: Shown = "everything", *, append: bool = False
) -> Iterator[Session]:
    echo = None if shown == "nothing" else sys.stderr if as_json else sys.stdout
    with locked(config.root):
        run = Session(job, config, echo, append=append)
        try:
            _introduce(run, config)
            yield run
            run.record.status, run.record.exit_code = "passed", 0
        except BaseException as error:
            _note_failure(run, error)
            raise
        finally:
            with cleaning_up():
                _conclude(run, config, as_json, shown)
                run.run_log.close()
