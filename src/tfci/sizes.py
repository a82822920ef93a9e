"""Sizes as `find -size` reads them, and as people read them."""

import re

_UNIT_BYTES = {"": 512, "b": 512, "c": 1, "w": 2, "k": 2**10, "M": 2**20, "G": 2**30}


def parse_limit(text: str) -> int:
    """Return the largest size in bytes that `find -size +TEXT` does not match."""
    match = re.fullmatch(r"([0-9]+)([bcwkMG]?)", text)
    if not match:
        raise ValueError("use a whole number and one of c (bytes), k, M or G, such as 260M")
    return int(match[1]) * _UNIT_BYTES[match[2]]


def format_limit(size: int) -> str:
    """Spell a size as `parse_limit` reads it, in the largest unit that divides it."""
    unit = next(unit for unit in "GMkc" if size % _UNIT_BYTES[unit] == 0)
    return f"{size // _UNIT_BYTES[unit]}{unit}"


def human(size: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(size) >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"
