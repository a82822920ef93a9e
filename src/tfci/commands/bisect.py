"""Finding the commit that broke a job. git chooses the commits, and tfci judges them."""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tfci import git
from tfci.commands.worktree import envs_for_copy, worktree
from tfci.config.load import Config
from tfci.errors import CheckError, MachineError, SettingsError, TraceError, UsageError
from tfci.jobs.any import Request, any_job, script_words
from tfci.jobs.read_only import load_read_only
from tfci.jobs.table import job_named
from tfci.run_record import Record
from tfci.runner.run import run_inside
from tfci.runner.session import Session, session

Verdict = Literal["good", "bad", "skip"]
_COMMIT = re.compile(r"(?m)^[0-9a-f]{40,64}\b")
_SKIP_CODE = 125


@dataclass(frozen=True)
class Bisection:
    good: str
    bad: str
    request: Request
    repeat: int


def commits_between(root: Path, good: str, bad: str) -> int:
    if good == bad or git.ask(root, "merge-base", "--is-ancestor", good, bad) is None:
        raise UsageError(
            f"The good commit {good[:12]} is not an ancestor of the bad one, {bad[:12]}.",
            "Check that they are not swapped. In a shallow clone, run `git fetch --unshallow`.",
        )
    return int(git.demand(root, "rev-list", "--count", f"{good}..{bad}"))


def verdict_of(record: Record) -> tuple[Verdict, str]:
    """Only a failure of the code counts against a commit."""
    if not record.failure:
        return "good", "passed"
    asked_to_skip = record.exit_code == _SKIP_CODE
    return (
        "bad" if record.failure.blame == "code" and not asked_to_skip else "skip",
        record.failure.cause,
    )


class _Judge:
    def __init__(self, search: Bisection, config: Config, copy: Path, run: Session) -> None:
        self._search, self._config, self._copy, self._run = search, config, copy, run
        self.steps: list[dict[str, str]] = []
        self._envs = ",".join(envs_for_copy(config.envs, config.root))

    def test(self, commit: str) -> Verdict:
        git.demand(self._copy, "checkout", "--quiet", "--force", "--detach", commit)
        if not job_named(self._search.request.script):
            self._lend_script()
        title = git.demand(self._copy, "log", "-1", "--format=%h %s")
        name = f"{len(self.steps) + 1:02}-{commit[:10]}"
        with self._run.stage(name):
            self._run.run_log.say(
                f"Testing {title}\nFollow it in {self._copy}/build_output/script.log"
            )
            # One failure is enough to call a flaky commit bad.
            for attempt in range(1, self._search.repeat + 1):
                logs = (
                    self._config.output_dir
                    / "bisect"
                    / (name if attempt == 1 else f"{name}-{attempt}")
                )
                verdict, reason = self._try(logs)
                if verdict != "good":
                    break
            self._run.run_log.say(f"{verdict}: {reason}")
        self.steps.append(
            {"commit": commit, "verdict": verdict, "reason": reason, "logs": str(logs)}
        )
        return verdict

    def _lend_script(self) -> None:
        """A script written for this search is in no commit, or only in the newest."""
        root = self._config.root
        for word in script_words(self._search.request.script, root):
            if (root / word).is_file() and not (self._copy / word).exists():
                (self._copy / word).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(root / word, self._copy / word)

    def _try(self, logs: Path) -> tuple[Verdict, str]:
        output = self._copy / "build_output"
        try:
            config = load_read_only(self._envs, self._copy).changed(
                {"TFCI_OUTPUT_DIR": str(output)}
            )
            plan = any_job(config, self._search.request, fresh_tests=self._search.repeat > 1)
            record = run_inside(replace(plan, use_real_result=True), config, False, "nothing")
        except (SettingsError, TraceError, UsageError, MachineError) as error:
            return "skip", f"it cannot run: {error.cause}"
        logs.mkdir(parents=True, exist_ok=True)
        reports = (output / name for name in ("script.log", "run.json", "index.html"))
        self._run.outputs.register(*(Path(shutil.copy(r, logs)) for r in reports if r.exists()))
        if record.failure and record.failure.is_local:
            raise MachineError(f"{record.failure.cause} No commit is to blame.", record.failure.fix)
        return verdict_of(record)


def bisect(search: Bisection, config: Config, as_json: bool) -> None:
    with session("bisect", config, as_json) as run, worktree(config.root, search.bad) as copy:
        judge = _Judge(search, config, copy, run)
        run.record.details["steps"] = judge.steps
        for commit, expected in ((search.bad, "bad"), (search.good, "good")):
            if judge.test(commit) != expected:
                step = judge.steps[-1]
                raise CheckError(
                    f"The {expected} end, {commit[:12]}, is not {expected}: {step['reason']}",
                    "Choose another commit for that end. For a flaky test, add --repeat.",
                )
        suspects = _narrow(copy, search, judge)
        run.record.details["first_bad"] = suspects[0] if len(suspects) == 1 else None
        run.record.details["suspects"] = suspects
        titles = git.demand(copy, "log", "--no-walk", "--format=%H %s", *suspects).splitlines()
        if len(suspects) > 1:
            run.record.details["conclusion"] = ["The first bad commit is one of:", *titles]
            raise CheckError(
                f"Skipped commits hide the first bad one among {len(suspects)}.",
                f"The logs in {config.output_dir / 'bisect'} say why each was skipped.",
            )
        run.record.details["conclusion"] = [f"The first bad commit is {titles[0]}"]


def _narrow(copy: Path, search: Bisection, judge: _Judge) -> list[str]:
    """git keeps a bisection's state in the worktree, so the user's repository sees none."""
    said = git.demand(copy, "bisect", "start", "--no-checkout", search.bad, search.good)
    while not re.search(r"(?m)^([0-9a-f]+ is the first|The first \S+ commit could be)", said):
        commit = git.demand(copy, "rev-parse", "BISECT_HEAD")
        said = git.demand(copy, "bisect", judge.test(commit), commit, accept=(0, 2))
    return _COMMIT.findall(said)
