"""The `tfci any` command that runs some of a job's targets, with that job's own flags."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from tfci.bazel.flags import flags_of_config, joined
from tfci.plan import Bazel

_SELECTS_TARGETS = re.compile(r"--config=(.*_(?:test|build))")
_IS_TARGET = re.compile(r"-?(//|@|:|[\w./+-]*(:|\.\.\.$))")


def own_flags(step: Bazel, common: Sequence[str], root: Path) -> list[str]:
    """What a job's command adds to the common flags, less what chooses its targets."""
    words = list(step.argv[step.verb_index + 1 : step.flags_end])
    if words[: len(common)] == list(common):
        del words[: len(common)]
    flags: list[str] = []
    last = ""
    for word in joined(words):
        is_value = last.startswith("-") and "=" not in last and not _IS_TARGET.match(word)
        if config := _SELECTS_TARGETS.fullmatch(word):
            flags += flags_of_config(root, config[1])
        elif (word.startswith("-") or is_value) and not word.startswith("--profile="):
            flags.append(word)
        last = word
    return flags


def any_command(envs: Sequence[str], mode: str, targets: Sequence[str], script: str = "") -> str:
    words = ["tfci", "any", *(["-e", ",".join(envs)] if envs else [])]
    if script:
        return shlex.join([*words, "--script", script])
    words += ["--mode", mode] if mode != "test" else []
    words += ["--"] if any(word.startswith("-") for word in targets) else []
    return shlex.join([*words, *targets])
