"""Unpacking wheels with uv, which does it several times faster than pip."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from uv import find_uv_bin

from tfci.files import replacing
from tfci.machine import Argv, Machine


@dataclass(frozen=True)
class Uv:
    folder: Path
    """Holds uv's cache. It must share a file system with the venvs, for uv to link files."""
    machine: Machine

    @property
    def cache(self) -> Path:
        return self.folder / "cache"

    def unpack(self, python: str | Path, wheels: Sequence[Path], *options: str) -> bool:
        """Install exactly these wheels for a Python, and return whether that worked."""
        argv: Argv = ["pip", "install", "--offline", "--no-deps", "--python", python, *options]
        return not wheels or self._run([*argv, *wheels])

    def fill_cache(self, python: str, wheels: Sequence[Path]) -> None:
        """Unpack into the cache through a throw-away target, as uv would lock a venv."""
        with TemporaryDirectory(dir=self.folder) as unused:
            self.unpack(python, wheels, f"--target={unused}")

    def forget(self, project: str) -> None:
        """Delete the cached files of one project, which may be gigabytes."""
        self._run(["cache", "clean", project])

    def _run(self, arguments: Argv) -> bool:
        argv: Argv = [self._program, *arguments, "--no-config", f"--cache-dir={self.cache}"]
        without_settings = dict.fromkeys(name for name in os.environ if name.startswith("UV_"))
        return not self.machine.run(argv, cwd=self.folder, env=without_settings).code

    @cached_property
    def _program(self) -> str | Path:
        if self.machine.is_host:
            return find_uv_bin()
        with replacing(copy := self.folder / "uv") as partial:
            shutil.copy(find_uv_bin(), partial)
        return copy
