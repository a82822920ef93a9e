"""Large binaries that the scan has inflated to disk, kept for patching and installing.

They are most of a TensorFlow wheel, and inflating and writing them again would take seconds.
"""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from tfci.wheels.zip.archive import Archive, crc32
from tfci.wheels.zip.records import Member

LARGE = 2**22
"""A smaller binary is read in memory, and is not kept."""


@dataclass(frozen=True)
class Unpacked:
    folder: Path

    def path_for(self, archive: Archive, member: Member) -> Path:
        """Name the file for a member's content. The name includes a CRC of its compressed bytes.

        So a repaired wheel finds the files of the members that it copied from its input, and
        none for a member that was changed, or damaged as it was written.
        """
        packed = (member.method, member.packed_size, crc32(archive.packed(member)))
        identity = (member.name, member.size, member.crc, *packed)
        return self.folder / sha256(ascii(identity).encode()).hexdigest()

    def find(self, archive: Archive, member: Member) -> Path | None:
        """Return the file that holds a member's content, if it was kept and not taken to patch."""
        if member.size < LARGE:
            return None
        path = self.path_for(archive, member)
        return path if path.exists() else None
