"""`tfci upload FILE...`: a release from this machine, with or without a bucket."""

import json

from rig.command import REPOSITORY
from rig.release import (
    LATEST,
    LINUX,
    MACOS,
    MANIFEST,
    NO_BUCKET,
    NO_INDEX,
    VERSIONS,
    by_rule,
    c_archive,
    saved,
    sdist,
    wheel,
    wheels,
)

FIRST_FORMAT = REPOSITORY / "tests/data/release-manifest-format-1.json"


def test_projects_of_different_versions_go_to_an_index_with_no_google_credentials(site):
    old, new = wheel("1.0.0"), wheel() | sdist() | wheel("0.3", project="helper")
    site.put_on_index(old)
    paths = saved(site.checkout / "dist", old | new | c_archive())

    output = site.upload(*paths, env=NO_BUCKET).stdout

    assert site.index.files() == old | new and not site.gcs.calls
    assert "Published demo 2.0.0, helper 0.3." in output
    assert f"left out, as no bucket is enabled: {min(c_archive())}" in output
    shown = site.tfci("release", "show", "--json", env=NO_BUCKET).json
    assert {file["name"] for file in shown["files"]} >= set(new)


def test_a_folder_goes_to_a_bucket_without_its_hidden_files(site):
    saved(site.checkout / "dist", wheel() | {".gitignore": b"*"})
    no_staging = {"TFCI_ARTIFACT_STAGING_GCS_URI": "gs://staging//"}  # As it is outside git.
    site.upload(site.checkout / "dist", env=NO_INDEX | no_staging)
    assert site.published(VERSIONS + "2.0.0/") == site.published(LATEST) == wheel()


def test_a_dry_run_checks_any_project_against_a_manifest_of_the_first_format(site):
    """The manifest is of 1.0.0, for Linux and macOS."""
    (site.checkout / "pyproject.toml").write_text('[project]\nname = "Demo"\nversion = "2.0.1"')
    pure = saved(site.folder / "pure", wheel(python="3", platform="any"))
    whole = saved(site.folder / "whole", wheels(platforms=[LINUX, MACOS]))
    check, nowhere = ("--dry-run", "--json", "--previous", FIRST_FORMAT), NO_BUCKET | NO_INDEX

    refused = by_rule(site.upload(*check, *pure, env=nowhere, code=76).json)
    passed = by_rule(site.upload(*check, *whole, env=nowhere).json)

    assert refused["missing-previous"].count("which 1.0.0 had") == 2
    assert set(passed) == {"destination", "unproven", "checkout-version"}
    shown = site.tfci("release", "show", FIRST_FORMAT, "--json").json
    assert json.loads(FIRST_FORMAT.read_text())["commit"] and shown["commit"] is None
    assert (shown["version"], shown["waivers"], len(shown["files"])) == ("1.0.0", [], 2)


def test_a_local_file_that_failed_a_check_is_refused_wherever_it_is_copied(checkout, site):
    checkout.tfci(
        "wheel", env={"TFCI_WHL_SIZE_LIMIT_ENABLE": "1", "TFCI_WHL_SIZE_LIMIT": "1c"}, code=72
    )
    built = {path.name: path.read_bytes() for path in checkout.output.glob("*.whl")}

    env = site.env | NO_BUCKET
    record = checkout.tfci("upload", "--json", *saved(site.folder, built), env=env, code=76).json

    assert by_rule(record)["failed-check"] == f"{min(built)}: size: the check failed\n"
    assert not site.writes and not (checkout.output / MANIFEST).exists()
