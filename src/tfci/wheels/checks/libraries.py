"""Checks that something provides each library that a binary needs."""

import re
from collections.abc import Iterator
from functools import cached_property
from posixpath import basename

from tfci.findings import Finding
from tfci.wheels import rules
from tfci.wheels.checks.causes import first_few, grouped
from tfci.wheels.dependencies import Dependencies
from tfci.wheels.layout import SITE_PACKAGES, installed_path, is_extension
from tfci.wheels.loader import Loader
from tfci.wheels.platforms import Platform, is_provided_by_machine
from tfci.wheels.python_code import PythonCode
from tfci.wheels.zip.archive import Archive


class LibraryCheck:
    def __init__(
        self, archive: Archive, loader: Loader, platform: Platform, dependencies: Dependencies
    ) -> None:
        self._archive, self._loader, self._platform = archive, loader, platform
        self._dependencies, self._code = dependencies, PythonCode(archive)
        self._extensions = {m for m, binary in loader.binaries.items() if is_extension(m, binary)}
        self._imported = loader.closure(self._extensions)
        linked = (library for found in loader.found.values() for library in found.values())
        self._linked = self._imported.union(linked)

    def findings(self) -> Iterator[Finding]:
        unfound = grouped(
            (library, member)
            for member in self._loader.binaries
            for library in self._loader.unfound(member)
            if not is_provided_by_machine(library, self._platform)
            and not self._is_loaded_earlier(library, member)
        )
        left = {
            library: members
            for library, members in unfound.items()
            if not all(self._comes_from_dependency(library, member) for member in members)
            and not (self._loader.namesakes(library) and self._searches_whole_wheel)
        }
        uses_dependency = any(not self._loader.namesakes(lib) for lib in unfound.keys() - left)
        named = set(self._code.mentioned(map(_unversioned, left)))
        for library, members in left.items():
            is_named = _unversioned(library) in named
            if shipped := self._loader.namesakes(library):
                if is_named and self._code.loads_libraries:
                    continue
                reason = f"no search path leads to {shipped[0]}"
                may_be_arranged = self._code.loads_libraries
            else:
                reason = "is not in the wheel"
                # A dependency that provides one library may provide others, under any names.
                may_be_arranged = is_named or (uses_dependency and not library.startswith("/"))
            # A bare `linux` tag promises nothing about the user's machine.
            is_certain = not (may_be_arranged or self._platform.family == "linux")
            is_error = is_certain and self._essential.intersection(members)
            rule = rules.BINARY_MISSING_LIBRARY if is_error else rules.BINARY_EXTERNAL_LIBRARY
            yield rule.broken(library, f"is needed by {first_few(members)}, and {reason}")

    @cached_property
    def _essential(self) -> set[str]:
        """Collect the binaries that commands and required extensions load."""
        optional = self._code.optional_imports
        required = (
            m for m in self._extensions if basename(m).split(".")[0].lower() not in optional
        )
        commands = (m for m in self._loader.binaries if installed_path(m).startswith("/bin/"))
        return self._loader.closure([*required, *commands], by_name=True)

    @cached_property
    def _searches_whole_wheel(self) -> bool:
        """Whether Python code may add the wheel's folders to Windows' DLL search."""
        is_windows = self._platform.system == "windows"
        return is_windows and (self._code.extends_windows_search or self._code.loads_libraries)

    def _is_loaded_earlier(self, library: str, member: str) -> bool:
        """Allow for what an extension brings in, and for a plug-in what any binary does."""
        loaded = self._imported if member in self._imported else self._linked
        return self._loader.is_among(library, loaded)

    def _comes_from_dependency(self, library: str, member: str) -> bool:
        dependencies, name = self._dependencies, basename(library)
        if library.startswith("/") or self._loader.namesakes(library):
            return False
        # A search path may lead into a dependency's package, as `$ORIGIN/../nvidia/cudnn/lib` does.
        packages = {
            folder.removeprefix(f"{SITE_PACKAGES}/").partition("/")[0]
            for folder in self._loader.places_searched(member, library)
        }
        is_searched = any(map(dependencies.may_provide, packages - self._archive.folders))
        return dependencies.may_provide(name) or (is_searched and not dependencies.is_our_own(name))


def _unversioned(library: str) -> str:
    return re.sub(r"(?<=\.so)\..*", "", basename(library).lower())
