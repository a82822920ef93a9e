"""The steps that judge a run's wheels and archives, and keep the verdicts as evidence."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from zlib import crc32

from tfci import environment, plan
from tfci.config.checkout import VENVS
from tfci.errors import StepError, TfciError, UsageError
from tfci.findings import Finding
from tfci.runner.context import Context
from tfci.runner.inventory import VERIFY_CHECK
from tfci.runner.state import scratch
from tfci.waivers import read_waivers
from tfci.wheels.options import THOROUGH

if TYPE_CHECKING:
    from tfci.release.targets import DistName
    from tfci.wheels.verify import Verified


def verify_wheels(step: plan.Verify, context: Context) -> None:
    from tfci.wheels.threads import thread_pool
    from tfci.wheels.verify import Workplace, verify_wheels

    session, outputs, options = context.session, context.outputs, step.options
    wheels = _wheels_of(step, context)
    for wheel in set(wheels).intersection(outputs.paths):
        outputs.entry(wheel).limit = options.size_limit
    earlier = [path for path in outputs.paths if path.suffix == ".whl" and path not in wheels]
    # Each env list has its own folder, so that one cell of a matrix leaves another's kept venv.
    venvs = context.root / VENVS / f"{crc32(os.fsencode(','.join(context.config.envs))):08x}"
    outputs.inventory.caches.add(venvs)
    variables = {n: value for n, value in {**os.environ, **step.env}.items() if value is not None}
    with scratch(context.root) as folder, _noting_failure(context), environment.applied(variables):
        place = Workplace(
            machine=context.machine(step),
            root=context.root,
            cwd=outputs.folder,
            scratch=folder,
            venvs=venvs,
            log=session.log,
            show=session.show_findings,
            # Bazel fails if a folder vanishes while it searches the checkout for `//...`.
            wait_for_removal=context.plan.has(plan.Bazel) or context.plan.has(plan.Live),
        )
        with thread_pool(1) as pool:
            pool.map(outputs.inventory.digest, wheels)  # The evidence will need these.
            results = verify_wheels(wheels, options, place, list(filter(Path.exists, earlier)))
        _refuse_overwriting(results, outputs.folder)
        for result in results:
            _record(result, step, context)


def _record(result: "Verified", step: plan.Verify, context: Context) -> None:
    session, outputs, shipped = context.session, context.outputs, result.source
    passed = [name for name in result.checks.seconds if name in result.checks.passed]
    if step.wheels != plan.Ref.OUTPUTS:
        shipped = outputs.add_repaired(result.source, result.path, result.sha256, passed)
    outputs.mark_verified(shipped, [VERIFY_CHECK, *passed], _waived(result.findings))
    outputs.entry(shipped).limit = step.options.size_limit
    if result.not_installed:
        session.warn(f"{shipped.name} was inspected and not installed: {result.not_installed}.")
    parts = session.current_stage.parts
    parts |= {n: round(parts.get(n, 0) + time, 3) for n, time in result.checks.seconds.items()}


def still_due_before_staging(context: Context) -> plan.Verify | None:
    """Return a step that runs the thorough checks, if a wheel is about to be staged without them.

    A script may stage whatever the settings say, and a resumed run may have turned staging on.
    """
    for planned in context.plan.steps():
        for step in planned.checks if isinstance(planned, plan.Live) else [planned]:
            if isinstance(step, plan.Verify) and _awaiting_thorough_checks(context):
                options = replace(step.options, plat=None, repair_command="", thorough=True)
                return replace(step, wheels=plan.Ref.OUTPUTS, options=options)
    return None


def _awaiting_thorough_checks(context: Context) -> list[Path]:
    outputs = context.outputs
    known = {path: outputs.evidence(path) for path in outputs.paths if path.is_file()}
    passed = {path: evidence.checks_that("passed") for path, evidence in known.items() if evidence}
    return [path for path in passed if "import" in passed[path] and THOROUGH not in passed[path]]


def inspect_built(wheel: Path, context: Context) -> list[str]:
    """Inspect a wheel, and return what was waived."""
    from tfci.wheels.inspection import inspect_wheel

    return _judge(wheel, inspect_wheel(wheel).findings, context)


def inspect_built_sdist(sdist: Path, name: "DistName", context: Context) -> list[str]:
    """Inspect a source distribution, and return what was waived."""
    from tfci.release.sdist import inspect_sdist

    return _judge(sdist, inspect_sdist(sdist, name).findings, context)


def check_archives(step: plan.CheckArchives, context: Context) -> None:
    from tfci.clib.archive import check_archive, is_c_archive
    from tfci.clib.smoke import applies_to, run_smoke_test

    outputs = context.outputs
    archives = [path for path in outputs.paths if is_c_archive(path.name)]
    if not archives:
        raise StepError(
            "The job made no archive named like libNAME-cpu-linux-x86_64.tar.gz.",
            "Check TFCI_LIB_SUFFIX, and that the archive reaches the output folder.",
        )
    for archive in archives:
        with _noting_failure(context, archive):
            waived = _judge(archive, check_archive(archive), context)
            if applies_to(archive):
                with scratch(context.root) as folder:
                    run_smoke_test(archive, context.machine(step), folder, context.session.log)
        outputs.mark_verified(archive, [VERIFY_CHECK, "inspect", "install"], waived)
    for other in set(outputs.paths) - {*archives, *outputs.unverified}:
        outputs.mark_verified(other, [VERIFY_CHECK], [])


def _judge(file: Path, findings: list[Finding], context: Context) -> list[str]:
    waivers = read_waivers(setting=context.config.settings.waive)
    return _waived(context.session.judge(file.name, findings, waivers))


def _waived(findings: Iterable[Finding]) -> list[str]:
    return [f"{found.id}:{found.subject}" for found in findings if found.severity == "waived"]


@contextmanager
def _noting_failure(context: Context, file: Path | None = None) -> Iterator[None]:
    try:
        yield
    except TfciError as error:
        if (faulty := error.file or file) and error.check and error.blame == "code":
            context.outputs.note_file(faulty, error.check, "failed")
        raise


def _wheels_of(step: plan.Verify, context: Context) -> list[Path]:
    folder = context.outputs.folder
    if step.wheels == plan.Ref.BUILT_WHEELS:
        wheels = context.outputs.unverified
    elif step.wheels == plan.Ref.OUTPUTS:
        wheels = _awaiting_thorough_checks(context)
    elif isinstance(step.wheels, tuple):
        wheels = list(step.wheels)
    else:
        wheels = sorted(folder.glob("*.whl"))
    if not wheels and step.wheels == plan.Ref.BUILT_WHEELS:
        raise StepError(f"The job has put no new wheel in {folder}.", "Copy it there first.")
    if not wheels:
        raise UsageError(f"There is no wheel in {folder}.", "Run `tfci build`, or name a wheel.")
    return wheels


def _refuse_overwriting(results: Sequence["Verified"], folder: Path) -> None:
    for result in results:
        target = folder / result.path.name
        for other in (other for other in results if other is not result):
            if other.path.name == target.name or (
                target.exists() and target.samefile(other.source)
            ):
                raise UsageError(
                    f"The result of {result.source.name} is named {target.name}, and would replace "
                    f"{other.source} or its result. Nothing was written.",
                    "Verify only one of the two.",
                )
