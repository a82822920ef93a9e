"""No run costs the user a byte of their own."""

import shutil

from rig import elf
from rig.bazel import commit, git
from rig.tools import THIS_PYTHON
from rig.wheels import make_wheel

PLAT = f"manylinux_2_28_{elf.MACHINE}"


def test_git_dir_from_a_hook_does_not_lead_to_the_users_repository(checkout, tmp_path):
    checkout.write("ending", "exit 3")
    commit(checkout.root, "Break it")
    checkout.write("WORKSPACE", "uncommitted")
    hook = {
        "GIT_DIR": checkout.root / ".git",
        "GIT_WORK_TREE": checkout.root,
        "GIT_INDEX_FILE": checkout.root / ".git/index",
    }
    before = [git(checkout.root, *ask) for ask in (["status", "-sb"], ["log", "--all"], ["diff"])]
    checkout.tfci(
        "bisect",
        "--good",
        "HEAD~",
        "--bad",
        "HEAD",
        "//a",
        env={**hook, "ON_TEST": "[[ ! -f ending ]] || exit 3"},
    )
    checkout.tfci("demo", tmp_path / "demo", "--no-run", env=hook)
    assert [
        git(checkout.root, *ask) for ask in (["status", "-sb"], ["log", "--all"], ["diff"])
    ] == before
    assert git(tmp_path / "demo", "log", "--format=%s") == "Start the demo"


def test_a_failed_update_undoes_only_the_lock_file_and_keeps_what_it_replaces(checkout):
    names = ["block.cc", "Cargo.lock", "requirements_lock_3_12.txt", "requirements_lock_3_11.txt"]
    for name in names:
        checkout.write(name, "old")
    commit(checkout.root, "Add them")
    env = {
        "TFCI_BAZEL_REQUIREMENTS_TARGET": "//:update",
        "ON_RUN": f"echo -n new | tee {' '.join(names)}; exit 1",
    }
    checkout.tfci("requirements", "--python", "3.11", env=env, code=1)
    assert [(checkout.root / name).read_text() for name in names] == ["new", "new", "new", "old"]
    assert [path.read_text() for path in (checkout.root / ".tfci/kept").iterdir()] == ["new"]


def test_a_copy_onto_untracked_files_is_undone_and_no_bystander_is_copied(checkout):
    for name in ("new/a.txt", "new/deep/b.txt", "new/c.txt"):
        checkout.write(name, "the job's")
    checkout.write("tensorflow/tools/ci_build/update_version.py", "")
    commit(checkout.root, "Add them")
    mine = [checkout.write(f"sub/{name}", "mine", 0o640) for name in ("a.txt", "new/deep/b.txt")]
    checkout.write("key.json", "private key", 0o600)
    checkout.script(
        "pycpp.sh",
        """
        python3 tensorflow/tools/ci_build/update_version.py
        cp new/*.txt sub
        cp -r new sub
        tfrun bazel test //a
    """,
    )
    look = "cat sub/a.txt sub/new/deep/b.txt; ! grep -r 'private key' .tfci"
    assert "the job'sthe job's" in checkout.tfci("pycpp", env={"ON_TEST": look}).stdout
    assert sorted(checkout.root.glob("sub/**/*.txt")) == mine
    assert {(path.read_text(), path.stat().st_mode & 0o777) for path in mine} == {("mine", 0o640)}


def test_a_source_is_put_back_whole_when_nothing_more_can_be_written(checkout):
    text = "mine\n" * 100_000
    source = checkout.write("large.h", text)
    checkout.script("pycpp.sh", "sed -i s/mine/job/ large.h\ntfrun bazel test //a\n")
    # The limit on file size stands in for a disk that fills during the build.
    fill = "prlimit --fsize=100000: --pid $(cat .tfci/holder)"
    checkout.tfci("pycpp", env={"ON_TEST": fill})
    assert source.read_text() == text


def test_no_result_replaces_an_input_or_another_result(tfci, tmp_path):
    tag = f"py3-none-linux_{elf.MACHINE}"
    library = {"pkg/libpkg.so": elf.library("libpkg.so")}
    first, second = (
        make_wheel(tmp_path / name, {**library, "pkg/x": name}, tag=tag) for name in "ab"
    )
    assert (
        "another result"
        in tfci("repair", first, second, "--plat", PLAT, "-w", "out", code=70).stderr
    )
    shutil.copy(second, tmp_path / "out")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    env = {
        "TFCI_PYTHON_VERSION": THIS_PYTHON,
        "TFCI_OUTPUT_DIR": "out",
        "TFCI_WHL_AUDIT_ENABLE": "1",
        "TFCI_WHL_AUDIT_PLAT": PLAT,
    }
    assert "would replace" in tfci("verify", env=env, code=64).stderr
    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.whl")} == before


def test_no_command_of_a_script_loses_the_users_bytes(checkout):
    checkout.write("tracked.txt", "committed")
    patch = "--- a/notes\n+++ b/notes\n@@ -1 +1 @@\n-mine 1\n+job\n"
    checkout.write("fix.diff", f"{patch}--- /dev/null\n+++ b/added\n@@ -0,0 +1 @@\n+job\n")
    body = """
        patch -p1 -i fix.diff
        bash -c "cp fix.diff tracked.txt"
        tfrun bazel build //a
        install fix.diff result -m 644
        cp fix.diff dist/a.whl
    """
    checkout.script("pycpp.sh", body)
    commit(checkout.root, "Fork it")
    for number, name in enumerate(["notes", "tracked.txt", "result", "dist/a.whl"], 1):
        checkout.write(name, f"mine {number}\n")
    checkout.tfci("pycpp")
    assert (checkout.root / "notes").read_text() == "mine 1\n"
    assert not (checkout.root / "added").exists()
    kept = {path.read_text() for path in (checkout.root / ".tfci/kept").iterdir()}
    assert kept >= {"mine 2\n", "mine 3\n", "mine 4\n"}


def test_a_refused_run_leaves_no_green_report(checkout):
    checkout.tfci("pycpp")
    checkout.tfci("pycpp", env={"TFCI_DOCKER_ENABLE": "maybe"}, code=65)
    assert not [name for name in ("run.json", "junit.xml") if (checkout.output / name).exists()]
