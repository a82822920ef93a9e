"""The steps that judge a run's wheels and archives."""

import shutil
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tfci import findings as found
from tfci import plan
from tfci.config.load import Config
from tfci.config.matrix import builds_for_gpu
from tfci.errors import StepError, UsageError
from tfci.findings import Finding, finding_lines
from tfci.machine import Machine
from tfci.runner.ledger import read_ledger
from tfci.runner.output_folder import UNREPAIRED, set_aside
from tfci.runner.recorder import Recorder
from tfci.runner.state import scratch
from tfci.waivers import read_waivers

if TYPE_CHECKING:
    from tfci.wheels.options import VerifyOptions


def _options(config: Config) -> "VerifyOptions":
    from tfci.wheels.options import VerifyOptions

    settings = config.settings
    return VerifyOptions(
        python_version=settings.python_version,
        plat=settings.whl_audit_plat if settings.whl_audit_enable else None,
        audit_args=settings.whl_audit_args,
        library_path=tuple(str(config.root / f) for f in settings.whl_audit_library_path),
        size_limit=settings.whl_size_limit if settings.whl_size_limit_enable else None,
        pip_args=settings.python_verify_pip_install_args,
        import_test=settings.whl_import_test_enable,
        import_code=settings.whl_import_test_code,
        numpy1=settings.whl_numpy_version == "1",
        gpu=builds_for_gpu(config),
        waivers=read_waivers(setting=settings.waive),
    )


def _wheels_of(step: plan.Verify, output_dir: Path, unverified: list[str]) -> list[Path]:
    if step.wheels == plan.Ref.BUILT_WHEELS:
        wheels = [Path(path) for path in unverified]
    elif isinstance(step.wheels, tuple):
        wheels = list(step.wheels)
    else:
        wheels = sorted(output_dir.glob("*.whl"))
    if not wheels:
        raise UsageError(
            f"There is no wheel in {output_dir}.", "Run `tfci build`, or name a wheel."
        )
    return wheels


def verify_wheels(
    step: plan.Verify, machine: Machine, config: Config, recorder: Recorder
) -> dict[str, float]:
    """Return the seconds spent on each check."""
    from tfci.wheels.verify import Workplace
    from tfci.wheels.verify import verify_wheels as verify

    record, output_dir, options = recorder.record, config.output_dir, _options(config)
    seconds: Counter[str] = Counter()
    config.share_with_libraries()
    for wheel in _wheels_of(step, output_dir, record.unverified):
        for output in record.outputs:
            if output.path == str(wheel):
                output.limit = options.size_limit
        ledger = read_ledger(config.root)
        role = ledger.role_of(wheel)
        with scratch(config.root) as folder:
            source: AbstractContextManager[Path] = nullcontext(wheel)
            if wheel.parent == output_dir:
                source = set_aside(wheel, output_dir / UNREPAIRED, ledger)
            with source as given:
                place = Workplace(
                    machine, folder, output_dir, recorder.log, partial(_show, recorder)
                )
                (verified,) = verify([given], options, place)
                shipped = Path(shutil.move(verified.path, output_dir / verified.path.name))
        if role and given != wheel:
            recorder.own([given], role)
        recorder.drop_output(wheel)
        recorder.add_output(shipped, verified.sha256, options.size_limit)
        record.unverified = [path for path in record.unverified if path != str(wheel)]
        seconds.update(verified.seconds)
    return {name: round(total, 3) for name, total in seconds.items()}


def _show(recorder: Recorder, findings: list[Finding]) -> None:
    recorder.record.findings += findings
    for line in finding_lines(findings):
        recorder.run_log.say("".join(text for text, _ in line))


def judge(file: Path, findings: list[Finding], config: Config, recorder: Recorder) -> None:
    waivers = read_waivers(setting=config.settings.waive)
    found.judge(file.name, findings, waivers, partial(_show, recorder))


def check_archives(machine: Machine, config: Config, recorder: Recorder) -> None:
    from tfci.clib.archive import check_archive, is_c_archive
    from tfci.clib.smoke import applies_to, run_smoke_test

    archives = [path for path in recorder.output_paths() if is_c_archive(path.name)]
    if not archives:
        raise StepError(
            "The job made no archive named like libNAME-cpu-linux-x86_64.tar.gz.",
            "Check TFCI_LIB_SUFFIX, and that the archive reaches the output folder.",
        )
    for archive in archives:
        judge(archive, check_archive(archive), config, recorder)
        if applies_to(archive):
            with scratch(config.root) as folder:
                run_smoke_test(archive, machine, folder, recorder.log)
