"""The Bazel that tfci installs for machines that have none, and the PATH that finds it."""

import os
import shlex
import shutil
import sysconfig
import time
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import platformdirs

from tfci.errors import MachineError
from tfci.files import write_atomically

BAZEL_VERSION = "7.7.1"
_YEAR = 365 * 24 * 3600


def cache_folder() -> Path:
    return platformdirs.user_cache_path("tfci")


def tools_folder() -> Path:
    return cache_folder() / f"bazel-{BAZEL_VERSION}" / "commands"


def pinned_version(root: Path) -> str:
    """Return the version that .bazelversion asks for, or "" if there is none."""
    pin = root / ".bazelversion"
    return (pin.read_text("utf-8-sig", "replace").split() or [""])[0] if pin.is_file() else ""


def satisfies(version: str, pinned: str) -> bool:
    """Whether a Bazel is the pinned one. Bazelisk's `7.x` and `7.*` stand for any Bazel 7."""
    return fnmatchcase(version, pinned.replace(".x", ".*"))


def with_own_tools(variables: Mapping[str, str], root: Path) -> dict[str, str]:
    """Let commands that PATH lacks be found among tfci's own, and Bazel only if it is pinned."""
    path = variables.get("PATH", os.defpath)
    spares = {"ruff": Path(sysconfig.get_path("scripts"))}
    # Adding buildifier's folder to PATH also adds tfci's Bazel. So add it only if PATH already
    # has a Bazel, or .bazelversion asks for tfci's version.
    if shutil.which("bazel", path=path) or satisfies(BAZEL_VERSION, pinned_version(root)):
        spares = {"bazel": tools_folder(), "buildifier": tools_folder(), **spares}
    for program, folder in spares.items():
        if not shutil.which(program, path=path) and (folder / program).exists():
            path += f"{os.pathsep}{folder}"
    return {**variables, "PATH": path}


def install_bazel() -> Path:
    """Install Bazel, its JDK and buildifier from conda-forge, once. Return their folder."""
    from filelock import FileLock

    folder = tools_folder()
    prefix = folder.parent
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(prefix.with_name(f"{prefix.name}.lock")):
        if not (folder / "bazel").exists():
            _download(prefix)
            _write_commands(prefix, folder)
        # Bazel calls its installation corrupt unless the files are dated years ahead.
        ahead = time.time() + 10 * _YEAR
        for file in (prefix / "share/bazel/install").rglob("*"):
            if file.is_file() and file.stat().st_mtime < ahead - _YEAR / 2:
                os.utime(file, (ahead, ahead))
    return folder


def _download(prefix: Path) -> None:
    import asyncio

    try:
        import rattler
    except ImportError:
        raise MachineError(
            "This machine has no Bazel, and this tfci cannot install one.",
            "Install Bazelisk as `bazel`, or reinstall tfci with its `demo` extra.",
        ) from None

    async def install() -> None:
        packages = [f"bazel =={BAZEL_VERSION}", "buildifier"]
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=system)
        await rattler.install(records, prefix, show_progress=False)

    try:
        asyncio.run(install())
    except Exception as error:  # rattler's exceptions share no base class.
        raise MachineError(
            f"Installing Bazel from conda-forge failed: {error}",
            "Check the network, or install Bazelisk as `bazel`.",
        ) from None


def _write_commands(prefix: Path, folder: Path) -> None:
    """Write the `bazel` and `buildifier` launchers.

    The package's own launcher splits arguments at spaces, and gives all users one output root.
    """
    (installation,) = (prefix / "share/bazel/install").iterdir()
    real = shlex.quote(str(prefix / "bin/bazel-real"))
    options = shlex.join([f"--install_base={installation}", f"--server_javabase={prefix}/lib/jvm"])
    commands = {
        "buildifier": f'exec {shlex.quote(str(prefix / "bin/buildifier"))} "$@"',
        "bazel": f'[ "$1" = --version ] && exec {real} --version\nexec {real} {options} "$@"',
    }
    for name, body in commands.items():
        write_atomically(folder / name, f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
