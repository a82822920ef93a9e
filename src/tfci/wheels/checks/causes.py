"""Reporting one finding for each cause, however many members it affects."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from tfci.findings import Finding, Rule


def first_few(names: Collection[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(islice(names, shown)) + more


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, value in sorted(set(pairs)):
        groups.setdefault(key, []).append(value)
    return groups


def by_cause(rule: Rule, pairs: Iterable[tuple[str, str]], reason: str) -> Iterator[Finding]:
    """Turn pairs of a cause and a member into findings. `{}` in `reason` names the members."""
    for cause, members in grouped(pairs).items():
        yield rule.broken(cause, reason.replace("{}", first_few(members), 1))
