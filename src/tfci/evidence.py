"""What is known of a file's bytes: where they came from, and which checks they have had."""

from typing import Literal

from pydantic import BaseModel

CheckResult = Literal["passed", "failed", "unfinished", "pending"]
"""An unfinished check began and gave no verdict. A pending one is planned and has not begun."""


class Origin(BaseModel):
    """The run that built a file."""

    job: str
    envs: list[str]
    commit: str | None
    """None outside git."""
    modified: list[str] = []
    """Tracked files that differed from the commit, the job's own edits aside. The first 20."""
    untracked: list[str] = []
    """Files that git neither tracked nor ignored. The first 20."""
    image: str | None = None
    image_digest: str | None = None
    ci_run: str | None = None
    """The address or id of the CI run."""


class Evidence(BaseModel):
    origin: Origin | None = None
    """None for a file that tfci did not build."""
    checks: dict[str, CheckResult] = {}
    waived: list[str] = []
    """The findings that were waived, as ID:SUBJECT."""
    overridden: list[str] = []
    """The checks in spite of which `tfci stage --allow-failed` staged the file."""

    def checks_that(self, *results: CheckResult) -> list[str]:
        return [name for name, result in self.checks.items() if result in results]

    def note(self, check: str, result: CheckResult) -> None:
        """Record a result. A check that failed stays so until it passes."""
        if result == "passed":
            # Tests that pass with no filter include those that failed under one.
            for narrower in [name for name in self.checks if name.startswith(f"{check} --test_")]:
                del self.checks[narrower]
        if result == "passed" or self.checks.get(check) != "failed":
            self.checks[check] = result
