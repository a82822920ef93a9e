"""Making throw-away venvs that hold what `pip install` would put there.

    with open_installer(folder, machine, log) as installer:
        venv = installer.install(find_python("3.12", machine), ["tensorflow==2.19.0"])
        finished = venv.run([venv.python, script], log)

pip chooses and downloads the wheels, so its configuration holds and its verdict is the one that
users get. uv only unpacks them, and only where it leaves the same files as pip.
"""

import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from tfci.errors import InstallError
from tfci.machine import Argv, Finished, Machine, Sink
from tfci.wheels.install.failures import last_lines
from tfci.wheels.install.pip import Pip
from tfci.wheels.install.removal import discard
from tfci.wheels.install.slim import HollowWheel, hollow_copy, metadata_copy
from tfci.wheels.install.uv import Uv
from tfci.wheels.install.uv_limits import reasons_for_pip, separate_libraries
from tfci.wheels.install.venv import Venv
from tfci.wheels.interpreter import Python
from tfci.wheels.threads import thread_pool
from tfci.wheels.unpacked import Unpacked
from tfci.wheels.zip.archive import Archive


@dataclass(frozen=True)
class Fetched:
    pip_result: Finished | None
    """None if the user gave an option that only `pip install` takes, so nothing was fetched."""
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
    """The large binaries that need not be inflated again."""
    failed_venv: Venv | None = None
    """A venv to leave in place, until the folder is next used."""

    def __post_init__(self) -> None:
        self._uv = Uv(self.folder, self.machine)
        self._pips: dict[Python, Pip] = {}
        self._hollow_wheels: dict[Path, HollowWheel] = {}
        self._last_install_ns = 0
        self._has_removed_a_venv = False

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

        `wheel` is the open archive of `requirements[0]`. It is unpacked while pip fetches the
        rest, unless `prefetched` gives that. With `is_probe`, pip gives up once it starts a long
        search for versions.
        Raise InstallError if pip cannot install them.
        """
        log, what = None if quiet else self.log, Path(requirements[0]).name
        pip = self.pip(python)
        venv = Venv(Path(mkdtemp(prefix="venv-", dir=self.folder)), self.machine)
        self._create(venv, python)
        with self._unedited_caches(), thread_pool(1) as pool:
            unpacking = pool.submit(lambda: self._unpack_own(venv, wheel) if wheel else True)
            fetched = prefetched() or self.fetch(
                python, requirements, wheel, log, is_probe=is_probe
            )
            if not fetched.pip_result:
                why_pip = "An argument or setting of pip's works only with `pip install`"
            elif fetched.pip_result.code:
                raise pip.failure(what, fetched.pip_result)
            else:
                why_pip = "uv failed"
                if unpacking.result() and self._uv.unpack(venv.python, fetched.wheels):
                    own = wheel.files.values() if wheel else ()
                    why_pip = next(reasons_for_pip(own, venv.site_packages), "")
        if not why_pip:
            return venv
        self.log(f"{why_pip}, so pip installs, which is slower\n".encode())
        self._create(venv, python)
        if (finished := pip.install(requirements, venv.python, log, is_probe=is_probe)).code:
            raise pip.failure(what, finished)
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
                (folder := Path(scratch, "metadata-only")).mkdir()
                first = first.replace(str(wheel.path), str(metadata_copy(wheel, folder)))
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
        self._has_removed_a_venv = True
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

    @contextmanager
    def _unedited_caches(self) -> Iterator[None]:
        """Empty the caches first, if a test has changed a file through a link in its venv."""
        caches = [self._uv.cache, *([self.unpacked.folder] if self.unpacked else [])]
        files = (Path(at, name) for c in caches for at, _, names in os.walk(c) for name in names)
        # ctime also shows a chmod, but deleting a venv's links changes it too.
        changed_at = attrgetter("st_mtime_ns" if self._has_removed_a_venv else "st_ctime_ns")
        since = self._last_install_ns
        if since and any(changed_at(file.lstat()) > since for file in files):
            for cache in filter(Path.exists, caches):
                shutil.rmtree(cache)
            self._hollow_wheels.clear()
        try:
            yield
        finally:
            self._last_install_ns = time.time_ns()

    def _hollow_copy(self, wheel: Archive) -> HollowWheel:
        if not self.unpacked:
            return HollowWheel(wheel.path, {})
        if wheel.path not in self._hollow_wheels:
            folder = Path(mkdtemp(dir=self.folder))
            self._hollow_wheels[wheel.path] = hollow_copy(wheel, self.unpacked, folder)
        return self._hollow_wheels[wheel.path]

    def _unpack_own(self, venv: Venv, wheel: Archive) -> bool:
        """Unpack the wheel under test, and return whether that worked."""
        hollow = self._hollow_copy(wheel)
        if not (self._uv.unpack(venv.python, [hollow.path]) and hollow.fill(venv.site_packages)):
            return False
        separate_libraries(wheel.files.values(), venv.site_packages)
        return True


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
    """Yield an installer that owns `folder`, which it empties first.

    Afterwards the folder is deleted, except for a failed venv.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    discard(folder.iterdir(), folder)
    installer = Installer(folder, machine, log, pip_args, pip_cwd or Path.cwd(), unpacked)
    try:
        yield installer
    finally:
        kept = installer.failed_venv and installer.failed_venv.folder
        doomed = [path for path in folder.iterdir() if path != kept] if kept else [folder]
        discard(doomed, folder, wait=wait_for_removal)
