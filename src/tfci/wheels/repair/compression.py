"""Deciding which members to compress again, so that the result is as small as auditwheel's.

Compressing everything would cost more than the rest of the repair, so this takes samples. A
member is "loose" if zlib, at the level that auditwheel would use, would make it smaller.
"""

import zlib
from bisect import bisect
from collections.abc import Iterable
from itertools import accumulate

from tfci.wheels.zip.archive import Archive
from tfci.wheels.zip.records import STORED, Member

_BARELY_COMPRESSED = 0.9
_TOLERATED_EXCESS = 1.004
_LARGE_SHARE_OF_WHEEL = 1 / 200
_SAMPLED_SMALL_MEMBERS = 48
_SHORT_SAMPLE = 2**16
_LONGEST_SAMPLE = 2**22
_LONGEST_UNPACKED_SAMPLE = 2**24


def loose_members(archive: Archive, members: Iterable[Member], level: int) -> set[str]:
    """Name the members that zlib at this level would make smaller."""
    loose, small = set(), []
    for member in members:
        if member.method == STORED or not member.size:
            loose.add(member.name)
        elif member.packed_size > max(
            _SHORT_SAMPLE, archive.directory.file_size * _LARGE_SHARE_OF_WHEEL
        ):
            if _excess(archive, member, level) > _TOLERATED_EXCESS:
                loose.add(member.name)
        elif member.packed_size >= member.size * _BARELY_COMPRESSED:
            loose.add(member.name)
        else:
            small.append(member)
    if small and _mean_excess(archive, small, level) > _TOLERATED_EXCESS:
        loose.update(member.name for member in small)
    return loose


def _mean_excess(archive: Archive, members: list[Member], level: int) -> float:
    """Estimate `_excess` for the members together, weighting each by its compressed size."""
    ends = list(accumulate(member.packed_size for member in members))
    steps = range(_SAMPLED_SMALL_MEMBERS)
    chosen = [members[bisect(ends, ends[-1] * (step + 0.5) // len(steps))] for step in steps]
    excess = {member: _excess(archive, member, level) for member in set(chosen)}
    return sum(excess[member] for member in chosen) / len(chosen)


def _excess(archive: Archive, member: Member, level: int) -> float:
    """Estimate the member's compressed size as a multiple of what zlib would reach."""
    packed, unpacked = _sample(archive, member, _SHORT_SAMPLE)
    whole_blocks = zlib.compressobj(level, wbits=-zlib.MAX_WBITS).compress(unpacked)
    # Incompressible data looks the same at every level. So a sample of it shows the level only
    # if the rest of the member is incompressible too.
    ratio = len(packed) / max(1, len(unpacked))
    is_representative = (
        ratio < _BARELY_COMPRESSED or ratio < 1.02 * member.packed_size / member.size
    )
    if whole_blocks and packed.startswith(whole_blocks) and is_representative:
        return 1.0  # The usual case: zlib wrote it at this level.
    length = min(max(_SHORT_SAMPLE, member.packed_size // 16), _LONGEST_SAMPLE)
    packed, unpacked = _sample(archive, member, length)
    if len(packed) >= len(unpacked) * _BARELY_COMPRESSED:
        return float("inf")  # The sample is not representative, so assume the worst.
    return len(packed) / len(zlib.compress(unpacked, level, wbits=-zlib.MAX_WBITS))


def _sample(archive: Archive, member: Member, length: int) -> tuple[bytes, bytes]:
    """Return the first compressed bytes of a member, and what they inflate to."""
    packed = b"".join(archive.packed(member._replace(packed_size=min(length, member.packed_size))))
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        unpacked = inflater.decompress(packed, _LONGEST_UNPACKED_SAMPLE)
    except zlib.error:
        unpacked = b""  # Only ISA-L accepts this data. An empty sample makes the member loose.
    return packed[: len(packed) - len(inflater.unconsumed_tail)], unpacked
