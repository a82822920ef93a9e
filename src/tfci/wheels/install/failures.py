"""Wording the failure of a command."""

import signal

from tfci.masking import mask

_SHOWN_LINES = 15


def describe_exit(code: int) -> str:
    if code - 128 in set(signal.Signals):
        return f"crashed with {signal.Signals(code - 128).name}"
    return f"failed with exit code {code}"


def last_lines(output: str) -> str:
    """After a crash, what matters is the end of the output and the start of the stack dump."""
    said, fatal, dump = mask(output).partition("Fatal Python error")
    lines = said.strip().splitlines()[-_SHOWN_LINES:] + (fatal + dump).splitlines()[:_SHOWN_LINES]
    return "\n".join(f"  {line}" for line in lines)
