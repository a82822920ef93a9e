"""The code checks. Each records its result, so that one failure does not hide the next."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any

from tfci import git
from tfci.errors import MachineError, StepError, UsageError
from tfci.masking import mask
from tfci.plan import Bats, Lint
from tfci.run_record import TestResult
from tfci.runner.context import Context
from tfci.runner.state import scratch
from tfci.runner.steps.commands import expanded_argv, note_links

_DEFAULT_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")
_FILES_PER_COMMAND = 200
_LOG_LINES = 200
_TAP = re.compile(
    r"(ok|not ok) \d+ (.*?)(?: in (\d+)ms)?( # skip.*?)?(?: in \d+ms)?(?: # timeout.*)?"
)


def case_clashes(paths: Iterable[str]) -> list[list[str]]:
    """Group the files and folders whose names a case-insensitive file system would confuse."""
    names: set[str] = set()
    for path in paths:
        while path and path not in names:
            names.add(path)
            path = path.rpartition("/")[0]
    groups = defaultdict(list)
    for name in names:
        folder, _, base = name.rpartition("/")
        groups[folder, base.casefold()].append(name)
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)


def check_case(context: Context) -> None:
    started = time.monotonic()
    clashes = "\n".join(" and ".join(group) for group in case_clashes(context.sources.all_files()))
    _record(
        context,
        name="no names differ only in case",
        status="failed" if clashes else "passed",
        seconds=time.monotonic() - started,
        log=clashes,
    )


def changed_files(root: Path, base: str) -> list[str]:
    """List the files changed since this branch left `base`, uncommitted ones included."""
    if not git.head_commit(root):
        raise UsageError(f"{root} has no git commit to compare with.", "Use `tfci check full`.")
    candidates = (base, f"origin/{base}") if base else _DEFAULT_BASES
    found = next((name for name in candidates if git.resolve(root, name)), None)
    if not found:
        raise UsageError(
            f"There is no base branch to compare with; tried {', '.join(candidates)}.",
            "Fetch it, and name it with --base or TFCI_CHECK_BASE.",
        )
    fork = git.try_output(root, "merge-base", found, "HEAD")
    if not fork:
        shallow = git.try_output(root, "rev-parse", "--is-shallow-repository") == "true"
        raise UsageError(
            f"HEAD and {found} have no commit in common"
            + (" in this shallow clone." if shallow else "."),
            "Run `git fetch --unshallow`." if shallow else "Name the right branch with --base.",
        )
    names = git.paths(root, "diff", "--name-only", "--relative", "--diff-filter=ACMRT", fork)
    return [name for name in [*names, *git.untracked(root)] if (root / name).is_file()]


def lint(step: Lint, context: Context) -> None:
    machine, root, log = context.machine(step), context.root, context.session.run_log
    name = " ".join(step.argv)
    changed = (PurePath(path) for path in changed_files(root, step.base))
    # The leading ./ keeps a file named like an option from being read as one.
    files = [f"./{p}" for p in changed if any(fnmatchcase(p.name, glob) for glob in step.patterns)]
    if not files:
        _record(context, name=name, status="skipped", log="no such file changed")
        return
    started, complaints = time.monotonic(), []
    for first in range(0, len(files), _FILES_PER_COMMAND):
        argv = [*step.argv, *files[first : first + _FILES_PER_COMMAND]]
        done = machine.run(argv, cwd=root, sink=log.write)
        if done.code == 127:
            raise MachineError(f"{step.argv[0]} is not installed.", f"Put {step.argv[0]} on PATH.")
        if done.code:
            complaints += mask(done.output).splitlines() or [f"exit code {done.code}"]
    _record(
        context,
        name=name,
        status="failed" if complaints else "passed",
        seconds=time.monotonic() - started,
        log="\n".join(complaints[:_LOG_LINES]),
    )


def run_bats(step: Bats, context: Context) -> None:
    root, (runner, sink) = context.root, context.runner(step)
    _require_base(step, root)
    results: list[TestResult] = []

    def listen(lines: bytes) -> None:
        sink(lines)
        for line in lines.decode(errors="replace").splitlines():
            if match := _TAP.fullmatch(line):
                verdict, name, milliseconds, skipped = match.groups()
                result = TestResult(
                    name=name, status="passed", seconds=int(milliseconds or 0) / 1000, is_check=True
                )
                result.status = "failed" if verdict != "ok" else "skipped" if skipped else "passed"
                results.append(result)
            elif results and line.startswith("#") and len(results[-1].log) < 2**14:
                results[-1].log += line[2:] + "\n"

    # The suites run `git config --system`, which must not reach the machine's own file.
    with scratch(root) as folder:
        env = {**step.env, "GIT_CONFIG_SYSTEM": str(folder / "gitconfig")}
        done = runner.run(expanded_argv(step, context), cwd=step.cwd or root, env=env, sink=listen)
    note_links(step, done.code, context)
    if done.code == 127:
        raise MachineError("bats is not installed.", "Install bats, or run in the CI container.")
    if done.code and not any(result.status == "failed" for result in results):
        raise StepError(f"bats exited {done.code} before any test failed.", "See its output above.")
    context.session.record.tests += results


def _record(context: Context, **result: Any) -> None:
    context.session.record.tests.append(TestResult(**result, is_check=True))


def _require_base(step: Bats, root: Path) -> None:
    """Refuse to run upstream's suite without origin/master, as its own error is obscure."""
    suites = (root / word for word in step.argv if word.endswith(".bats"))
    if (
        any(
            suite.is_file() and b"--name-only origin/master" in suite.read_bytes()
            for suite in suites
        )
        and git.try_output(root, "rev-parse", "--abbrev-ref", "HEAD") != "pull_branch"
        and not git.resolve(root, "origin/master")
    ):
        raise UsageError(
            "This checkout's suite compares with origin/master, and there is no such branch here.",
            "Fetch your base branch under that name: "
            "`git fetch origin BRANCH:refs/remotes/origin/master`.",
        )
