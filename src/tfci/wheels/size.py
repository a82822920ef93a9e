"""`tfci size`: a wheel against its limit, and where its bytes are."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from tfci.sizes import human
from tfci.wheels.platforms import parse_platform
from tfci.wheels.zip.archive import open_archive

_FOLDER_DEPTH = 2


class Part(NamedTuple):
    name: str
    size: int
    """Compressed bytes, or a change in them."""


@dataclass(frozen=True)
class Growth:
    against: Path
    size: int
    folders: list[Part]
    files: list[Part]


@dataclass(frozen=True)
class Measured:
    path: Path
    size: int
    limit: int | None
    folders: list[Part]
    files: list[Part]
    growth: Growth | None

    @property
    def headroom(self) -> int | None:
        return None if self.limit is None else self.limit - self.size


def limit_for(filename: str, limits: Mapping[str, int]) -> int | None:
    """Return the first limit whose platform starts a tag of the wheel, or else the default."""
    tags = filename.removesuffix(".whl").rpartition("-")[2].split(".")
    systems = {platform.system for platform in map(parse_platform, tags) if platform}
    for name in filter(None, limits):
        if name.lower() in systems or any(fnmatch(tag, f"{name.lower()}*") for tag in tags):
            return limits[name]
    return limits.get("")


def measure(wheel: Path, limit: int | None, top: int, against: Path | None = None) -> Measured:
    size, files = wheel.stat().st_size, _packed_sizes(wheel)
    growth = None
    if against:
        grown = files.copy()
        grown.subtract(_packed_sizes(against))
        growth = Growth(against, size - against.stat().st_size, *_largest(grown, top))
    return Measured(wheel, size, limit, *_largest(files, top), growth)


def excess(name: str, size: int, limit: int) -> str:
    return (
        f"{name} has {size:,} bytes ({human(size)}), "
        f"{human(size - limit)} over its limit of {limit:,} bytes ({human(limit)})."
    )


def _packed_sizes(wheel: Path) -> Counter[str]:
    sizes: Counter[str] = Counter()
    with open_archive(wheel) as archive:
        for name, member in archive.files.items():
            top, slash, rest = name.partition("/")
            # These folders carry the version, which must not look like growth.
            if slash and top.endswith((".dist-info", ".data")):
                name = f"*.{top.rpartition('.')[2]}/{rest}"
            sizes[name] += member.packed_size
    return sizes


def _largest(files: Counter[str], top: int) -> tuple[list[Part], list[Part]]:
    folders: Counter[str] = Counter()
    for name, size in files.items():
        parts = name.split("/")[:-1]
        for depth in range(1, min(len(parts), _FOLDER_DEPTH) + 1):
            folders["/".join(parts[:depth]) + "/"] += size
    return _first(folders, top), _first(files, top)


def _first(sizes: Counter[str], top: int) -> list[Part]:
    return [Part(name, size) for name, size in sizes.most_common(top) if size > 0]
