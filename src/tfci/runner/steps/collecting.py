"""Bringing what a build made, and nothing older, into the output folder."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfci import plan
from tfci.bazel.events import Events, local_path
from tfci.bazel.invoking import Outcome
from tfci.config.load import Config
from tfci.errors import StepError
from tfci.machine import Host, Machine
from tfci.runner import output_folder
from tfci.runner.ledger import read_ledger
from tfci.runner.recorder import Recorder
from tfci.runner.state import scratch
from tfci.runner.steps.verifying import judge


@dataclass(frozen=True)
class Build:
    step: plan.Bazel
    events: Events
    machine: Machine
    started: Path
    """A file as old as the build."""
    run: Callable[[plan.Bazel], Outcome]

    def files(self, *suffixes: str) -> list[Path]:
        """The outputs of these kinds, fetched first if a remote build left them remote."""
        paths = self._on_disk(self.events, suffixes)
        if paths is None:
            fetched = self.run(self.step.with_flag("--remote_download_toplevel"))
            paths = self._on_disk(fetched.events, suffixes)
        if paths is None:
            raise StepError(
                "Bazel reported outputs that are not on this disk.",
                "Take --remote_download_* and --nobuild out of the settings.",
            )
        return paths

    def _on_disk(self, events: Events, suffixes: tuple[str, ...]) -> list[Path] | None:
        uris = [uri for name, uri in events.artifacts if name.endswith(suffixes)]
        paths = [path for path in map(local_path, uris) if path]
        present = len(paths) == len(uris) and not (paths and self.machine.run(["ls", *paths]).code)
        return paths if present else None


def _nothing_built(build: Build, what: str) -> StepError:
    return StepError(
        f"The build made no {what}: `{build.step.describe()}`",
        f"Check that the target's default outputs include the {what}. Older files are never used.",
    )


def _clear_earlier_wheels(config: Config, recorder: Recorder) -> None:
    """Later steps take `*.whl` from these two folders, and must find only this run's."""
    ledger, current = read_ledger(config.root), recorder.output_paths()
    for wheel in sorted(set(config.output_dir.glob("*.whl")) - set(current)):
        role = ledger.role_of(wheel)
        moved = output_folder.move_into(config.output_dir / output_folder.EARLIER, wheel, ledger)
        recorder.run_log.say(f"Moved the earlier {wheel.name} to {moved.parent}.")
        if role:
            recorder.own([moved], role)
    for wheel in (config.root / "dist").glob("*.whl") if not current else ():
        if ledger.role_of(wheel):
            wheel.unlink()


def collect_wheels(
    step: plan.CollectWheels, build: Build, config: Config, recorder: Recorder
) -> None:
    wheels = build.files(".whl") or output_folder.newer_wheels(
        build.machine, config.root / step.folder, build.started
    )
    if not wheels:
        raise _nothing_built(build, "wheel")
    _clear_earlier_wheels(config, recorder)
    for name, wheel in {wheel.name: wheel for wheel in wheels}.items():
        target = config.output_dir / name
        output_folder.copy_out(build.machine, wheel, target)
        recorder.add_output(target)
        recorder.record.unverified.append(str(target))


def collect_archives(
    step: plan.CollectArchives, build: Build, config: Config, recorder: Recorder
) -> None:
    archives = build.files(".tar.gz", ".zip")
    if not archives:
        raise _nothing_built(build, ".tar.gz or .zip archive")
    for archive in archives:
        extension = ".zip" if archive.suffix == ".zip" else ".tar.gz"
        target = (
            config.output_dir / f"{archive.name.removesuffix(extension)}{step.suffix}{extension}"
        )
        output_folder.copy_out(build.machine, archive, target)
        recorder.add_output(target)


def retag(
    step: plan.Retag, build: Build | None, config: Config, recorder: Recorder, host: Host
) -> None:
    from tfci.wheels.inspection import inspect_wheel

    with scratch(config.root) as folder:
        made = build.files(".whl") if build else sorted((step.folder or folder).glob("*.whl"))
        if len(made) != 1 or not made[0].name.endswith("-none-any.whl"):
            names = ", ".join(wheel.name for wheel in made) or "no wheel"
            raise StepError(f"The build made {names}.", "It must make one *-none-any.whl.")
        pure = folder / "pure" / made[0].name
        output_folder.copy_out(build.machine if build else host, made[0], pure)
        wheels = [output_folder.retag(pure, tag, folder, host) for tag in dict.fromkeys(step.tags)]
        for wheel in wheels:
            judge(wheel, inspect_wheel(wheel).findings, config, recorder)
        _clear_earlier_wheels(config, recorder)
        for wheel in wheels:
            recorder.add_output(Path(shutil.move(wheel, config.output_dir / wheel.name)))
