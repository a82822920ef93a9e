"""Asking Bazel which of a project's targets make wheels, test them and update lock files."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile
from typing import Any

from tfci.bazel.exit_codes import meaning_of
from tfci.errors import PassedThrough
from tfci.machine import capture

# A rule such as py_wheel names its file only when it is analysed, so this takes a cquery.
_LIST_FILES = (
    "json.encode([str(target.label), [[f.short_path, str(f.owner)] "
    "for f in getattr(target, 'files', depset()).to_list() if f.extension in ('whl', 'so')]])"
)
# Analysing these would only fetch their toolchains and dependencies.
_NO_WHEEL = re.compile(
    r"(^|_)(test|test_suite|library|binary|filegroup|alias|platform|toolchain|setting)$"
)
_QUERY = ("query", "--output=streamed_jsonproto", "--proto:output_rule_attrs=version")
_CQUERY = (
    "cquery",
    "--output=starlark",
    f"--starlark:expr={_LIST_FILES}",
    "--experimental_convenience_symlinks=ignore",
)


@dataclass(frozen=True)
class Wheel:
    target: str
    file: str
    version: str
    """The rule's `version`, if it has one. Stamping replaces the {KEYS} in it."""
    tests: list[str]
    """The tests that depend on it."""
    library_folders: list[str]
    """Where the target leaves shared libraries outside the wheel."""

    @property
    def is_pure(self) -> bool:
        return self.file.endswith("-any.whl")


@dataclass(frozen=True)
class Targets:
    wheels: list[Wheel]
    """The likeliest to be the project's main wheel comes first."""
    tests: list[str]
    updaters: list[str]
    error: str
    """The first error, if Bazel could read only some of the targets."""


@dataclass(frozen=True)
class _Failure:
    verb: str
    code: int
    output: str

    @property
    def first_error(self) -> str:
        # A Starlark traceback has its message last, on a line that starts with "Error".
        first = re.search(r"(?m)^(ERROR|FATAL|Error)(?!.*Traceback)(.*: *\n)?.*", self.output)
        return first[0] if first else self.output.strip()[-500:]

    def as_error(self) -> PassedThrough:
        meaning = meaning_of(self.code, None, self.verb, self.output)
        cause = f"`bazel {self.verb}` exited {self.code} before any wheel was found: "
        fix = "Fix that, or name targets that Bazel can read, as in `tfci init //python/...`."
        if meaning.blame == "infrastructure":
            fix = f"{meaning.fix} {fix}"
        return PassedThrough(self.code, cause + self.first_error, fix, meaning.blame)


def find_targets(root: Path, patterns: Sequence[str]) -> Targets:
    listed, failure = _ask(root, _QUERY, patterns)
    rules = {target["rule"]["name"]: target["rule"] for target in listed if "rule" in target}
    users: dict[str, list[str]] = {}
    for label, rule in rules.items():
        for dependency in rule.get("ruleInput", ()):
            for name in (label, *rule.get("ruleOutput", ())):
                users.setdefault(dependency, []).append(name)
    tests = {label for label, rule in rules.items() if rule["ruleClass"].endswith("_test")}

    # Given a pattern with one broken package, cquery prints nothing, so each rule is named.
    candidates = [label for label, rule in rules.items() if not _NO_WHEEL.search(rule["ruleClass"])]
    analysed, analysis_failure = _ask(root, _CQUERY, candidates) if candidates else ([], None)
    failure = failure or analysis_failure
    wheels = {}
    for long_label, files in analysed:
        label = long_label.lstrip("@")
        # A filegroup only passes on another rule's files.
        own = [PurePosixPath(path) for path, owner in files if owner == long_label]
        file = next((path.name for path in own if path.suffix == ".whl"), None)
        if file and label in rules:
            rule = rules[label]
            version = "".join(a.get("stringValue", "") for a in rule.get("attribute", ()))
            has_dist = "{" in file and f"{label}.dist" in rules
            folders = {Path("bazel-bin", path).parent for path, _ in files if path.endswith(".so")}
            wheels[label] = Wheel(
                target=f"{label}.dist" if has_dist else label,
                file=file,
                version=version,
                tests=sorted(tests & _reachable([label, *rule.get("ruleOutput", ())], users)),
                library_folders=sorted(map(str, folders)),
            )
    if failure and not wheels:  # The wheel may be among what Bazel could not read.
        raise failure.as_error()
    updaters = sorted(label for label, rule in rules.items() if _updates_a_lock(rule))
    error = failure.first_error if failure else ""
    return Targets(sorted(wheels.values(), key=_rank), sorted(tests), updaters, error)


def _ask(
    root: Path, command: Sequence[str], patterns: Sequence[str]
) -> tuple[list[Any], _Failure | None]:
    """Return a query's lines of JSON, and its failure if it could not read every target."""
    with NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as file:
        print("set(", *(f'"{pattern}"' for pattern in patterns), ")", file=file, flush=True)
        options = ("--keep_going", "--lockfile_mode=off", "--color=no", f"--query_file={file.name}")
        done = capture(["bazel", *command, *options], cwd=root)
    answers = [json.loads(line) for line in done.stdout.split("\n") if line.startswith(("{", "["))]
    return answers, _Failure(command[0], done.returncode, done.stderr) if done.returncode else None


def _reachable(start: list[str], edges: dict[str, list[str]]) -> set[str]:
    seen, pending = set(start), list(start)
    while pending:
        new = set(edges.get(pending.pop(), ())) - seen
        seen |= new
        pending += new
    return seen


def _updates_a_lock(rule: dict[str, Any]) -> bool:
    """Whether a rule updates a lock file. Other macros also name a target NAME.update."""
    names = " ".join([rule["name"], *rule.get("ruleInput", ())])
    return rule["name"].endswith(".update") and bool(
        re.search(r"requirements|pip_tools|\buv\b", names)
    )


def _rank(wheel: Wheel) -> tuple[int, bool, bool, int, str]:
    """Prefer a wheel near the root, then a compiled one, then one whose target is `wheel`."""
    package, _, name = wheel.target.removesuffix(".dist").partition(":")
    return len(PurePosixPath(package).parts), wheel.is_pure, name != "wheel", len(name), name
