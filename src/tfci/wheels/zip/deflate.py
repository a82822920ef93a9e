"""Compressing on every core. The output does not depend on how many cores there are."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from tfci.wheels.threads import map_ahead

WINDOW = 2**15
"""How far back in the content a deflate stream may refer."""
_PIECE = 2**20


class Deflated(NamedTuple):
    """A part of a stream that is already compressed, as whole bytes of non-final blocks."""

    packed: Iterable[bytes]
    window: bytes
    """The end of its content, which the next part may refer back to."""


class _Piece(NamedTuple):
    window: bytes
    data: bytes
    is_last: bool = False


def deflate_each(
    streams: Iterable[Iterable[bytes | Deflated]], level: int
) -> Iterator[Iterator[bytes]]:
    """Yield each stream's compressed bytes, which must be consumed before the next stream's."""

    def deflate(numbered: tuple[int, _Piece | Deflated]) -> tuple[int, Iterable[bytes]]:
        number, piece = numbered
        if isinstance(piece, Deflated):
            return number, piece.packed
        deflater = zlib.compressobj(level, wbits=-zlib.MAX_WBITS, zdict=piece.window)
        # A sync flush ends on a whole byte, so that pieces can be concatenated.
        ending = zlib.Z_FINISH if piece.is_last else zlib.Z_SYNC_FLUSH
        return number, (deflater.compress(piece.data), deflater.flush(ending))

    pieces = ((number, piece) for number, parts in enumerate(streams) for piece in _split(parts))
    for _, results in groupby(map_ahead(deflate, pieces), key=itemgetter(0)):
        yield chain.from_iterable(map(itemgetter(1), results))


def _split(parts: Iterable[bytes | Deflated]) -> Iterator[_Piece | Deflated]:
    window, pending = b"", bytearray()
    for part in parts:
        if isinstance(part, Deflated):
            yield _Piece(window, bytes(pending))
            yield part
            window, pending = part.window, bytearray()
            continue
        pending += part
        while len(pending) > _PIECE:
            data = bytes(pending[:_PIECE])
            del pending[:_PIECE]
            yield _Piece(window, data)
            window = data[-WINDOW:]
    yield _Piece(window, bytes(pending), is_last=True)
