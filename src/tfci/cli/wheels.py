"""The commands that need only wheels: repair, inspect, diff and size."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfci.cli import options

if TYPE_CHECKING:
    from tfci.findings import Waiver

_WHEEL = click.Path(exists=True, dir_okay=False, path_type=Path)
_wheels = click.argument("wheels", metavar="WHEEL...", nargs=-1, required=True, type=_WHEEL)


@click.command(
    epilog=options.example("tfci repair dist/*.whl --plat manylinux_2_27_x86_64 -w wheelhouse")
)
@_wheels
@click.option("--plat", metavar="TAG", help="The platform tag to reach. [default: auditwheel's]")
@click.option(
    "-w",
    "--wheel-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="wheelhouse",
    show_default=True,
    help="Where repaired wheels go.",
)
@click.option("--exclude", metavar="SONAME", multiple=True, help="Do not graft this. May repeat.")
@click.option("--only-plat", is_flag=True, help="Add no older tag that the wheel also meets.")
@click.option("--strip", is_flag=True, help="Strip symbols from the binaries.")
@click.option(
    "--audit-arg", metavar="ARG", multiple=True, help="Any other auditwheel argument. May repeat."
)
@click.option(
    "--auditwheel-python", metavar="PYTHON", help="Use this Python's auditwheel, not tfci's own."
)
@options.as_json
def repair(
    wheels: tuple[Path, ...],
    plat: str | None,
    wheel_dir: Path,
    exclude: tuple[str, ...],
    only_plat: bool,
    strip: bool,
    audit_arg: tuple[str, ...],
    auditwheel_python: str | None,
    as_json: bool,
) -> None:
    """Write the wheels that `auditwheel repair` would, in a fraction of its time."""
    from tempfile import TemporaryDirectory

    from tfci.machine import Host
    from tfci.report import terminal
    from tfci.report import wheels as report
    from tfci.wheels.repair.auditwheel import Auditwheel
    from tfci.wheels.repair.fast_path import repair_wheel

    def log(lines: bytes) -> None:
        click.echo(terminal.printable(lines.decode()), nl=False, err=True)

    switches = ["--only-plat"] * only_plat + ["--strip"] * strip
    arguments = (*(f"--exclude={name}" for name in exclude), *switches, *audit_arg)
    auditwheel = Auditwheel(Host(), plat, arguments, auditwheel_python)
    wheels = tuple({wheel.resolve(): wheel for wheel in wheels}.values())
    results, protected = [], list(wheels)
    for wheel in wheels:
        log(f"Reading {wheel}\n".encode(errors="replace"))
        with TemporaryDirectory(prefix="tfci-") as scratch:
            repaired = repair_wheel(wheel, wheel_dir, auditwheel, Path(scratch), log, *protected)
        protected.append(repaired.path)
        results.append(report.repaired_json(wheel, repaired))
        if not as_json:
            report.show_repaired(repaired)
    if as_json:
        terminal.print_json({"wheels": results})


def _waivers(given: tuple[str, ...]) -> "tuple[Waiver, ...]":
    """Read --waive and the exported TFCI_WAIVE. These commands load no env files."""
    from tfci.waivers import read_waivers

    return read_waivers(given, os.environ.get("TFCI_WAIVE", "").split())


@click.command(epilog=options.example("tfci inspect dist/*.whl --waive binary-search-path"))
@_wheels
@options.waive
@options.as_json
def inspect(wheels: tuple[Path, ...], waive: tuple[str, ...], as_json: bool) -> None:
    """Check that wheels for any platform would install and load, without running them."""
    from functools import partial

    from tfci.errors import InspectionError
    from tfci.findings import Finding, judge
    from tfci.report import terminal
    from tfci.report import wheels as report
    from tfci.wheels.inspection import inspect_wheel

    waivers, results, failures = _waivers(waive), [], []

    def show(wheel: Path, findings: list[Finding]) -> None:
        results.append(report.inspection_json(wheel, findings))
        if not as_json:
            report.show_inspection(wheel, findings)

    for wheel in wheels:
        try:
            judge(wheel.name, inspect_wheel(wheel).findings, waivers, partial(show, wheel))
        except InspectionError as failure:
            failures.append(failure)
    if as_json:
        terminal.print_json({"wheels": results})
    if failures:
        raise InspectionError("\n".join(failure.cause for failure in failures), failures[0].fix)


@click.command(epilog=options.example("tfci diff previous/*.whl dist/*.whl"))
@click.argument("old", type=_WHEEL)
@click.argument("new", type=_WHEEL)
@options.waive
@options.as_json
def diff(old: Path, new: Path, waive: tuple[str, ...], as_json: bool) -> None:
    """Show what changed for users between two wheels, and fail on what would break them."""
    from tfci.errors import UsageError
    from tfci.findings import Finding, judge
    from tfci.report import terminal
    from tfci.report import wheels as report
    from tfci.wheels.diff import compare, share_a_platform
    from tfci.wheels.inspection import read_surface

    waivers = _waivers(waive)
    if not share_a_platform(old.name, new.name):
        raise UsageError(
            f"{old.name} and {new.name} are for different platforms.",
            "Give two wheels for the same system and processor.",
        )
    before, after = read_surface(old), read_surface(new)
    difference = compare(before, after)

    def show(findings: list[Finding]) -> None:
        if as_json:
            sides = report.side_json(old, before), report.side_json(new, after)
            terminal.print_json(report.difference_json(*sides, difference, findings))
        else:
            terminal.say_lines(report.difference_lines(before, after, difference))
            report.show_inspection(new, findings)

    judge(new.name, difference.findings, waivers, show)


def _parse_limits(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    from tfci.sizes import parse_limit

    limits = {}
    for text in given:
        platform, _equals, limit = text.rpartition("=")
        try:
            limits[platform] = parse_limit(limit)
        except ValueError as error:
            raise click.BadParameter(f"'{limit}' is not a size: {error}.") from None
    return limits


@click.command(
    epilog=options.example(
        "tfci size new.whl --limit 260M --against old.whl",
        "tfci size pkg/*.whl --limit windows=170M --limit macos=240M --limit manylinux=580M",
    )
)
@_wheels
@click.option(
    "--limit",
    "limits",
    metavar="[PLATFORM=]SIZE",
    multiple=True,
    callback=_parse_limits,
    help="As in `find -size`. PLATFORM is windows, macos, linux or the start of a tag. May repeat.",
)
@click.option("--against", metavar="WHEEL", type=_WHEEL, help="Show what grew since this wheel.")
@click.option("--top", type=click.IntRange(0), default=5, show_default=True, help="Rows to show.")
@options.as_json
def size(
    wheels: tuple[Path, ...], limits: dict[str, int], against: Path | None, top: int, as_json: bool
) -> None:
    """Check wheels against size limits, and show their largest folders and files."""
    from tfci.errors import SizeError
    from tfci.report import terminal
    from tfci.report import wheels as report
    from tfci.wheels.size import excess, limit_for, measure

    results, problems = [], []
    for wheel in wheels:
        measured = measure(wheel, limit_for(wheel.name, limits), top, against)
        problem = ""
        if measured.limit is None and limits:
            problem = f"{wheel.name} matches no limit."
        elif measured.limit is not None and measured.size > measured.limit:
            problem = excess(wheel.name, measured.size, measured.limit)
        problems.append(problem)
        results.append(report.size_json(measured, passed=not problem))
        if not as_json:
            report.show_size(measured, passed=not problem)
    if as_json:
        terminal.print_json({"wheels": results})
    if any(problems):
        raise SizeError(
            "\n".join(filter(None, problems)),
            "If a wheel matches no limit, add a --limit for its platform. If it is over its limit, "
            "make it smaller or raise the limit.",
        )
