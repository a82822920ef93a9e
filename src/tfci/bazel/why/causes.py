"""The root causes for which actions ran, each with the number of actions that it cost.

Each action that ran is compared with an earlier execution of itself. A generated input that
differs is not a cause: the two actions that made it are compared in turn.

A set of causes is an integer with one bit for each. Thousands of actions inherit the same
thousands of causes, which sets of objects would make slow.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from tfci.bazel.why.graph import Action, File, Graph
from tfci.bazel.why.history import Recording, split_last_run
from tfci.bazel.why.setups import OptionChange, option_changes, split_option
from tfci.masking import MASK

Kind = Literal[
    "source", "repository", "flag", "rc file", "variable", "program", "not reproducible",
    "command line", "configuration", "generated file", "input list", "secret", "failed before",
    "unchanged", "new",
]  # fmt: skip

_GENERATED = re.compile(r"bazel-out/([^/]+)/(.*)")
_EXTERNAL = re.compile(r"(?:external|\.\.)/([^/]+)/")
_NAMES_THE_CONFIGURATION = ("--compilation_mode", "--cpu", "--platforms", "--platform_suffix")
_SET_BY_FLAG = {"TESTBRIDGE_TEST_ONLY": "--test_filter", "TEST_TIMEOUT": "--test_timeout"}
_NO_TEST_CACHE = re.compile("--nocache_test_results|--cache_test_results=(0|no|false)")
_NOT_KEPT = "no cache had the result, and Bazel had not kept it, as after `bazel clean`"
_MOST_WORDS = 8


@dataclass(frozen=True)
class Cause:
    kind: Kind
    subject: str
    detail: str
    actions: int


class _Execution(NamedTuple):
    recording: Recording
    action: Action


def root_causes(mine: list[Recording], theirs: list[Recording] | None = None) -> list[Cause]:
    """Explain the last run in `mine` by its earlier commands, or by another folder's last run."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 10**6))  # As deep as the build's graph.
    return _Search(mine, theirs).run()


class _Search:
    def __init__(self, mine: list[Recording], theirs: list[Recording] | None) -> None:
        self.mine, self.theirs = mine, theirs or mine
        self._their_last_run = split_last_run(theirs)[1] if theirs else []
        self._causes: dict[tuple[Kind, str], tuple[int, str]] = {}
        self._side_effects = 0
        """The causes that often only follow from others, and count where there is no other."""
        self.by_output: dict[str, int] = {}
        """The causes of each output that the last run has made so far."""
        self.pair = cache(lambda new, old: _Pair(self, new, old))
        self._configurations = cache(self._last_configurations)

    def run(self) -> list[Cause]:
        sets: list[int] = []
        for recording in split_last_run(self.mine)[1]:
            for action in recording.graph.actions:
                if not action.cache_hit:
                    sets.append(self._explain(_Execution(recording, action)))
                    self.by_output.update((path, sets[-1]) for path, _ in action.outputs)
        counts = _count_bits(sets)
        found = (Cause(*name, detail, counts[n]) for name, (n, detail) in self._causes.items())
        return sorted((c for c in found if c.actions), key=lambda c: (-c.actions, c.subject))

    def cause(self, kind: Kind, subject: str, detail: str, *, is_side_effect: bool = False) -> int:
        bit = 1 << self._causes.setdefault((kind, subject), (len(self._causes), detail))[0]
        if is_side_effect:
            self._side_effects |= bit
        return bit

    def without_side_effects(self, causes: int) -> int:
        return (causes & ~self._side_effects if self._side_effects else causes) or causes

    def earlier(self, recording: Recording) -> list[Recording]:
        return self.theirs if self._their_last_run else self.mine[: self.mine.index(recording)]

    def _explain(self, new: _Execution) -> int:
        key = new.action.key
        # One run may make an output in several ways, as for two wheels. The closest one counts.
        ways = [[recording] for recording in self._their_last_run if key in recording.outputs]
        found = [
            self.pair(new.recording, old.recording).explain(new.action, old.action)
            for among in ways or [self.earlier(new.recording)]
            if (old := _last_execution(key, among))
        ]
        return min(found, key=int.bit_count) if found else self._without_earlier_execution(new)

    def _without_earlier_execution(self, new: _Execution) -> int:
        configuration, name = _split_configuration(new.action.key)
        if moved := self._configurations(new.recording).get(name):
            recording, before = moved
            return self.pair(new.recording, recording).configuration_cause(before, configuration)
        return self.cause("new", "no earlier record", f"such as {_title(new.action)}")

    def _last_configurations(self, new: Recording) -> dict[str, tuple[Recording, str]]:
        return {
            name: (recording, configuration)
            for recording in self.earlier(new)
            for configuration, name in map(_split_configuration, sorted(recording.outputs))
        }


class _Pair:
    """Compares the actions of two recordings."""

    def __init__(self, search: _Search, new: Recording, old: Recording) -> None:
        self._search, self._new, self._old = search, new, old
        self._new_history = search.mine[: search.mine.index(new) + 1]
        self._old_history = search.theirs[: search.theirs.index(old) + 1]
        self._changes = {change.name: change for change in option_changes(old.setup, new.setup)}
        self._change_with_word = {
            word: change
            for change in self._changes.values()
            for text in (*change.before, *change.now)
            for word in split_option(text)[1].split()
            if change.name.endswith(("opt", "--test_arg", "--run_under"))
        }
        self._actions: dict[tuple[int, int], int] = {}
        self._sets: dict[tuple[int, int], int] = {}
        self._files: dict[str, int] = {}
        self._variables: dict[tuple[str, str], int] = {}

    def explain(self, new: Action, old: Action) -> int:
        if (id(new), id(old)) not in self._actions:
            causes = self._compare_arguments(new, old) | self._compare_variables(new, old)
            causes |= self._compare_sets(new.inputs, old.inputs)
            causes = self._search.without_side_effects(causes) or self._same_inputs(new, old)
            self._actions[id(new), id(old)] = causes
        return self._actions[id(new), id(old)]

    def configuration_cause(self, before: str, now: str) -> int:
        for name in self._changes.keys() & _NAMES_THE_CONFIGURATION:
            return self._option_cause(self._changes[name])
        return self._search.cause("configuration", now, f"was {before}")

    def _option_cause(self, change: OptionChange) -> int:
        """Blame the option, or the rc file that sets it if only one side has that file."""
        for file in change.files:
            if (file in self._new.setup.rc_files) != (file in self._old.setup.rc_files):
                state = (
                    "is new, and sets" if file in self._new.setup.rc_files else "is gone. It set"
                )
                options = " ".join(change.now or change.before)
                return self._search.cause("rc file", file, f"{state} {options}")
        place = f", in {change.files[0]}" if change.files else ""
        return self._search.cause("flag", change.name, _change(change.before, change.now) + place)

    def _compare_arguments(self, new: Action, old: Action) -> int:
        now, before = self._new.graph.words(new.arguments), self._old.graph.words(old.arguments)
        if now == before:
            return 0
        if now[0] != before[0]:  # Another compiler brings its own arguments.
            return self._search.cause("program", now[0], f"was {before[0]}")
        # A shell command is one argument, of which most words have not changed.
        all_now, all_before, different = now, before, set(now) ^ set(before)
        now, before = (
            " ".join(w for w in side if w in different).split() for side in (now, before)
        )
        causes, others = 0, set()
        for word in set(now) ^ set(before):
            if word in self._change_with_word:
                causes |= self._option_cause(self._change_with_word[word])
            elif word not in self._new.graph.digests and word not in self._old.graph.digests:
                others.add(word)
        if others:
            subject = _change(*([w for w in side if w in others] for side in (before, now)))
            return causes | self._search.cause("command line", subject, f"as of {_title(new)}")
        for word, change in () if causes else self._change_with_word.items():
            if " ".join(all_now).count(word) != " ".join(all_before).count(word):
                causes |= self._option_cause(change)  # The rule passes the same word itself.
        detail = f"or the files among them, as of {_title(new)}"
        return causes or self._search.cause(
            "command line", "the order of arguments", detail, is_side_effect=True
        )

    def _compare_variables(self, new: Action, old: Action) -> int:
        if (new.variables, old.variables) not in self._variables:
            now, before = self._new.graph.variables(new), self._old.graph.variables(old)
            causes = 0
            for name in {name for name, _ in now.items() ^ before.items()}:
                causes |= self._variable_cause(name, before.get(name), now.get(name))
            self._variables[new.variables, old.variables] = causes
        return self._variables[new.variables, old.variables]

    def _variable_cause(self, name: str, before: str | None, now: str | None) -> int:
        options = [f"--{kind}_env={name}" for kind in ("action", "host_action", "test")]
        for option in (*options, _SET_BY_FLAG.get(name, "")):
            if change := self._changes.get(option):
                return self._option_cause(change)
        sides = [[] if value is None else [value or "''"] for value in (before, now)]
        if name.endswith("PATH") and before and now:
            old, new = before.split(":"), now.split(":")
            if set(old) != set(new):
                sides = [[f for f in old if f not in new], [f for f in new if f not in old]]
        return self._search.cause("variable", name, _change(*sides))

    def _compare_sets(self, new: int, old: int) -> int:
        """Walk both sets at once, leaving out the nested sets that are equal."""
        if new == old:
            return 0
        if (new, old) in self._sets:
            return self._sets[new, old]
        (files, nested), (old_files, old_nested) = (
            self._new.graph.sets[new],
            self._old.graph.sets[old],
        )
        shared = set(nested).intersection(old_nested)
        new_only, old_only = (
            [key for key in keys if key not in shared] for keys in (nested, old_nested)
        )
        now, before, causes = dict(files), dict(old_files), 0
        if len(new_only) == len(old_only):
            for pair in zip(new_only, old_only, strict=True):
                causes |= self._compare_sets(*pair)
        else:
            now.update(_flatten(new_only, self._new.graph))
            before.update(_flatten(old_only, self._old.graph))
        for path in {path for path, _ in now.items() ^ before.items()}:
            causes |= self._input_cause(path, is_new=path in now, is_old=path in before)
        self._sets[new, old] = causes
        return causes

    def _input_cause(self, path: str, *, is_new: bool, is_old: bool) -> int:
        now, before = self._new.graph.digests.get(path), self._old.graph.digests.get(path)
        if is_new and now is not None and before is not None and now != before:
            if path not in self._files:
                self._files[path] = self._file_cause(path, now, before)
            return self._files[path]
        detail = f"such as {path}, which {'is' if is_new else 'was'} one"
        cause = self._search.cause(
            "input list", "inputs added or removed", detail, is_side_effect=True
        )
        return (is_new and not is_old and self._search.by_output.get(path)) or cause

    def _file_cause(self, path: str, now: str, before: str) -> int:
        if external := _EXTERNAL.match(path):
            return self._search.cause("repository", f"@{external[1]}", f"changed, as in {path}")
        if not path.startswith("bazel-out/"):
            return self._search.cause("source", path, "changed")
        if new := _maker((path, now), self._new_history):
            # Compare with the latest execution that produced the old contents. Changes made
            # before that one did not affect the file.
            for history in (self._search.earlier(new.recording), self._old_history):
                if old := _maker((path, before), history):
                    pair = self._search.pair(new.recording, old.recording)
                    return pair.explain(new.action, old.action)
        holder = _last_holder(path, self._new_history)
        if holder and (target := holder.graph.links.get(path)):
            return self._file_cause(target, now, before)
        if path.endswith((".params", "/volatile-status.txt", "/_repo_mapping")):
            name = re.sub(r".*\.params", "*.params", path.rpartition("/")[2])
            detail = f"Bazel wrote it differently, as in {path}"
            return self._search.cause("generated file", name, detail, is_side_effect=True)
        detail = "changed, through a BUILD file, a template or a build that is not recorded here"
        return self._search.cause("generated file", path, detail)

    def _same_inputs(self, new: Action, old: Action) -> int:
        """Explain an action that ran although nothing that is recorded of it differs."""
        cause, graph = self._search.cause, self._new.graph
        if old.failed:
            return cause("failed before", "nothing changed", f"such as {_title(new)}")
        arguments = graph.words(new.arguments)
        if new.mnemonic == "TestRunner":
            for flag in filter(_NO_TEST_CACHE.fullmatch, self._new.setup.options):
                return cause("flag", "--cache_test_results", f"{flag} reruns every test")
        has_other_outputs = new.outputs != old.outputs and new.mnemonic != "TestRunner"
        if has_other_outputs:
            checksums = {side.programs.get(arguments[0]) for side in (graph, self._old.graph)}
            if len(checksums - {None}) > 1:
                return cause("program", arguments[0], "is another file at the same path")
        secrets = [w[:100] for w in (*graph.words(new.variables), *arguments) if MASK in w]
        if secrets:
            other = f"{_title(new)} is not reproducible" if has_other_outputs else _NOT_KEPT
            detail = f"may have changed, as no value is recorded. Or else {other}"
            return cause("secret", " ".join(secrets[:_MOST_WORDS]), detail)
        if has_other_outputs:
            path = next((f[0] for f in new.outputs if f not in old.outputs), new.key)
            return cause("not reproducible", _title(new), f"the same inputs gave another {path}")
        return cause("unchanged", "nothing changed", _NOT_KEPT)


def _last_holder(path: str, recordings: list[Recording]) -> Recording | None:
    return next((r for r in reversed(recordings) if path in r.outputs), None)


def _last_execution(path: str, recordings: list[Recording]) -> _Execution | None:
    holder = _last_holder(path, recordings)
    action = holder.graph.producers.get(path) if holder else None
    return _Execution(holder, action) if holder and action else None


def _maker(file: File, recordings: list[Recording]) -> _Execution | None:
    """Return the last execution that made this path, if it gave these contents."""
    last = _last_execution(file[0], recordings)
    return last if last and file in last.action.outputs else None


def _split_configuration(path: str) -> tuple[str, str]:
    """Split an output's path into its configuration, and a name that other configurations share."""
    match = _GENERATED.match(path)
    return (match[1], f"{'-exec' in match[1]} {match[2]}") if match else ("", path)


def _flatten(keys: list[int], graph: Graph) -> Iterator[File]:
    pending, seen = list(keys), set(keys)
    while pending:
        files, nested = graph.sets[pending.pop()]
        yield from files
        pending += set(nested) - seen
        seen.update(nested)


def _count_bits(sets: Iterable[int]) -> Counter[int]:
    """Count how many sets hold each bit, adding all the bits at once as binary numbers."""
    digits: list[int] = []
    for carry in sets:
        for place, digit in enumerate(digits):
            digits[place], carry = digit ^ carry, digit & carry
            if not carry:
                break
        else:
            digits.append(carry)
    counts: Counter[int] = Counter()
    for place, digit in enumerate(digits):
        counts.update({n: 1 << place for n, bit in enumerate(f"{digit:b}"[::-1]) if bit == "1"})
    return counts


def _title(action: Action) -> str:
    return f"{action.mnemonic} {action.label}"


def _change(before: list[str], now: list[str]) -> str:
    old, new = (" ".join(w[:_MOST_WORDS]) + " ..." * (len(w) > _MOST_WORDS) for w in (before, now))
    return f"{old} -> {new}" if old and new else f"added {new}" if new else f"removed {old}"
