"""Finding the dependencies whose declared lower bound is too low.

All go to their lowest versions at once. If the wheel then fails, they go down half at a time, and
those that work stay down, until each one that does not stands alone.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tfci.findings import Finding
from tfci.wheels import rules

_LOWER_BOUND = re.compile(r">|~=|==.*\*")


def lower_bounded(requirements: Iterable[Requirement]) -> dict[str, SpecifierSet]:
    allowed: dict[str, SpecifierSet] = {}
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        allowed[name] = allowed.get(name, SpecifierSet()) & requirement.specifier
    return {
        name: specifiers
        for name, specifiers in allowed.items()
        if any(_LOWER_BOUND.match(str(specifier)) for specifier in specifiers)
    }


@dataclass
class FloorSearch:
    versions: dict[str, list[str]]
    """Each dependency's allowed versions, lowest first."""
    problem_with: Callable[[dict[str, str]], str | None]
    """Tests the wheel with these versions. It returns what broke, or None if they conflict."""
    _working: dict[str, str] = field(default_factory=dict)
    _problems: dict[frozenset[tuple[str, str]], str | None] = field(default_factory=dict)

    def findings(self) -> Iterator[Finding]:
        suspects = [name for name, _, _ in self._lower(list(self.versions))]
        # An old dependency may have failed only beside a new one that has gone down since.
        for name in suspects:
            for _, version, problem in self._lower([name]):
                yield rules.DEPENDENCY_FLOOR.broken(name, f"{version} is allowed, and {problem}")

    def _lower(self, names: list[str]) -> Iterator[tuple[str, str, str]]:
        """Keep low the dependencies that work so. Yield each other's name, version and problem."""
        pins = {name: self.versions[name][0] for name in names}
        if len(names) == 1 and self._try(pins) is None:
            # Another package or a constraint has a higher floor. That is the lowest that users get.
            name, versions = names[0], self.versions[names[0]]
            at = bisect_left(versions, True, 1, key=lambda v: self._try({name: v}) is not None)
            pins = {name: versions[at]} if at < len(versions) else {}
        if not pins or (problem := self._try(pins)) == "":
            self._working |= pins
        elif len(names) > 1:
            yield from self._lower(names[: len(names) // 2])
            yield from self._lower(names[len(names) // 2 :])
        elif problem:
            yield names[0], pins[names[0]], problem

    def _try(self, pins: dict[str, str]) -> str | None:
        pins = self._working | pins
        if (key := frozenset(pins.items())) not in self._problems:
            self._problems[key] = self.problem_with(pins)
        return self._problems[key]
