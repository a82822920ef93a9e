"""Preparing a script to run live: in real bash, with the commands that tfci knows sent to it.

The script keeps its text and its line numbers. A few commands gain a prefix, so that

    source "${BASH_SOURCE%/*}/utilities/setup.sh"; cp a.txt . && make

runs as follows, where CLIENT asks the running tfci what to do (see client.py):

    source "$(CLIENT --source "${__tfci_file_1%/*}/utilities/setup.sh")"; CLIENT cp a.txt . && make
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from tree_sitter import Node

from tfci import upstream
from tfci.config.load import Config
from tfci.errors import MachineError
from tfci.scripts import client
from tfci.scripts.stand_ins import setup_additions, setup_options
from tfci.scripts.syntax import ancestors, name_of, parse, read_script, text_of, walk, words_of
from tfci.scripts.translate import EDITORS, IN_PLACE
from tfci.scripts.uploads import TOOLS

SERVED = ("bazel", "bazelisk", "bats", *TOOLS)
_WORTH_ASKING = re.compile(
    rf"\.sh\b|bazel-bin|{Path(upstream.UPDATE_VERSION).name}|-m twine|^git apply"
)
_WRAPPERS = re.compile(
    r"\S*\.sh\"?|bash|sudo|env|git|find|python[\d.]*|\"?\$\{?(TFCI_FIND_BIN|python_bin)\}?\"?"
)


class LiveFolder:
    """The files of one live run: the client, its shims on PATH, and the rewritten scripts."""

    def __init__(self, folder: Path, socket: Path, config: Config) -> None:
        self._folder, self._config = folder, config
        self._names: dict[str, str] = {}
        """The script that each copy stands for."""
        self.shims, self.client = folder / "bin", folder / "client"
        self.redirected: set[str] = set()
        """The files, named in full, that the scripts write by redirection."""
        self._functions = set(re.findall(r"(?m)^(\S+) \(\)", config.shell_state))
        self.shims.mkdir(parents=True)
        if not (bash := shutil.which("bash")):
            raise MachineError("There is no bash on PATH.", "Install bash 3.2 or later.")
        # Python changes LC_CTYPE as it starts, so the client is told the real value.
        python = shlex.join([sys.executable, "-IS", client.__file__, str(socket)])
        self._launcher = f'#!{bash}\nexec {python} "${{LC_CTYPE-{client.UNSET}}}"'
        self._write_program(self.client, "")

    def add_shim(self, name: str) -> None:
        """Serve a program to every process of the script, however it is started."""
        self._write_program(self.shims / name, name)

    def command_for(self, argv: list[str], cwd: Path) -> list[str]:
        """Return the command line that runs a script, under its own name."""
        copy = self.copy_of(argv[0], cwd)
        # With `source`, a script that asks whether it is sourced would skip its `main`.
        program = f'__tfci_main={shlex.quote(str(copy))}; eval "$(<"$__tfci_main")"'
        return ["bash", "-c", program, *argv]

    def last_failed_place(self, code: int) -> str | None:
        """Return the file and line of the last command that failed, if it had this status."""
        note = self._folder / "failed"
        text = note.read_text(errors="replace") if note.exists() else ""
        found = re.search(rf"(?m)^{code} (.*?)\t(.*):(\d+)\n\Z", text)
        if not found or found[3] == "1":  # Line 1 is the `eval` that runs the whole script.
            return None
        name = self._names.get(found[2]) or self._names.get(found[1])
        return f"{name}:{found[3]}" if name else None

    def copy_of(self, name: str, cwd: Path) -> Path:
        """Write what bash is to source in place of the file `name`."""
        if name.endswith(f"utilities/{upstream.SETUP.name}"):
            return self._write_copy(name, self._setup(), setup_additions(self._config))
        return self._write_copy(name, "", read_script(cwd / name))

    def _setup(self) -> str:
        client_path = shlex.quote(str(self.client))
        run = f'{client_path} tfrun "$@"'
        if not self._config.settings.in_container:
            is_the_shells = 'declare -F -- "$1" >/dev/null || enable -- "$1" 2>/dev/null'
            run = f'if {is_the_shells}; then "$@"; else {run}; fi'
        failed = shlex.quote(str(self._folder / "failed"))
        note = f'echo "$? ${{__tfci_main-}}\t${{BASH_SOURCE-}}:$LINENO" >>{failed}'
        return "; ".join([
            setup_options(self._config),
            f"cd {shlex.quote(str(self._config.root))}",
            f"eval {shlex.quote(self._config.shell_state)}".replace("\n", "'$'\\n''"),
            f"trap {shlex.quote(note)} ERR",
            f"tfrun() {{ {run}; }}; ",
        ])  # fmt: skip

    def _write_copy(self, name: str, preamble: str, text: bytes) -> Path:
        variable = f"__tfci_file_{len(self._names)}"
        start = f"{variable}={shlex.quote(name)}; {preamble}".encode(errors="surrogateescape")
        copy = self._folder / str(len(self._names)) / Path(name).name
        self._names[str(copy)] = os.path.normpath(name)
        copy.parent.mkdir()
        copy.write_bytes(start + self._rewritten(text, variable))
        return copy

    def _rewritten(self, text: bytes, variable: str) -> bytes:
        nodes = list(walk(parse(text)))
        self._functions.update(name_of(n) for n in nodes if n.type == "function_definition")
        changes = [change for node in nodes for change in self._changes(node, variable)]
        for start, end, new in sorted(changes, reverse=True):
            text = text[:start] + new.encode(errors="surrogateescape") + text[end:]
        return text

    def _changes(self, node: Node, variable: str) -> list[tuple[int, int, str]]:
        """Return the spans of this node to replace, each with its new text."""
        client_path = shlex.quote(str(self.client))
        if node.type == "variable_name" and text_of(node) == "BASH_SOURCE":
            is_own = not re.match(r"BASH_SOURCE\[(?!0\])", text_of(node.parent))
            return [(node.start_byte, node.end_byte, variable)] * is_own
        if node.type == "while_statement" and re.search(r"\bread\b", text_of(node.children[1])):
            # Lets the client tell the loop's own input, which a container's command must not eat.
            at = node.children[-1].children[0].end_byte
            return [(at, at, f" exec {client.LOOP_INPUT}<&0;")]
        if node.type == "file_redirect" and (
            found := re.fullmatch(
                r"[\d&]?>>? *(\"?)(\$\{?TFCI_GIT_DIR\}?/)?([\w./+-]+)\1", text_of(node)
            )
        ):
            self.redirected.add(found[3].removeprefix("./"))
        if node.type != "command" or node.has_error or not (words := words_of(node)):
            return []
        if name_of(node) in ("source", ".") and words[1:] and "<(" not in text_of(words[1]):
            start, end = words[1].start_byte, words[1].end_byte
            return [(start, start, f'"$({client_path} --source '), (end, end, ')"')]
        if any(above.type == "ERROR" for above in ancestors(node)):
            return []  # It may be no command at all. The shims still serve Bazel and the uploads.
        at = words[0].start_byte
        return [(at, at, f"{client_path} ")] * self._is_served([text_of(word) for word in words])

    def _is_served(self, words: list[str]) -> bool:
        program = words[0].strip("\"'")
        if program in self._functions:
            return False
        return (
            program.rpartition("/")[2] in (*SERVED, *EDITORS)
            or (program == "sed" and any(map(IN_PLACE.fullmatch, words[1:])))
            or bool(_WRAPPERS.fullmatch(words[0]) and _WORTH_ASKING.search(" ".join(words)))
        )

    def _write_program(self, path: Path, name: str) -> None:
        path.write_text(f'{self._launcher} {name} "$@"\n', errors="surrogateescape")
        path.chmod(0o755)
