"""Fixtures that several files of integration tests share."""

import pytest

from rig.release import release_site


@pytest.fixture
def site(tmp_path):
    with release_site(tmp_path / "site") as site:
        yield site
