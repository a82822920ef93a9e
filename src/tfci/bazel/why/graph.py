"""The actions of one Bazel command and their inputs, converted from its log to a masked form."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

from tfci import masking

File = tuple[str, str]
"""A path and a digest of its contents. The digest is empty for an output that was not written."""
InputSet = tuple[tuple[File, ...], tuple[int, ...]]
"""Files, and the keys of nested sets."""

_DIGEST_LENGTH = 16
# No pattern of the masker reaches across a line end, and no argument holds a NUL.
_SEPARATOR = b"\n\0"


class Action(NamedTuple):
    label: str
    mnemonic: str
    arguments: str
    variables: str
    """`Graph.words` decodes this and `arguments`. Decoded, they would fill the memory."""
    inputs: int
    outputs: tuple[File, ...]
    cache_hit: bool
    failed: bool

    @property
    def key(self) -> str:
        """The first output, which identifies the action from one command to the next."""
        return self.outputs[0][0]


class Graph:
    """What `GraphBuilder.as_data` gave, ready to compare."""

    def __init__(self, data: dict[str, Any]) -> None:
        words: list[str] = data["words"]
        self._words = {str(number): word for number, word in enumerate(words)}
        files = [(words[path], digest) for path, digest in data["files"]]
        self.digests = dict(files)
        self.sets: dict[int, InputSet] = {}
        """By a hash of the contents, so that equal sets of two graphs have the same key."""
        keys: list[int] = []
        for members, nested in data["sets"]:
            input_set = (tuple([files[n] for n in members]), tuple([keys[n] for n in nested]))
            keys.append(hash(input_set))
            self.sets[keys[-1]] = input_set
        self.actions = [
            Action(
                words[label], words[mnemonic], arguments, variables, keys[inputs],
                tuple([files[n] for n in outputs]), cache_hit, failed,
            )
            for label, mnemonic, arguments, variables, inputs, outputs, cache_hit, failed
            in data["actions"]
        ]  # fmt: skip
        self.producers = {path: action for action in self.actions for path, _ in action.outputs}
        self.links: dict[str, str] = {words[link]: words[target] for link, target in data["links"]}
        self.programs: dict[str, str] = data["programs"]
        """A checksum of each program that lies outside the build, such as the compiler."""

    def words(self, encoded: str) -> list[str]:
        return list(map(self._words.__getitem__, encoded.split()))

    def variables(self, action: Action) -> dict[str, str]:
        return {w.partition("=")[0]: w.partition("=")[2] for w in self.words(action.variables)}


class GraphBuilder:
    """Takes a log's entries in order. Each distinct word is stored, and masked, once."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, str] = defaultdict(map(str, count()).__next__)
        self._variables: set[bytes] = set()
        self._files: list[tuple[int, str]] = []
        self._sets: list[tuple[list[int], list[int]]] = [([], [])]
        self._file_at: dict[int, int] = {}
        self._set_at = {0: 0}
        """The position in `_sets` for an entry's id. The id 0 stands for no inputs."""
        self._actions: list[tuple[Any, ...]] = []
        self._links: list[tuple[int, int]] = []
        self._outputs: list[int] = []
        self.programs: set[bytes] = set()

    def add(self, entry: Any) -> None:
        kind = entry.WhichOneof("kind")
        part = getattr(entry, kind) if kind else entry
        if kind == "file":
            self._file_at[entry.id] = self._add_file(part.path, part.digest.hash or "empty")
        elif kind == "directory":
            listing = b"".join(file.SerializeToString() for file in part.files)
            self._file_at[entry.id] = self._add_file(part.path, f"{zlib.crc32(listing):x}")
        elif kind == "unresolved_symlink":
            self._file_at[entry.id] = self._add_file(part.name, f"{zlib.crc32(part.value):x}")
        elif kind == "input_set":
            self._add_set(entry.id, [*part.input_ids, *part.transitive_set_ids])
        elif kind == "symlink_entry_set":
            targets = sorted(link.input_id for link in part.direct_entries)
            self._add_set(entry.id, [*targets, *part.transitive_set_ids])
        elif kind == "runfiles_tree":
            self._add_set(entry.id, [part.input_set_id, part.symlinks_id, part.root_symlinks_id])
            mapping = part.path + b"/_repo_mapping", part.repo_mapping_manifest.digest.hash
            self._sets[-1][0].append(self._add_file(*mapping))
        elif kind == "symlink_action":
            self._links.append((self._number(part.value), self._number(part.name)))
            self._outputs.append(self._links[-1][0])
        elif kind == "spawn" and part.outputs and part.args:
            self._add_action(part)

    def _number(self, word: bytes) -> int:
        return int(self._numbers[word])

    def _encode(self, words: Iterable[bytes]) -> str:
        return " ".join(map(self._numbers.__getitem__, words))

    def _add_file(self, path: bytes, digest: str) -> int:
        self._files.append((self._number(path), digest[:_DIGEST_LENGTH]))
        return len(self._files) - 1

    def _add_set(self, entry_id: int, members: list[int]) -> None:
        files = [self._file_at[member] for member in members if member in self._file_at]
        nested = [self._set_at[member] for member in members if member not in self._file_at]
        self._set_at[entry_id] = len(self._sets)
        self._sets.append((files, nested))

    def _add_action(self, spawn: Any) -> None:
        program = spawn.args[0]
        if program.endswith(b"tools/test/generate-xml.sh"):
            return  # Part of a test, and its arguments hold the test's duration.
        if program.startswith(b"/"):
            self.programs.add(program)
        variables = [b"%s=%s" % (pair.name, pair.value) for pair in spawn.env_vars]
        variables += [b"platform %s=%s" % (p.name, p.value) for p in spawn.platform.properties]
        self._variables.update(variables)
        outputs = [
            self._file_at[output.output_id]
            if output.output_id
            else self._add_file(output.invalid_output_path, "")
            for output in spawn.outputs
        ]
        self._outputs += [self._files[output][0] for output in outputs]
        self._actions.append((
            self._number(spawn.target_label), self._number(spawn.mnemonic),
            self._encode(spawn.args), self._encode(variables), self._set_at[spawn.input_set_id],
            outputs, spawn.cache_hit, bool(spawn.exit_code),
        ))  # fmt: skip

    def as_data(self, programs: dict[str, str]) -> tuple[list[str], dict[str, Any]]:
        """Return the paths of the outputs, and the graph, as masked data for JSON."""
        variables = {word: os.fsdecode(word).partition("=")[::2] for word in self._variables}
        for name, value in variables.values():
            masking.learn({name: value})
        masked = masking.mask_bytes(_SEPARATOR.join(self._numbers))
        words = os.fsdecode(masked).split(_SEPARATOR.decode())
        for word, (name, value) in variables.items():
            words[self._number(word)] = f"{name}={masking.mask_variable(name, value)}"
        return [words[number] for number in self._outputs], {
            "words": words,
            "files": self._files,
            "sets": self._sets,
            "actions": self._actions,
            "links": self._links,
            "programs": {masking.mask(path): checksum for path, checksum in programs.items()},
        }
