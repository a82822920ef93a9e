"""Pins requirements.in, as pip-compile would if the only index were the table below."""

import os
import sys
from pathlib import Path

RELEASES = {"apples": ["1.0", "1.1", "2.0rc1"], "pears": ["3.2", "3.4"]}

python, *flags = sys.argv[1:]
root = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"])
lock = root / f"requirements_lock_{python.replace('.', '_')}.txt"
old = dict(line.split("==") for line in lock.read_text().split()) if lock.exists() else {}

with lock.open("w") as new:
    for name in (root / "requirements.in").read_text().split():
        if name not in RELEASES:
            sys.exit(f"There is no release of {name}.")
        newest = [version for version in RELEASES[name] if "--pre" in flags or "rc" not in version][
            -1
        ]
        print(f"{name}=={newest if '--upgrade' in flags else old.get(name, newest)}", file=new)
