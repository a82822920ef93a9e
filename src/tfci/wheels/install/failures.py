"""Wording the failure of a command."""

import re
import signal

from tfci.masking import mask

_SHOWN_LINES = 15
_LONGEST_GIST = 300
# The best first: a crash or a compiler's first error, then Python's or pip's last.
_FIRST_ERROR = re.compile(r"Fatal Python error: .*|[^\s/]+: (?:fatal )?error: .*")
_LAST_ERROR = re.compile(r"^ *([\w.]*(?:Error|Exception|ERROR): .*)", re.MULTILINE)


def describe_exit(code: int) -> str:
    if code - 128 in set(signal.Signals):
        return f"crashed with {signal.Signals(code - 128).name}"
    return f"failed with exit code {code}"


def last_lines(output: str) -> str:
    """Return the end of the output, and after a crash also the start of the stack dump."""
    said, fatal, dump = mask(output).partition("Fatal Python error")
    lines = said.strip().splitlines()[-_SHOWN_LINES:] + (fatal + dump).splitlines()[:_SHOWN_LINES]
    return "\n".join(f"  {line}" for line in lines)


def gist(output: str) -> str:
    """Pick the one line of a failed command's output that best says why it failed."""
    output = mask(output).strip()
    lines = _FIRST_ERROR.findall(output)[:1] or _LAST_ERROR.findall(output) or output.split("\n")
    return lines[-1].strip()[:_LONGEST_GIST]
