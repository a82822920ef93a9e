"""Making throw-away venvs that hold what `pip install` would put there.

    with open_installer(folder, machine, log) as installer:
        venv = installer.install(find_python("3.12", machine), ["tensorflow==2.19.0"])
        finished = venv.run([venv.python, script], log)

pip chooses and downloads the wheels, so its configuration holds and its verdict is the one that
users get. uv only unpacks them.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from tfci.errors import InstallError
from tfci.machine import Argv, Finished, Machine, Sink
from tfci.wheels.install.failures import last_lines
from tfci.wheels.install.pip import Pip, pip_failure
from tfci.wheels.install.removal import discard
from tfci.wheels.install.slim import HollowWheel, hollow_copy, metadata_copy
from tfci.wheels.install.uv import Uv
from tfci.wheels.install.venv import Venv
from tfci.wheels.interpreter import Python
from tfci.wheels.threads import thread_pool
from tfci.wheels.unpacked import Unpacked
from tfci.wheels.zip.archive import Archive


@dataclass(frozen=True)
class Fetched:
    pip: Finished | None
    """How pip ended. None if the user's settings hold only for `pip install` itself."""
    wheels: Sequence[Path] = ()


@dataclass
class Installer:
    folder: Path
    """Holds the venvs and the downloads. The machine must see it at the same path."""
    machine: Machine
    log: Sink
    pip_args: Sequence[str] = ()
    pip_cwd: Path = field(default_factory=Path.cwd)
    unpacked: Unpacked | None = None
    kept: Venv | None = None
    """A venv to leave in place, until the folder is next used."""

    def __post_init__(self) -> None:
        self._uv = Uv(self.folder, self.machine)
        self._pips: dict[Python, Pip] = {}
        self._hollow_wheels: dict[Path, HollowWheel] = {}

    def pip(self, python: Python) -> Pip:
        return self._pips.setdefault(python, Pip(python, self.machine, self.pip_args, self.pip_cwd))

    def install(
        self,
        python: Python,
        requirements: Sequence[str],
        *,
        wheel: Archive | None = None,
        quiet: bool = False,
        is_probe: bool = False,
        prefetched: Callable[[], Fetched | None] = lambda: None,
    ) -> Venv:
        """Make a new venv with these requirements, which may be any arguments of `pip install`.

        `wheel` is the local file that they start with, to unpack while pip looks for the rest.
        A probe fails as soon as pip starts a long search for versions.
        Raise InstallError if pip cannot install them.
        """
        log, what = None if quiet else self.log, Path(requirements[0]).name
        venv = Venv(Path(mkdtemp(prefix="venv-", dir=self.folder)), self.machine)
        self._create(venv, python)
        with thread_pool(1) as pool:
            unpacking = pool.submit(lambda: not wheel or self._unpack_own(venv, wheel))
            fetched = prefetched() or self.fetch(
                python, requirements, wheel, log, is_probe=is_probe
            )
            if fetched.pip and fetched.pip.code:
                raise pip_failure(what, fetched.pip)
            if fetched.pip and unpacking.result() and self._uv.unpack(venv.python, fetched.wheels):
                return venv
        self.log(b"uv failed" if fetched.pip else b"A setting is only for `pip install`")
        self.log(b", so pip installs, which is slower\n")
        self._create(venv, python)
        finished = self.pip(python).install(requirements, venv.python, log, is_probe=is_probe)
        if finished.code:
            raise pip_failure(what, finished)
        return venv

    def fetch(
        self,
        python: Python,
        requirements: Sequence[str],
        wheel: Archive | None,
        log: Sink | None,
        *,
        is_probe: bool = False,
        cancel: threading.Event | None = None,
    ) -> Fetched:
        """Download all that the requirements need, other than `wheel`, and unpack it to a cache."""
        with TemporaryDirectory(dir=self.folder) as scratch:
            downloads, (first, *more) = Path(scratch, "downloads"), requirements
            if wheel:  # pip reads only the metadata, but would also hash and copy the rest.
                first = first.replace(str(wheel.path), str(metadata_copy(wheel, Path(scratch))))
            finished = self.pip(python).download(
                [first, *more], downloads, log, is_probe=is_probe, cancel=cancel
            )
            if not finished or finished.code:
                return Fetched(finished)
            others = [f for f in downloads.glob("*") if not wheel or f.name != wheel.path.name]
            wheels = list(map(self._store, others))
        self._uv.fill_cache(python.path, wheels)
        return Fetched(finished, wheels)

    def remove(self, venv: Venv, project: str) -> None:
        """Delete a venv, and the cached files of one project."""
        self._uv.forget(project)
        discard([venv.folder], self.folder)

    def _create(self, venv: Venv, python: Python) -> None:
        argv: Argv = [python.path, "-I", "-m", "venv", "--clear", "--without-pip", venv.folder]
        if (finished := self.machine.run(argv, cwd=self.folder)).code:
            raise InstallError(
                f"{python.path} cannot make a venv:\n{last_lines(finished.output)}",
                "Install its venv module; Debian has it in python3-venv.",
                "setup",
            )

    def _store(self, wheel: Path) -> Path:
        """Give a wheel one lasting path, so that uv unpacks it once for all the venvs."""
        if not (stored := self.folder / wheel.name).exists():
            wheel.rename(stored)
        return stored

    def _unpack_own(self, venv: Venv, wheel: Archive) -> bool:
        """Unpack the wheel under test, linking the binaries that are already unpacked."""
        if not self.unpacked:
            return self._uv.unpack(venv.python, [wheel.path])
        if wheel.path not in self._hollow_wheels:
            folder = Path(mkdtemp(dir=self.folder))
            self._hollow_wheels[wheel.path] = hollow_copy(wheel, self.unpacked, folder)
        hollow = self._hollow_wheels[wheel.path]
        return self._uv.unpack(venv.python, [hollow.path]) and hollow.fill(venv.site_packages)


@contextmanager
def open_installer(
    folder: Path,
    machine: Machine,
    log: Sink,
    pip_args: Sequence[str] = (),
    pip_cwd: Path | None = None,
    *,
    unpacked: Unpacked | None = None,
    wait_for_removal: bool = False,
) -> Iterator[Installer]:
    """Yield an installer that owns `folder`, and empty that folder before and after."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    discard(folder.iterdir(), folder)
    installer = Installer(folder, machine, log, pip_args, pip_cwd or Path.cwd(), unpacked)
    try:
        yield installer
    finally:
        kept = installer.kept and installer.kept.folder
        doomed = [path for path in folder.iterdir() if path != kept] if kept else [folder]
        discard(doomed, folder, wait=wait_for_removal)
