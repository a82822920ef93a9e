"""Finding the blocks of a deflate stream (RFC 1951), and copying them into another stream.

A block starts and ends at any bit, and may refer back to the 32 KiB of content before it.
"""

import ctypes
import sys
import zlib
from collections.abc import Iterable, Iterator
from ctypes import c_char_p, c_int, c_uint, c_ulong, c_void_p

from tfci.wheels.zip.archive import Archive
from tfci.wheels.zip.records import Member

_LIBZ = "libz.dylib" if sys.platform == "darwin" else "libz.so.1"
_CHUNK = 2**18
_Z_OK = 0
# The fields of z_stream.data_type.
_UNUSED_BITS, _IN_LAST_BLOCK, _AT_BLOCK_END = 0x3F, 0x40, 0x80

# A block with no content. Its 95 bits are one short of whole bytes, so copies can pad to any bit.
_EMPTY_BLOCK = (
    "0" "01"  # Not the last block; dynamic Huffman codes.
    "00000" "10000" "1111"  # 257 literal codes, 2 distance codes, 19 code length codes.
    f"{'000' * 2}100{'000' * 14}100000"  # Code lengths are written as 0 for 1, or 1 for zeros.
    "1" "1111111" "1" "0101011"  # The first 138 + 117 literals are unused.
    "0000"  # Literal 255, end of block and both distances take one bit each.
    "1"  # End of block.
)  # fmt: skip


class _ZStream(ctypes.Structure):
    _fields_ = (
        ("next_in", c_char_p),
        ("avail_in", c_uint),
        ("total_in", c_ulong),
        ("next_out", c_void_p),
        ("avail_out", c_uint),
        ("total_out", c_ulong),
        ("private", c_void_p * 5),
        ("data_type", c_int),
        ("adler", c_ulong),
        ("reserved", c_ulong),
    )


def inflate_by_block(packed: Iterable[bytes]) -> Iterator[tuple[bytes, int | None]]:
    """Yield chunks of content, each with the bit offset of the block that starts after it, if any.

    This calls the system's zlib, because Python's module cannot stop at the end of a block.
    It yields nothing if there is no such library, and stops early at data that zlib rejects.
    """
    try:
        libz = ctypes.CDLL(_LIBZ)
    except OSError:
        return
    stream, buffer = _ZStream(), ctypes.create_string_buffer(_CHUNK)
    pointer = ctypes.byref(stream)
    libz.inflateInit2_(pointer, -zlib.MAX_WBITS, zlib.ZLIB_VERSION.encode(), ctypes.sizeof(stream))
    try:
        for data in packed:
            stream.next_in, stream.avail_in = data, len(data)
            while stream.avail_in:
                stream.next_out, stream.avail_out = ctypes.addressof(buffer), _CHUNK
                if libz.inflate(pointer, zlib.Z_BLOCK) != _Z_OK:
                    return
                at_boundary = stream.data_type & (_IN_LAST_BLOCK | _AT_BLOCK_END) == _AT_BLOCK_END
                bit = 8 * stream.total_in - (stream.data_type & _UNUSED_BITS)
                content = ctypes.string_at(buffer, _CHUNK - stream.avail_out)
                yield content, bit if at_boundary else None
    finally:
        libz.inflateEnd(pointer)


def copy_blocks(archive: Archive, member: Member, start_bit: int, end_bit: int) -> Iterator[bytes]:
    """Yield these blocks of a member, padded with empty blocks to start and end on whole bytes.

    Each bit keeps its place in its byte. That needs no shifting, and keeps stored blocks aligned.
    """
    (first, skipped), (last, kept) = divmod(start_bit, 8), divmod(end_bit, 8)
    assert first < last

    def read(start: int, size: int) -> Iterator[bytes]:
        return archive.packed(member._replace(start=member.start + start, packed_size=size))

    def bits_at(offset: int) -> str:
        return f"{next(read(offset, 1))[0]:08b}"[::-1]

    yield _to_bytes(_EMPTY_BLOCK * (-skipped % 8) + bits_at(first)[skipped:])
    yield from read(first + 1, last - first - 1)
    yield _to_bytes(bits_at(last)[:kept] + _EMPTY_BLOCK * kept)


def _to_bytes(bits: str) -> bytes:
    """Pack bits as deflate does, starting from the lowest bit of each byte."""
    return bytes(int(bits[at : at + 8][::-1], 2) for at in range(0, len(bits), 8))
