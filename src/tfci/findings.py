"""What a check found wrong, and the one place where findings are waived, shown and judged."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from tfci.errors import InspectionError, TfciError

Severity = Literal["error", "warning", "waived"]

_STYLES = {"error": "bold red", "warning": "bold yellow", "waived": "dim"}
_LISTED_PER_RULE = 10


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    subject: str
    """The member, file or setting at fault."""
    reason: str
    fix: str
    waivable: bool = True


@dataclass(frozen=True)
class Rule:
    """A check's stable id and its advice. The tables of rules in docs/ come from these."""

    id: str
    summary: str
    fix: str
    severity: Severity = "error"
    waivable: bool = True

    def broken(self, subject: str, reason: str) -> Finding:
        return Finding(self.id, self.severity, subject, reason, self.fix, self.waivable)


class Waiver(NamedTuple):
    id: str
    subject: str = "*"
    """A finding's subject, or a shell pattern for it."""

    def covers(self, finding: Finding) -> bool:
        # A finding inside a file has the subject "FILE: MEMBER", and either part may be named.
        names = (finding.subject, *finding.subject.split(": "))
        is_named = any(name == self.subject or fnmatchcase(name, self.subject) for name in names)
        return finding.waivable and finding.id == self.id and is_named


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def waive(findings: Iterable[Finding], waivers: Collection[Waiver]) -> list[Finding]:
    return [
        replace(found, severity="waived") if any(w.covers(found) for w in waivers) else found
        for found in findings
    ]


def judge(
    what: str,
    findings: Iterable[Finding],
    waivers: Collection[Waiver],
    show: Callable[[list[Finding]], None],
    failure: type[TfciError] = InspectionError,
) -> list[Finding]:
    """Apply the waivers, show the findings, and raise `failure` if an error is left."""
    show(judged := waive(findings, waivers))
    if not (errors := errors_in(judged)):
        return judged
    fix = "Follow the fix of each error, then run again."
    if waivable := " ".join(dict.fromkeys(error.id for error in errors if error.waivable)):
        fix += f" If it is deliberate, add {waivable} to TFCI_WAIVE, as ID or ID:SUBJECT."
    raise failure(f"{what} has errors: {', '.join(dict.fromkeys(e.id for e in errors))}.", fix)


def finding_lines(findings: Iterable[Finding]) -> Iterator[Sequence[tuple[str, str]]]:
    """Format findings by rule, as styled text: the first few of each, and the fix once."""
    by_rule: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        by_rule.setdefault((finding.severity, finding.id), []).append(finding)
    for (severity, rule), found in by_rule.items():
        yield [(f"{severity} [{rule}]", _STYLES[severity])]
        for finding in found[:_LISTED_PER_RULE]:
            yield [(f"  {finding.subject}: {finding.reason}", "")]
        if len(found) > _LISTED_PER_RULE:
            yield [(f"  and {len(found) - _LISTED_PER_RULE} more; --json lists them", "")]
        if severity != "waived":
            yield [("  fix: ", "bold"), (found[0].fix, "")]
