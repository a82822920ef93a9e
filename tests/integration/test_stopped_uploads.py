"""What a stopped, withdrawn or superseded release means for the commands that come after it."""

from rig.release import (
    LATEST,
    MACOS,
    MANIFEST,
    NO_BUCKET,
    NO_INDEX,
    STAGING,
    VERSIONS,
    WINDOWS,
    by_rule,
    c_archive,
    saved,
    sdist,
    tar,
    wheel,
)


def stop_at_the_index(site):
    site.index.fault = lambda call: 403 if call.is_write else None
    site.upload(code=77)
    site.index.fault = lambda call: None


def test_an_unstaged_file_of_a_stopped_upload_never_reaches_latest(site):
    wrong = wheel(platform=MACOS)
    site.put(VERSIONS + "1.0.0/", wheel("1.0.0"))
    site.stage(wheel())
    site.upload()
    site.stage(wrong)
    stop_at_the_index(site)
    before = site.gcs.files(LATEST)

    assert site.tfci("release", "show", "--json").json["state"] == "unfinished"
    site.tfci("release", "withdraw", "1.0.0")
    site.tfci("release", "unstage", *wrong)
    assert min(wrong) in site.findings()["unfinished-release"]
    assert site.gcs.files(LATEST) == before


def test_an_unfinished_version_is_not_left_out_as_published(site):
    site.stage(wheel() | sdist())
    stop_at_the_index(site)
    site.stage(wheel("2.0.1"))
    assert "one-version" in site.findings()
    removed = site.tfci("release", "unstage", "2.0.0", "--json").json["removed"]
    assert set(removed) == set(wheel() | sdist())


def test_a_withdrawn_version_sets_no_bar_on_the_index_and_has_no_other_spelling(site):
    withdrawn = wheel() | wheel(platform=WINDOWS)
    site.put(VERSIONS + "2.0.0/", withdrawn | {"WITHDRAWN": b""})
    site.put_on_index(withdrawn | wheel("1.0.0"))
    site.upload("--dry-run", *saved(site.folder / "next", wheel("2.0.1")))
    respelt = saved(site.folder / "respelt", wheel("2.0"))
    assert "withdrawn" in site.findings(*respelt, env=NO_INDEX)


def test_archives_must_open_and_not_be_the_last_nights(site):
    last_night, archive = wheel("2.0.0.dev20260101"), c_archive()
    site.put(VERSIONS + "2.0.0-dev20260101/", last_night | archive)
    junk = {"libtensorflow_jni.tar.gz": b"", "libtensorflow.jar": b"junk"}
    site.put(STAGING, last_night | archive | junk | wheel("2.0.0.dev20260102"))
    found = site.findings(env=NO_INDEX)
    assert all(name in found["clib-damaged"] for name in junk)
    assert "the archive of 2.0.0.dev20260101" in found["archive-version"]


def test_a_failure_in_staging_counts_for_the_local_copy_and_twine_must_read_an_sdist(site):
    site.stage(wheel(), checks={"import": "failed"})
    about = b"Metadata-Version: 2.1\nName: demo\nVersion: 2.0.0\n"
    dotted = {"demo-2.0.0.tar.gz": tar({"./demo-2.0.0/PKG-INFO": about, "./demo-2.0.0/a": b""})}
    found = site.findings(*saved(site.folder / "dist", wheel() | dotted))
    assert "import" in found["failed-check"] and "twine" in found["sdist-layout"]


def test_a_late_wheel_is_added_to_a_manifest_of_several_versions(site):
    first, late = wheel() | wheel("3.0", project="other"), wheel(python="312")
    site.upload(*saved(site.folder / "first", first), env=NO_BUCKET)
    [kept] = saved(
        site.folder, {MANIFEST: (site.checkout / "build_output" / MANIFEST).read_bytes()}
    )
    record = site.upload(
        "--json", "--previous", kept, *saved(site.folder / "late", late), env=NO_BUCKET
    ).json
    manifest = record["details"]["manifest"]
    assert {file["name"] for file in manifest["files"]} == {*first, *late}
    assert manifest["version"] is None and set(by_rule(record)) == {"unproven"}
