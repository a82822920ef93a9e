"""The order of a search among versions, and the bound on its cache."""

import os
import random

from tfci.commands.wheel_bisect import cache
from tfci.commands.wheel_bisect.versions import next_to_try


def test_the_search_ends_on_the_nearest_versions_that_can_be_tried():
    for seed in range(300):
        chance = random.Random(seed)
        count = chance.randrange(2, 200)
        first_bad, start = chance.randrange(1, count), chance.randrange(1, count)
        broken = set(range(start, min(start + chance.randrange(20), count - 1)))
        good, bad, skipped, tries = 0, count - 1, set(), 0
        while (position := next_to_try(good, bad, skipped)) is not None:
            tries += 1
            if position in broken:
                skipped.add(position)
            elif position < first_bad:
                good = position
            else:
                bad = position
        assert good == max(set(range(first_bad)) - broken)
        assert bad == min(set(range(first_bad, count)) - broken)
        assert tries <= len(broken) + 2 * count.bit_length()


def test_the_cache_drops_the_least_recently_used_wheels(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    monkeypatch.setattr(cache, "LIMIT", 25)

    def get(name, time):
        wheel = cache.cached(name, lambda folder: (folder / f"{name}.whl").write_bytes(bytes(10)))
        os.utime(wheel.parent, (time, time))

    for time, name in enumerate("abac"):
        get(name, time)
    assert sorted(wheel.name for wheel in tmp_path.rglob("*.whl")) == ["a.whl", "c.whl"]
