"""Resolving the libraries that a wheel's binaries need, as each system's dynamic loader would."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from posixpath import basename, dirname, join, normpath

from tfci.wheels.binaries.binary import Binary
from tfci.wheels.layout import installed_path

_ORIGIN = re.compile(r"^(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")
_VERSIONED_PYTHON = re.compile(r"^/lib/python3\.\d+t?/")


class Loader:
    """Follows RPATH and RUNPATH, `@rpath` and `@loader_path`, and Windows' search of a folder."""

    def __init__(self, binaries: Mapping[str, Binary], files: Collection[str]) -> None:
        self.binaries = binaries
        self._ignores_case = any(binary.format == "PE" for binary in binaries.values())
        wanted = {self._key(need) for binary in binaries.values() for need in binary.needed}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for member in files:
            soname = binaries[member].soname if member in binaries else ""
            for key in wanted & {self._key(member), self._key(soname or member)}:
                self._by_name[key].append(member)
        self._by_path = {
            self._fold(installed_path(member)): member
            for members in self._by_name.values()
            for member in members
        }
        self.found: dict[str, dict[str, str]] = {member: {} for member in binaries}
        """For each binary, the member that the loader finds for each needed library."""
        self._searched = {member: self._own_folders(member) for member in binaries}
        """For each binary, the installed folders in which the loader looks."""
        self._resolve_all()

    def namesakes(self, library: str) -> list[str]:
        """List the members with this library's name, whether or not the loader would find them."""
        return self._by_name.get(self._key(library), [])

    def closure(self, roots: Iterable[str], *, by_name: bool = False) -> set[str]:
        """Collect the binaries that loading `roots` brings in, or with `by_name` would need."""
        reached, pending = set(), list(roots)
        while pending:
            if (member := pending.pop()) in self.binaries and member not in reached:
                reached.add(member)
                pending += self.found[member].values()
                if by_name:
                    pending += (m for need in self.unfound(member) for m in self.namesakes(need))
        return reached

    def unfound(self, member: str) -> list[str]:
        return [need for need in self.binaries[member].needed if need not in self.found[member]]

    def places_searched(self, member: str, library: str) -> set[str]:
        """Name the installed folders in which the loader looks for one library."""
        path = self._expand(member, library)
        return {dirname(path)} if path else self._searched[member]

    def is_among(self, library: str, loaded: Collection[str]) -> bool:
        """Tell whether the loader would reuse one of the `loaded` members for this library."""
        return any(
            member in loaded and (self._ignores_case or self.binaries[member].soname == library)
            for member in self.namesakes(library)
        )

    def _fold(self, name: str) -> str:
        return name.lower() if self._ignores_case else name

    def _key(self, library: str) -> str:
        return self._fold(basename(library))

    def _expand(self, member: str, path: str) -> str | None:
        """Turn a path that starts from the binary into an installed one. Others lead outside."""
        if not (origin := _ORIGIN.match(path)):
            return None
        expanded = normpath(f"{dirname(installed_path(member))}/{path[origin.end() :]}")
        return _VERSIONED_PYTHON.sub("/lib/python3/", expanded)

    def _own_folders(self, member: str) -> set[str]:
        binary = self.binaries[member]
        paths = ("$ORIGIN",) if binary.format == "PE" else binary.search_paths
        return {self._fold(folder) for path in paths if (folder := self._expand(member, path))}

    def _resolve_all(self) -> None:
        """Pass each binary's folders on to the libraries that it loads, until nothing changes."""
        passed_on = {
            member: set() if binary.has_runpath else self._searched[member]
            for member, binary in self.binaries.items()
        }
        pending = list(self.binaries)
        while pending:
            member = pending.pop()
            for need in self.unfound(member):
                if library := self._find(member, need):
                    self.found[member][need] = library
            for library in self.found[member].values():
                if library in passed_on and not passed_on[member] <= passed_on[library]:
                    # For a library with no RUNPATH, this is also the set that it searches.
                    passed_on[library] |= passed_on[member]
                    pending.append(library)

    def _find(self, member: str, need: str) -> str | None:
        if path := self._expand(member, need):
            return self._by_path.get(path)
        relative = self._fold(need.removeprefix("@rpath/"))
        if relative.startswith("/") or not self.namesakes(need):
            return None
        paths = (normpath(join(folder, relative)) for folder in sorted(self._searched[member]))
        return next(filter(None, map(self._by_path.get, paths)), None)
