"""A job as data. `--dry-run` prints it and the runner executes it."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, final

from tfci.bazel.flags import CommandLine
from tfci.masking import mask, mask_variable
from tfci.wheels.options import VerifyOptions

Where = Literal["host", "container"]


class Phase(StrEnum):
    """What a stage is for. Code decides by this, and never by a stage's name."""

    CONTAINER = "container"
    IMAGE = "image"
    PREPARE = "prepare"
    UPDATE = "update"
    BUILD = "build"
    VERIFY = "verify"
    TEST = "test"
    RUN = "run"
    CHECK = "check"
    SCRIPT = "script"
    STAGE = "stage"

    @property
    def is_set_up(self) -> bool:
        """Whether its effects end with the run, so that a resumed run must repeat it."""
        return self in (Phase.CONTAINER, Phase.PREPARE, Phase.UPDATE)


class Ref(StrEnum):
    """Files that are known only once an earlier step has run."""

    BUILT_WHEELS = "the wheels just built"
    OUTPUTS = "this run's outputs"
    OUTPUT_FOLDER = "what the output folder holds"


@dataclass(frozen=True, kw_only=True)
class BaseStep:
    kind: ClassVar[str]
    where: Where = "host"

    @property
    def phase(self) -> Phase | None:
        """The phase that this step begins. With None, it joins the stage before it."""
        return None

    @property
    def uploads(self) -> bool:
        """Whether it writes to a bucket, an index or a registry."""
        return False

    @property
    def is_held_for_tests(self) -> bool:
        """Whether it uploads the job's outputs, and so waits for the tests that follow it."""
        return False

    @property
    def is_independent_of_uploads(self) -> bool:
        """Whether an upload that comes before it may wait until after it."""
        return self.phase == Phase.VERIFY

    def describe(self) -> str:
        raise NotImplementedError

    def as_json(self) -> dict[str, Any]:
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}
        given = {name: value for name, value in values.items() if value}
        return {"kind": self.kind, "summary": self.describe(), **given}


@dataclass(frozen=True, kw_only=True)
class Program(BaseStep):
    """What the steps that run a command line share."""

    argv: tuple[str, ...]
    cwd: Path | None = None
    """None is the checkout's root."""
    env: Mapping[str, str | None] = field(default_factory=dict)
    globs: tuple[int, ...] = ()
    """The positions in `argv` to expand when it runs."""
    may_fail: bool = False

    @classmethod
    def like(cls, other: "Program", **changes: Any) -> Self:
        """Make this kind of step from another's command line."""
        return cls(**{f.name: getattr(other, f.name) for f in fields(Program)} | changes)

    @property
    def shown_argv(self) -> tuple[str, ...]:
        return (self.argv[0], *map(mask, self.argv[1:]))

    def describe(self) -> str:
        quoted = (w if i in self.globs else shlex.quote(w) for i, w in enumerate(self.shown_argv))
        return " ".join(quoted) + (" || true" if self.may_fail else "")

    def as_json(self) -> dict[str, Any]:
        env = {name: value and mask_variable(name, value) for name, value in self.env.items()}
        return super().as_json() | {"argv": self.shown_argv} | ({"env": env} if env else {})


@final
@dataclass(frozen=True, kw_only=True)
class Command(Program):
    kind = "command"
    edits_sources: bool = False
    """What it does to the checkout's files is undone when the job ends."""
    note: str = ""
    """A warning to give when it runs."""


@final
@dataclass(frozen=True, kw_only=True)
class Print(BaseStep):
    """What a traced script echoes."""

    kind = "print"
    is_independent_of_uploads = True
    text: str

    def describe(self) -> str:
        return f"echo {shlex.quote(mask(self.text))}"


@final
@dataclass(frozen=True, kw_only=True)
class Live(Program):
    """A checkout's script that is not plain, and so runs in real bash."""

    kind = "live"
    phase = Phase.SCRIPT
    place: str
    construct: str
    certain: "tuple[Step, ...]" = field(default=(), repr=False)
    """The steps before `place`, for a dry run to show."""
    changes: "tuple[Callable[[Step], Iterable[Step]], ...]" = field(default=(), repr=False)
    """What `Plan.with_steps` has done, to do to each step that the script turns out to run."""
    checks: "tuple[Verify | CheckArchives, ...]" = field(default=(), repr=False)
    """What to run on the files that the script leaves unchecked."""
    ends_after_build: bool = False

    def changed(self, steps: "Iterable[Step]") -> "list[Step]":
        for change in self.changes:
            steps = [new for step in steps for new in change(step)]
        return list(steps)

    def describe(self) -> str:
        return (
            f"{super().describe()} runs live, as {self.place} has {self.construct}. What follows "
            "cannot be foreseen or resumed, and files are staged when the script says."
        )


@final
@dataclass(frozen=True, kw_only=True)
class Bazel(Program):
    kind = "bazel"

    @property
    def command(self) -> CommandLine:
        return CommandLine.parse(self.argv)

    @property
    def phase(self) -> Phase | None:
        return Phase.TEST if self.command.tests else _PHASE_OF_VERB.get(self.command.verb)

    @property
    def is_independent_of_uploads(self) -> bool:
        return self.phase != Phase.RUN

    @property
    def shown_argv(self) -> tuple[str, ...]:
        facts, masked = (self.command.verb, *self.command.targets), super().shown_argv
        return tuple(w if w in facts else shown for w, shown in zip(self.argv, masked, strict=True))

    def with_flags(self, *flags: str) -> "Bazel":
        end = len(self.argv) - len(self.command.rest)
        globs = tuple(index + len(flags) * (index >= end) for index in self.globs)
        return replace(self, argv=self.command.with_flags(*flags).argv, globs=globs)


_PHASE_OF_VERB = {"build": Phase.BUILD, "run": Phase.RUN}


@final
@dataclass(frozen=True, kw_only=True)
class UpdateLock(Program):
    """Runs Bazel's requirements updater, whose edits stay only if the whole job passes."""

    kind = "update-lock"
    phase = Phase.UPDATE
    python: str


@final
@dataclass(frozen=True, kw_only=True)
class CheckPython(Program):
    """Asks Bazel to run its Python, which must be the one that the job is for."""

    kind = "check-python"
    phase = Phase.CHECK
    python: str

    def describe(self) -> str:
        return f"check that rules_python runs Python {self.python}"


@final
@dataclass(frozen=True, kw_only=True)
class Package(Program):
    """A project's own command that makes wheels, which are then collected."""

    kind = "package"
    phase = Phase.BUILD
    python: str
    flags: tuple[str, ...] = ()
    """Bazel flags that the command is given after the common ones."""
    stamp: str = ""
    """The version that a wheel must have, if any."""

    def describe(self) -> str:
        flags = f", with {shlex.join(map(mask, self.flags))}" if self.flags else ""
        return f"{super().describe()}{flags}, and copy its wheels to the output folder"

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"flags": list(map(mask, self.flags))}


@final
@dataclass(frozen=True, kw_only=True)
class Script(Program):
    """A user's own script, whose exit code becomes tfci's."""

    kind = "script"
    phase = Phase.SCRIPT


@final
@dataclass(frozen=True, kw_only=True)
class Bats(Program):
    kind = "bats"
    phase = Phase.CHECK


@final
@dataclass(frozen=True, kw_only=True)
class Docker(Program):
    """Pulls, builds or pushes the image."""

    kind = "docker"

    @property
    def uploads(self) -> bool:
        return self.argv[1] == "push"


@final
@dataclass(frozen=True, kw_only=True)
class Upload(Program):
    """A script's own command that may upload, and that tfci's staging cannot stand in for."""

    kind = "upload"
    uploads = True
    sends_outputs: bool = False

    @property
    def phase(self) -> Phase | None:
        return Phase.STAGE if self.sends_outputs else None

    @property
    def is_held_for_tests(self) -> bool:
        return self.sends_outputs


@final
@dataclass(frozen=True, kw_only=True)
class StartContainer(BaseStep):
    kind = "start-container"
    image: str
    arguments: tuple[str, ...]

    def describe(self) -> str:
        extra = f" with {shlex.join(map(mask, self.arguments))}" if self.arguments else ""
        return f"start or reuse this checkout's container of {self.image}{extra}"


@final
@dataclass(frozen=True, kw_only=True)
class CollectWheels(BaseStep):
    kind = "collect-wheels"
    folder: str = "bazel-bin"
    """Where to look for new files if Bazel's events name none."""
    pattern: str = "*.whl"
    python: str = ""
    """The Python that each wheel must be for, if any."""
    stamp: str = ""
    """The version that a wheel must have, if any."""
    instead_of: Command | None = field(default=None, repr=False)
    """The script's own copy, which runs if tfci has seen no build."""

    def describe(self) -> str:
        return "copy the wheels that this build made to the output folder"


@final
@dataclass(frozen=True, kw_only=True)
class CollectArchives(BaseStep):
    kind = "collect-archives"
    suffix: str

    def describe(self) -> str:
        return f"copy the archives that this build made to the output folder as NAME{self.suffix}"


@final
@dataclass(frozen=True, kw_only=True)
class Verify(BaseStep):
    kind = "verify"
    phase = Phase.VERIFY
    wheels: Ref | tuple[Path, ...]
    """With Ref.OUTPUTS, the wheels have passed already, and only lack the thorough checks."""
    options: VerifyOptions = field(repr=False)
    env: Mapping[str, str | None] = field(default_factory=dict, repr=False)

    def describe(self) -> str:
        return f"verify {_named(self.wheels)}: {', '.join(self.options.describe_checks())}"

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"checks": self.options.describe_checks()}


@final
@dataclass(frozen=True, kw_only=True)
class Retag(BaseStep):
    kind = "retag"
    tags: tuple[str, ...]
    folder: Path | None = None
    """Where the last command wrote the pure wheel. None if Bazel built it."""

    def describe(self) -> str:
        return f"make and inspect one wheel for each of {', '.join(self.tags)}"


@final
@dataclass(frozen=True, kw_only=True)
class CheckArchives(BaseStep):
    kind = "check-archives"
    phase = Phase.VERIFY

    def describe(self) -> str:
        return "check each archive's binaries and headers, and run a C program against it"


@final
@dataclass(frozen=True, kw_only=True)
class StageFiles(BaseStep):
    kind = "stage"
    phase = Phase.STAGE
    uploads = is_held_for_tests = True
    files: Ref | tuple[Path, ...]
    uri: str
    patterns: tuple[str, ...] = ("*",)
    replace: bool = False
    allow_failed: bool = False

    def describe(self) -> str:
        which = f"{' '.join(self.patterns)} among " if self.patterns != ("*",) else ""
        return f"stage {which}{_named(self.files)} in {self.uri}"


@final
@dataclass(frozen=True, kw_only=True)
class CheckCase(BaseStep):
    kind = "check-case"
    phase = Phase.CHECK

    def describe(self) -> str:
        return "find names that differ only in case"


@final
@dataclass(frozen=True, kw_only=True)
class Lint(BaseStep):
    kind = "lint"
    phase = Phase.CHECK
    argv: tuple[str, ...]
    patterns: tuple[str, ...]
    base: str
    """The branch to compare with. Empty means the default branch."""

    def describe(self) -> str:
        return f"{shlex.join(self.argv)} on the changed {', '.join(self.patterns)} files"


Step = (
    Command | Print | Live | Script | Bazel | UpdateLock | Bats | Docker | Upload | StartContainer
    | CollectWheels | CollectArchives | Verify | Retag | CheckArchives | StageFiles | CheckCase
    | Lint | CheckPython | Package
)  # fmt: skip
"""Every kind of step that a plan may hold. mypy insists that the runner handles each."""


@dataclass(frozen=True)
class Stage:
    name: str
    phase: Phase
    steps: tuple[Step, ...]

    @property
    def shown_steps(self) -> list[Step]:
        """List the steps, with a live script's certain steps placed before it."""
        return [s for step in self.steps for s in (*getattr(step, "certain", ()), step)]

    def as_json(self) -> dict[str, Any]:
        steps = [step.as_json() for step in self.shown_steps]
        return {"name": self.name, "phase": self.phase, "steps": steps}


@dataclass(frozen=True)
class Plan:
    job: str
    stages: tuple[Stage, ...]
    recipe: str = "built-in"
    """The checkout's script that the steps come from, if any."""
    read_only: bool = False
    """No step may upload, and Bazel may not write to a remote cache."""
    use_real_result: bool = False
    """Where Bazel fails only to upload its results, go by the result in its events."""
    is_free_form: bool = False
    """It is a script that is no job: its exit code passes through, and so do its edits unless it
    runs Bazel on them."""

    def steps(self) -> Iterator[Step]:
        return (step for stage in self.stages for step in stage.steps)

    def has(self, kind: type[BaseStep], where: Where | None = None) -> bool:
        steps = (step for stage in self.stages for step in stage.shown_steps)
        return any(isinstance(step, kind) and where in (None, step.where) for step in steps)

    def with_steps(self, change: Callable[[Step], Iterable[Step]]) -> "Plan":
        """Replace each step by what `change` yields for it, and drop stages left empty."""

        def apply(step: Step) -> Iterable[Step]:
            if isinstance(step, Live):
                certain = tuple(chain(*map(change, step.certain)))
                step = replace(step, certain=certain, changes=(*step.changes, change))
            return change(step)

        stages = (replace(s, steps=tuple(chain(*map(apply, s.steps)))) for s in self.stages)
        return replace(self, stages=tuple(stage for stage in stages if stage.steps))

    def with_bazel_flags(self, *flags: str) -> "Plan":
        """Add flags to each command that builds or tests."""

        def add(step: Step) -> list[Step]:
            if isinstance(step, Bazel) and step.phase in (Phase.BUILD, Phase.TEST):
                return [step.with_flags(*flags)]
            if isinstance(step, CheckPython):
                return [replace(step, argv=Bazel.like(step).with_flags(*flags).argv)]
            if isinstance(step, Package):
                return [replace(step, flags=(*step.flags, *flags))]
            return [step]

        return self.with_steps(add)


def _named(files: Ref | tuple[Path, ...]) -> str:
    return files if isinstance(files, Ref) else ", ".join(file.name for file in files)
