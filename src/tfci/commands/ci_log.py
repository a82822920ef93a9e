"""Reading what a developer copied from a CI job.

It is someone else's text. Only a job's name, env names, labels, a commit and a digest are taken
from it, each by a pattern that leaves no room for code.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TextIO

from tfci.bazel.flags import CommandLine
from tfci.commands.log_files import UNREADABLE, logs_in
from tfci.errors import UsageError
from tfci.jobs.table import ANY, JOBS, Job, job_named
from tfci.machine import COLOUR_CODE

LARGEST_LOG = 4 * 2**30
_LARGEST_RECORD = 2**28
_CHUNK = 2**20
_MOST_TARGETS = 2000
_LONGEST_LINE = 2**14
_RERUN = "Rerun only what failed: "

_LABEL = r"(?:@{1,2}[\w.~+-]*)?//[\w./+=,@~-]*(?::[\w./+=,@~*-]+)?"
_TARGET_PATTERN = rf"-?{_LABEL}|\w[\w./+-]*(?::[\w./+*-]+|/\.\.\.)"
_DECORATION = re.compile(rf"{COLOUR_CODE}|\ufeff")
_LINE_PREFIX = re.compile(
    r"^(?:.{0,200}?\d{4}-\d\d-\d\dT[\d:.]+Z\]? (?:[0-9a-f]{2}[OE][ +])?"  # GitHub and GitLab
    r"|[\[(]?[\d./ -]*\d\d:\d\d[\d :.]*[\])]? "
    r"|section_(?:start|end):\d+:[\w.-]+(?:\[[^]]*\])?\r"  # GitLab
    r'|Step #\d+(?: - "[^"]*")?: '  # Cloud Build
    r"|[\w.-]+ : )*"  # PowerShell, before a program's first line of standard error
    r"\s*(?:##\[\w+\])?"
)
# Searching a chunk for these words is far quicker than matching each of its lines.
_CLUES = (
    "TFCI", "TF_ANY", "==tfci==", "ci/official/", "FAILED", "TIMEOUT", "failed", "sha256:",
    "COMMIT", "GITHUB_SHA", "HEAD is now at", "git log -1", "tfci ", "as detached HEAD",
    "##[error]",
)  # fmt: skip
_SCRIPTS = "|".join(re.escape(job.script) for job in JOBS.values() if job.script)
# From the surest sign of the job to the weakest, which is any mention of its script.
_JOB = (
    re.compile(r"^==tfci== job: ([\w -]+)"),
    re.compile(r"^(?:Run |\$ |\+ )?tfci (check \w+|[\w-]+)"),
    re.compile(rf"^(?:Run |[$+]+ |build_file|TF_ANY_SCRIPT).*(ci/official/(?:{_SCRIPTS}))"),
    re.compile(rf"(?:^|[\s\"'=/])(ci/official/(?:{_SCRIPTS}))"),
)
_VARIABLE = re.compile(
    r"(?:\++ |\$ )?(?:export |declare -x |==tfci== )?'?"
    r"(TFCI\w*|TF_ANY_\w+|(?<===tfci== )envs)(?:=|: ?)(.*)"
)
_ENVS_OF_COMMAND = re.compile(
    r"""(?:Run |[$+] )?(?:tfci .*(?:-e|--envs)[ =]|TFCI=(?=\S+ \S*(?:tfci |bash |\.sh)))"""
    r"""["']?([\w,.-]+)(?=["' ]|$)"""
)
_KOKORO_VARIABLE = re.compile(
    r"""key"?:?\s*["'](\w+)["'][\s,;]*"?value"?:?\s*(?:"((?:\\.|[^"\\]){0,9999})"|'([^']{0,9999})')"""
)
_COMMIT = re.compile(
    r"(?:^==tfci== commit: |KOKORO_GIT(?:HUB)?_COMMIT\w*[=:]\W{0,2}|GITHUB_SHA[=:]\W{0,2}"
    r"|^HEAD is now at |^Checking out (?=\w+ as detached HEAD))([0-9a-f]{7,64})\b"
)
_DIGEST = re.compile(r"(?:^==tfci== image digest|^Digest): (sha256:[0-9a-f]{64})")
_FAILED_TEST = re.compile(rf"^({_LABEL})\s+(?:\(cached\) )?(?:FAILED|TIMEOUT)(?! TO BUILD)\b")
_BROKEN_TARGET = re.compile(
    rf"^ERROR: .*(?:\(from (?:\w+ rule )?target ({_LABEL})\)|Analysis of target '({_LABEL})' failed"
    rf"|: [A-Z][\w ]* ({_LABEL})(?: \[for tool\])? failed: )"
)
_NOT_BUILT = re.compile(rf"^(?:({_LABEL})\s+FAILED TO BUILD|Target ({_LABEL}) failed to build)")


@dataclass
class FailedRun:
    job: Job | None = None
    commit: str | None = None
    image_digest: str | None = None
    failed_tests: dict[str, None] = field(default_factory=dict)
    broken_targets: dict[str, None] = field(default_factory=dict)
    """The targets whose own actions or analysis failed."""
    not_built: dict[str, None] = field(default_factory=dict)
    """The targets that were asked for and not built, most often as they depend on a broken one."""
    variables: dict[str, str] = field(default_factory=dict)
    """For showing. Only the env names and labels among them are ever applied."""

    flags: list[str] = field(default_factory=list, compare=False)
    """The failed command's own Bazel flags, for showing."""

    job_doubt: int = field(default=len(_JOB), compare=False)
    has_failed_step: bool = field(default=False, compare=False)
    origin: str = field(default="", compare=False)

    @property
    def targets(self) -> list[str]:
        return [*(self.broken_targets or self.not_built), *self.failed_tests]

    def any_words(self) -> tuple[list[str], list[str]]:
        """Split TF_ANY_TARGETS into its labels and the rest."""
        given = self.variables.get("TF_ANY_TARGETS", "").split()
        labels = [word for word in given if re.fullmatch(_TARGET_PATTERN, word)]
        return labels, [word for word in given if word not in labels]


def read_failed_run(stream: io.BufferedReader, origin: str) -> FailedRun:
    """Read a log. Of a zip with the logs of several jobs, read the one that failed."""
    try:
        runs = [_read_log(text, name) for name, text in logs_in(stream, origin, LARGEST_LOG)]
    except UNREADABLE as error:
        raise UsageError(f"{origin} cannot be unpacked: {error}.", "Download it again.") from None
    return max(runs, key=lambda run: (run.has_failed_step, bool(run.targets), bool(run.job)))


def _read_log(stream: TextIO, origin: str) -> FailedRun:
    head = stream.read(_CHUNK)
    if head.lstrip().startswith("{") and '"tfci_version"' in head:
        return _from_record(head + stream.read(_LARGEST_RECORD), origin)
    run, is_in_summary = FailedRun(origin=origin), False
    for text in _chunks(head, stream, origin):
        if "key" in text and "env_vars" in text:
            for name, *quoted in _KOKORO_VARIABLE.findall(re.sub(r"(?m)^\s*#.*", "", text)):
                _read_line(run, f"{name}={''.join(quoted)}")
        for line in _lines_with_clues(text):
            if is_in_summary and line.startswith((_RERUN, "==tfci==", "FAILED tfci ")):
                return _with_rerun(run, line)  # What follows is another job's.
            if line.startswith("==tfci== version") and run.job_doubt == 0:
                run = FailedRun(origin=origin)  # The job before this one passed.
            if line.startswith("FAILED tfci "):
                run.has_failed_step = is_in_summary = True
                if not run.job:
                    _read_line(run, line.removeprefix("FAILED "))
            elif not is_in_summary:
                _read_line(run, line)
    return run


def _with_rerun(run: FailedRun, line: str) -> FailedRun:
    """Add what a summary's rerun command says: its flags, and its targets if none is known."""
    words = line.split() if line.startswith(_RERUN) else []
    if "--" in words:
        run.flags = [word for word in words[words.index("--") + 1 :] if word.startswith("--")]
    if not run.targets:
        failed = run.broken_targets if "--mode" in words else run.failed_tests
        failed.update((word, None) for word in words if re.fullmatch(_LABEL, word))
    return run


def _chunks(head: str, stream: TextIO, origin: str) -> Iterator[str]:
    total, chunk = 0, head
    while chunk:
        total += len(chunk)
        if total > LARGEST_LOG:
            raise UsageError(f"{origin} is over 4 GiB.", "Give its start and end only.")
        yield (chunk + stream.readline(_CHUNK)).replace("\xa0", " ")
        chunk = stream.read(_CHUNK)


def _lines_with_clues(text: str) -> Iterator[str]:
    if "\n" not in text:
        text = text.replace("\r", "\n")
    spans = set()
    for clue in _CLUES:
        end = 0
        while (found := text.find(clue, end)) >= 0:
            end = _line_end(text, found)
            # actions/checkout prints the commit alone, on the line after its command.
            last = _line_end(text, end + 1) if clue == "git log -1" else end
            spans.add((text.rfind("\n", 0, found) + 1, last))
    for start, end in sorted(spans):
        lines = _DECORATION.sub("", text[start : min(end, start + _LONGEST_LINE)]).split("\n")
        first, *rest = (
            _LINE_PREFIX.sub("", line, count=1).replace("\r", "").strip() for line in lines
        )
        yield f"GITHUB_SHA={rest[0]}" if rest else first


def _line_end(text: str, start: int) -> int:
    end = text.find("\n", start)
    return len(text) if end < 0 else end


def _read_line(run: FailedRun, line: str) -> None:
    if match := _ENVS_OF_COMMAND.match(line):
        run.variables["TFCI"] = match[1]
    elif match := _VARIABLE.match(line):
        name = "TFCI" if match[1] == "envs" else match[1]
        run.variables[name] = match[2].strip().strip("'\"")
    for doubt, pattern in enumerate(_JOB):
        job = _ci_job(match[1]) if (match := pattern.search(line)) else None
        # any.sh may go on to run another job's script.
        if job and (doubt < run.job_doubt or (doubt == run.job_doubt and run.job == ANY)):
            run.job, run.job_doubt = job, doubt
    if (match := _COMMIT.search(line)) and len(match[1]) >= len(run.commit or ""):
        run.commit = match[1]
    if match := _DIGEST.match(line):
        run.image_digest = match[1]
    if line.startswith("Process completed with exit code"):
        run.has_failed_step = True
    if len(run.failed_tests) + len(run.broken_targets) < _MOST_TARGETS:
        if match := _FAILED_TEST.match(line):
            run.failed_tests[match[1]] = None
        elif match := _BROKEN_TARGET.match(line):
            run.broken_targets["".join(match.groups(""))] = None
        elif (match := _NOT_BUILT.match(line)) and len(run.not_built) < _MOST_TARGETS:
            run.not_built["".join(match.groups(""))] = None


def _ci_job(name: str) -> Job | None:
    job = job_named(name)
    return job if job and (job.script or job.is_self_contained) else None


def _from_record(text: str, origin: str) -> FailedRun:
    from tfci.run_record import parse_record

    record = parse_record(text, origin)
    if cells := record.details.get("cells"):
        failed = ", ".join(str(cell.get("output_dir")) for cell in cells if cell.get("failure"))
        raise UsageError(
            f"{origin} covers a whole matrix.", f"Give the run.json of a cell: {failed}"
        )

    def labels(names: list[str]) -> dict[str, None]:
        return dict.fromkeys(name for name in names if re.fullmatch(_LABEL, name))

    def matching(pattern: str, text: str | None) -> str | None:
        return text if re.fullmatch(pattern, text or "") else None

    variables = {name: setting.value for name, setting in record.settings.items()}
    if job_named(record.job) == ANY and record.invocations:
        command = CommandLine.parse(record.invocations[-1].command.split())
        variables["TF_ANY_TARGETS"] = " ".join([*command.words, *command.rest[1:]])
        variables["TF_ANY_MODE"] = "test" if command.tests else "build"
    return FailedRun(
        origin=origin,
        has_failed_step=bool(record.failure),
        job=_ci_job(record.job),
        commit=matching("[0-9a-f]{7,64}", record.commit),
        image_digest=matching("sha256:[0-9a-f]{64}", record.image_digest),
        failed_tests=labels([test.name for test in record.tests_that("failed")]),
        broken_targets=labels([t.label for t in record.failure.targets] if record.failure else []),
        variables={**variables, "TFCI": ",".join(record.envs)},
    )
