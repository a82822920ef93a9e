"""Guessing from names alone what a wheel's declared dependencies provide."""

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from tfci.wheels.checks.metadata import WheelName

_TOO_GENERAL = {"core", "common", "utils", "data", "base", "extensions", "runtime"}
_SHORTEST_WORD = 3
_FOR_DEVELOPERS = re.compile(
    r"""^types[-_]|extra *== *["'](dev|develop|docs?|lint|tests?|testing|typing)["']""", re.I
)


class Dependencies:
    """An extra's count too, since a user of that part would install it, but not a developer's."""

    def __init__(self, wheel: WheelName, requirements: Iterable[str]) -> None:
        self._own_words = _words(wheel.project)
        self._words: set[str] = set()
        self._names: set[frozenset[str]] = set()
        for requirement in requirements:
            name = re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0]
            if canonicalize_name(name) == wheel.project:
                continue  # An extra that gathers other extras.
            if _FOR_DEVELOPERS.search(requirement):
                continue
            # tensorflow-text gets libtensorflow from tensorflow, and mlx gets libmlx from the
            # mlx-metal of its own version. But tensorflow gets nothing from tensorflow-io.
            words = _words(name)
            has_our_libraries = words <= self._own_words or f"=={wheel.version}" in requirement
            self._words |= words if has_our_libraries else words - self._own_words
            self._names.add(frozenset(words))

    def may_provide(self, name: str) -> bool:
        """Tell whether a library or a folder is named after one, as `libarrow.so` and pyarrow."""
        return _starts_with_any(name, self._words)

    def is_our_own(self, library: str) -> bool:
        return _starts_with_any(library, self._own_words)

    def has(self, name: str) -> bool:
        """Tell whether one has this very name, give or take a leading `py` or `lib`."""
        return bool(words := frozenset(_words(name))) and words in self._names


def _words(name: str) -> set[str]:
    words = (re.sub(r"^(lib|python|py)", "", w) for w in re.split(r"[-_.]", name[:256].lower()))
    return {word for word in words if len(word) >= _SHORTEST_WORD} - _TOO_GENERAL


def _starts_with_any(name: str, words: set[str]) -> bool:
    return any(word[:end] in words for word in _words(name) for end in range(len(word) + 1))
