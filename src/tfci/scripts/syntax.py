"""Reading a bash script into a syntax tree."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from tfci.errors import TraceError

_BASH = Language(tree_sitter_bash.language())
_LARGEST_SCRIPT = 2**18
_LINE_END = re.compile(rb"([ \t]+#.*|[ \t]*)\n")


def read_script(path: Path) -> bytes:
    """Return a script's text with LF line ends and no byte-order mark."""
    with path.open("rb") as stream:
        text = stream.read(_LARGEST_SCRIPT + 1)
    if len(text) > _LARGEST_SCRIPT or b"\0" in text:
        raise TraceError(
            f"{path} is over 256 KiB, or is not UTF-8 text.",
            "Save it as UTF-8. If it is too large, split it into files that it sources.",
        )
    return _with_clear_ends(re.sub(rb"\r\n?", b"\n", text.removeprefix(b"\xef\xbb\xbf")))


@cache
def _with_clear_ends(text: bytes) -> bytes:
    """Put `;` after each command that the parser runs on into the next line.

    tree-sitter-bash 0.25 does that after a pipeline of three, and reports no error.
    """
    while text.count(b"|") > 1 and (end := _first_missed_end(text)):
        text = text[:end] + b";" + text[end:]
    return text


def _first_missed_end(text: bytes) -> int | None:
    ends = (
        word.end_byte
        for node in walk(parse(text))
        if node.type in ("command", "file_redirect", "declaration_command")
        for word in node.children[:-1]
        if word.type != "comment" and _LINE_END.match(text, word.end_byte)
    )
    return min(ends, default=None)


def parse(text: bytes) -> Node:
    return Parser(_BASH).parse(text).root_node


def text_of(node: Node | None) -> str:
    return ((node and node.text) or b"").decode(errors="surrogateescape")


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def walk(node: Node) -> Iterator[Node]:
    """Yield the node and all that is under it, in the order of the text."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children)


def ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)


def name_of(command: Node) -> str:
    return text_of(command.child_by_field_name("name"))


def words_of(command: Node) -> list[Node]:
    """Return a simple command's name and arguments."""
    name = command.child_by_field_name("name")
    return [*([name] if name else []), *command.children_by_field_name("argument")]


def first_line(node: Node) -> str:
    return text_of(node).partition("\n")[0].strip()[:120]
