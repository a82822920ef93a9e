"""A run's log, record and outputs, kept up to date as it goes."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from tfci import __version__, git
from tfci import run_record as record
from tfci.config.checkout import STATE
from tfci.config.load import Config
from tfci.files import sha256, write_atomically
from tfci.masking import mask_data
from tfci.run_record import Output, Record, Setting, TestResult
from tfci.runner import log
from tfci.runner.ledger import Role, editing_ledger


def last_record_of(job: str, root: Path) -> Path:
    """Kept apart from the output folder, so that a `tfci any` in between does not cost --resume."""
    return root / STATE / "last" / f"{job}.json"


class Recorder:
    def __init__(self, job: str, config: Config, echo: TextIO | None, *, append: bool) -> None:
        self._root, self._folder = config.root, config.output_dir
        self._clock = time.monotonic()
        self.made: set[Path] = set()
        """The outputs that this run wrote, as opposed to files that it was only given."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self.run_log = log.RunLog(self._folder / log.FILE_NAME, echo, append=append)
        self.log = self.run_log.write
        self.record = Record(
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

    def elapsed(self) -> float:
        return round(time.monotonic() - self._clock, 3)

    def warn(self, message: str) -> None:
        if message not in self.record.warnings:
            self.record.warnings.append(message)

    def add_output(self, path: Path, digest: str | None = None, limit: int | None = None) -> None:
        self.drop_output(path)
        size = path.stat().st_size
        self.record.outputs.append(
            Output(path=str(path), size=size, sha256=digest or sha256(path), limit=limit)
        )
        self.made.add(path)
        self.own([path], "unproven")

    def note_staged(self, path: Path, size: int, digest: str, uri: str) -> None:
        if path not in self.output_paths():
            self.record.outputs.append(Output(path=str(path), size=size, sha256=digest))
        self.record.outputs[self.output_paths().index(path)].staged_at = uri

    def drop_output(self, path: Path) -> None:
        self.record.outputs = [o for o in self.record.outputs if o.path != str(path)]

    def output_paths(self) -> list[Path]:
        return [Path(output.path) for output in self.record.outputs]

    def include(self, inner: Record, name: str) -> None:
        """Take the results of a run inside this one, so that one report covers both."""
        own = self.record
        own.outputs += inner.outputs
        own.findings += inner.findings
        own.invocations += inner.invocations
        own.warnings += [f"{name}: {warning}" for warning in inner.warnings]
        own.tests += [
            test.model_copy(update={"name": f"{name}: {test.name}"}) for test in inner.tests
        ]
        for target in inner.failure.targets if inner.failure else ():
            own.tests.append(
                TestResult(name=f"{name}: {target.label}", status="failed", log=target.log)
            )

    def vouch(self) -> None:
        """Note that this run's outputs have passed all their tests."""
        self.own(self.made.intersection(self.output_paths()), "output")

    def own(self, paths: Iterable[Path], role: Role) -> None:
        with editing_ledger(self._root) as ledger:
            ledger.add(paths, role)

    def save(self) -> Record:
        """Write the record, and return it as written: masked."""
        self.record.seconds = self.elapsed()
        masked = Record.model_validate(mask_data(self.record.model_dump()))
        text = masked.model_dump_json(indent=1) + "\n"
        write_atomically(self._folder / record.FILE_NAME, text)
        write_atomically(last_record_of(self.record.job, self._root), text)
        return masked
