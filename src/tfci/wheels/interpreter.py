"""Finding the Pythons of a machine."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tfci.errors import MachineError
from tfci.machine import Machine
from tfci.python_versions import parse_python

_DESCRIBE_SELF = """
import glob, importlib.util, json, os, sys, sysconfig
def folder(name):
    spec = importlib.util.find_spec(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else ""
bundles = sysconfig.get_config_var("WHEEL_PKG_DIR"), folder("ensurepip") + "/_bundled"
wheels = [w for f in bundles if f for w in sorted(glob.glob(glob.escape(f) + "/pip-*.whl"))[-1:]]
pip = os.path.dirname(folder("pip")) or "".join(wheels[:1])
threads = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
version = "%d.%d.%d" % sys.version_info[:3]
print("python:", json.dumps([sys.executable, version, threads, pip, os.uname()[0], os.uname()[4]]))
"""


@dataclass(frozen=True)
class Python:
    path: str
    version: str
    abi_flag: str
    """`t` for a free-threaded build, and else empty."""
    pip: str
    """The folder or wheel to import pip from: its own, or else ensurepip's. Empty for neither."""
    system: str
    processor: str

    @property
    def series(self) -> str:
        """Its short name, such as 3.12 or 3.13t."""
        return self.version.rpartition(".")[0] + self.abi_flag

    @property
    def markers(self) -> dict[str, str]:
        """The values with which to evaluate a requirement's marker."""
        return {
            "python_version": self.series.removesuffix("t"),
            "python_full_version": self.version,
            "platform_system": self.system,
            "sys_platform": self.system.lower(),
            "platform_machine": self.processor,
        }


def find_python(version: str, machine: Machine) -> Python:
    """Return a working Python of this version; `3.13t` is the free-threaded one."""
    if python := next(pythons_among([version], machine), None):
        return python
    _, series, flag = parse_python(version)
    command = f"python{series}{flag}"
    if machine.is_host:
        raise MachineError(
            f"This machine has no working Python {version}.",
            f"Install it so that `{command}` runs, or list the env of a Python that you have.",
        )
    raise MachineError(
        f"The container has no working Python {version}.",
        f"Set TFCI_DOCKER_IMAGE to an image in which `{command}` runs, or list another Python env.",
    )


def pythons_among(versions: Iterable[str], machine: Machine) -> Iterator[Python]:
    """Yield a working Python for each of these versions that the machine has, in order."""
    for version in versions:
        _, series, flag = wanted = parse_python(version)
        elsewhere = _host_pythons(series) if machine.is_host else []
        for command in (f"python{series}{flag}", *elsewhere, f"python{version}", "python3"):
            python = _describe(command, machine)  # type: ignore[arg-type]  # hashed by identity
            if python and wanted.includes(python.version, python.abi_flag):
                yield python
                break


@cache
def _describe(command: str, machine: Machine) -> Python | None:
    """Run the command, as a pyenv shim is on PATH even when it can start nothing."""
    output = machine.run([command, "-I", "-c", _DESCRIBE_SELF]).output
    answer = re.search(r"^python: (.*)$", output, re.MULTILINE)
    return Python(*json.loads(answer[1])) if answer else None


def _host_pythons(series: str) -> list[str]:
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    installed = sorted(pyenv.glob(f"versions/{series}[.t-]*/bin/python3"), reverse=True)
    return [sys.executable, *map(str, installed)]
