"""`tfci verify`: repair and inspect each wheel of a set, then install and run the results."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tfci.errors import ImportTestError, SizeError, TfciError
from tfci.files import sha256
from tfci.findings import Finding, judge
from tfci.machine import Machine, Sink
from tfci.sizes import human
from tfci.wheels.checks.metadata import parse_name
from tfci.wheels.inspection import Inspection, inspect_wheel
from tfci.wheels.install.head_start import HeadStart
from tfci.wheels.install.installer import open_installer
from tfci.wheels.install.trial import Trial
from tfci.wheels.interpreter import Python, find_python
from tfci.wheels.options import VerifyOptions
from tfci.wheels.platforms import Platform, platforms_of
from tfci.wheels.repair.auditwheel import Auditwheel
from tfci.wheels.repair.command import repair_with
from tfci.wheels.repair.fast_path import repair_wheel
from tfci.wheels.rules import Unreadable
from tfci.wheels.scan import Scan, scan_archive
from tfci.wheels.size import excess, measure
from tfci.wheels.stopwatch import Stopwatch
from tfci.wheels.threads import thread_pool
from tfci.wheels.unpacked import Unpacked
from tfci.wheels.wheel_set import Wheel, WheelSet, is_for_any_platform, platform_of, runs_on
from tfci.wheels.zip.archive import open_archive

_LARGEST_FILES_LOGGED = 5


@dataclass(frozen=True)
class Workplace:
    """Where verification runs, and where it reports. The machine sees each of these folders."""

    machine: Machine
    root: Path
    """The checkout."""
    cwd: Path
    """Where relative paths in pip's and auditwheel's arguments start."""
    scratch: Path
    """An empty folder."""
    venvs: Path
    """A folder that outlives the run, as the venv of a failed test stays in it."""
    log: Sink
    show: Callable[[list[Finding]], None]
    wait_for_removal: bool = False


@dataclass
class Verified:
    source: Path
    path: Path
    """The wheel to ship. It is in the scratch folder, for the caller to move."""
    sha256: str
    inspection: Inspection
    findings: list[Finding]
    checks: Stopwatch
    not_installed: str = ""
    """Why the wheel was only inspected."""

    @property
    def wheel(self) -> Wheel:
        return Wheel(self.path, parse_name(self.path.name), self.inspection.metadata or {})


def verify_wheels(
    wheels: Sequence[Path], options: VerifyOptions, place: Workplace, earlier: Sequence[Path] = ()
) -> list[Verified]:
    """Verify the wheels, changing none. A failure's `file` names the one at fault.

    `earlier` holds the wheels of the same build that have passed already.
    """
    here, unpacked = platform_of(place.machine), Unpacked(place.scratch / "unpacked")
    unpacked.folder.mkdir()
    projects = {path.name.partition("-")[0] for path in (*wheels, *earlier)}

    def python_for_head_start(wheel: Wheel) -> Python | None:
        if len(projects) > 1:
            return None  # It may need a sibling, and pip would fetch the published one.
        if options.repair_command:
            return None  # The command may change the requirements, or build what they name.
        choice = _choose_python(wheel, WheelSet([wheel], place.machine, here), options)
        return choice if isinstance(choice, Python) else None

    with (
        open_installer(
            place.venvs,
            place.machine,
            place.log,
            options.pip_args,
            place.cwd,
            unpacked=unpacked,
            wait_for_removal=place.wait_for_removal,
        ) as installer,
        HeadStart(installer, wheels[0], options.pins, python_for_head_start) as head_start,
    ):
        results = []
        for number, source in enumerate(wheels):
            (folder := place.scratch / str(number)).mkdir()
            keep = unpacked if _may_be_installed(source, here) else None
            with _blaming(source):
                results.append(_prepare(source, folder, keep, here, options, place))
        shipped = [result.wheel for result in results]
        wheel_set = WheelSet([*map(Wheel.read, earlier), *shipped], place.machine, here)
        choices = [_choose_python(wheel, wheel_set, options) for wheel in shipped]
        for result, wheel, choice in zip(results, shipped, choices, strict=True):
            judge_run = partial(_judge_run, result, options, place)
            with _blaming(result.source), open_archive(wheel.path) as archive:
                if isinstance(choice, Python):
                    Trial(
                        wheel, archive, result.inspection, choice, wheel_set, installer, options,
                        place.root, result.checks, judge_run,
                    ).run(head_start)  # fmt: skip
                else:
                    result.not_installed = choice
                    if "repair" in result.checks.passed:
                        # No install will read the repaired file, so check its CRCs here.
                        scan_archive(archive)
    return results


def _judge_run(
    result: Verified, options: VerifyOptions, place: Workplace, found: Iterable[Finding]
) -> None:
    result.findings += judge(result.path.name, found, options.waivers, place.show, ImportTestError)


@contextmanager
def _blaming(wheel: Path) -> Iterator[None]:
    try:
        yield
    except TfciError as error:
        error.file = wheel
        raise


def _prepare(
    wheel: Path,
    folder: Path,
    keep: Unpacked | None,
    here: Platform,
    options: VerifyOptions,
    place: Workplace,
) -> Verified:
    """Make the wheel that will ship, and run the checks that only read it."""
    place.log(f"Verifying {wheel.name}\n".encode(errors="replace"))
    checks, shipped, scan = Stopwatch(), None, None
    if (options.plat or options.repair_command) and _can_repair(wheel, here, options):
        with checks.check("repair"):
            if _is_pure(wheel, here):
                place.log(b"It is pure Python, and needs no repair\n")
            else:
                shipped, scan = _repair(wheel, folder, keep, options, place)
    shipped = shipped or Path(shutil.copyfile(wheel, folder / wheel.name))
    with checks.check("inspect"), thread_pool(1) as pool:
        digest = pool.submit(sha256, shipped)
        inspection = inspect_wheel(shipped, scan, keep=keep)
        findings = judge(shipped.name, inspection.findings, options.waivers, place.show)
    if options.size_limit is not None:
        with checks.check("size"):
            _check_size(shipped, options.size_limit, place.log)
    return Verified(wheel, shipped, digest.result(), inspection, findings, checks)


def _may_be_installed(wheel: Path, here: Platform) -> bool:
    with suppress(Unreadable):  # Inspection reports it.
        return runs_on(parse_name(wheel.name), here)
    return False


def _can_repair(wheel: Path, here: Platform, options: VerifyOptions) -> bool:
    """Tell whether the wheel is for this machine, or cross-compiled for the repair's platform."""
    name = parse_name(wheel.name)
    return runs_on(name, here) or any(
        platform.system == here.system
        and (not options.plat or options.plat.endswith(platform.architectures))
        for platform in platforms_of(name.tags)
    )


def _is_pure(wheel: Path, here: Platform) -> bool:
    """Look inside too: rules_python tags a wheel `any` by default, even if it has extensions."""
    is_tagged_so = is_for_any_platform(parse_name(wheel.name))
    return is_tagged_so and not here.native(inspect_wheel(wheel).binaries)


def _repair(
    wheel: Path, folder: Path, keep: Unpacked | None, options: VerifyOptions, place: Workplace
) -> tuple[Path, Scan | None]:
    machine, out_dir = place.machine, folder / "repaired"
    if command := options.repair_command:
        copy = Path(shutil.copyfile(wheel, folder / wheel.name))  # The command may edit its input.
        return repair_with(command, copy, out_dir, machine, place.root, place.log), None
    auditwheel = Auditwheel(
        machine, options.plat, options.audit_args, cwd=place.cwd, library_path=options.library_path
    )
    repaired = repair_wheel(wheel, out_dir, auditwheel, folder, place.log, keep=keep)
    return repaired.path, repaired.scan


def _check_size(wheel: Path, limit: int, log: Sink) -> None:
    if (size := wheel.stat().st_size) > limit:
        for name, packed in measure(wheel, limit, _LARGEST_FILES_LOGGED).files:
            log(f"{human(packed):>12}  {name}\n".encode())
        raise SizeError(
            excess(wheel.name, size, limit),
            "Make it smaller (`tfci size` shows what is large), or raise TFCI_WHL_SIZE_LIMIT.",
        )
    line = f"{wheel.name} is {human(size)}, {human(limit - size)} under its limit\n"
    log(line.encode(errors="replace"))


def _choose_python(wheel: Wheel, wheel_set: WheelSet, options: VerifyOptions) -> Python | str:
    """Return the Python to install the wheel with, or the reason that it cannot be installed."""
    if not runs_on(wheel.name, wheel_set.here):
        return f"it is for another platform than this {wheel_set.here.tag}"
    if options.python_version:
        python = find_python(options.python_version, wheel_set.machine)
    elif wheel.series:
        python = wheel_set.python_for(wheel)
    else:
        return "it is not for CPython 3.8 or later"
    if project := wheel_set.lacking_sibling(wheel, python):
        return f"it needs {project}, which this set has only for another platform or Python"
    return python
