"""The table of jobs. `tfci --help` reads it, so it imports no job until one is planned."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

from tfci.errors import UsageError

if TYPE_CHECKING:
    from tfci.config.load import Config
    from tfci.plan import Plan

DEVELOPERS, RUNNERS, RELEASERS = "For developers", "For CI runners", "For release engineers"


class Job(NamedTuple):
    name: str
    planner: str
    """MODULE:FUNCTION in this package. The function makes a Plan from a Config."""
    summary: str
    script: str = ""
    """The script in ci/official that the job stands in for."""
    example: str = "-e py312,linux_x86"
    section: str = RUNNERS
    command: str = ""
    """The module in `cli` that has the job's command. With none, a plain command is generated."""
    is_self_contained: bool = True
    """Settings alone say what it does, so `matrix`, `any`, `repro` and `bisect` can run it."""

    def plan(self, config: "Config") -> "Plan":
        module, _, function = self.planner.partition(":")
        plan: Plan = getattr(importlib.import_module(f"tfci.jobs.{module}"), function)(config)
        return plan


_ROWS = (
    Job("wheel", "wheel:wheel", "Build, verify, test and stage the wheel.", "wheel.sh",
        example="-e py312,linux_x86,public_cache,disk_cache"),
    Job("build", "wheel:build", "Build the wheel into the output folder, and stop."),
    Job("verify", "wheel:verify", "Repair, inspect, measure, install and import wheels.",
        command="jobs", is_self_contained=False),
    Job("pycpp", "pycpp:pycpp", "Run the Python and C++ tests.", "pycpp.sh",
        example="-e py312,linux_x86,public_cache -- --test_filter=Add"),
    Job("libtensorflow", "libtensorflow:libtensorflow", "Build, test and stage the C library.",
        "libtensorflow.sh"),
    Job("installer-wheel", "installer_wheel:installer_wheel",
        "Build, inspect and stage the installer wheels.", "installer_wheel.sh",
        example="-e installer_wheel_tensorflow"),
    Job("check changed", "check:changed", "Run the code checks.", "code_check_changed_files.sh",
        command="jobs"),
    Job("check full", "check:full", "Run the code checks.", "code_check_full.sh", command="jobs"),
    Job("any", "any:every_target", "Run any targets or script, with no uploads.", "any.sh",
        section=DEVELOPERS, command="jobs", is_self_contained=False),
    Job("stage", "wheel:stage", "Copy files to the staging bucket.",
        section=RELEASERS, command="jobs", is_self_contained=False),
    Job("upload", "", "Check a release, then publish it.", "upload.sh",
        section=RELEASERS, command="upload", is_self_contained=False),
    Job("requirements", "requirements:requirements", "Update the Python lock files.",
        section=RELEASERS, command="jobs", is_self_contained=False),
)  # fmt: skip
JOBS = {job.name: job for job in _ROWS}
ANY, UPLOAD = JOBS["any"], JOBS["upload"]


def job_named(name: str) -> Job | None:
    """Find a job by its own name, or by the path of its script."""
    folder, _, file = name.removeprefix("./").rpartition("/")
    if folder and not folder.endswith("ci/official"):
        return None
    by_script = (job for job in _ROWS if job.script and job.script == file)
    return JOBS.get(name.replace("check-", "check ")) or next(by_script, None)


def require_job(name: str, *, self_contained: bool = True) -> Job:
    fitting = [job for job in _ROWS if job.is_self_contained or not self_contained]
    job = job_named(name)
    if not job or job not in fitting:
        names = ", ".join(job.name for job in fitting)
        raise UsageError(f"{name!r} is not a job that this command runs.", f"Use one of: {names}.")
    return job
