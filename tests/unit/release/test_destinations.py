import random

import pytest

from tfci.config.load import load_config
from tfci.config.settings import Settings
from tfci.release.destinations import read_destinations


def read(
    staging="gs://staging/run", final="gs://final/versions", latest="gs://final/versions/latest"
):
    settings = Settings(
        artifact_final_gcs_enable="1",
        artifact_staging_gcs_uri=staging,
        artifact_final_gcs_uri=final,
        artifact_latest_gcs_uri=latest,
    )
    places, findings = read_destinations(settings, print)
    return places, [finding.id for finding in findings]


@pytest.mark.parametrize(
    ("uris", "expected"),
    [
        ({}, []),
        ({"latest": ""}, []),
        ({"final": "gs://final/2.19/", "latest": "gs://final/2.19/latest"}, []),
        ({"staging": "gs://final/versions/staging/abc"}, []),
        ({"staging": ""}, ["destination"]),
        ({"final": ""}, ["destination"]),
        ({"staging": "gs://final"}, ["destination"]),
        ({"staging": "gs://final/versions/2.0.0"}, ["destination"]),
        ({"latest": "gs://mirror"}, ["unsafe-delete"]),
        ({"latest": "gs://final/versions/"}, ["unsafe-delete"]),
        ({"latest": "gs://final/versions/2.0.0-rc1/docs"}, ["unsafe-delete"]),
        ({"latest": "gs://final/nightly/2.0.0-dev20240105"}, ["unsafe-delete"]),
        ({"latest": "gs://staging/run"}, ["unsafe-delete"]),
    ],
)
def test_arrangements(uris, expected):
    assert read(**uris)[1] == expected


@pytest.mark.parametrize(
    ("first", "switch", "arguments", "expected"),
    [
        ("1", "", "-r gar", True),
        ("1", "0", "-r gar", False),
        ("1", "", "", False),
        ("", "", "-r gar", False),
        ("", "1", "", True),
    ],
)
def test_the_second_index_follows_upstreams_condition_unless_its_switch_is_set(
    first, switch, arguments, expected
):
    settings = Settings(
        artifact_final_pypi_enable=first,
        artifact_final_gar_enable=switch,
        artifact_final_gar_args=arguments,
    )
    assert settings.uploads_to_second_index is expected


def test_no_upload_stops_both_indexes(tmp_path):
    (tmp_path / "both").write_text(
        "TFCI_ARTIFACT_FINAL_PYPI_ENABLE=1 TFCI_ARTIFACT_FINAL_GAR_ARGS=-rgar"
    )
    assert load_config("both", tmp_path).settings.uploads_to_second_index
    assert not load_config("both,no_upload", tmp_path).settings.uploads_to_second_index


def test_nothing_enabled_is_refused():
    _, findings = read_destinations(Settings(artifact_staging_gcs_uri="gs://staging/run"), print)
    assert [finding.id for finding in findings] == ["destination"]


def test_no_accepted_latest_holds_a_release_or_a_staged_file():
    rng, accepted = random.Random(4), 0

    def uri():
        parts = rng.choices(["a", "ab", "latest", "1.0"], k=rng.randrange(4))
        return "/".join(["gs://final", *parts]) + rng.choice(["", "/"])

    for _ in range(1500):
        places, findings = read(uri(), uri(), uri())
        if not findings:
            accepted += 1
            kept = [f"{places.final}1.0/x", f"{places.final}1.0/a/x", f"{places.staging}a/x"]
            assert not any(name.startswith(str(places.latest)) for name in kept)
    assert accepted > 100
