"""The plain subset of bash, whose commands cannot depend on anything that happens during a run.

`instrument` rewrites a script so that bash can run it without effect. For example,

    if [[ $GPU == 1 ]]; then tfrun nvidia-smi; fi
    version=$(git describe) >log

becomes, less its line numbers,

    if [[ $GPU == 1 ]]; then __tfci_run step tfrun nvidia-smi; fi
    __tfci_stop 'a redirection'

Only the kinds of syntax named here reach bash. Every other statement becomes a stop, which makes
the script run live if bash gets to it. trace.bash then checks what depends on values.
"""

import re
import shlex
from collections.abc import Callable
from typing import Literal

from tree_sitter import Node

from tfci.scripts.syntax import ancestors, line_of, name_of, parse, text_of, words_of

Mode = Literal["step", "optional", "pure"]
"""A command is a step of the job, a step whose failure is ignored, or must have no effect."""

_CONTAINERS = {
    "command_name",
    "concatenation",
    "string",
    "simple_expansion",
    "variable_assignments",
}
_QUOTED = {"string", "raw_string", "ansi_c_string"}
_LEAVES = {"word", "number", "regex", "extglob_pattern", "string_content"}
_EXPANSION_OPERATORS = re.compile(r"\$\{|\}|:?[-+?=]|##?|%%?|/[/#%]?")
_TEST_OPERATORS = {
    "[[": {"[[", "]]", "(", ")", "==", "=", "!=", "=~", "&&", "||", "!", "-z", "-n"},
    "[": {"[", "]", "==", "=", "!=", "!", "-z", "-n", "-a", "-o"}
    | {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"},
}  # fmt: skip
_KEPT_AS_WRITTEN = re.compile(
    r"set( +(-[euxa]*o +(pipefail|history|allexport|errexit|nounset|xtrace)|[-+][euxa]+))+"
    r"|(exit|return|break|continue|shift)( +\d+)?|true|false|:"
)
_CHANGING_VARIABLE = re.compile(
    r"[?$!_-]|BASH(?!_SOURCE$|_REMATCH$)\w*|S?RANDOM|SECONDS|EPOCH\w+|LINENO|FUNCNAME|PIPESTATUS"
    r"|PPID|OLDPWD|DIRSTACK|HIST\w+|OPT(IND|ARG)|IFS|GLOBIGNORE|CDPATH|POSIXLY_CORRECT|PS4"
    r"|SHELLOPTS|FUNCNEST|MAILCHECK|LD_PRELOAD|__tfci\w*"
)
_KEYWORDS = {"time", "coproc", "then", "elif", "else", "fi", "do", "done", "esac", "in", "}", "]]"}
_NAMES = {
    "&": "a background command",
    "ERROR": "syntax that the parser does not know",
    "arithmetic_expansion": "arithmetic",
    "c_style_for_statement": "a counting loop",
    "file_redirect": "a redirection",
    "heredoc_redirect": "a here-document",
    "while_statement": "a while or until loop",
}


class _NotPlain(Exception):
    def __init__(self, what: str) -> None:
        self.what = _NAMES.get(what, what if " " in what else f"a {what.replace('_', ' ')}")


def instrument(text: bytes, number: int) -> str:
    """Rewrite the script for tracing. `number` stands for its file in what the trace reports."""
    return _Instrumenter(text, number).block(parse(text), "step")


class _Instrumenter:
    def __init__(self, text: bytes, number: int) -> None:
        self._text, self._number = text, number

    def block(self, node: Node, mode: Mode) -> str:
        """Rewrite a node that holds statements, turning each that is not plain into a stop."""
        if node.type == "ERROR":
            return self._stop(node, _NotPlain("ERROR"))
        parts: list[str] = []
        is_condition = node.type in ("if_statement", "elif_clause")
        for child in node.children:
            is_condition &= child.type != "then"
            if child.type in ("elif_clause", "else_clause", "do_group"):
                parts.append(self.block(child, mode))
            elif not child.is_named:
                parts.append(text_of(child) if child.type not in (";", "&") else "")
            elif child.type != "comment":
                parts.append(self._statement(child, "pure" if is_condition else mode))
            if child.has_error:
                break  # Where the next statement begins is not known.
        return "\n".join(parts)

    def _statement(self, node: Node, mode: Mode) -> str:
        try:
            if node.has_error or (node.next_sibling and node.next_sibling.type == "&"):
                raise _NotPlain("ERROR" if node.has_error else "&")
            rewritten = self._rewrite(node, mode)
        except _NotPlain as refusal:
            return self._stop(node, refusal)
        # Noting the line would reset the status that a bare `exit` or `return` passes on.
        is_bare = text_of(node) in ("exit", "return")
        return rewritten if is_bare else f"__tfci_at={self._place(node)}; {rewritten}"

    def _stop(self, node: Node, refusal: _NotPlain) -> str:
        return f"__tfci_at={self._place(node)}; __tfci_stop {shlex.quote(refusal.what)}"

    def _place(self, node: Node) -> str:
        return f"{self._number}:{line_of(node)}"

    def _rewrite(self, node: Node, mode: Mode) -> str:
        match node.type:
            case "command":
                return self._command(node, mode)
            case "list":
                left, operator, right = (c for c in node.children if c.type != "comment")
                ignores_failure = operator.type == "||" and text_of(right) in ("true", ":")
                is_optional = ignores_failure and left.type == "command" and mode == "step"
                first = self._rewrite(left, "optional" if is_optional else "pure")
                return f"{first} {operator.type} {self._rewrite(right, mode)}"
            case "pipeline" | "negated_command":
                parts = (c for c in node.children if c.type != "comment")
                return " ".join(self._rewrite(c, "pure") if c.is_named else c.type for c in parts)
            case "redirected_statement":
                return self._redirected(node, mode)
            case "if_statement":
                return self.block(node, mode)
            case "compound_statement" if node.children[0].type == "{":
                return self.block(node, mode)
            case "for_statement" if node.children[0].type == "for":
                return self._for(node, mode)
            case "case_statement":
                return self._case(node, mode)
            case "function_definition":
                return self._function(node)
            case "test_command":
                return self._test(node, _TEST_OPERATORS.get(node.children[0].type, set()))
            case (
                "variable_assignment"
                | "variable_assignments"
                | "declaration_command"
                | "unset_command"
            ):
                return self._assignment(node)
        raise _NotPlain(node.type)

    def _command(self, node: Node, mode: Mode) -> str:
        name, words = name_of(node), words_of(node)
        if _KEPT_AS_WRITTEN.fullmatch(text_of(node)):
            if name == "return" and not any(
                a.type == "function_definition" for a in ancestors(node)
            ):
                raise _NotPlain("`return` outside a function")
            return text_of(node)
        if name in _KEYWORDS:  # tree-sitter parses a misplaced keyword as a command name.
            raise _NotPlain(f"the keyword `{name}`")
        for child in node.children:
            if child.type == "herestring_redirect":
                mode = "pure"
            elif child not in words and child.type != "variable_assignment":
                raise _NotPlain(child.type)
        marker = f"__tfci_run {mode} "
        if name in ("source", "."):
            if len(node.children) != 2 or mode != "step":
                raise _NotPlain("`source` with arguments or in a condition")
            return f'{{ __tfci_source {self._word(words[1])}; eval "$__tfci_text"; }}'
        command = self._joined(node, lambda c: marker * (c == words[0]) + self._word(c))
        return f"{{ __tfci_prepare {self._place(node)} {self._shadows(words)}; {command}; }}"

    def _redirected(self, node: Node, mode: Mode) -> str:
        body, *redirections = node.children
        for redirection in redirections:
            if re.fullmatch(r"[12&]?> ?/dev/null", text_of(redirection)):
                mode = "pure"
            elif not re.fullmatch(r"[12]?>&[12]", text_of(redirection)):
                raise _NotPlain(redirection.type)
        return " ".join([self._rewrite(body, mode), *map(text_of, redirections)])

    def _for(self, node: Node, mode: Mode) -> str:
        values, body = node.children_by_field_name("value"), node.children[-1]
        if body.type != "do_group":
            raise _NotPlain("a loop in braces")
        items = " ".join(map(self._word, values))
        header = f"in {items}" if node.children[2].type == "in" else ""
        loop = f"for {self._word(node.children[1])} {header}\n{self.block(body, mode)}"
        return f"{{ __tfci_refuse_patterns {self._shadows(values)}; {loop}; }}"

    def _case(self, node: Node, mode: Mode) -> str:
        items = []
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            end = next(i for i, child in enumerate(item.children) if child.type == ")")
            head = self._joined(item, self._word, patterns[0], patterns[-1])
            body = []
            for child in item.children[end + 1 :]:
                if child.type in (";&", ";;&"):
                    raise _NotPlain("a case that falls through")
                if child.is_named and child.type != "comment":
                    body.append(self._statement(child, mode))
            items.append("\n".join([f"({head})", *body, ";;"]))
        return "\n".join([f"case {self._word(node.children[1])} in", *items, "esac"])

    def _function(self, node: Node) -> str:
        name, body = name_of(node), node.children[-1]
        if not re.fullmatch(r"[A-Za-z][\w:-]*", name) or body.type != "compound_statement":
            raise _NotPlain("an unusual function definition")
        return f"{{ __tfci_define {name}; {name}() {self._rewrite(body, 'step')}; }}"

    def _test(self, node: Node, operators: set[str]) -> str:
        if not node.is_named or node.type == "test_operator":
            if text_of(node) not in operators:
                raise _NotPlain(f"the test `{text_of(node)}`")
            return text_of(node)
        if node.type.endswith("_expression") or node.type == "test_command":
            return self._joined(node, lambda child: self._test(child, operators))
        if "[" in operators and re.search("[|()]", text_of(node)) and node.type in _LEAVES:
            raise _NotPlain("a pattern in single brackets")
        return self._word(node)

    def _assignment(self, node: Node) -> str:
        for child in node.children if node.type in ("declaration_command", "unset_command") else ():
            is_name = child.type in ("variable_name", "variable_assignment") or not child.is_named
            if not is_name and text_of(child) not in ("-a", "-r", "-x"):
                raise _NotPlain(f"`{node.children[0].type} {text_of(child)}`")
        arrays = [c for part in (node, *node.children) for c in part.children if c.type == "array"]
        items = [
            item for array in arrays for item in array.named_children if item.type != "comment"
        ]
        if any(text_of(item).startswith("[") for item in items):
            raise _NotPlain("an array with subscripts")
        assignment = self._joined(node, self._word)
        return (
            f"{{ __tfci_refuse_patterns {self._shadows(items)}; {assignment}; }}"
            if items
            else assignment
        )

    def _word(self, node: Node) -> str:
        """Rewrite a word, or a part of one."""
        text = text_of(node)
        match node.type:
            case "variable_name" | "special_variable_name":
                if _CHANGING_VARIABLE.fullmatch(text):
                    raise _NotPlain(f"the variable ${text}")
                return f"__tfci_file_{self._number}" if text == "BASH_SOURCE" else text
            case "command_substitution":
                if text.startswith("`") and "\\" in text:
                    raise _NotPlain("a backslash in backquotes")
                statements = (
                    self._statement(c, "pure") for c in node.named_children if c.type != "comment"
                )
                return "$( " + "\n".join(statements) + " )"
            case "expansion":
                if any(
                    not c.is_named and not _EXPANSION_OPERATORS.fullmatch(c.type)
                    for c in node.children
                ):
                    raise _NotPlain(f"the expansion {text}")
            case "subscript":
                if not re.fullmatch(r"\w+\[(\d+|[@*])\]", text):
                    raise _NotPlain("a computed subscript")
            case "raw_string" | "ansi_c_string":
                return text
            case "comment":
                return ""
            case kind if kind in _LEAVES and not node.children:
                return _checked_leaf(node)
            case kind if not node.is_named:
                return text
            case kind if kind not in {
                *_CONTAINERS,
                "variable_assignment",
                "array",
                "herestring_redirect",
            }:
                raise _NotPlain(kind)
        return self._joined(node, self._word)

    def _shadows(self, words: list[Node]) -> str:
        """Rewrite words so that they expand to as many fields, with only the unquoted characters.

        Bash hands over `*.whl` and `"*.whl"` alike, and this tells the pattern from the name.
        """
        return " ".join(map(self._shadow, words))

    def _shadow(self, node: Node) -> str:
        text = text_of(node)
        if node.type in ("command_name", "concatenation"):
            return "".join(map(self._shadow, node.children))
        if node.type == "string" and (found := re.fullmatch(r'"\$(@|\{(@|\w+\[@\])\})"', text)):
            return f'"${{{found[2] or found[1]}/*/q}}"'
        if node.type == "string" and re.search(r"\$\{?(@|\w+\[@\])", text):
            raise _NotPlain("an array inside a longer word")
        if node.type in _QUOTED:
            return "q"
        return re.sub(r"\\.", "q", text) if node.type == "word" else self._word(node)

    def _joined(
        self,
        node: Node,
        rewrite: Callable[[Node], str],
        first: Node | None = None,
        last: Node | None = None,
    ) -> str:
        """Rewrite each child, and keep what lies between them, which must be only space."""
        start, end = (first or node).start_byte, (last or node).end_byte
        parts = []
        for child in (c for c in node.children if start <= c.start_byte and c.end_byte <= end):
            parts += [self._gap(start, child.start_byte, node), rewrite(child)]
            start = child.end_byte
        return "".join([*parts, self._gap(start, end, node)])

    def _gap(self, start: int, end: int, inside: Node) -> str:
        gap = self._text[start:end].decode(errors="replace")
        # Bash joins `a\<newline>b` into one word, and the parser does not.
        is_space = re.fullmatch(r"[ \t]*|(\\\n)*[ \t]([ \t]|\\\n)*", gap)
        may_break_lines = inside.type in ("string", "array") or "expression" in inside.type
        if not (is_space or (may_break_lines and gap.isspace())):
            raise _NotPlain("ERROR")
        return gap


def _checked_leaf(node: Node) -> str:
    """Refuse a piece of text in which the parser may have missed something that bash would run."""
    text = text_of(node)
    unescaped = re.sub(r"(?s)\\.", "", text)
    hidden = r"`|\$[(\[{]" + ("" if node.type == "string_content" else r"|[;&<>\n]")
    names = re.findall(r"\$(\w+|[?$!-])", unescaped)
    is_operator = node.type == "word" and re.search(r"[|()'\"]", unescaped)
    if re.search(hidden, unescaped) or is_operator or any(map(_CHANGING_VARIABLE.fullmatch, names)):
        raise _NotPlain(f"the word {text}")
    return text
