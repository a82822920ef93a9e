"""Reading C headers without a compiler: their quoted includes, and the functions they declare."""

import posixpath
import re
from collections.abc import Container
from itertools import accumulate
from typing import NamedTuple

HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc")
LARGEST_HEADER = 2**24

_COMMENT_OR_STRING = re.compile(rb'"(?:[^"\\\n]|\\.)*+"?|/(?:/[^\n]*+|\*.*?(?:\*/|\Z))', re.DOTALL)
_DIRECTIVE = re.compile(rb"^[ \t]*+(?:#[ \t]*+|(?=namespace\s))(\w+)[ \t]*+(.*)", re.MULTILINE)
_QUOTED = re.compile(rb'"([^"]+)"')
_FROM_THE_SYSTEM = re.compile(
    rb"(std\w+|assert|ctype|errno|float|inttypes|limits|math|string|time|unistd|sys/\w+"
    rb"|omp|\w*intrin|[Ww]indows|Python|pyconfig|structmember|frameobject|datetime)\.h"
)
_WHOLE_DIRECTIVE = re.compile(rb"#(?:[ \t]*+define[ \t]++(\w+))?(?:[^\\\n]++|\\\r?\n?)*+")
_EXTERN_C = re.compile(rb'extern\s*+"C"\s*+\{')
_BRACE = re.compile(rb"([{}])")
_FUNCTION = re.compile(rb"\b(\w++)\s*+(?:OF\s*+)?\(")


class Include(NamedTuple):
    path: str
    is_conditional: bool
    is_in_cpp: bool


class Functions(NamedTuple):
    declared: set[bytes]
    defined: set[bytes]
    """Macros and inline functions, which need no library."""


def _without_comments(source: bytes) -> bytes:
    def keep_string(found: re.Match[bytes]) -> bytes:
        return found[0] if found[0].startswith(b'"') else b" "

    return _COMMENT_OR_STRING.sub(keep_string, source.removeprefix(b"\xef\xbb\xbf"))


def includes_of(source: bytes) -> list[Include]:
    """List the quoted includes, less those that the system or Python provides."""
    directives = [(w, rest.strip()) for w, rest in _DIRECTIVE.findall(_without_comments(source))]
    # An include guard is a condition that always holds.
    guards = int(_starts_with_guard(directives))
    found, depth, is_cpp = [], 0, False
    for word, rest in directives:
        if word.startswith(b"if"):
            depth += 1
        elif word in (b"endif", b"else", b"elif"):
            guards = guards if depth > 1 else 0
            depth -= word == b"endif"
        elif word == b"namespace" and depth <= guards:
            is_cpp = True
        elif word == b"include" and (quoted := _QUOTED.match(rest)):
            found.append((quoted[1], depth > guards))
    return [
        Include(path.decode(errors="replace"), is_conditional, is_cpp)
        for path, is_conditional in found
        if not _FROM_THE_SYSTEM.fullmatch(path)
    ]


def _starts_with_guard(directives: list[tuple[bytes, bytes]]) -> bool:
    match [directive for directive in directives if directive[0] != b"pragma"]:
        case [(b"ifndef", tested), (b"define", defined), *_]:
            return defined.split()[:1] == [tested]
    return False


def find_root(include: str, header: str, names: Container[str]) -> str | None:
    """Look beside the header, and from each folder above it, any of which -I could name."""
    for root in accumulate((f"{folder}/" for folder in header.split("/")[:-1]), initial=""):
        if posixpath.normpath(root + include) in names:
            return root
    return None


def functions_of(source: bytes) -> Functions:
    """Find the functions at a C header's top level. Any other name before a `(` counts too."""
    code = _without_comments(source)
    functions = Functions(set(), set(_WHOLE_DIRECTIVE.findall(code)))
    pieces = _BRACE.split(_EXTERN_C.sub(b"", _WHOLE_DIRECTIVE.sub(b"", code)) + b"}")
    depth = 0
    for piece, brace in zip(pieces[::2], pieces[1::2], strict=False):
        if not depth:
            statements, _, before_brace = piece.rpartition(b";")
            functions.declared.update(_FUNCTION.findall(statements))
            functions.defined.update(_FUNCTION.findall(before_brace))
        # A closing brace at the top level is that of an `extern "C"`.
        depth = depth + 1 if brace == b"{" else max(0, depth - 1)
    return functions
