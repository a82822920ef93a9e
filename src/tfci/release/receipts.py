"""Receipts: the evidence for a file's bytes, kept beside the file in staging.

Newer evidence goes in a new receipt with the next number, and only the last one counts. So a
builder needs no right to delete, and two jobs cannot overwrite each other's evidence.
"""

import re
from contextlib import suppress
from typing import NamedTuple

from tfci.evidence import Evidence
from tfci.masking import mask_data, mask_message
from tfci.release.bucket.storage import Listing, Storage, Stored
from tfci.release.formats import Document, Invalid, decode
from tfci.release.parallel import each

_DIGITS = 16
_NAME = re.compile(rf"(.+)\.receipt-([0-9a-f]{{{_DIGITS}}})-([0-9]{{1,9}})\.json")


class Receipt(Document):
    format: int = 1
    name: str
    sha256: str
    evidence: Evidence


class ReceiptName(NamedTuple):
    file: str
    sha256_start: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}.receipt-{self.sha256_start}-{self.number}.json"


def receipt_named(name: str) -> ReceiptName | None:
    match = _NAME.fullmatch(name)
    return ReceiptName(match[1], match[2], int(match[3])) if match else None


class Receipts:
    """The receipts in a listing of a staging folder."""

    def __init__(self, storage: Storage, listing: Listing) -> None:
        self._storage = storage
        self._series: dict[tuple[str, str], list[tuple[int, Stored]]] = {}
        for found, name in sorted((found, n) for n in listing if (found := receipt_named(n))):
            self._series.setdefault(found[:2], []).append((found.number, listing[name]))

    def evidence(self, file: str, sha256: str) -> Evidence | None:
        series = self._series.get((file, sha256[:_DIGITS]))
        receipt = self._read(series[-1][1]) if series else None
        return receipt.evidence if receipt and receipt.sha256 == sha256 else None

    def next_name(self, file: str, sha256: str) -> str:
        series = self._series.get((file, sha256[:_DIGITS]))
        return str(ReceiptName(file, sha256[:_DIGITS], series[-1][0] + 1 if series else 1))

    def without_failures(self) -> list[Stored]:
        """Return all receipts but those of bytes with a failed check."""

        def removable(series: list[tuple[int, Stored]]) -> list[Stored]:
            with suppress(Invalid):
                if self._read(series[-1][1]).evidence.checks_that("failed"):
                    return []
            return [stored for _, stored in series]

        return [stored for found in each(removable, self._series.values()) for stored in found]

    def _read(self, stored: Stored) -> Receipt:
        return decode(Receipt, self._storage.read(stored), stored.uri)


def masked(evidence: Evidence) -> Evidence:
    """Remove secrets from evidence that is about to leave this machine."""
    checks = {mask_message(name): result for name, result in evidence.checks.items()}
    return Evidence.model_validate(mask_data(evidence.model_dump()) | {"checks": checks})


def combined(earlier: Evidence, later: Evidence) -> Evidence:
    """Merge two accounts of the same bytes. Only a run that built them can clear a failure."""
    failures = {name: earlier.checks[name] for name in earlier.checks_that("failed")}
    result = Evidence(
        origin=later.origin or earlier.origin,
        checks=failures if later.origin else earlier.checks,
        waived=sorted({*earlier.waived, *later.waived}),
    )
    for check, outcome in later.checks.items():
        result.note(check, outcome)
    if not later.origin:
        result.checks |= failures
    result.checks = dict(sorted(result.checks.items()))
    overridden = {*earlier.overridden, *later.overridden}
    result.overridden = [c for c in result.checks_that("failed", "unfinished") if c in overridden]
    return result
