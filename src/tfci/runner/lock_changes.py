"""Which pins an update of the lock files changed."""

import re
from collections.abc import Mapping
from pathlib import Path

_PIN = re.compile(r"(?m)^([A-Za-z0-9][\w.-]*)(?:\[[^\]]*\])? *(?:===?|@) *([^\s;\\]+)")


def pins(lock: bytes) -> dict[str, str]:
    from packaging.utils import canonicalize_name  # Every run imports this module.

    found: dict[str, list[str]] = {}
    for name, version in _PIN.findall(lock.decode("utf-8-sig", "replace")):
        found.setdefault(canonicalize_name(name), []).append(version)
    return {name: " and ".join(versions) for name, versions in found.items()}


def pin_changes(root: Path, originals: Mapping[str, bytes]) -> list[dict[str, str | None]]:
    changes = []
    for file, original in originals.items():
        old, new = (
            pins(original),
            pins((root / file).read_bytes() if (root / file).exists() else b""),
        )
        for name in sorted({*old, *new}):
            if old.get(name) != new.get(name):
                changes.append(
                    {"file": file, "name": name, "old": old.get(name), "new": new.get(name)}
                )
    return changes
