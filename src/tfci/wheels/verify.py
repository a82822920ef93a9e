"""`tfci verify`: repair, inspect, size, install and import, overlapped."""

import shutil
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.errors import SizeError, TfciError
from tfci.files import sha256
from tfci.findings import Finding, judge
from tfci.machine import Machine, Sink
from tfci.sizes import human
from tfci.wheels.inspection import inspect_wheel
from tfci.wheels.install.head_start import head_start
from tfci.wheels.install.venv import Venv
from tfci.wheels.interpreter import find_python
from tfci.wheels.options import VerifyOptions
from tfci.wheels.repair.auditwheel import Auditwheel
from tfci.wheels.repair.fast_path import repair_wheel
from tfci.wheels.size import excess, measure
from tfci.wheels.stopwatch import Stopwatch

STAGES = ("repair", "inspect", "size", "install", "import")
_LARGEST_FILES_LOGGED = 5


@dataclass(frozen=True)
class Workplace:
    """Where verification runs, and where it reports."""

    machine: Machine
    scratch: Path
    """An empty folder that the machine sees too."""
    cwd: Path
    """Where relative paths in pip's and auditwheel's arguments start."""
    log: Sink
    show: Callable[[list[Finding]], None]


@dataclass(frozen=True)
class Verified:
    source: Path
    path: Path
    """The wheel to ship. It is in the scratch folder, for the caller to move."""
    sha256: str
    findings: list[Finding]
    seconds: dict[str, float]
    """The time of each of STAGES. They overlap, so their sum is more than the whole."""


def verify_wheels(
    wheels: Sequence[Path], options: VerifyOptions, place: Workplace
) -> list[Verified]:
    """Verify the wheels, changing none. A failure's `file` names the one at fault."""
    results = []
    for number, wheel in enumerate(wheels):
        (scratch := place.scratch / str(number)).mkdir()
        try:
            results.append(_verify(wheel, options, replace(place, scratch=scratch)))
        except TfciError as error:
            error.file = wheel
            raise
    return results


def _verify(wheel: Path, options: VerifyOptions, place: Workplace) -> Verified:
    machine, scratch, log, stopwatch = place.machine, place.scratch, place.log, Stopwatch()
    python = find_python(options.python_version, machine)
    venv = Venv(
        python, scratch / "test", options.pip_args, place.cwd, machine, log, threading.Event()
    )
    shipped = given = wheel.absolute()
    if not (options.plat and machine.is_host):
        shipped = given = Path(shutil.copyfile(wheel, scratch / wheel.name))

    log(f"Verifying {wheel.name} with {python}\n".encode(errors="replace"))
    with head_start(given, venv, options) as install_test:
        scan, changed = None, []
        if options.plat:
            auditwheel = Auditwheel(
                machine,
                options.plat,
                options.audit_args,
                cwd=place.cwd,
                library_path=options.library_path,
            )
            install_test.give_way()
            with stopwatch.timing("repair"):
                repaired = repair_wheel(wheel, scratch / "repaired", auditwheel, scratch, log)
            shipped, scan, changed = repaired.path, repaired.scan, repaired.changed
        with stopwatch.timing("inspect"):
            found = inspect_wheel(shipped, scan).findings
            findings = judge(shipped.name, found, options.waivers, place.show)
        with stopwatch.timing("size"):
            _check_size(shipped, options.size_limit, log)
        digest = sha256(shipped)
        same_payload = all(name.partition("/")[0].endswith(".dist-info") for name in changed)
        trial = install_test.conclude(shipped, same_payload=same_payload)
    findings += judge(shipped.name, trial.findings, options.waivers, place.show)
    seconds = {**dict.fromkeys(STAGES, 0.0), **stopwatch.seconds, **trial.stopwatch.seconds}
    return Verified(wheel, shipped, digest, findings, seconds)


def _check_size(wheel: Path, limit: int | None, log: Sink) -> None:
    size = wheel.stat().st_size
    if limit is not None and size > limit:
        for name, packed in measure(wheel, limit, _LARGEST_FILES_LOGGED).files:
            log(f"{human(packed):>12}  {name}\n".encode())
        raise SizeError(
            excess(wheel.name, size, limit),
            "Make it smaller (`tfci size` shows what is large), or raise TFCI_WHL_SIZE_LIMIT.",
        )
    headroom = "" if limit is None else f", {human(limit - size)} under its limit"
    log(f"{wheel.name} is {human(size)}{headroom}\n".encode(errors="replace"))
