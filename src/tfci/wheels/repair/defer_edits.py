"""Runs auditwheel, but records its patchelf and strip commands on summaries and skips them.

    python defer_edits.py SUMMARIES EDITS ARGUMENT...

SUMMARIES is a JSON list of member names. EDITS gets a line of JSON for each skipped command: the
member's name, then the command without its last argument, which is the file.

This runs in auditwheel's Python, 3.8 or later, where tfci may not be installed.
"""

import functools
import importlib
import json
import os
import platform
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def main() -> None:
    summaries = set(json.loads(Path(sys.argv.pop(1)).read_bytes()))
    edits = Path(sys.argv.pop(1))
    check_call = subprocess.check_call

    def record_or_call(command: Any, **options: Any) -> int:
        if not options and Path(command[0]).name in ("patchelf", "strip"):
            # auditwheel works in the folder where it unpacked the wheel.
            name = os.path.relpath(command[-1])
            if name in summaries:
                with edits.open("a") as stream:
                    print(json.dumps([name, *map(str, command[:-1])]), file=stream)
                return 0
        return check_call(command, **options)

    subprocess.check_call = record_or_call  # type: ignore[assignment]
    skip_needless_work()
    runpy.run_module("auditwheel", run_name="__main__", alter_sys=True)


def skip_needless_work() -> None:
    # auditwheel calls this for each search path, and each call starts the `file` program.
    platform.architecture = functools.lru_cache(platform.architecture)
    # The analysis spends a fifth of its time on JSON that only its debug log would show.
    analysis = importlib.import_module("auditwheel.wheel_abi")
    vars(analysis)["json"] = SimpleNamespace(dumps=lambda *_, **__: "")


if __name__ == "__main__":
    main()
