"""Finding the commit that broke a job. git chooses the commits, and tfci judges them."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tfci import git
from tfci.commands.search import Trial, Verdict, find_first_bad
from tfci.commands.worktree import check_out, envs_for_copy, with_disk_cache_of, worktree
from tfci.config.load import Config
from tfci.errors import SKIP_CODE, MachineError, SettingsError, TraceError, UsageError
from tfci.jobs.any import Request, any_job, script_words
from tfci.jobs.read_only import load_read_only
from tfci.jobs.table import job_named
from tfci.report import summary
from tfci.run_record import Record
from tfci.runner.run import run_inside
from tfci.runner.session import Session, session

_COMMIT = re.compile(r"(?m)^[0-9a-f]{40,64}\b")
_REPORTS = ("script.log", "run.json", "index.html")


@dataclass(frozen=True)
class Bisection:
    good: str
    bad: str
    request: Request
    repeat: int


def commits_between(root: Path, good: str, bad: str) -> int:
    if good == bad or git.try_output(root, "merge-base", "--is-ancestor", good, bad) is None:
        raise UsageError(
            f"The good commit {good[:12]} is not an ancestor of the bad one, {bad[:12]}.",
            "Check that they are not swapped. In a shallow clone, run `git fetch --unshallow`.",
        )
    return int(git.output(root, "rev-list", "--count", f"{good}..{bad}"))


def bisect(search: Bisection, config: Config, as_json: bool) -> None:
    with session("bisect", config, as_json) as run, worktree(config.root, search.bad) as copy:
        _warn_if_script_changes(search, config.root, run)
        commits = _Commits(search, config, copy, run)
        find_first_bad(commits, search.good, search.bad, search.repeat, run)


def _warn_if_script_changes(search: Bisection, root: Path, run: Session) -> None:
    script = search.request.script
    for word in () if job_named(script) else script_words(script, root)[:1]:
        if git.paths(root, "diff", "--name-only", search.good, "--", word):
            run.warn(
                f"{word} has changed since the good commit, and each commit runs its own copy. To "
                "judge all by yours, copy it to a name that git does not track."
            )


def _trial_of(record: Record) -> Trial:
    """Judge a commit by its run. Only a failure of the code makes it bad."""
    if not record.failure:
        return Trial("good", "passed")
    if record.failure.blame != "code" or record.exit_code == SKIP_CODE:
        return Trial("skip", record.failure.cause)
    shown = map(summary.plain, summary.failure_lines(record))
    is_broken = record.failure.targets and not record.tests_that("failed")
    obstacle = "it does not build" if is_broken else ""
    return Trial("bad", record.failure.cause, tuple(shown), obstacle)


class _Commits:
    noun = "commit"

    def __init__(self, search: Bisection, config: Config, copy: Path, run: Session) -> None:
        self._search, self._config, self._copy, self._run = search, config, copy, run
        self._envs = ",".join(envs_for_copy(config.envs, config.root))
        self._output = copy / "build_output"

    def short_name(self, candidate: str) -> str:
        return candidate[:10]

    def subject(self, candidate: str) -> str:
        return self._show("%s", candidate)

    def about(self, culprit: str) -> dict[str, str]:
        return {"author": self._show("%an <%ae>", culprit), "date": self._show("%cs", culprit)}

    def narrow(self, good: str, bad: str, test: Callable[[str], Verdict]) -> list[str]:
        """Let `git bisect` choose the commits to test, and return the suspects that remain.

        git keeps a bisection's state in the worktree, so the user's repository sees none.
        """
        said = git.output(self._copy, "bisect", "start", "--no-checkout", bad, good)
        while not re.search(r"(?m)^([0-9a-f]+ is the first|The first \S+ commit could be)", said):
            commit = git.output(self._copy, "rev-parse", "BISECT_HEAD")
            said = git.output(self._copy, "bisect", test(commit), commit, accept=(0, 2))
        return _COMMIT.findall(said)

    def attempt(self, candidate: str, logs: Path) -> Trial:
        self._run.run_log.say(f"Follow it in {self._output}/script.log")
        try:
            check_out(self._config.root, candidate)
            self._copy_script_to_worktree()
            config = load_read_only(self._envs, self._copy)
            config = config.changed({"TFCI_OUTPUT_DIR": str(self._output)})
            plan = any_job(config, self._search.request, fresh_tests=self._search.repeat > 1)
            plan = with_disk_cache_of(self._config.root, plan, config)
            record = run_inside(replace(plan, use_real_result=True), config, False, "nothing")
        except (SettingsError, TraceError, UsageError, MachineError) as error:
            return Trial("skip", f"it cannot run: {error.cause}")
        for name in _REPORTS:
            self._keep(self._output / name, logs)
        for test in record.tests:
            test.files = [str(self._keep(Path(file), logs)) for file in test.files]
        if record.failure and record.failure.is_local:
            raise MachineError(f"{record.failure.cause} No commit is to blame.", record.failure.fix)
        return _trial_of(record)

    def _show(self, form: str, commit: str) -> str:
        return git.output(
            self._copy, "log", "-1", "--no-show-signature", f"--format={form}", commit
        )

    def _copy_script_to_worktree(self) -> None:
        """Copy the user's script into the worktree, if the commit does not have it."""
        root, script = self._config.root, self._search.request.script
        for word in () if job_named(script) else script_words(script, root):
            if (root / word).is_file() and not (self._copy / word).exists():
                (self._copy / word).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(root / word, self._copy / word)

    def _keep(self, report: Path, logs: Path) -> Path:
        kept = logs / report.relative_to(self._output)
        if report.exists():
            self._run.outputs.make_room(kept)
            kept.parent.mkdir(parents=True, exist_ok=True)
            self._run.outputs.register(Path(shutil.copy(report, kept)))
        return kept
