"""The JSON documents that tfci keeps in buckets. Each has a `format` number."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from tfci.errors import TransferError


class Invalid(TransferError):
    """The file is damaged, or is not this kind of document."""


class Document(BaseModel):
    format: int
    """A subclass's default is the newest format that this tfci reads, and the one it writes."""


D = TypeVar("D", bound=Document)


def encode(data: object) -> bytes:
    return json.dumps(data, indent=1).encode() + b"\n"


def decode(kind: type[D], content: bytes, origin: object) -> D:
    try:
        found = Document.model_validate_json(content).format
        if found > kind.model_fields["format"].default:
            raise TransferError(f"A newer tfci wrote {origin}, in format {found}.", "Upgrade tfci.")
        return kind.model_validate_json(content)
    except ValidationError as invalid:
        raise Invalid(
            f"{origin} is not a valid {kind.__name__.lower()}: {invalid.errors()[0]['msg']}.",
            "Restore the file, or delete it.",
        ) from None
