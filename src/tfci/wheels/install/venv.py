"""Throw-away venvs, holding what `pip install` would put there.

    with open_installer(folder, machine, log) as installer:
        venv = installer.install(find_python("3.12", machine), ["tensorflow==2.19.0"])
        finished = venv.run([venv.python, script], log)

pip chooses and downloads the wheels, so its configuration holds and its verdict is the one that
users get. uv only unpacks them, which it does several times faster.
"""

import os
import shutil
import threading
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from uv import find_uv_bin

from tfci.errors import InstallError
from tfci.machine import Argv, Changes, Finished, Machine, Sink
from tfci.wheels import limits
from tfci.wheels.install.failures import last_lines
from tfci.wheels.install.pip import Pip, pip_failure
from tfci.wheels.install.removal import discard
from tfci.wheels.interpreter import Python
from tfci.wheels.record import find_dist_info, read_required
from tfci.wheels.threads import thread_pool
from tfci.wheels.zip.archive import open_archive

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


@dataclass
class Installer:
    folder: Path
    """Holds the venvs and the downloads. The machine must see it at the same path."""
    machine: Machine
    log: Sink
    pip_args: Sequence[str] = ()
    pip_cwd: Path = field(default_factory=Path.cwd)
    kept: Venv | None = None
    """A venv to leave in place, until the folder is next used."""
    _pips: dict[Python, Pip] = field(default_factory=dict)

    def pip(self, python: Python) -> Pip:
        return self._pips.setdefault(python, Pip(python, self.machine, self.pip_args, self.pip_cwd))

    def install(
        self,
        python: Python,
        requirements: Sequence[str],
        *,
        wheel: Path | None = None,
        quiet: bool = False,
        is_probe: bool = False,
    ) -> Venv:
        """Make a new venv with these requirements, which may be any arguments of `pip install`.

        `wheel` is the local file that they start with, to unpack while pip looks for the rest.
        A probe fails as soon as pip starts a long search for versions.
        Raise InstallError if pip cannot install them.
        """
        log, pip, what = None if quiet else self.log, self.pip(python), Path(requirements[0]).name
        venv = Venv(Path(mkdtemp(prefix="venv-", dir=self.folder)), self.machine)
        self._create(venv, python)
        with TemporaryDirectory(dir=self.folder) as scratch, thread_pool(1) as pool:
            unpacking = pool.submit(self._unpack, venv, [wheel] if wheel else [])
            downloads, wanted = Path(scratch, "downloads"), list(requirements)
            if wheel:  # pip reads only the metadata, but would also hash and copy the rest.
                wanted[0] = wanted[0].replace(str(wheel), str(_metadata_only(wheel, Path(scratch))))
            finished = pip.download(wanted, downloads, log, is_probe=is_probe)
            if finished and finished.code:
                raise pip_failure(what, finished)
            chosen = self._stored(
                [f for f in downloads.glob("*") if not wheel or f.name != wheel.name]
            )
            if not unpacking.done():  # uv locks the venv, but can fill its cache meanwhile.
                self._unpack(venv, chosen, f"--target={scratch}/unused")
            if finished and unpacking.result() and self._unpack(venv, chosen):
                return venv
        self.log(b"uv failed" if finished else b"A setting is only for `pip install`")
        self.log(b", so pip installs, which is slower\n")
        self._create(venv, python)
        if (finished := pip.install(requirements, venv.python, log, is_probe=is_probe)).code:
            raise pip_failure(what, finished)
        return venv

    def remove(self, venv: Venv, project: str) -> None:
        """Delete a venv, and uv's unpacked copies of one project, which may be gigabytes."""
        argv: Argv = [self._uv, "cache", "clean", "--cache-dir", self.folder / "cache", project]
        self.machine.run([*argv, "--no-config"], cwd=self.folder)
        discard([venv.folder], self.folder)

    def _create(self, venv: Venv, python: Python) -> None:
        argv: Argv = [python.path, "-I", "-m", "venv", "--clear", "--without-pip", venv.folder]
        if (finished := self.machine.run(argv, cwd=self.folder)).code:
            raise InstallError(
                f"{python.path} cannot make a venv:\n{last_lines(finished.output)}",
                "Install its venv module; Debian has it in python3-venv.",
                "setup",
            )

    def _stored(self, wheels: list[Path]) -> list[Path]:
        """Give each wheel one lasting path, so that uv unpacks it once for all the venvs."""
        for wheel in wheels:
            if not (self.folder / wheel.name).exists():
                wheel.rename(self.folder / wheel.name)
        return [self.folder / wheel.name for wheel in wheels]

    def _unpack(self, venv: Venv, wheels: list[Path], *options: str) -> bool:
        # With the cache on the venv's disk, uv links files instead of copying them.
        argv: Argv = [
            self._uv, "pip", "install", "--no-config", "--offline", "--no-deps",
            "--cache-dir", self.folder / "cache", "--python", venv.python, *options, *wheels,
        ]  # fmt: skip
        own_settings = dict.fromkeys(name for name in os.environ if name.startswith("UV_"))
        return not (wheels and self.machine.run(argv, cwd=self.folder, env=own_settings).code)

    @cached_property
    def _uv(self) -> str | Path:
        return find_uv_bin() if self.machine.is_host else shutil.copy(find_uv_bin(), self.folder)


def _metadata_only(wheel: Path, folder: Path) -> Path:
    """Write a wheel of the same name that has only the files from which pip resolves."""
    with open_archive(wheel) as archive, zipfile.ZipFile(folder / wheel.name, "w") as copy:
        for member in (f"{find_dist_info(archive)}/{name}" for name in ("METADATA", "WHEEL")):
            copy.writestr(member, read_required(archive, member, limits.METADATA_BYTES))
    return folder / wheel.name


@contextmanager
def open_installer(
    folder: Path,
    machine: Machine,
    log: Sink,
    pip_args: Sequence[str] = (),
    pip_cwd: Path | None = None,
    *,
    wait_for_removal: bool = False,
) -> Iterator[Installer]:
    """Yield an installer that owns `folder`, and empty that folder before and after."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    discard(folder.iterdir(), folder)
    installer = Installer(folder, machine, log, pip_args, pip_cwd or Path.cwd())
    try:
        yield installer
    finally:
        kept = installer.kept and installer.kept.folder
        doomed = [path for path in folder.iterdir() if path != kept] if kept else [folder]
        discard(doomed, folder, wait=wait_for_removal)
