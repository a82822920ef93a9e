import json

import pytest

from rig.command import REPOSITORY
from tfci.errors import UsageError
from tfci.run_record import FORMAT, parse_record


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_record_of_every_released_format_opens_whole(number):
    text = (REPOSITORY / f"tests/data/run-format-{number}.json").read_text()
    assert json.loads(text).items() <= parse_record(text, "record").model_dump(mode="json").items()


def test_a_newer_format_is_refused():
    text = (REPOSITORY / "tests/data/run-format-1.json").read_text()
    with pytest.raises(UsageError, match="format 99"):
        parse_record(text.replace('"format": 1', '"format": 99'), "record")
