"""Reading `--waive` and TFCI_WAIVE, against the rules of every check."""

from collections.abc import Iterable

from tfci.errors import SettingsError, TfciError, UsageError
from tfci.findings import Rule, Waiver

SCRIPT_CHANGE = Rule(
    "script-change",
    "A script that tfci stands in for does something that tfci does not.",
    "Move it to an env file or to the job's own script, or run it beside tfci.",
)


def read_waivers(options: Iterable[str] = (), setting: Iterable[str] = ()) -> tuple[Waiver, ...]:
    """Parse each ID or ID:SUBJECT, and refuse one that could waive nothing."""
    return (
        *(_parse(word, "--waive", UsageError) for word in options),
        *(_parse(word, "TFCI_WAIVE", SettingsError) for word in setting),
    )


def _parse(word: str, origin: str, failure: type[TfciError]) -> Waiver:
    # Most runs waive nothing, and need not import these.
    from difflib import get_close_matches

    from tfci.clib.rules import RULES as ARCHIVE_RULES
    from tfci.release.rules import RULES as GATE_RULES
    from tfci.wheels.rules import RULES as WHEEL_RULES

    rules = WHEEL_RULES | ARCHIVE_RULES | GATE_RULES | {SCRIPT_CHANGE.id: SCRIPT_CHANGE}
    rule_id, colon, subject = word.partition(":")
    if rule_id not in rules:
        nearest = get_close_matches(rule_id, rules, 1)
        fix = f"Did you mean {nearest[0]}?" if nearest else "Each finding shows its id in brackets."
        raise failure(f"{origin} names {rule_id}, and no rule has that id.", fix)
    if not rules[rule_id].waivable:
        fix = f"Remove it from {origin}. If tfci then reports it: {rules[rule_id].fix}"
        raise failure(f"{origin} names {rule_id}, which cannot be waived.", fix)
    if colon and not subject:
        raise failure(f"{origin} has {word}, with no subject.", "Write ID, or ID:SUBJECT.")
    return Waiver(rule_id, subject or "*")
