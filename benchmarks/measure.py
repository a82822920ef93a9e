"""Timing a command, and printing the result."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass


@dataclass
class Timing:
    seconds: float
    peak_mib: float
    """Resident memory of the largest single process."""
    code: int
    output: str


def timed(argv, **options):
    with tempfile.TemporaryFile() as output:
        options = {"stdout": output, "stderr": output, "stdin": subprocess.DEVNULL, **options}
        started = time.perf_counter()
        child = subprocess.Popen(list(map(str, argv)), **options)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(max(0, output.seek(0, os.SEEK_END) - 2**22))
        text = output.read().decode(errors="replace")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Timing(seconds, usage.ru_maxrss / unit, child.returncode, text)


def checked(argv, code=0, **options):
    timing = timed(argv, **options)
    if timing.code != code:
        sys.exit(f"{argv} exited {timing.code}:\n{timing.output[-3000:]}")
    return timing


def table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
