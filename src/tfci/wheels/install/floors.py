"""Finding the dependencies whose declared lower bound is too low.

First pip finds the lowest versions that install together, and then the wheel is tested with them.
Both steps try all the dependencies at once, and halve the group only when that fails.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tfci.findings import Finding
from tfci.wheels import rules

Pins = frozenset[tuple[str, str]]
"""Dependencies' names, each with a version."""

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


def _mentions(text: str, project: str) -> bool:
    return bool(re.search(rf"\b{project.replace('-', '[-_.]')}\b", text, re.IGNORECASE))


def low_floors(
    versions: Mapping[str, list[str]],
    installs: Callable[[Pins], bool],
    problem_with: Callable[[Pins], str],
) -> Iterator[Finding]:
    """Report each dependency with whose lowest installable version the wheel has a problem.

    `versions` holds each dependency's allowed versions, lowest first.
    """
    installs, problem_with = cache(installs), cache(problem_with)
    lowest = _lowest_installable(versions, installs)
    working = _most_that_pass(lowest, lambda pins: installs(pins) and not problem_with(pins))
    # Retry each rejected pin with the working ones: it may have failed only because another
    # dependency was still at its newest version.
    retries = {pin: working | {pin} for pin in sorted(lowest - working)}
    problems = {pin: problem_with(pins) for pin, pins in retries.items() if installs(pins)}
    # A pin can fail by forcing an old version of another dependency. If two pins give the same
    # error, blame the one that the error names.
    explained = {problem for (name, _), problem in problems.items() if _mentions(problem, name)}
    for (name, version), problem in problems.items():
        if problem and (problem not in explained or _mentions(problem, name)):
            yield rules.DEPENDENCY_FLOOR.broken(name, f"{version} is allowed, and {problem}")


def _lowest_installable(
    versions: Mapping[str, list[str]], installs: Callable[[Pins], bool]
) -> Pins:
    wanted = frozenset((name, allowed[0]) for name, allowed in versions.items())
    lowest = _most_that_pass(wanted, installs)
    for name, _ in sorted(wanted - lowest):
        # Another package or a constraint has a higher floor. That is the lowest that users get.
        choices = [lowest | {(name, version)} for version in versions[name]]
        at = 0 if installs(choices[0]) else bisect_left(choices, True, 1, key=installs)
        lowest = choices[at] if at < len(choices) else lowest
    return lowest


def _most_that_pass(pins: Pins, passes: Callable[[Pins], bool], kept: Pins = frozenset()) -> Pins:
    """Add to `kept` as many of the pins as pass together with it."""
    if not pins or passes(kept | pins):
        return kept | pins
    if len(pins) == 1:
        return kept
    half = frozenset(sorted(pins)[: len(pins) // 2])
    return _most_that_pass(pins - half, passes, _most_that_pass(half, passes, kept))
