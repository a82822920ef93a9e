"""Signs in a wheel's Python code that it arranges for a library, or can do without one.

Each question reads the code again, so ask only about libraries that are otherwise unexplained.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from tfci.wheels.zip.archive import Archive

_LARGEST_SOURCE = 2**22
_EXTENDS_WINDOWS_SEARCH = (
    "add_dll_directory",
    "dlldirectory",
    "environ['path']",
    'environ["path"]',
)
_LOADS_LIBRARIES = ("cdll", "windll", "loadlibrary", "load_library")
_BLOCK = r"(?:\1[ \t].*+\n|[ \t\r]*+\n)*+"
# A lookahead, so that a `try` inside another is found too.
_TRY = re.compile(
    rf"^(?=([ \t]{{0,40}}+)try:.*+\n({_BLOCK})"
    rf"\1except(?::|.*(?:importerror|exception)).*+\n({_BLOCK}))",
    re.MULTILINE,
)
_COMMENT = re.compile(r"#(?<!\S#).*")
_IMPORT = re.compile(r"^([ \t]*+)(?:from|import) (.*)", re.MULTILINE)


class PythonCode:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    @cached_property
    def loads_libraries(self) -> bool:
        return any(self.mentioned(_LOADS_LIBRARIES))

    @cached_property
    def extends_windows_search(self) -> bool:
        return any(self.mentioned(_EXTENDS_WINDOWS_SEARCH))

    def mentioned(self, words: Iterable[str]) -> Iterator[str]:
        """Yield those of the lower-case words that occur in the code."""
        sought = set(words)
        for code in self._lower_case_sources() if sought else ():
            yield from (found := {word for word in sought if word in code})
            if not (sought := sought - found):
                return

    @cached_property
    def imported_names(self) -> set[str]:
        """Find the lower-case names that occur in an import statement."""
        statements = (
            found for code in self._lower_case_sources() for found in _IMPORT.findall(code)
        )
        return {name for _, names in statements for name in re.findall(r"\w+", names)}

    @cached_property
    def optional_imports(self) -> set[str]:
        """Find the lower-case names that are imported only in a `try` that handles the failure."""
        tried, required = set[str](), set[str]()
        for code in self._lower_case_sources():
            for indent, names in _IMPORT.findall(code):
                required.update(() if indent else re.findall(r"\w+", names))
            for _, body, handler in _TRY.findall(code) if "try:" in code else ():
                for _, names in () if "raise" in handler else _IMPORT.findall(body):
                    tried.update(re.findall(r"\w+", names))
        return tried - required

    def _lower_case_sources(self) -> Iterator[str]:
        """Yield the outermost files first, since that is where libraries are usually set up."""
        for member in sorted(self._archive.files.values(), key=lambda m: m.name.count("/")):
            if member.name.endswith(".py") and member.size <= _LARGEST_SOURCE:
                source = self._archive.read(member.name, _LARGEST_SOURCE)
                yield _COMMENT.sub("", source.decode(errors="replace").lower()) + "\n"
