"""Each job on the demo workspace, with real Bazel."""

import re
import signal
import subprocess
import tarfile
import zipfile
from pathlib import Path

from rig.bazel import commit, edit, git, write
from rig.command import run_tfci, start_tfci, wait_until
from rig.gcs import gcs_server
from rig.release import without_receipts

STAGING = {
    "TFCI_ARTIFACT_STAGING_GCS_ENABLE": "1",
    "TFCI_ARTIFACT_STAGING_GCS_URI": "gs://bucket/s",
}


def test_the_demo_leaves_a_manylinux_wheel_with_the_library_grafted_in(demo):
    foreign = {"TFCI": "another,project", "TFCI_DOCKER_ENABLE": "1"}
    result = run_tfci("demo", demo.root, env={**demo.variables, **foreign})
    (wheel,) = demo.output.glob("*.whl")
    assert "manylinux" in wheel.name
    assert any(
        re.match(r"tfci_demo.libs/libgreeting-\w+.so", n) for n in zipfile.ZipFile(wheel).namelist()
    )
    assert "Hello from a library outside the wheel" in (demo.output / "script.log").read_text()
    assert "PASSED" in result.stdout
    assert git(demo.root, "status", "--porcelain") == ""


def test_the_demo_overwrites_nothing(tfci, tmp_path):
    write(tmp_path / "BUILD.bazel", "mine")
    assert "not empty" in tfci("demo", ".", code=64).stderr


def test_the_commands_in_the_demos_readme_work(demo):
    block = (demo.root / "README.md").read_text().split("```")[1]
    commands = [
        line.split("#")[0].split()[1:] for line in block.splitlines() if line.startswith("tfci")
    ]
    assert len(commands) > 5
    for command in commands:
        demo.tfci(*command)


def test_a_stale_wheel_in_bazel_bin_is_never_collected(demo):
    demo.tfci("build")
    edit(demo.root / "BUILD.bazel", '"1.0.0"', '"0.9.0"')
    demo.tfci("build")
    assert len(list((demo.root / "bazel-bin").glob("tfci_demo-*.whl"))) > 1
    assert [wheel.name.split("-")[1] for wheel in demo.output.glob("*.whl")] == ["0.9.0"]


def test_an_unchanged_wheel_is_not_copied_again_and_a_changed_copy_is_not_reused(demo):
    demo.tfci("wheel")
    (unrepaired,) = (demo.output / "unrepaired").glob("*.whl")
    inode, content = unrepaired.stat().st_ino, unrepaired.read_bytes()
    wheel = demo.output / unrepaired.name
    for _ in range(2):
        (output,) = demo.tfci("build", "--json").json["outputs"]
        assert (output["path"], wheel.stat().st_ino) == (str(wheel), inode)
        assert output["evidence"]["checks"]["verify"] == "pending"
        assert list(demo.output.glob("*.whl")) == [wheel]
    wheel.write_bytes(content[::-1])
    demo.tfci("build")
    assert wheel.read_bytes() == content


def test_ctrl_c_stops_real_bazel(demo, tmp_path):
    demo.add_test("slow", "import os; os.execvp('sleep', ['sleep', '987.5'])")
    run = start_tfci("any", "//:slow", cwd=demo.root, env=demo.variables)

    def sleeping():
        lines = subprocess.run(["cat", *Path("/proc").glob("[0-9]*/cmdline")], capture_output=True)
        return b"sleep\x00987.5" in lines.stdout

    wait_until(sleeping, "the test to start")
    run.send_signal(signal.SIGINT)
    run.communicate(timeout=20)
    assert run.returncode == 130
    wait_until(lambda: not sleeping(), "the test to end", seconds=10)


def test_pycpp_keeps_the_profile_and_survives_a_bazel_that_cannot_analyse_it(demo, tmp_path):
    path = demo.variables["PATH"]
    newer = f'#!/bin/sh\n[ "$1" = analyze-profile ] && exit 2\nPATH="{path}" exec bazel "$@"\n'
    write(tmp_path / "bazel", newer, 0o755)
    record = demo.tfci("pycpp", "--json", env={"PATH": f"{tmp_path}:{path}"}).json
    assert [test["status"] for test in record["tests"]] == ["passed"] * 3
    assert "analyze-profile" in record["warnings"][0]
    assert (demo.output / "profile.json.gz").exists()
    built = demo.tfci("pycpp", "--json", env={"TFCI_PYCPP_SWAP_TO_BUILD_ENABLE": "1"}).json
    assert (built["stages"][0]["name"], built["tests"]) == ("build", [])


def test_libtensorflow_is_staged_only_if_a_c_program_works_with_it(demo):
    source = demo.root / "tensorflow/c/c_api.c"
    with gcs_server() as gcs:
        edit(
            source, "memcpy(sizes, output.oper->sizes, rank", "memcpy(sizes, output.oper->sizes, 0"
        )
        demo.tfci("libtensorflow", env={**gcs.env, **STAGING}, code=73)
        assert gcs.files("gs://bucket/") == {}
        git(demo.root, "checkout", ".")
        wrong = demo.tfci("libtensorflow", env={"TFCI_LIB_SUFFIX": "-cpu-darwin-arm64"}, code=71)
        assert "libtensorflow.so" in wrong.output
        demo.tfci(
            "libtensorflow",
            env={"TFCI_LIB_SUFFIX": "-cpu-darwin-arm64", "TFCI_WAIVE": "clib-platform"},
        )
        assert "read back [2, 3]" in demo.tfci("libtensorflow", env={**gcs.env, **STAGING}).stdout
        (name,) = without_receipts(gcs.files("gs://bucket/s/"))
    with tarfile.open(demo.output / name) as archive:
        assert "-linux-" in name
        assert "lib/libtensorflow.so" in archive.getnames()


def test_installer_wheels_are_retagged_inspected_and_staged(demo):
    with gcs_server() as gcs:
        demo.tfci("installer-wheel", env={**gcs.env, **STAGING})
        names = [f"tfci_demo_installer-1.0.0-cp{v}-cp{v}-win_amd64.whl" for v in (311, 312)]
        assert list(without_receipts(gcs.files("gs://bucket/s/"))) == names
    edit(demo.root / "BUILD.bazel", '"tfci_demo=="', '"not a requirement !"')
    assert "has errors" in demo.tfci("installer-wheel", code=71).stderr
    assert (
        "win"
        in demo.tfci("installer-wheel", env={"TFCI_INSTALLER_WHL_TAGS": "win"}, code=65).stderr
    )


def test_requirements_shows_changed_pins_and_a_failure_leaves_the_old_files(demo):
    record = demo.tfci("requirements", "--all", "--upgrade", "--pre", "--json").json
    assert [
        (pin["file"], pin["name"], pin["old"], pin["new"]) for pin in record["details"]["pins"]
    ] == [(f"requirements_lock_3_{minor}.txt", "apples", "1.0", "2.0rc1") for minor in (11, 12)]
    commit(demo.root, "Upgrade")
    write(demo.root / "requirements.in", "pears\nplums\n")
    result = demo.tfci("requirements", "--python", "3.11", "--python", "3.13", code=1)
    assert "no release of plums" in result.stdout
    assert git(demo.root, "status", "--porcelain") == "M requirements.in"


def test_native_checks_report_each_fault(demo):
    git(demo.root, "checkout", "-qB", "topic")
    git(demo.root, "mv", "tools/update_lock.py", "tools/renamed file.py")
    commit(demo.root, "Rename")
    linter = {"TFCI_CHECK_PYTHON_LINTER": "grep -L forbidden"}
    clean = demo.tfci("check", "changed", "--json", env={"TFCI_CHECK_PYTHON_LINTER": "ls"})
    assert [test["status"] for test in clean.json["tests"]] == ["passed", "skipped", "passed"]
    assert "./tools/renamed file.py" in clean.stderr
    write(demo.root / "Native/new.bzl", "x=[ 1,2 ]")
    tests = demo.tfci("check", "changed", "--json", env=linter, code=78).json["tests"]
    assert [test["status"] for test in tests] == ["failed"] * 3
    assert tests[0]["log"] == "Native and native"
    assert "new.bzl" in tests[1]["log"]


def test_check_full_finds_a_broken_build_file(demo):
    demo.add_targets('\nc_test(name = "broken", srcs = ["//absent:file.c"])\n')
    assert "absent" in demo.tfci("check", "full", code=1).stdout


def test_doctor_compares_bazel_with_its_pin_and_names_stray_files(demo):
    assert {check["status"] for check in demo.tfci("doctor", "--json").json["checks"]} == {"ok"}
    write(demo.root / ".bazelversion", "7.4.1\r\n# a note\r\n")
    write(demo.root / ".bazelrc.user", "build -c dbg\n")
    said = demo.tfci("doctor", "pycpp").stdout
    assert "Bazel is 7.7.1, and .bazelversion asks for 7.4.1" in said
    assert ".bazelrc.user makes this build differ" in said


def test_shell_has_the_jobs_settings(demo):
    assert demo.tfci("shell", "--", "printenv", "TFCI_OUTPUT_DIR").stdout == f"{demo.output}\n"
