"""`tfci release withdraw` and `unstage`, and the checks of credentials before a run."""

import json

from rig.index import json_page
from rig.release import (
    LATEST,
    MACOS,
    MANIFEST,
    NO_INDEX,
    STAGING,
    VERSIONS,
    wheel,
)


def test_withdrawing_restores_the_best_remaining_release_for_good(site):
    unfinished = {"format": 2, "version": "1.3.0", "commit": None, "files": []}
    bad = wheel() | wheel(platform=MACOS)
    site.put(VERSIONS + "1.0.0/", wheel("1.0.0"))
    site.put(VERSIONS + "1.1.0/", wheel("1.1.0") | {"WITHDRAWN": b""})
    site.put(VERSIONS + "1.2.0/", wheel("1.2.0"))
    site.put(VERSIONS + "1.3.0/", wheel("1.3.0") | {MANIFEST: json.dumps(unfinished).encode()})
    site.index.pages["demo"] = json_page(wheel("1.2.0"), yanked=True)
    for folder in (VERSIONS + "2.0.0/", LATEST):
        site.put(folder, bad)

    plan = site.tfci("release", "withdraw", "2.0.0", "--dry-run", "--json").json
    assert not site.writes and plan["latest"] == "1.0.0"
    output = site.tfci("release", "withdraw", "2.0.0", "--reason=It crashes.").stdout

    assert site.gcs.files(LATEST) == wheel("1.0.0")
    assert site.gcs.files(VERSIONS + "2.0.0/") == bad | {"WITHDRAWN": b"It crashes.\n"}
    planned = [step["destination"] for step in plan["stages"][0]["steps"]]
    assert sorted(call.uri for call in site.gcs.writes) == sorted(planned)
    assert f"{LATEST} holds 1.0.0" in output and f"demo 2.0.0 at {site.index.url}" in output
    site.stage(bad)
    assert set(site.findings()) == {"withdrawn"}


def test_withdrawing_an_older_release_leaves_latest_and_the_last_one_empties_it(site):
    for version in ("1.0.0", "2.0.0"):
        site.put(f"{VERSIONS}{version}/", wheel(version))
    site.put(LATEST, wheel())

    site.tfci("release", "withdraw", "1.0.0", env=NO_INDEX)
    assert site.gcs.files(LATEST) == wheel()
    assert "holds nothing" in site.tfci("release", "withdraw", "2.0.0", env=NO_INDEX).stdout
    assert site.gcs.files(LATEST) == {}


def test_unstaging_takes_files_and_their_receipts_but_forgets_no_failure(site):
    kept, failed, damaged = wheel(), wheel(python="312"), wheel(python="313")
    site.stage(kept | damaged | {"notes.txt": b""})
    site.stage(failed, checks={"wheel_test": "failed"})
    site.put(
        STAGING, dict.fromkeys([n for n in site.gcs.files(STAGING) if "cp313-m" in n][1:], b"{")
    )
    assert "is not a valid receipt" in site.findings()["unreadable"]

    refused = site.tfci("release", "unstage", "notes.txt", "typo", code=64)
    assert "Nothing was removed" in refused.stderr and not site.writes
    removed = site.tfci("release", "unstage", "notes.txt", "*-cp31[23]-*", "--json").json["removed"]

    assert removed == [*failed, *damaged, "notes.txt"]
    left = [name.partition(".receipt-")[:2] for name in site.gcs.files(STAGING)]
    assert left == [(*kept, ""), (*kept, ".receipt-"), (*failed, ".receipt-")]


def test_a_builder_that_may_not_list_staging_stops_before_its_build(checkout, site):
    site.gcs.fault = lambda call: 403 if call.verb == "list" else None
    env = site.env | {"TFCI_ARTIFACT_STAGING_GCS_ENABLE": "1"}

    result = checkout.tfci("wheel", env=env, code=67)

    assert "May not list" in result.stderr and "Storage Object Viewer" in result.stderr
    assert not checkout.bazel_calls()


def test_doctor_checks_every_login_of_an_upload(site):
    no_password = {"TFCI_ARTIFACT_FINAL_GAR_ARGS": f"--repository-url {site.index.url}/b -u me"}
    checks = site.tfci("doctor", "upload", "--json", env=no_password, code=67).json["checks"]
    assert {check["name"]: check["status"] for check in checks} == {
        "index login": "ok",
        "second index login": "error",
        "release credentials": "ok",
        "staging credentials": "ok",
    }
