"""A matrix before it runs: for a workflow to read, and for a person."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from tfci.config.matrix import Cell
from tfci.plan import Plan
from tfci.report import terminal
from tfci.report.terminal import Styled

_RUNNERS = {
    ("linux", "x86_64"): "ubuntu-24.04",
    ("linux", "arm64"): "ubuntu-24.04-arm",
    ("macos", "x86_64"): "macos-15-intel",
    ("macos", "arm64"): "macos-15",
    ("windows", "x86_64"): "windows-2022",
    ("windows", "arm64"): "windows-11-arm",
}


def workflow_entry(name: str, cell: Cell) -> dict[str, str | bool]:
    return {
        "tfci": cell.tfci,
        "name": name,
        "python": cell.python,
        "os": cell.system,
        "arch": cell.arch,
        "gpu": cell.gpu,
        "runner": _RUNNERS[cell.system, cell.arch],
    }


def show_differences(plans: Mapping[str, tuple[Plan, Path]]) -> None:
    """Show the first cell's plan in full, and then what each other cell changes in it."""
    terminal.say_lines(_difference_lines(plans))


def _steps(plan: Plan, output_dir: Path) -> dict[tuple[str, int], str]:
    return {
        (stage.name, index): f"{step.describe().replace(str(output_dir), '$OUT')} [{step.where}]"
        for stage in plan.stages
        for index, step in enumerate(stage.shown_steps)
    }


def _difference_lines(plans: Mapping[str, tuple[Plan, Path]]) -> Iterator[list[Styled]]:
    (first, base), *others = ((envs, _steps(*planned)) for envs, planned in plans.items())
    yield [f"{len(plans)} cells, all valid. $OUT is each cell's own output folder."]
    yield [(first, "bold cyan")]
    for (stage, _), text in base.items():
        yield [(f"  {stage}: ", "dim"), text]
    for envs, steps in others:
        yield [(envs, "bold cyan"), ("  the same plan" if steps == base else "", "dim")]
        for key in {**base, **steps}:
            old, new = base.get(key, "").split(), steps.get(key, "").split()
            gone = " ".join(word for word in old if word not in new)
            added = " ".join(word for word in new if word not in old)
            if gone or added:
                changes = (
                    (f" -[{gone}]" if gone else "", "red"),
                    (f" +[{added}]" if added else "", "green"),
                )
                yield [(f"  {key[0]}:", "dim"), *changes]
