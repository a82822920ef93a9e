"""What there is to import in a wheel."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

from packaging.utils import canonicalize_name

from tfci.wheels import limits
from tfci.wheels.binaries.binary import Binary
from tfci.wheels.checks.metadata import parse_name
from tfci.wheels.entry_points import read_entry_points
from tfci.wheels.interpreter import Python
from tfci.wheels.layout import ABI_SUFFIX, has_extension_suffix, site_path
from tfci.wheels.module_names import is_library_code, is_public_module
from tfci.wheels.python_code import PythonCode
from tfci.wheels.record import find_dist_info
from tfci.wheels.zip.archive import Archive

_API_PACKAGES = "tensorflow/_api/v2/api_packages.txt"
# TensorFlow lists these, but they are reached as attributes and cannot be imported by name.
_NOT_IMPORTABLE = {
    "tensorflow.compat.v2.summary.experimental",
    "tensorflow.distribute.cluster_resolver",
    "tensorflow.distribute.coordinator",
    "tensorflow.distribute.experimental.coordinator",
    "tensorflow.distribute.experimental.partitioners",
    "tensorflow.lite.experimental.authoring",
    "tensorflow.summary.experimental",
}
_MODULE_FILE = re.compile(r"(\w+)(\.pyc?|(\.[\w-]+)?\.so)")


@dataclass(frozen=True)
class Modules:
    required: list[str]
    """Those whose failure ends the test: the top-level ones, and TensorFlow's API packages."""
    companions: list[str]
    """The top-level modules beside one that has the project's name. They are among `others`."""
    others: list[str]
    """The other public modules, the extensions and the commands' modules, after their packages."""
    extensions: set[str]
    leaves: set[str]
    """Those of `required` and `others` that have a file, unlike a namespace package."""
    sources: list[str]
    """The Python files that importing is likely to read, largest first."""

    @property
    def is_tensorflow(self) -> bool:
        return "tensorflow" in self.required


def find_modules(archive: Archive, binaries: Mapping[str, Binary], python: Python) -> Modules:
    packages, extensions, sources = set[str](), set[str](), dict[str, str]()
    code = PythonCode(archive)
    for member in sorted(archive.files.values(), key=lambda member: -member.size):
        *folders, filename = (path := site_path(member.name)).split("/")
        if not (found := _MODULE_FILE.fullmatch(filename)):
            continue
        parts = folders if found[1] == "__init__" else [*folders, found[1]]
        if not (parts and all(map(str.isidentifier, parts))):
            continue
        name = ".".join(parts)
        if found[2].endswith(".so"):
            if not _is_extension_for(python, path, binaries.get(member.name), parts[-1], code):
                continue
            extensions.add(name)
        elif not is_library_code(name.partition(".")[2]):
            continue
        else:
            sources[name] = path
        if found[1] == "__init__" or not folders:
            packages.add(name)

    outermost = {name for name in packages if not packages.intersection(_with_parents([name])[:-1])}
    libraries = set(filter(is_library_code, outermost))
    public = {name for name in sources if is_public_module(name, archive.path.name)}
    required = sorted(libraries or (set() if public else outermost - {"__main__"}))
    commands, companions = _modules_of_commands(archive), []
    project = parse_name(archive.path.name).project
    if "tensorflow" in required:
        required, public, commands = ["tensorflow", *_api_packages(archive)], set(), []
    elif namesakes := [name for name in required if canonicalize_name(name) == project]:
        required, companions = namesakes, [name for name in required if name not in namesakes]
    elif not (required or public or extensions):
        public = set(sources)  # A namespace package may have only private modules.
    others = _with_parents([*companions, *sorted(public), *sorted(extensions), *commands])
    return Modules(
        required=required,
        companions=companions,
        others=[name for name in others if name not in required],
        extensions=extensions,
        leaves={*required, *companions, *public, *extensions},
        sources=list(sources.values()),
    )


def _is_extension_for(
    python: Python, path: str, binary: Binary | None, name: str, code: PythonCode
) -> bool:
    """Tell an extension that this Python would load from a plain library, whatever its suffix."""
    built_for = ABI_SUFFIX.search(path)
    if not binary or (built_for and built_for[1] != python.series.replace(".", "")):
        return False
    inits = {symbol for symbol in binary.symbols.c_exports if symbol.startswith("PyInit_")}
    if binary.defines_module or f"PyInit_{name}" in inits:
        return True
    # A misnamed or hidden init function is a fault that the import will show. But libraries for
    # ctypes have such a suffix too, and no init function.
    return has_extension_suffix(path) and (
        len(inits) == 1 or (name.lower() in code.imported_names and not code.loads_libraries)
    )


def _modules_of_commands(archive: Archive) -> list[str]:
    entry_points = read_entry_points(archive, f"{find_dist_info(archive)}/entry_points.txt")
    commands = (point for point in entry_points if point.group == "console_scripts")
    return [command.target.partition(":")[0].strip() for command in commands]


def _with_parents(modules: Iterable[str]) -> list[str]:
    names = (accumulate(module.split("."), "{}.{}".format) for module in modules)
    return list(dict.fromkeys(name for lineage in names for name in lineage))


def _api_packages(archive: Archive) -> list[str]:
    if _API_PACKAGES not in archive.files:
        return []
    listing = archive.read(_API_PACKAGES, limits.METADATA_BYTES).decode(errors="replace")
    return sorted(set(listing.replace("._api.v2", "").split()) - _NOT_IMPORTABLE - {"tensorflow"})
