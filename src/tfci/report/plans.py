"""Settings and plans, before anything runs."""

import os
import shlex
from typing import Any

from tfci.config.load import Config
from tfci.plan import Plan
from tfci.report import terminal
from tfci.report.terminal import Styled


def announce(config: Config) -> None:
    for warning in config.warnings:
        terminal.warn(warning)


def plan_json(plan: Plan, config: Config) -> dict[str, Any]:
    return {
        "job": plan.job,
        "envs": config.envs,
        "checkout": config.root,
        "host": config.host,
        "recipe": plan.recipe,
        "warnings": config.warnings,
        "stages": [stage.as_json() for stage in plan.stages],
    }


def show_plan(plan: Plan, config: Config) -> None:
    recipe = "the built-in recipe" if plan.recipe == "built-in" else plan.recipe
    lines: list[list[Styled]] = [[(f"tfci {plan.job}", "bold"), f" in {config.root}, by {recipe}:"]]
    for stage in plan.stages:
        lines.append([(stage.name, "bold cyan")])
        lines += [[(f"  {step.where:9}  ", "dim"), step.describe()] for step in stage.shown_steps]
    terminal.say_lines(lines)


def show_reproduction(command: str, differences: list[dict[str, str]], *, stderr: bool) -> None:
    lines: list[list[Styled]] = [["The same as: ", (command, "bold")]]
    for difference in differences:
        what = difference["what"]
        remedy = "--pinned uses the run's" if what in ("commit", "image") else "not applied"
        lines.append([(f"{what} differs", "yellow"), f" ({remedy})"])
        lines += [[(f"  {side:5}", "dim"), difference[side][:1000]] for side in ("run", "here")]
    terminal.say_lines(lines, stderr=stderr)


def settings_json(config: Config, versions: dict[str, str]) -> dict[str, Any]:
    return {
        "envs": config.envs,
        "checkout": config.root,
        "host": config.host,
        "variables": config.masked_variables,
        "sources": {name: config.sources.get(name) for name in config.tfci_variables},
        "versions": versions,
        "warnings": config.warnings,
    }


def show_settings(config: Config, versions: dict[str, str], *, everything: bool) -> None:
    if config.printed:
        terminal.say((config.printed, "dim"), stderr=True)
    shown = {**config.masked_variables, **versions}
    lines: list[list[Styled]] = [
        [(name, "bold"), f"={value}  ", (f"({config.sources.get(name, 'the sources')})", "dim")]
        for name, value in shown.items()
        if value or everything
    ]
    if hidden := len(shown) - len(lines):
        lines.append([(f"{hidden} more are empty; --all shows them.", "dim")])
    terminal.say_lines(lines)


def export_lines(variables: dict[str, str]) -> bytes:
    """Format `export` lines. They are for a shell to evaluate, so they are not masked."""
    return os.fsencode("".join(f"export {n}={shlex.quote(v)}\n" for n, v in variables.items()))
