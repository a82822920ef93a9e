"""`tfci diff`: what users gain and lose between two wheels, from their surfaces alone."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from packaging.version import Version

from tfci.findings import Finding
from tfci.wheels import rules
from tfci.wheels.binaries.binary import dotted
from tfci.wheels.checks.causes import first_few, grouped
from tfci.wheels.checks.includes import is_public, report_includes
from tfci.wheels.checks.metadata import parse_name
from tfci.wheels.platforms import Platform, platforms_of
from tfci.wheels.surface import Surface

LISTS = (
    "modules",
    "c_symbols",
    "headers",
    "entry_points",
    "requirements",
    "libraries",
    "search_paths",
)
_FUNCTIONS_SHOWN = 50
_KNOWN_BY_SUBJECT = {
    rule.id
    for rule in (
        rules.BINARY_MISSING_LIBRARY,
        rules.BINARY_EXTERNAL_LIBRARY,
        rules.BINARY_SEARCH_PATH,
    )
}
# The parts of a build machine's path that differ from one build to the next.
_VARYING = re.compile(r"^((?:/private)?/(?:tmp|var/folders))/.*|[^/]*\d[^/]*")


class Change(NamedTuple):
    added: list[str]
    removed: list[str]


@dataclass(frozen=True)
class Difference:
    changes: dict[str, Change]
    """One for each of LISTS."""
    findings: list[Finding]


class Floor(NamedTuple):
    system: str
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.system} {dotted(self.version)}"


def compare(old: Surface, new: Surface) -> Difference:
    """Compare two wheels for the same platform. This reads no file."""
    changes = {name: _change(getattr(old, name), getattr(new, name)) for name in LISTS}
    is_patch = _is_patch(*(Version(parse_name(wheel.file).version) for wheel in (old, new)))
    findings = [
        *_check_modules(changes["modules"].removed, is_patch),
        *(_check_floors(old, new) if is_patch else ()),
        *_check_functions(changes["c_symbols"].removed, new),
        *_check_includes(old, new),
        *_new_findings(old, new),
    ]
    return Difference(changes, findings)


def share_a_platform(old_file: str, new_file: str) -> bool:
    """Tell whether one machine could install both, leaving versions aside."""
    old, new = (
        {(p.system, processor) for p in _platforms(file) for processor in p.architectures}
        for file in (old_file, new_file)
    )
    return bool(old & new) or not (old and new)


def floors(wheel: Surface) -> dict[str, Floor]:
    """Find the oldest glibc or macOS on which the wheel installs, for each processor."""
    found = (
        (
            processor,
            Floor("glibc", p.glibc) if p.glibc else Floor("macOS", p.oldest_macos(processor)),
        )
        for p in _platforms(wheel.file)
        for processor in p.architectures
        if p.glibc or p.macos
    )
    return dict(sorted(found, reverse=True))


def _platforms(file: str) -> list[Platform]:
    return platforms_of(parse_name(file).tags)


def _change(old: Collection[str], new: Collection[str]) -> Change:
    return Change(sorted(set(new) - set(old)), sorted(set(old) - set(new)))


def _is_patch(old: Version, new: Version) -> bool:
    """Tell whether `new` must be a drop-in replacement. A dev or rc build promises nothing."""
    same_series = (old.epoch, old.major, old.minor) == (new.epoch, new.major, new.minor)
    return same_series and new >= old and not old.is_prerelease


def _by_outermost(modules: Collection[str]) -> dict[str, list[str]]:
    """Group modules under the outermost package that is itself among them."""
    among = set(modules)

    def top(module: str) -> str:
        while (package := module.rpartition(".")[0]) in among:
            module = package
        return module

    return grouped((top(module), module) for module in modules)


def _check_modules(removed: list[str], is_patch: bool) -> Iterator[Finding]:
    rule = rules.DIFF_PATCH_MODULE if is_patch else rules.DIFF_MODULE
    for module, (_, *inside) in _by_outermost(removed).items():
        parts = Counter(name.removeprefix(f"{module}.").partition(".")[0] for name in inside)
        largest = first_few([part for part, _ in parts.most_common()])
        reason = f"is gone, with its submodules {largest}" if inside else "is gone"
        yield rule.broken(module, reason)


def _check_floors(old: Surface, new: Surface) -> Iterator[Finding]:
    before = floors(old)
    for processor, floor in floors(new).items():
        if floor.version > before.get(processor, floor).version:
            yield rules.DIFF_FLOOR.broken(processor, f"needs {floor}, up from {before[processor]}")


def _check_functions(removed: list[str], new: Surface) -> Iterator[Finding]:
    """Make one finding for each prefix, such as `TF_*`, which is usually one API."""
    lost = set(removed).intersection(new.unexported_functions)
    by_prefix = grouped((re.sub(r"(?<=[^_]_).+", "*", name), name) for name in lost)
    for prefix, names in by_prefix.items():
        listed = first_few(names, _FUNCTIONS_SHOWN)
        reason = f"headers still declare {len(names):,} that no library exports now: {listed}"
        yield rules.DIFF_FUNCTION.broken(prefix, reason)


def _check_includes(old: Surface, new: Surface) -> Iterator[Finding]:
    """Report an include that was not missing before, or that breaks a header that was sound."""
    was_sound = set(old.headers).difference(*old.missing_includes.values())
    broken = (
        (include, header)
        for include, headers in new.missing_includes.items()
        for header in headers
        if header in was_sound or (include not in old.missing_includes and is_public(header))
    )
    return report_includes(rules.DIFF_INCLUDE, broken)


def _new_findings(old: Surface, new: Surface) -> Iterator[Finding]:
    known = {_cause(*finding) for finding in old.findings}
    before, after = (Counter(rule_id for rule_id, *_ in side.findings) for side in (old, new))
    for rule_id, subject, reason in new.findings:
        # A member that is only renamed is not a new fault, but one more such member is.
        is_one_more = after[rule_id] > before[rule_id] and rule_id not in _KNOWN_BY_SUBJECT
        is_new = _cause(rule_id, subject, reason) not in known or (
            is_one_more and [rule_id, subject, reason] not in old.findings
        )
        if rule_id in rules.RULES and is_new:
            finding = rules.RULES[rule_id].broken(subject, f"{reason} (new since {old.file})")
            yield replace(finding, severity="error")


def _cause(rule_id: str, subject: str, reason: str) -> tuple[str, str]:
    """Reduce a finding to what stays the same in every release that has the same fault."""
    if rule_id == rules.BINARY_SEARCH_PATH.id:
        return rule_id, _VARYING.sub(r"\1", subject)
    if rule_id in _KNOWN_BY_SUBJECT:
        return rule_id, subject
    return rule_id, reason if rule_id == rules.METADATA_FIELD.id else ""
