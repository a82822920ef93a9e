"""Patterns that stand for a table of env lists, and what each cell of it builds."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from tfci.bazel.flags import split_arguments
from tfci.config.checkout import split_list
from tfci.config.load import Config, load_config
from tfci.errors import SettingsError, TfciError, UsageError
from tfci.machine import System

T = TypeVar("T")
MOST_CELLS = 2048


@dataclass(frozen=True)
class Cell:
    tfci: str
    python: str
    system: System
    arch: Literal["x86_64", "arm64"]
    gpu: bool
    projects: tuple[str, ...]
    """The canonical names of its wheels. Empty if the settings do not say."""
    repair_tag: str = ""
    """The platform tag that its wheel is repaired to, if it is."""
    installer_tags: tuple[str, ...] = ()
    """For a cell that makes installer wheels, their tags."""


def expand(patterns: Sequence[str], root: Path) -> list[str]:
    """Expand braces as a shell would. `!LIST` drops each cell that has all of LIST's envs."""
    import bracex

    wanted: list[list[str]] = []
    unwanted: list[list[str]] = []
    for pattern in patterns:
        if pattern.count("{") != pattern.count("}"):
            raise UsageError(f"The braces in {pattern} do not pair up.", "Write py{311,312}.")
        tight = re.sub(r"\s*([{},])\s*", r"\1", pattern.removeprefix("!"))
        try:
            lists = bracex.expand(tight, limit=MOST_CELLS)
        except bracex.ExpansionLimitException:
            raise UsageError(f"{pattern} has over {MOST_CELLS} cells.", "Split it up.") from None
        (unwanted if pattern.startswith("!") else wanted).extend(split_list(t, root) for t in lists)
    for drop in unwanted:
        if not drop or not any(set(drop) <= set(cell) for cell in wanted):
            raise UsageError(f"No cell has {','.join(drop)!r} to exclude.", "Check its spelling.")
    kept = (cell for cell in wanted if not any(set(drop) <= set(cell) for drop in unwanted))
    cells = list(dict.fromkeys(",".join(cell) for cell in kept if cell))
    if not cells:
        raise UsageError("The matrix has no cells.", "Give one like -e 'py{311,312},linux_x86'.")
    return cells


def _platform_hints(config: Config) -> str:
    """Join the settings in which every platform env names its platform."""
    settings = config.settings
    prefix = settings.bazel_target_selecting_config_prefix
    return f"{settings.lib_suffix} {settings.whl_audit_plat} {prefix}"


def target_system(config: Config) -> System | None:
    """Return the system that the platform env builds on, if the list has such an env."""
    marks: dict[System, str] = {"windows": "windows", "macos": "darwin|macos", "linux": "linux"}
    return next(
        (system for system, mark in marks.items() if re.search(mark, _platform_hints(config))), None
    )


def builds_for_gpu(config: Config) -> bool:
    """Look for `gpu` or `cuda` in Bazel's flags, as upstream does, but not in their paths."""
    arguments = split_arguments(config.settings.bazel_common_args)
    flags = (argument.text for argument in arguments if "/" not in argument.value)
    return any(re.search("gpu|cuda", flag) for flag in flags)


def describe(config: Config) -> Cell:
    from packaging.utils import canonicalize_name  # Every plan imports this module.

    settings = config.settings
    arguments = " ".join(
        settings.build_pip_package_wheel_name_arg + settings.build_pip_package_args
    )
    names = re.findall(r"WHEEL_NAME=(\S+)", arguments)
    names += settings.build_pip_package_additional_wheel_names if names else ()
    if settings.nightly_update_version_enable:
        names = [name.replace("tensorflow", "tf_nightly") for name in names]
    installer_tags = settings.installer_whl_tags if settings.installer_whl_enable else ()
    if installer_tags:
        names = settings.installer_whl_project_name.split()
    return Cell(
        tfci=",".join(config.envs),
        python=settings.python_version,
        system=target_system(config) or config.host,
        arch="arm64" if re.search("arm64|aarch64", _platform_hints(config)) else "x86_64",
        gpu=builds_for_gpu(config),
        projects=tuple(canonicalize_name(name) for name in names),
        repair_tag=settings.whl_audit_plat if settings.whl_audit_enable else "",
        installer_tags=installer_tags,
    )


def load_cell(envs: str, root: Path) -> Config:
    """Load a cell as the system that it is meant for would."""
    config = load_config(envs, root)
    system = target_system(config)
    return load_config(envs, root, system) if system and system != config.host else config


def for_each_cell(cells: Sequence[str], work: Callable[[str], T]) -> list[T]:
    """Do the work for every cell, or report all the cells for which it fails."""

    from concurrent.futures import ThreadPoolExecutor

    def attempt(cell: str) -> T | TfciError:
        try:
            return work(cell)
        except TfciError as error:
            return error

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(attempt, cells))
    failures: dict[str, list[str]] = {}
    for cell, result in zip(cells, results, strict=True):
        if isinstance(result, TfciError):
            failures.setdefault(f"{result.cause} {result.fix}", []).append(cell)
    if failures:
        lines = [
            f"{' '.join(bad[:5])}{' ...' * (len(bad) > 5)}: {why}" for why, bad in failures.items()
        ]
        count = sum(map(len, failures.values()))
        raise SettingsError(
            "\n  ".join([f"{count} of {len(cells)} cells are not valid:", *lines]),
            "Fix those cells, or exclude them.",
        )
    return [result for result in results if not isinstance(result, TfciError)]


def declared_cells(patterns: Sequence[str], root: Path) -> list[Cell]:
    def declare(envs: str) -> Cell:
        config = load_config(envs, root)
        if not (cell := describe(config)).installer_tags:
            config.require_python()
        for tag in cell.installer_tags:
            if tag.count("-") != 2:
                cause = f"TFCI_INSTALLER_WHL_TAGS holds {tag}, which is not a wheel tag."
                raise SettingsError(cause, "Write PYTHON-ABI-PLATFORM.")
        return cell

    return for_each_cell(expand(patterns, root), declare) if patterns else []
