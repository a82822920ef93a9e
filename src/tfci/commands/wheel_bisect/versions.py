"""Choosing the versions to search, and the order in which to try them."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from itertools import groupby

from packaging.version import InvalidVersion, Version

from tfci.errors import UsageError


def versions_between(published: Sequence[Version], good: str, bad: str) -> list[Version]:
    """Return the versions from `good` to `bad`, both included. Each may be a version or a date."""
    first, last = _find(good, published, is_good=True), _find(bad, published, is_good=False)
    if first >= last:
        raise UsageError(
            f"The good version, {first}, is not older than the bad one, {last}.",
            "Check that they are not swapped. To find a fix, make the script fail where it works.",
        )
    return [version for version in published if first <= version <= last]


def _find(text: str, published: Sequence[Version], *, is_good: bool) -> Version:
    """Find the version that an end names. A date with no nightly widens the range."""
    with suppress(InvalidVersion, ValueError):
        return published[published.index(Version(text))]
    span = f"The versions run from {published[0]} to {published[-1]}."
    try:
        day = date.fromisoformat(text)
    except ValueError:
        cause = f"{text} is neither a published version nor a date such as 2026-03-01."
        raise UsageError(cause, span) from None
    dated = [(when, version) for version in published if (when := _date_of(version))]
    if not dated:
        raise UsageError(f"No version has a date in it, so {text} names none.", span)
    if not is_good:
        return min((pair for pair in dated if pair[0] >= day), default=max(dated))[1]
    if day < min(dated)[0]:
        raise UsageError(f"No version is as old as {text}.", span)
    return max(pair for pair in dated if pair[0] <= day)[1]


def _date_of(version: Version) -> date | None:
    with suppress(ValueError):
        found = re.search(r"(?<!\d)20\d{6}", str(version))
        return date.fromisoformat(found[0]) if found else None
    return None


def next_to_try(good: int, bad: int, skipped: Collection[int]) -> int | None:
    """Return the position to try between two others, or None if all between are skipped.

    Broken nightlies come in runs, so this takes the middle of the longest stretch with no skip.
    """
    stretches = groupby(range(good + 1, bad), key=skipped.__contains__)
    longest = max((list(run) for skip, run in stretches if not skip), key=len, default=None)
    return longest[len(longest) // 2] if longest else None
