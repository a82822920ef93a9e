"""Grouping a job's steps into stages.

For example, the steps `cp`, `bazel build`, collect, verify, stage, `bazel test` become:

    prepare: cp | build: bazel build, collect | verify | test: bazel test | stage
"""

from collections import Counter
from collections.abc import Iterable

from tfci import common_steps
from tfci.config.load import Config
from tfci.plan import Bazel, Phase, Plan, Stage, Step


def make_plan(job: str, config: Config, steps: Iterable[Step], recipe: str = "built-in") -> Plan:
    """Group the steps into stages, with the container first and uploads after the tests."""
    ordered = _with_uploads_after_tests(steps)
    groups: list[tuple[Phase, list[Step]]] = []
    for step in ordered:
        last = groups[-1][0] if groups else None
        phase = step.phase or last or Phase.PREPARE
        # Each build and test is a stage of its own, so that --resume can start there.
        if phase != last or (isinstance(step, Bazel) and step.phase):
            groups.append((phase, []))
        groups[-1][1].append(step)
    if any(step.where == "container" for step in ordered):
        groups.insert(0, (Phase.CONTAINER, list(common_steps.container(config.settings))))

    seen: Counter[Phase] = Counter()
    stages = []
    for phase, group in groups:
        seen[phase] += 1
        name = phase.value if seen[phase] == 1 else f"{phase} {seen[phase]}"
        stages.append(Stage(name, phase, tuple(group)))
    return Plan(job, tuple(stages), recipe)


def _with_uploads_after_tests(steps: Iterable[Step]) -> list[Step]:
    """Hold uploads back, but never past a step that could depend on them or change their files."""
    ordered: list[Step] = []
    held: list[Step] = []
    for step in steps:
        if step.is_held_for_tests:
            held.append(step)
        elif step.is_independent_of_uploads:
            ordered.append(step)
        else:
            ordered += [*held, step]
            held = []
    return ordered + held
