"""What a Bazel command ran with, from the start of its event file, and how two of those differ."""

import hashlib
import json
import os
import re
from collections import defaultdict
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from tfci import masking
from tfci.bazel.flags import Argument, CommandLine, split_arguments
from tfci.bazel.invoking import EXECUTION_LOG
from tfci.run_record import Record

FORMAT = 1
_HEAD_LINES = 50
_OWN_OPTION = re.compile(r"--(no)?(build_event_json_file|color)|.*[=/]tfci_private_\d+$")
_NAMED_VALUE = re.compile(r"(--(?:\w+_env|define)=[^=]+)=?(.*)", re.DOTALL)
_OUTSIDE_ACTIONS = re.compile(r"(--(?!(?:host_)?action_|test_)\w+_env=[^=]+=)(.*)", re.DOTALL)
_ALWAYS_WATCHED = ("PATH", "LD_LIBRARY_PATH", "CC", "CXX")
_IMPLIED_CONFIGS = ("", "linux", "macos", "windows")


class Setup(BaseModel):
    """The first line of a recording. It holds nothing that is not masked."""

    format: int = FORMAT
    started: datetime
    """When the run began. The commands of one run share it."""
    job: str
    envs: list[str]
    commit: str | None
    modified: list[str] = []
    image: str
    verb: str
    flags: list[str]
    """The flags of the command line."""
    version: str | None = None
    """None for a run that left only its run.json. The fields below are then empty."""
    options: dict[str, list[str]] = {}
    """Each effective option, with the rc files that set it and that enabled its config."""
    rc_files: dict[str, str] = {}
    variables: dict[str, str] = {}
    """A digest of each variable that Bazel passes on to the build."""
    has_log: bool = False

    def value_of(self, name: str) -> str:
        prefix = f"--{name}="
        return next((o.removeprefix(prefix) for o in self.options if o.startswith(prefix)), "")


def setup_of(record: Record, command: CommandLine, facts: dict[str, Any]) -> Setup:
    return Setup(
        started=record.started,
        job=record.job,
        envs=record.envs,
        commit=record.commit,
        image=masking.mask(" ".join(filter(None, (record.image, record.image_digest)))),
        verb=command.verb,
        flags=[masking.mask(flag.text) for flag in command.arguments if flag.is_flag],
        **facts,
    )


class Head(NamedTuple):
    """What the event file's first lines say."""

    facts: dict[str, Any]
    """The fields of `Setup` from `version` to `variables`."""
    log: str
    """Where Bazel writes its compact execution log, if it does."""
    rc_log: str
    """Where an rc file asks for that log."""


def read_head(events_file: Path, command: CommandLine, scratch: Path) -> Head | None:
    """Return None if Bazel has not got as far as describing the command."""
    events = _first_events(events_file)
    if not {"started", "unstructuredCommandLine", "canonical"} <= events.keys():
        return None
    workspace, client = events["started"].get("workspaceDirectory", ""), defaultdict(list)
    for word in events["unstructuredCommandLine"]["args"]:
        client[word.partition("=")[0]].append(word.partition("=")[2])
    effective = _effective_options(events)
    masking.learn_arguments(effective)
    rc_lines = _rc_lines(client, workspace, scratch)
    sources = _sources(rc_lines, effective, command.verb)

    explicit, options = {argument.text for argument in command.arguments}, {}
    for text in effective:
        files = [] if text in explicit else sources.get(text, [])
        if not (_OWN_OPTION.match(text) or scratch.name in text):
            shown = masking.mask(text.replace(f"{workspace}/", "%workspace%/"))
            if text not in explicit and files[:1] != [".bazelrc"]:
                # Someone's own rc file sets a variable that no action sees.
                shown = _OUTSIDE_ACTIONS.sub(lambda m: m[1] + _digest(m[2]), shown)
            options[shown] = files
    texts = defaultdict(list)
    for file, scope, argument in rc_lines:
        texts[file].append(f"{scope} {argument.text}")
    passed_on = [m[1] for text in effective if (m := re.fullmatch(r"--\w+_env=([^=]+)", text))]
    variables = dict(text.partition("=")[::2] for text in client["--client_env"])
    facts = {
        "version": events["started"].get("buildToolVersion", "").partition("- (")[0],
        "options": options,
        "rc_files": {file: _digest(masking.mask("\n".join(t))) for file, t in texts.items()},
        "variables": {
            name: _digest(masking.mask_variable(name, variables[name]))
            for name in {*_ALWAYS_WATCHED, *passed_on} & variables.keys()
        },
    }
    log, rc_log = (
        "".join([t for t in among if t.startswith(f"{EXECUTION_LOG}=")][-1:]).partition("=")[2]
        for among in (effective, sources)
    )
    return Head(facts, log, rc_log)


def _digest(text: str) -> str:
    return f"<digest {hashlib.sha256(os.fsencode(text)).hexdigest()[:8]}>"


def _first_events(path: Path) -> dict[str, Any]:
    events = {}
    if path.exists():
        with path.open("rb") as lines:
            for line in (line for line in islice(lines, _HEAD_LINES) if line.endswith(b"\n")):
                event = json.loads(line)
                ((kind, identity),) = event["id"].items()
                events[identity.get("commandLineLabel", kind)] = event.get(kind, {})
                if "canonical" in events and "optionsParsed" in events:
                    break
    return events


def _effective_options(events: dict[str, Any]) -> list[str]:
    """List the options as `Argument.text` writes them. Only this event has Starlark's flags too."""
    texts: list[str] = list(events.get("optionsParsed", {}).get("explicitStartupOptions", ()))
    for section in events["canonical"].get("sections", ()):
        if section["sectionLabel"] == "command options":
            for option in section["optionList"].get("option", ()):
                # The client's whole environment comes as hidden options.
                name, form = option["optionName"], option["combinedForm"]
                if "HIDDEN" not in option.get("metadataTags", ()) and name != "client_env":
                    has_value = "=" in form or " " in form
                    texts.append(f"--{name}={option.get('optionValue', '')}" if has_value else form)
    return texts


def _rc_lines(
    client: dict[str, list[str]], workspace: str, scratch: Path
) -> list[tuple[str, str, Argument]]:
    """Return each rc file's options, with the file and a scope such as `build:cuda`."""
    words = defaultdict(list)
    for override in client["--default_override"]:
        head, _, word = override.partition("=")
        number, _, scope = head.partition(":")
        file = client["--rc_source"][int(number)]
        if file != "client" and scratch.name not in file:
            words[masking.mask(file.removeprefix(f"{workspace}/")), scope].append(word)
    return [(*place, argument) for place in words for argument in split_arguments(words[place])]


def _sources(
    rc_lines: list[tuple[str, str, Argument]], effective: list[str], verb: str
) -> dict[str, list[str]]:
    """Map each rc option that applies to its file, then to the files that enabled its config."""
    origins = {}
    for file, scope, argument in rc_lines:
        command, _, config = scope.partition(":")
        commands = ("always", "common", "build", verb, "test" * (verb == "coverage"))
        if command in commands and (
            config in _IMPLIED_CONFIGS or f"--config={config}" in effective
        ):
            origins[argument.text] = file, f"--config={config}"

    def files(text: str, seen: tuple[str, ...]) -> list[str]:
        if text not in origins or text in seen:
            return []
        return [origins[text][0], *files(origins[text][1], (*seen, text))]

    return {text: list(dict.fromkeys(files(text, ()))) for text in origins}


class OptionChange(NamedTuple):
    name: str
    """Such as `--copt` or `--action_env=PATH`."""
    before: list[str]
    now: list[str]
    files: list[str]
    """The rc files that set these options."""


def option_changes(old: Setup, new: Setup) -> list[OptionChange]:
    """Compare the effective options or, where one side lacks them, the two command lines."""
    sides: list[dict[str, list[str]]] = [
        setup.options if old.version and new.version else {flag: [] for flag in setup.flags}
        for setup in (old, new)
    ]
    changes: dict[str, OptionChange] = {}
    for options, others in (sides[::-1], sides):
        for text in (text for text in options if text not in others):
            name = re.sub("^--no", "--", split_option(text)[0])
            change = changes.setdefault(name, OptionChange(name, [], [], []))
            (change.now if options is sides[1] else change.before).append(text)
            change.files.extend(file for file in options[text] if file not in change.files)
    return list(changes.values())


def split_option(text: str) -> tuple[str, str]:
    """Split an option into its name and value. The name of `--define=a=b` is `--define=a`."""
    named = _NAMED_VALUE.fullmatch(text)
    return (named[1], named[2]) if named else text.partition("=")[::2]


def differences(old: Setup, new: Setup) -> list[dict[str, str]]:
    """List how two commands differ. Each entry has `what`, `before` and `now`."""
    facts: list[tuple[str, Any, Any]] = [
        ("commit", old.commit, new.commit),
        ("envs", ",".join(old.envs), ",".join(new.envs)),
        ("image", old.image, new.image),
    ]
    if old.version and new.version:
        facts += [
            ("uncommitted changes", " ".join(old.modified), " ".join(new.modified)),
            ("Bazel", old.version, new.version),
        ]
        for kind, before, now in (
            ("rc file", old.rc_files, new.rc_files),
            ("variable", old.variables, new.variables),
        ):
            for name in sorted({*before, *now}):
                facts.append((f"{kind} {name}", before.get(name), now.get(name)))
    for change in option_changes(old, new):
        place = f" in {change.files[0]}" if change.files else ""
        facts.append((f"flag {change.name}{place}", " ".join(change.before), " ".join(change.now)))
    return [
        {"what": what, "before": before or "", "now": now or ""}
        for what, before, now in facts
        if (before or "") != (now or "")
    ]
