"""Checks that extensions keep to the stable ABI, and use it only where Python has one."""

import re
from collections.abc import Collection, Iterator

from packaging.tags import Tag

from tfci.findings import Finding
from tfci.wheels import rules
from tfci.wheels.binaries.binary import Binary, Version, dotted
from tfci.wheels.checks.causes import first_few
from tfci.wheels.checks.metadata import oldest_python
from tfci.wheels.layout import ABI_SUFFIX
from tfci.wheels.loader import Loader
from tfci.wheels.platforms import is_system_library

_FREE_THREADED = re.compile(r"cp\d+td?|abi3t")


def check_abi3(tags: Collection[Tag], requires_python: str, loader: Loader) -> Iterator[Finding]:
    # An extension that is named for one Python may use all of that Python's API.
    extensions = {
        name: binary
        for name, binary in loader.binaries.items()
        if binary.defines_module and not ABI_SUFFIX.search(name)
    }
    for tag in sorted(tags, key=str):
        if _FREE_THREADED.fullmatch(tag.abi) or _FREE_THREADED.fullmatch(tag.interpreter):
            yield from _check_free_threaded(tag, extensions, loader.binaries)
            break
    stable_tags = [tag for tag in tags if tag.abi.startswith("abi3")]
    if extensions and (oldest := oldest_python(stable_tags, requires_python)):
        yield from _check_symbols(oldest, extensions, loader)


def _check_free_threaded(
    tag: Tag, extensions: dict[str, Binary], binaries: Collection[str]
) -> Iterator[Finding]:
    with_own_build = {
        _module(name) for name in binaries if ABI_SUFFIX.search(name) or name.endswith(".abi3t.so")
    }
    for name, binary in extensions.items():
        is_abi3 = name.endswith(".abi3.so") or "python3.dll" in map(str.lower, binary.needed)
        if is_abi3 and _module(name) not in with_own_build:
            reason = f"is built for abi3, and {tag.interpreter}-{tag.abi} is free-threaded"
            yield rules.BINARY_PYTHON_ABI.broken(name, reason)


def _module(member: str) -> str:
    return re.sub(r"\.[^/]*$", "", member)


def _check_symbols(
    oldest: Version, extensions: Collection[str], loader: Loader
) -> Iterator[Finding]:
    import abi3info  # Slow to import, and few wheels need it.

    stable = [*abi3info.FUNCTIONS.values(), *abi3info.DATAS.values()]
    added = {item.symbol.name: (item.added.major, item.added.minor) for item in stable}
    binaries = loader.binaries
    in_wheel = {name for binary in binaries.values() for name in binary.symbols.c_exports}
    for name in sorted(loader.closure(extensions, by_name=True)):
        binary = binaries[name]
        imports = sorted(binary.symbols.python_imports - in_wheel)
        # An outside library, such as PySide's shiboken, may define names that look like Python's.
        outside = (need for need in loader.unfound(name) if not loader.namesakes(need))
        is_only_python = binary.format == "PE" or all(map(is_system_library, outside))
        if is_only_python and (unstable := [symbol for symbol in imports if symbol not in added]):
            reason = f"uses {first_few(unstable)}, outside the stable ABI"
            yield rules.BINARY_ABI3.broken(name, reason)
        if newer := [symbol for symbol in imports if added.get(symbol, ()) > oldest]:
            needed = dotted(max(map(added.__getitem__, newer)))
            reason = (
                f"needs Python {needed} for {first_few(newer)}, and installs in {dotted(oldest)}"
            )
            yield rules.BINARY_ABI3.broken(name, reason)
