"""The run record: everything that a run did, from which every report is drawn."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tfci.errors import Blame, UsageError
from tfci.evidence import Evidence
from tfci.findings import Finding

FORMAT = 1
FILE_NAME = "run.json"

Status = Literal["running", "passed", "failed", "interrupted"]


class Setting(BaseModel):
    value: str
    source: str


class StageResult(BaseModel):
    name: str
    phase: str | None = None
    """None in a command that runs no plan of its own, such as `upload` or `matrix`."""
    status: Literal[Status, "not run"] = "not run"
    start: float = 0
    """Seconds after the run's start."""
    seconds: float = 0
    parts: dict[str, float] = {}
    """The times of work that overlaps inside the stage."""
    resumed: bool = False
    """It passed in the run that this one continues."""
    verdict: str | None = None
    """For a step of a bisection, `good`, `bad` or `skip`. Its status says only that it ran."""
    subject: str = ""

    @property
    def result(self) -> str:
        return self.verdict or self.status


class Output(BaseModel):
    path: str
    size: int
    sha256: str
    limit: int | None = None
    staged_at: str | None = None
    evidence: Evidence | None = None


class FailedCase(BaseModel):
    name: str
    message: str


class TestResult(BaseModel):
    name: str
    status: Literal["passed", "failed", "flaky", "skipped"]
    seconds: float = 0
    log: str = ""
    cases: list[FailedCase] = []
    files: list[str] = []
    """The copies of its whole logs and XML reports, if it failed."""
    is_check: bool = False
    """It is a code check, and not one of Bazel's tests."""


class BrokenTarget(BaseModel):
    label: str
    log: str = ""


class Invocation(BaseModel):
    """A Bazel command, or another that printed a ResultStore link."""

    command: str
    exit_code: int
    attempts: int = 1
    actions: dict[str, int] = {}
    """How many ran `local`, ran `remote`, or were `cached`."""
    links: list[str] = []


class Failure(BaseModel):
    cause: str
    fix: str
    blame: Blame
    is_local: bool = False
    """This machine is at fault, so another commit would fail in the same way."""
    targets: list[BrokenTarget] = []
    rerun: str = ""


class Record(BaseModel):
    format: int = FORMAT
    tfci_version: str
    job: str
    envs: list[str]
    checkout: str
    output_dir: str
    started: datetime
    status: Status = "running"
    exit_code: int | None = None
    seconds: float = 0
    commit: str | None = None
    image: str | None = None
    image_digest: str | None = None
    failure: Failure | None = None
    warnings: list[str] = []
    stages: list[StageResult] = []
    outputs: list[Output] = []
    findings: list[Finding] = []
    invocations: list[Invocation] = []
    tests: list[TestResult] = []
    settings: dict[str, Setting] = {}
    details: dict[str, Any] = {}
    """What is particular to the job."""
    unverified: list[str] = []
    """Wheels that are built and still await their checks."""
    sources_digest: str | None = None
    plan_digests: dict[str, str] = {}

    @property
    def title(self) -> str:
        return f"tfci {self.job}" + (f" -e {','.join(self.envs)}" if self.envs else "")

    @property
    def ran_a_plan(self) -> bool:
        return any(stage.phase for stage in self.stages)

    def tests_that(self, status: str) -> list[TestResult]:
        return [test for test in self.tests if test.status == status]

    def action_counts(self) -> dict[str, int]:
        kinds = ("local", "remote", "cached") if any(i.actions for i in self.invocations) else ()
        return {kind: sum(i.actions.get(kind, 0) for i in self.invocations) for kind in kinds}

    def short_path(self, output: Output) -> str:
        return output.path.removeprefix(f"{self.output_dir}/")


def parse_record(text: str | bytes, origin: str | Path) -> Record:
    try:
        record = Record.model_validate_json(text)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise UsageError(
            f"{origin} is not a run record that this tfci can read: {first['msg']} {first['loc']}.",
            "Use the whole file, and a tfci at least as new as the one that wrote it.",
        ) from None
    if record.format > FORMAT:
        raise UsageError(f"{origin} has record format {record.format}.", "Upgrade tfci.")
    return record
