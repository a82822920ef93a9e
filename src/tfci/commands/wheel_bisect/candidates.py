"""Trying published versions: fetching each wheel, installing it, and running the user's script."""

import os
import re
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from tfci.commands.search import Trial, Verdict
from tfci.commands.wheel_bisect.sources import NoWheel, Source
from tfci.commands.wheel_bisect.venvs import Venvs, differences
from tfci.commands.wheel_bisect.versions import next_to_try
from tfci.errors import SKIP_CODE, InspectionError, InstallError, MachineError, TransferError
from tfci.jobs.any import interpreter_of
from tfci.machine import time_limit
from tfci.runner.session import Session
from tfci.trouble import FULL_DISK, machine_trouble
from tfci.wheels.install.failures import describe_exit, gist, last_lines
from tfci.wheels.install.pip import is_outage
from tfci.wheels.install.venv import Venv


@dataclass(frozen=True)
class Script:
    argv: Sequence[str]
    """The file's absolute path, and its arguments."""
    seconds: float

    @property
    def command(self) -> list[str]:
        interpreter = interpreter_of(Path(self.argv[0]))
        # A Python script's own first line could name a Python outside the venv.
        runs_itself = interpreter == "bash" and os.access(self.argv[0], os.X_OK)
        return [*([] if runs_itself else [interpreter]), *self.argv]


@dataclass(frozen=True)
class Installed:
    wheel: Path
    venv: Venv
    dependencies: dict[str, str]


class Downloads:
    """Fetches wheels in the background, so that the next is ready when the script ends."""

    def __init__(self, source: Source, pool: ThreadPoolExecutor) -> None:
        self._source, self._pool = source, pool
        self._started: dict[str, tuple[Future[Path], threading.Event]] = {}

    def want(self, *versions: str) -> None:
        """Start these downloads, and cancel all others."""
        for version in self._started.keys() - versions:
            download, cancel = self._started.pop(version)
            download.cancel()
            cancel.set()
        for version in versions:
            if version not in self._started:
                cancel = threading.Event()
                download = self._pool.submit(self._source.fetch, Version(version), cancel)
                self._started[version] = download, cancel

    def wait_for(self, version: str) -> Path:
        self.want(version)
        return self._started[version][0].result()


class Versions:
    noun = "version"

    def __init__(
        self, names: list[str], script: Script, downloads: Downloads, venvs: Venvs, run: Session
    ) -> None:
        self._names, self._script, self._run = names, script, run
        self._downloads, self._venvs = downloads, venvs
        self._good, self._bad = 0, len(names) - 1
        """The positions of the last known good version and the first known bad one."""
        self._skipped: set[int] = set()
        self.installed: dict[str, Installed] = {}

    @property
    def ends(self) -> tuple[str, str]:
        return self._names[self._good], self._names[self._bad]

    def short_name(self, candidate: str) -> str:
        return candidate

    def subject(self, candidate: str) -> str:
        return ""

    def about(self, culprit: str) -> dict[str, str]:
        return {}

    def narrow(self, good: str, bad: str, test: Callable[[str], Verdict]) -> list[str]:
        while (position := next_to_try(self._good, self._bad, self._skipped)) is not None:
            match test(self._names[position]):
                case "good":
                    self._good = position
                case "bad":
                    self._bad = position
                case "skip":
                    self._skipped.add(position)
            for name in self.installed.keys() - self.ends:
                self._venvs.remove(self.installed.pop(name).venv)
        return self._names[self._good + 1 : self._bad + 1]

    def attempt(self, candidate: str, logs: Path) -> Trial:
        try:
            installed = self.installed.get(candidate) or self._install(candidate)
        except NoWheel as error:
            return Trial("skip", error.cause)
        except (InstallError, InspectionError, TransferError) as error:
            if error.blame == "setup" or machine_trouble(error.cause):
                raise MachineError(f"{error.cause} No version is to blame.", error.fix) from None
            if is_outage(error.cause):
                fix = "Check the network and the index, then run again."
                raise TransferError(f"{error.cause} No version is to blame.", fix) from None
            self._keep_log(logs / "install.log", error.cause.encode(errors="replace"))
            return Trial("skip", f"it does not install: {gist(error.cause)}")
        return self._run_script(installed.venv, logs)

    def _install(self, version: str) -> Installed:
        wheel = self._downloads.wait_for(version)
        self._downloads.want(*self._possible_next(self._names.index(version)))
        venv = self._venvs.install(wheel)
        found, pins = self._venvs.dependencies(venv), self._venvs.pins
        if changed := differences({name: pins[name] for name in found}, found):
            self._run.warn(f"{version} needed other dependencies: {', '.join(changed)}.")
        self.installed[version] = Installed(wheel, venv, found)
        return self.installed[version]

    def _possible_next(self, position: int) -> Collection[str]:
        if position == self._bad:  # The ends are confirmed first, the bad one before the good.
            return [self._names[self._good]]
        halves = ((self._good, position), (position, self._bad))
        choices = (next_to_try(*half, self._skipped) for half in halves)
        return [self._names[choice] for choice in choices if choice is not None]

    def _run_script(self, venv: Venv, logs: Path) -> Trial:
        script, output = self._script, bytearray()
        # The script's folder goes last on the path. In a checkout it would hide the installed
        # package, as TensorFlow's `tensorflow/` does.
        (venv.site_packages / "tfci-script.pth").write_bytes(
            os.fsencode(Path(script.argv[0]).parent)
        )
        venv.hide_outside_tools()
        variables = {"PYTHONSAFEPATH": "1", "PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1"}
        with time_limit(script.seconds) as timed_out:
            done = venv.run(
                script.command, output.extend, variables, cwd=Path.cwd(), cancel=timed_out
            )
        self._keep_log(logs / "script.log", bytes(output))
        text = done.plain_output
        if done.code and machine_trouble(text) == FULL_DISK:
            raise MachineError("The disk is full. No version is to blame.", FULL_DISK.fix)
        if timed_out.is_set():
            reason = f"the script did not end in {script.seconds:g} s"
        elif done.code in (0, SKIP_CODE):
            return Trial("skip", "the script exited 125") if done.code else Trial("good", "passed")
        else:
            reason = f"the script {describe_exit(done.code)}: {gist(text)}".removesuffix(": ")
        at_import = rf'File "{re.escape(script.argv[0])}", line \d+, in <module>\n +(import|from) '
        obstacle = "it fails on import" if re.search(at_import, text) else ""
        return Trial("bad", reason, tuple(last_lines(text).splitlines()[-8:]), obstacle)

    def _keep_log(self, path: Path, content: bytes) -> None:
        self._run.outputs.make_room(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self._run.outputs.register(path)
