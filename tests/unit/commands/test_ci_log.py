import io
import random
import re

import pytest

from tfci.commands import ci_log

LINES = [
    "+ ./ci/official/pycpp.sh",
    'declare -x TFCI="py311,linux_x86"',
    "KOKORO_GIT_COMMIT=" + "ab" * 20,
    "//a:b_test    FAILED in 1.0s",
    "@repo//c:d    FAILED TO BUILD",
]
NOISE = ["[12 / 99] Compiling x.cc", "INFO: From test //x:y FAILED", "TFCI", "\udcff", "", "failed"]


def read(text):
    data = io.BytesIO(text.encode(errors="surrogateescape"))
    return ci_log.read_failed_run(io.BufferedReader(data), "log")


@pytest.mark.parametrize("seed", range(60))
def test_noise_colour_time_stamps_and_chunk_edges_change_nothing(seed, monkeypatch):
    chance = random.Random(seed)
    clean = read("\n".join(LINES))
    assert (clean.job.name, list(clean.failed_tests), list(clean.not_built)) == (
        "pycpp",
        ["//a:b_test"],
        ["@repo//c:d"],
    )
    monkeypatch.setattr(ci_log, "_CHUNK", chance.randint(130, 300))
    stamp = chance.choice(
        [
            "",
            "2026-12-01T10:00:00.1234567Z ",
            "job\tstep\t2026-12-01T10:00:00.1Z ",
            "[10:00:00] ",
            "10:00:01 ",
            "[2027-01-02T10:00:00.000Z] ",
            "2027-01-02T10:00:00.000000Z 01E ",
            "2027-01-02T10:00:00.000000Z 00O+section_start:1:step_script\r\x1b[0K",
            "section_end:1798917851:step[collapsed=true]\r\x1b[0K",
            "Step #0: ",
            'Step #12 - "build it": (10:00:00) ',
            "bash.exe : ",
        ]
    )
    noisy = [
        text for line in LINES for text in [*chance.choices(NOISE, k=9), f"\x1b[1m{line}\x1b[0m  "]
    ]
    assert read(chance.choice(["\n", "\r\n"]).join(stamp + line for line in noisy)) == clean


@pytest.mark.parametrize("seed", range(30))
def test_nothing_but_labels_and_hashes_comes_out_of_a_damaged_log(seed):
    chance = random.Random(seed)
    text = list("\n".join(LINES))
    for _ in range(6):
        text.insert(
            chance.randrange(len(text)), chance.choice([" --x", "$(y)", ";", "`", "\n", "'"])
        )
    run = read("".join(text))
    assert all(re.fullmatch(r"[@/][\w@/:]*", label) for label in run.targets)
    assert re.fullmatch("[0-9a-f]*", run.commit or "")
