"""Checks that the headers in a wheel can find the files that they include."""

import re
from collections.abc import Iterable, Iterator, Mapping

from tfci.findings import Finding, Rule
from tfci.wheels import rules
from tfci.wheels.checks.causes import grouped
from tfci.wheels.dependencies import Dependencies
from tfci.wheels.headers import Headers
from tfci.wheels.layout import site_path

_INCLUDE_FOLDER = re.compile(r"(^|/)(includes?|headers)/", re.IGNORECASE)


def is_public(header: str) -> bool:
    """Tell users' headers from stray sources that the build left in a package."""
    return bool(_INCLUDE_FOLDER.search(header))


def missing_includes(headers: Headers, dependencies: Dependencies) -> dict[str, list[str]]:
    """Map each include that neither the wheel nor a dependency has to the headers that need it."""
    missing = grouped(
        (include, site_path(header))
        for header, includes in headers.unresolved.items()
        for include in includes
    )
    return {
        include: needing
        for include, needing in missing.items()
        if not dependencies.has(include.partition("/")[0])
    }


def check_includes(missing: Mapping[str, list[str]]) -> Iterator[Finding]:
    pairs = ((i, header) for i, headers in missing.items() for header in headers)
    return report_includes(rules.HEADER_INCLUDE, (pair for pair in pairs if is_public(pair[1])))


def report_includes(rule: Rule, pairs: Iterable[tuple[str, str]]) -> Iterator[Finding]:
    """Group pairs of an include and its header by top folder, which is usually one project."""
    missing = grouped(pairs)
    by_folder = grouped(("".join(include.partition("/")[:2]), include) for include in missing)
    for folder, includes in by_folder.items():
        headers = sorted({header for include in includes for header in missing[include]})
        includes.sort(key=lambda include: -len(missing[include]))
        first = missing[includes[0]][0]
        reason = f"{first} cannot find {includes[0]}"
        if len(headers) > 1 or len(includes) > 1:
            reason += f" (headers: {len(headers):,}, missing files: {len(includes):,})"
        yield rule.broken(folder, reason)
