import re
import signal
from pathlib import Path

import pytest

from rig.bazel import commit, git, write
from rig.command import free_port, start_tfci, wait_until

REPORT_SUCCESS = """for word; do [[ $word != --build_event_json_file=* ]] ||
  echo '{"id":{"buildFinished":{}},"finished":{"exitCode":{}}}' >"${word#*=}"; done"""


def state_of(root):
    commands = (
        ["status", "--porcelain", "--branch"],
        ["diff"],
        ["worktree", "list"],
        ["for-each-ref"],
    )
    return [git(root, *command) for command in commands]


def test_finds_a_planted_commit_past_an_infrastructure_failure(demo):
    settings = demo.root / "tfci.env"
    healthy = settings.read_text()
    dead_executor = f"--remote_executor=grpc://127.0.0.1:{free_port()} --remote_retries=0 --nocache_test_results"
    commits, source = [], (demo.root / "native/greeting.c").read_text()
    for number in range(1, 31):
        write(demo.root / "number", str(number))
        settings.write_text(
            healthy + (f"TFCI_BAZEL_COMMON_ARGS='{dead_executor}'\n" if 14 <= number <= 16 else "")
        )
        text = source.replace("Hello", "Goodbye") if number >= 22 else source
        # After a skip, the commits' hashes decide which side git tries. So both sides are broken.
        is_broken = 10 <= number <= 13 or 17 <= number <= 20
        write(demo.root / "native/greeting.c", text + "broken\n" * is_broken)
        commits.append(commit(demo.root, f"Change {number}"))
    write(demo.root / "number", "uncommitted")
    before = state_of(demo.root)

    variables = {
        "TF_BISECT_GOOD": demo.first_commit,
        "TF_BISECT_BAD": "HEAD",
        "TF_BISECT_SCRIPT": "ci/official/any.sh",
        "TF_ANY_TARGETS": "//:greeting_test",
        "TFCI_BAZEL_RETRIES": "0",
    }
    details = demo.tfci("bisect", "--json", env=variables).json["details"]
    assert details["first_bad"] == commits[21]
    assert [step["verdict"] for step in details["steps"][:3]] == ["bad", "good", "skip"]
    assert any(step["reason"].startswith("it does not build") for step in details["steps"])
    assert all(Path(step["logs"], "script.log").exists() for step in details["steps"])
    assert (
        "Goodbye"
        in Path(details["steps"][0]["logs"], "testlogs/greeting_test/test.log").read_text()
    )
    summary = (demo.output / "script.log").read_text("latin-1")
    assert re.search(
        r"(?m)^  01-\w+ +bad .* Change 30\n  02-\w+ +good .*\n  03-\w+ +skip ", summary
    )
    assert re.search(
        r"Change 22\nAuthor: Test <test@localhost>\n(.*\n)+ \| .*got: Goodbye", summary
    )
    assert state_of(demo.root) == before


def history(checkout, *exits):
    """One commit for each way that its `bazel test` ends."""
    checkout.variables["ON_TEST"] = "source ./ending"
    checkout.variables["TFCI_BAZEL_RETRIES"] = "0"
    commits = []
    for ending in exits:
        checkout.write("ending", ending)
        commits.append(commit(checkout.root, ending))
    return commits


def bisect(checkout, commits, *options, **others):
    return checkout.tfci(
        "bisect", "--good", commits[0], "--bad", commits[-1], "//a", *options, **others
    )


def test_skips_that_hide_the_commit_give_a_range(checkout):
    commits = history(checkout, "exit 0", "exit 0", "exit 34", "exit 3", "exit 3")
    assert sorted(
        bisect(checkout, commits, "--json", code=78).json["details"]["suspects"]
    ) == sorted(commits[2:4])


def test_both_ends_are_confirmed_first(checkout):
    commits = history(checkout, "exit 3", "exit 3", "exit 0")
    assert "The bad end" in bisect(checkout, commits, code=78).stderr
    assert "The good end" in bisect(checkout, commits[:2], code=78).stderr
    assert "swapped" in bisect(checkout, commits[::-1], code=64).stderr
    assert "no commit 'absent'" in bisect(checkout, ["absent", "HEAD"], code=64).stderr


def test_a_flaky_test_is_repeated_without_the_cache(checkout, tmp_path):
    every_other = f"[[ -e {tmp_path}/odd ]] && rm {tmp_path}/odd && exit 3; touch {tmp_path}/odd"
    commits = history(
        checkout, "exit 0", f"{REPORT_SUCCESS}; exit 38", every_other, every_other + " "
    )
    assert (
        f"The first bad commit is {commits[2]}" in bisect(checkout, commits, "--repeat", "2").stdout
    )
    assert all("--nocache_test_results" in call for call in checkout.bazel_calls())


@pytest.mark.parametrize("ending", ["exit 38", "echo 'could not download Bazel: timeout'; exit 1"])
def test_a_commit_whose_tests_never_ran_gets_no_verdict(checkout, ending):
    commits = history(checkout, "exit 0", ending, "exit 3")
    assert (
        bisect(checkout, commits, "--json", code=78).json["details"]["steps"][2]["verdict"]
        == "skip"
    )


def test_a_build_that_exits_38_goes_on_to_its_tests(checkout):
    commits = history(checkout, "exit 0", "exit 3")
    options = ["--good", commits[0], "--bad", "HEAD", "--script", "wheel", "--json"]
    env = {"ON_BUILD": f"{REPORT_SUCCESS}; exit 38"}
    assert checkout.tfci("bisect", *options, env=env).json["details"]["first_bad"] == commits[1]


@pytest.mark.parametrize(
    "ending",
    [
        "exit 33",
        "echo 'gcc: fatal error: Killed signal terminated program cc1plus'; exit 1",
        "echo 'gcc: fatal error: vfork: Resource temporarily unavailable'; exit 1",
    ],
)
def test_this_machines_trouble_ends_the_search(checkout, ending):
    commits = history(checkout, "exit 0", ending, "exit 3")
    assert "No commit is to blame" in bisect(checkout, commits, code=67).stderr


def test_ctrl_c_leaves_the_checkout_as_it_was(checkout, tmp_path):
    commits = history(checkout, "exit 0", f"touch {tmp_path}/started; sleep 60", "exit 3")
    checkout.write("ending", "uncommitted")
    before = state_of(checkout.root)
    run = start_tfci(
        "bisect",
        "--good",
        commits[0],
        "--bad",
        "HEAD",
        "//a",
        cwd=checkout.root,
        env=checkout.variables,
    )
    wait_until((tmp_path / "started").exists, "the middle commit")
    run.send_signal(signal.SIGINT)
    run.communicate(timeout=30)
    assert (run.returncode, state_of(checkout.root)) == (130, before)


def test_an_untracked_script_can_judge(checkout):
    commits = history(checkout, "exit 0", "exit 125", "exit 0", "exit 1", "exit 1")
    checkout.write("judge.sh", '#!/bin/bash\nsource "./$1"\n')
    found = checkout.tfci(
        "bisect", "--good", commits[0], "--bad", "HEAD", "--script", "judge.sh ending", "--json"
    )
    assert (found.json["details"]["first_bad"], found.json["warnings"]) == (commits[3], [])
    tracked = checkout.tfci("bisect", "--good", commits[0], "--bad", "HEAD", "--script", "ending")
    assert "each commit runs its own copy" in tracked.stdout


def test_each_commit_has_its_submodules_and_the_checkouts_disk_cache(checkout, tmp_path):
    library = tmp_path / "library"
    write(library / "ending", "exit 0")
    git(library, "init", "-q")
    commit(library, "Pass")
    git(checkout.root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    commits = history(checkout, "cat build_output/cache/warm || exit 34; source lib/ending")
    checkout.write("lib/ending", "exit 3")
    commit(checkout.root / "lib", "Fail, in a commit that only this checkout has")
    commits.append(commit(checkout.root, "Update the library"))
    checkout.write("build_output/cache/warm", "")
    before = state_of(checkout.root), (checkout.root / ".git/config").read_text()

    found = bisect(checkout, commits, "--extra-env=disk_cache", "--json")
    assert found.json["details"]["first_bad"] == commits[1]
    assert (state_of(checkout.root), (checkout.root / ".git/config").read_text()) == before
    assert (checkout.output / "cache/warm").exists()
    assert git(checkout.root / "lib", "status", "--short") == ""


def test_one_commits_variables_do_not_reach_the_next(checkout):
    commits = history(checkout, "[[ ! $BROKEN ]] || exit 3")
    checkout.write("ci/official/envs/no_docker", "TFCI_DOCKER_ENABLE=0\nBROKEN=1\n")
    culprit = commit(checkout.root, "Break it in an env")
    found = checkout.tfci(
        "bisect", "--good", commits[0], "--bad", "HEAD", "--script", "wheel", "--json"
    )
    assert found.json["details"]["first_bad"] == culprit
