import random

import pytest

from tfci import masking


@pytest.fixture(autouse=True)
def nothing_learnt(monkeypatch):
    monkeypatch.setattr(masking, "_secrets", masking._Secrets())


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_is_masked_wherever_the_reads_fall(seed):
    chance = random.Random(seed)
    masking.learn({"A_TOKEN": "line-one\nline-two"})
    pieces = [b"line-one", b"line-two", b"http://u:hidden@h", b"\n", b"\r", b" plain ", b"\xff"]
    text = b" ".join(chance.choices(pieces, k=200)) + b"\n"
    written = []
    stream = masking.MaskedStream(written.append)
    cuts = sorted(chance.sample(range(len(text)), 100))
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        stream.write(text[start:end])
    stream.close()
    expected = (
        text.replace(b"line-one", b"***").replace(b"line-two", b"***").replace(b"hidden", b"***")
    )
    assert b"".join(written) == expected


@pytest.mark.parametrize(
    ("name", "secret"),
    [
        ("HF_TOKEN", True),
        ("PGPASSWORD", True),
        ("CLIENT_SECRET_2", True),
        ("TOKENIZERS_PARALLELISM", False),
        ("TOKEN_FILE", False),
    ],
)
def test_secret_names(name, secret):
    assert masking.is_secret_name(name) == secret


def test_a_common_word_as_password_leaves_tfcis_own_words():
    masking.learn({"TWINE_PASSWORD": "running"})
    assert masking.mask_data({"status": "running", "log": ["running"]}) == {
        "status": "running",
        "log": ["***"],
    }
