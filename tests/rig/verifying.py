"""Small wheels that install and import, and running `tfci verify` on them."""

import sys
from random import Random

from rig import elf
from rig.command import run_tfci
from rig.wheels import make_wheel
from tfci.wheels.unpacked import LARGE

PYTHON = "{}.{}".format(*sys.version_info)
PURE, NATIVE = "py3-none-any", f"py3-none-linux_{elf.MACHINE}"
PLAT = f"manylinux_2_28_{elf.MACHINE}"
REPAIR = {"TFCI_WHL_AUDIT_ENABLE": "1", "TFCI_WHL_AUDIT_PLAT": PLAT}
LOADS_LIBRARY = "import ctypes; print('answer', ctypes.CDLL(__path__[0] + '/libpkg.so').answer())"
SMALL_TENSORFLOW = """
import types
class Tensor(list):
    shape = (4,)
    numpy = tolist = lambda self: self
constant = Tensor
add = lambda a, b: Tensor(map(sum, zip(a, b)))
keras = types.ModuleType("keras")
config = types.SimpleNamespace(list_physical_devices=lambda kind: [])
"""


def package(folder, code="", files=None, name="pkg", tag=PURE, requires=(), metadata="", **about):
    files = {f"{name}/__init__.py": code, **(files or {})}
    metadata += "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    return make_wheel(folder, files, name=name, tag=tag, metadata=metadata, **about)


def native(folder, links=(), **about):
    files = {"pkg/libpkg.so": elf.library("libpkg.so", links=links)}
    return package(folder, LOADS_LIBRARY, files, tag=NATIVE, **about)


def large_library(soname, **options):
    """A library that is large enough for the scan to keep it on disk."""
    return elf.library(soname, **options) + Random(soname).randbytes(LARGE)


def tensorflow(folder, code=SMALL_TENSORFLOW, api="math", name="tensorflow", files=None, **about):
    listing = f"tensorflow._api.v2.{api}\ntensorflow._api.v2.summary.experimental\n"
    own = {"tensorflow/_api/v2/api_packages.txt": listing, "tensorflow/math.py": ""}
    files = {**own, **(files or {}), "tensorflow/__init__.py": code}
    return package(folder, files=files, name=name, **about)


def run_verify(folder, *arguments, code=0, pip_args="", **variables):
    """Verify with no checkout and no envs. Dependencies come from the folder's `links`."""
    settings = {
        "TFCI_OUTPUT_DIR": folder / "out",
        "TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS": pip_args,
        "PIP_FIND_LINKS": folder / "links",
    }
    return run_tfci("verify", "--json", *arguments, cwd=folder, env=settings | variables, code=code)


def findings_of(result):
    """Map each finding's subject to its severity, id and reason."""
    found = result.json["findings"]
    return {f["subject"]: f"{f['severity']} {f['id']}: {f['reason']}" for f in found}


def checks_of(result):
    """Name the checks that each output has passed."""
    return [set(output["evidence"]["checks"]) - {"verify"} for output in result.json["outputs"]]
