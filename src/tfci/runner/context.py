"""What the handler of a step has to work with."""

import os
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from tfci.bazel.events import Events
from tfci.config.load import Config
from tfci.evidence import Evidence, Origin
from tfci.machine import Host, Machine, Sink
from tfci.plan import BaseStep, Bazel, Plan
from tfci.runner.edits import Edits
from tfci.runner.machines import Machines
from tfci.runner.outputs import Outputs
from tfci.runner.session import Session
from tfci.runner.sources import Sources, SourceState

_CI_RUN_VARIABLES = (
    "CI_JOB_URL",
    "BUILDKITE_BUILD_URL",
    "CIRCLE_BUILD_URL",
    "BUILD_URL",
    "KOKORO_BUILD_ID",
)
_FILES_NAMED = 20


@dataclass(frozen=True)
class Build:
    """A Bazel build that passed, whose outputs a later step may collect."""

    step: Bazel
    events: Events
    started: float


@dataclass(frozen=True)
class Context:
    plan: Plan
    config: Config
    session: Session
    machines: Machines
    edits: Edits
    sources: Sources
    sources_at_start: Future[SourceState]
    builds: list[Build] = field(default_factory=list)
    bazel_commands: list[Bazel] = field(default_factory=list)
    """Each command that has built or tested, or tried to."""
    receipts: dict[str, Evidence] = field(default_factory=dict)
    """What this run's receipt says, for each address at which it has staged a file."""
    caller: Host | None = None
    """In a live script, the command that is being served. It starts the step's program itself."""
    passes_input: bool = False

    @property
    def root(self) -> Path:
        return self.config.root

    @property
    def outputs(self) -> Outputs:
        return self.session.outputs

    def machine(self, step: BaseStep) -> Machine:
        return self.machines.at(step.where)

    def runner(self, step: BaseStep) -> tuple[Machine, Sink]:
        """Return what runs the step's own command line, and where that command's output goes."""
        if not self.caller:
            return self.machine(step), self.session.log
        runner: Machine = self.caller
        if step.where == "container" and self.machines.container:
            runner = self.machines.container.through(self.caller, with_input=self.passes_input)
        # The output reaches the log through the script, unless the script redirects it.
        return runner, lambda _: None

    def origin(self) -> Origin:
        """Describe this run, for the evidence of a file that it has just built."""
        record, at_start = self.session.record, self.sources_at_start.result()
        meanwhile = self.sources.modified_since(self.builds[-1].started) if self.builds else []
        modified = {*at_start.modified, *(set(meanwhile) - self.edits.originals().keys())}
        return Origin(
            job=record.job,
            envs=record.envs,
            commit=record.commit,
            modified=sorted(modified)[:_FILES_NAMED],
            untracked=at_start.untracked[:_FILES_NAMED],
            image=record.image,
            image_digest=record.image_digest,
            ci_run=_ci_run(),
        )


def _ci_run() -> str | None:
    if run := os.environ.get("GITHUB_RUN_ID"):
        parts = (os.environ.get(f"GITHUB_{name}", "") for name in ("SERVER_URL", "REPOSITORY"))
        return "/".join([*parts, "actions/runs", run])
    return next(filter(None, map(os.environ.get, _CI_RUN_VARIABLES)), None)
