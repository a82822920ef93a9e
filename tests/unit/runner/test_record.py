import json

import pytest

from rig.command import REPOSITORY
from tfci.errors import UsageError
from tfci.run_record import FORMAT, parse_record


def only_keys_of(stored, opened):
    """Leave out the keys that later releases have added."""
    if isinstance(stored, dict):
        return {key: only_keys_of(value, opened[key]) for key, value in stored.items()}
    if isinstance(stored, list):
        return [only_keys_of(*pair) for pair in zip(stored, opened, strict=True)]
    return opened


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_record_of_every_released_format_opens_whole(number):
    text = (REPOSITORY / f"tests/data/run-format-{number}.json").read_text()
    stored = json.loads(text)
    assert only_keys_of(stored, parse_record(text, "record").model_dump(mode="json")) == stored


def test_a_newer_format_is_refused():
    text = (REPOSITORY / "tests/data/run-format-1.json").read_text()
    with pytest.raises(UsageError, match="format 99"):
        parse_record(text.replace('"format": 1', '"format": 99'), "record")
