"""A throw-away venv, and running commands in it."""

import shutil
import threading
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfci.machine import Argv, Changes, Finished, Machine, Sink

# This needs a shell, because a container's PATH is unknown here.
_ACTIVATE = 'export VIRTUAL_ENV="$0" PATH="$0/bin:$PATH"; exec "$@"'
_PYTHON_TOOLS = ("pytest", "py.test", "nosetests", "nose2", "coverage", "mypy", "pip", "pip3")
_MISSING_TOOL = """#!/bin/sh
echo "${0##*/} is not in the test's venv. Add it to TFCI_WHL_TEST_REQUIRES." >&2
exit 127
"""
_PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Venv:
    folder: Path
    machine: Machine

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def site_packages(self) -> Path:
        return next(self.folder.glob("lib/python*/site-packages"))

    def run(
        self,
        argv: Argv,
        log: Sink | None,
        env: Changes | None = None,
        *,
        cwd: Path | None = None,
        cancel: threading.Event | None = None,
    ) -> Finished:
        """Run a command with the venv active, by default in a folder with nothing to import."""
        (cwd := cwd or self.folder / "work").mkdir(exist_ok=True)
        env = {"PYTHONPATH": None, "PYTHONHOME": None, **(env or {})}
        command: Argv = ["sh", "-c", _ACTIVATE, self.folder, *argv]
        return self.machine.run(command, cwd=cwd, env=env, sink=log, cancel=cancel)

    def hide_outside_tools(self) -> None:
        """Make pytest and the like fail if the venv lacks them. Outer copies miss the wheel."""
        for tool in _PYTHON_TOOLS:
            if not (script := self.folder / "bin" / tool).exists():
                script.write_text(_MISSING_TOOL)
                script.chmod(0o755)

    def run_python(self, argv: Argv, log: Sink | None, env: Changes | None = None) -> Finished:
        # -I hides the user's packages, and -u keeps a crash's last words.
        return self.run([self.python, "-I", "-u", "-X", "faulthandler", *argv], log, env)

    @cached_property
    def programs(self) -> Path:
        """Return a copy of tfci's test programs that the machine can see."""
        ignore = shutil.ignore_patterns("__*")
        return shutil.copytree(_PROGRAMS, self.folder / "tfci", ignore=ignore)
