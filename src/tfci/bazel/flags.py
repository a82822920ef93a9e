"""The one parser of Bazel's command line."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

NO_CACHE_WRITES = "--remote_upload_local_results=false"

# Only Bazel has the table of which flags take a value. Other flags are judged by the next word.
_TAKES_VALUE = re.compile(
    r"-c|--(?!incompatible|no)(bazelrc|config|profile|define|output_base|output_user_root|\w*opt"
    r"|\w+_(cache|executor|backend|header|env|file|args?|filters?))"
)
_LOOKS_LIKE_TARGET = re.compile(r"-?(//|@|:|[\w./+-]*(:|\.\.\.$))")
_VERBS = re.compile(
    r"build|test|run|coverage|[ac]?query|fetch|info|clean|shutdown|version|sync|mod|vendor|dump"
    r"|help|analyze-profile|mobile-install|canonicalize-flags|print_action|config|license"
)


class Argument(NamedTuple):
    """A flag with its value, or a target."""

    words: tuple[str, ...]

    @property
    def is_flag(self) -> bool:
        return self.words[0].startswith("-") and not _is_excluded_target(self.words[0])

    @property
    def text(self) -> str:
        """Return the argument as one word: `--flag value` becomes `--flag=value`."""
        return "=".join(self.words).replace("-c=", "--compilation_mode=", self.words[0] == "-c")

    @property
    def name(self) -> str:
        return self.text.partition("=")[0].lstrip("-") if self.is_flag else ""

    @property
    def value(self) -> str:
        return self.text.partition("=")[2]


def _is_excluded_target(word: str) -> bool:
    return word[:2] in ("-/", "-@", "-:")


def split_arguments(words: Iterable[str]) -> list[Argument]:
    """Pair each flag that is written `--flag value` with its value."""
    arguments: list[Argument] = []
    for word in words:
        if arguments and _is_value_of(arguments[-1], word):
            arguments[-1] = Argument((*arguments[-1].words, word))
        else:
            arguments.append(Argument((word,)))
    return arguments


def _is_value_of(last: Argument, word: str) -> bool:
    if not last.is_flag or "=" in last.text or last.text == "--":
        return False
    could_be_value = last.text.startswith("--") and not last.text.startswith("--no")
    return bool(_TAKES_VALUE.fullmatch(last.text)) or (
        could_be_value and not word.startswith("-") and not _LOOKS_LIKE_TARGET.match(word)
    )


def value_of(name: str, arguments: Iterable[Argument]) -> str | None:
    """Return the last value given to the flag `name`."""
    return next((a.value for a in reversed(list(arguments)) if a.name == name), None)


def with_separator(words: Sequence[str]) -> tuple[str, ...]:
    """Put `--` before the first excluded target, which Bazel would take for a flag."""
    first = next((i for i, word in enumerate(words) if _is_excluded_target(word)), None)
    if first is None or "--" in words[:first]:
        return tuple(words)
    return (*words[:first], "--", *words[first:])


@dataclass(frozen=True)
class CommandLine:
    """`PROGRAM STARTUP... VERB ARGUMENTS... -- REST...`"""

    program: str
    startup: tuple[str, ...]
    verb: str
    """Empty for a command such as `bazel --version`."""
    words: tuple[str, ...]
    rest: tuple[str, ...]
    """`--` and what follows it."""

    @classmethod
    def parse(cls, argv: Sequence[str]) -> "CommandLine":
        end = argv.index("--") if "--" in argv else len(argv)
        verbs = (i for i in range(1, end) if _VERBS.fullmatch(argv[i]))
        verb = next((i for i in verbs if not _TAKES_VALUE.fullmatch(argv[i - 1])), None)
        if verb is None:
            return cls(argv[0], tuple(argv[1:]), "", (), ())
        startup, words, rest = argv[1:verb], argv[verb + 1 : end], argv[end:]
        return cls(argv[0], tuple(startup), argv[verb], tuple(words), tuple(rest))

    @property
    def argv(self) -> tuple[str, ...]:
        return (self.program, *self.startup, *filter(None, [self.verb]), *self.words, *self.rest)

    @property
    def arguments(self) -> list[Argument]:
        return split_arguments(self.words)

    @property
    def targets(self) -> list[str]:
        return [*(a.text for a in self.arguments if not a.is_flag), *self.rest[1:]]

    @property
    def builds(self) -> bool:
        """Whether the command runs actions, and so takes build flags and writes events."""
        return self.verb in ("build", "test", "run", "coverage")

    @property
    def tests(self) -> bool:
        return self.verb in ("test", "coverage")

    def value_of(self, name: str) -> str | None:
        return value_of(name, self.arguments)

    def with_flags(self, *flags: str) -> "CommandLine":
        """Add flags where they override all the others, and every rc file."""
        return replace(self, words=(*self.words, *flags))
