"""Recognising, in a failed command's output, that the machine was at fault and not the code."""

import re
from typing import NamedTuple


class Trouble(NamedTuple):
    what: str
    fix: str


FULL_DISK = Trouble("the disk is full", "Free some space, then run again.")
OUT_OF_MEMORY = Trouble(
    "a process was killed or could not allocate memory", "Lower Bazel's --jobs, or add memory."
)
AT_A_LIMIT = Trouble(
    "the system refused another process or open file", "Lower Bazel's --jobs, or raise the ulimit."
)
_SIGNS = {
    AT_A_LIMIT: r"(v?fork|posix_spawnp?)(\(\))?(: retry| failed)?: "
    r"(Resource temporarily|Cannot allocate)|unable to create (new )?native thread"
    r"|Too many open files",
    FULL_DISK: r"No space left on device|Disk quota exceeded",
    OUT_OF_MEMORY: r"Killed signal terminated program|(execute command|compiler error): Killed"
    r"|failed: \((Killed|Exit 137)\)|terminated with signal 9\b|virtual memory exhausted"
    r"|out of memory allocating|LLVM ERROR: out of memory",
}
# A compiler quotes source lines as `  12 | text`, and the source may hold any of these words.
_QUOTED_SOURCE = re.compile(r"(?m)^ *\d+ \| .*$")


def machine_trouble(output: str) -> Trouble | None:
    output = _QUOTED_SOURCE.sub("", output)
    return next((trouble for trouble, sign in _SIGNS.items() if re.search(sign, output)), None)
