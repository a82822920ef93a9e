"""The `tfci any` command that runs some of a job's targets, with that job's own flags."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from tfci.bazel.flags import Argument, CommandLine, split_arguments
from tfci.bazel.rc_files import flags_of_config

_TEST_FILTERS = re.compile(r"test_(\w+_)?filters?")


def _selects_targets(flag: Argument) -> bool:
    """Recognise TensorFlow's configs that hold target lists, such as `linux_cpu_wheel_test`."""
    return flag.name == "config" and flag.value.endswith(("_test", "_build"))


def own_flags(command: CommandLine, common: Sequence[str], root: Path) -> list[str]:
    """Return what a job's command adds to the common flags, less what chooses its targets."""
    words = command.words
    flags: list[Argument] = []
    for flag in split_arguments(words[len(common) :] if words[: len(common)] == common else words):
        if _selects_targets(flag):
            flags += flags_of_config(root, flag.value)
        elif flag.name not in ("", "profile"):
            flags.append(flag)
    return [flag.text for flag in flags]


def selection_of(command: CommandLine) -> str:
    """Describe which tests a command runs, so that two runs of the same tests can be matched."""
    configs = [flag.text for flag in command.arguments if _selects_targets(flag)]
    filters = [flag.text for flag in command.arguments if _TEST_FILTERS.fullmatch(flag.name)]
    return " ".join([*command.targets, *configs, *filters])


def any_command(envs: Sequence[str], mode: str, targets: Sequence[str], script: str = "") -> str:
    words = ["tfci", "any", *(["-e", ",".join(envs)] if envs else [])]
    if script:
        return shlex.join([*words, "--script", script])
    words += ["--mode", mode] if mode != "test" else []
    words += ["--"] if any(word.startswith("-") for word in targets) else []
    return shlex.join([*words, *targets])
