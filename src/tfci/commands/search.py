"""What any bisection does, whatever it searches: its steps, their table and its conclusion."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from tfci.errors import CheckError
from tfci.runner.session import Session

Verdict = Literal["good", "bad", "skip"]


class Trial(NamedTuple):
    verdict: Verdict
    reason: str
    failure: tuple[str, ...] = ()
    """Lines that show how it failed."""
    obstacle: str = ""
    """What kept the test itself from running, such as `it does not build`."""


class Candidates(Protocol):
    """The things among which the first bad one is sought."""

    noun: str
    """Such as `commit`. It is also the key of each step in the record."""

    def short_name(self, candidate: str) -> str: ...

    def subject(self, candidate: str) -> str:
        """Describe a candidate in one line."""
        ...

    def attempt(self, candidate: str, logs: Path) -> Trial:
        """Try a candidate once, and leave what explains the result in the folder `logs`."""
        ...

    def narrow(self, good: str, bad: str, test: Callable[[str], Verdict]) -> list[str]:
        """Test candidates between the ends, and return those that may be the first bad one."""
        ...

    def about(self, culprit: str) -> dict[str, str]:
        """Return what to say of the first bad candidate, such as its `author`."""
        ...


def find_first_bad(candidates: Candidates, good: str, bad: str, repeat: int, run: Session) -> str:
    """Confirm both ends, search between them, and write the result in the run's record."""
    noun, details, logs = candidates.noun, run.record.details, run.outputs.folder / "bisect"
    trials: dict[str, Trial] = {}
    steps = details["steps"] = []
    run.outputs.inventory.remove_own_files(logs)

    def test(candidate: str) -> Verdict:
        name = f"{len(steps) + 1:02}-{candidates.short_name(candidate)}"
        with run.stage(name) as stage:
            stage.subject = candidates.subject(candidate)
            run.run_log.say(f"Testing {candidates.short_name(candidate)} {stage.subject}".strip())
            # One failure is enough to call a flaky candidate bad.
            for attempt in range(1, repeat + 1):
                folder = logs / (name if attempt == 1 else f"{name}-{attempt}")
                trial = trials[candidate] = candidates.attempt(candidate, folder)
                if trial.obstacle and not trials[bad].obstacle:
                    # That is another fault than the one that is sought.
                    trial = trials[candidate] = Trial("skip", f"{trial.obstacle}: {trial.reason}")
                if trial.verdict != "good":
                    break
            stage.verdict = trial.verdict
            run.run_log.say(f"{trial.verdict}: {trial.reason}")
        facts = {"subject": stage.subject, "verdict": trial.verdict, "reason": trial.reason}
        steps.append({noun: candidate, **facts, "logs": str(folder)})
        return trial.verdict

    for end, expected in ((bad, "bad"), (good, "good")):
        if test(end) != expected:
            raise CheckError(
                f"The {expected} end, {candidates.short_name(end)}, is not {expected}: "
                f"{trials[end].reason}",
                f"Choose another {noun} for that end. For a flaky test, add --repeat.",
            )
    suspects = details["suspects"] = candidates.narrow(good, bad, test)
    titles = [f"{suspect} {candidates.subject(suspect)}".strip() for suspect in suspects]
    if len(suspects) > 1:
        details["first_bad"] = None
        details["conclusion"] = [f"The first bad {noun} is one of:", *titles]
        raise CheckError(
            f"Skipped {noun}s hide the first bad one among {len(suspects)}.",
            f"script.log says why each was skipped, and {logs} has each step's logs.",
        )
    culprit = details["first_bad"] = suspects[0]
    facts = details["culprit"] = {**candidates.about(culprit), "failure": trials[culprit].reason}
    details["conclusion"] = [
        f"The first bad {noun} is {titles[0]}",
        *(f"{name.capitalize()}: {value}" for name, value in facts.items()),
        *trials[culprit].failure,
    ]
    if trials[culprit].reason != trials[bad].reason:
        details["conclusion"].append(f"The bad end failed in other words: {trials[bad].reason}")
    return culprit
