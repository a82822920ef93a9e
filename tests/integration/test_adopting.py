"""Another project's first runs: `tfci init`, its settings, rules_python and packaging commands."""

import json
import shutil
import sys
import zipfile

import pytest
import yaml

from rig.bazel import ENVS, PLATFORM_ENV, PYTHON_ENV, commit, git, write
from rig.checkout import bazel_commands, snapshot, steps_of
from rig.command import REPOSITORY
from rig.docker import path_without
from rig.gcs import gcs_server
from rig.release import without_receipts
from rig.rules_python import add_rules_python
from rig.tools import OTHER_PYTHON, THIS_PYTHON
from tfci.config.load import load_config
from tfci.scripts.uploads import may_upload

OTHER_ENV = "py" + OTHER_PYTHON.replace(".", "")
FLAG = "--@rules_python//python/config_settings:"
WORKFLOW = ".github/workflows/release.yml"


@pytest.fixture
def project(checkout):
    """A project with no ci/official, whose Bazel is the stand-in."""
    shutil.rmtree(checkout.root / "ci")
    checkout.variables["TFCI"] = ENVS
    return checkout


def test_the_demo_goes_from_no_settings_through_init_to_a_verified_wheel(demo):
    (demo.root / "tfci.env").unlink()
    write(demo.root / ".gitignore", "/bazel-*")
    demo.add_targets('filegroup(name = "all_wheels", srcs = [":wheel"])\n')
    demo.add_targets('packed(name = "unanalysable", out = "a.whl", beside = ["//absent"])\n')
    write(demo.root / "broken/BUILD", "absent()")
    before = git(demo.root, "status", "--porcelain")
    arguments = ["init", "--workflow", "gs://releases", "--json"]
    planned = demo.tfci(*arguments, "--dry-run").json
    assert git(demo.root, "status", "--porcelain") == before
    assert demo.tfci(*arguments).json == planned
    assert "broken/BUILD" in planned["notes"][0]
    assert planned["notes"][1] == "Of 2 wheel targets, //:wheel was chosen."
    assert (demo.root / ".gitignore").read_text() == "/bazel-*\n/build_output/\n"
    assert "TFCI_BAZEL_REQUIREMENTS_TARGET=//:requirements.update\n" in planned["added"]["tfci.env"]
    workflow = yaml.safe_load((demo.root / WORKFLOW).read_text())["env"]
    assert workflow["TFCI_ARTIFACT_BASE_URI"] == "gs://releases/tfci_demo"
    assert workflow["MATRIX"] == PYTHON_ENV + ",linux_{x86,arm64},versions_upload"

    record = demo.tfci(*planned["next"].split()[1:], "--json").json
    assert "manylinux" in record["outputs"][0]["path"]
    assert [test["name"] for test in record["tests"]] == ["//:wheel_test"]

    write(demo.root / "tfci.env", "# mine\n")
    again = demo.tfci(*arguments).json
    assert (again["added"], again["kept"]) == ({}, ["tfci.env", WORKFLOW])
    assert (demo.root / "tfci.env").read_text() == "# mine\n"


def test_a_rules_python_project_from_init_to_each_job(demo, tmp_path):
    add_rules_python(demo.root, tmp_path / "rules_python")
    (demo.root / "tfci.env").unlink()
    write(demo.root / "BUILD.bazel", "")
    write(
        demo.root / "py/BUILD",
        'load("@rules_python//:defs.bzl", "compile_pip_requirements", "py_test", "py_wheel")\n'
        'py_wheel(name = "stamped", version = "{BUILD_EMBED_LABEL}")\n'
        'py_test(name = "test", code = "import sys; print(\\"Ran on\\", sys.version)")\n'
        f"[compile_pip_requirements('requirements_' + v, 'lock_%s.txt' % v) for v in {[PYTHON_ENV, OTHER_ENV]}]\n",
    )
    write(demo.root / f"py/lock_{PYTHON_ENV}.txt", "")
    write(demo.root / f"py/lock_{OTHER_ENV}.txt", "")
    assert "Run `tfci init`" in demo.tfci("doctor", code=67).stdout
    failure = demo.tfci("wheel", "--json", code=67).json["failure"]
    assert (failure["blame"], failure["fix"]) == ("setup", "Run `tfci init`.")

    added = demo.tfci("init", "--workflow", "gs://b-1/x", "--json").json["added"]
    assert "TFCI_BAZEL_WHEEL_TARGET=//py:stamped.dist\n" in added["tfci.env"]
    workflow = yaml.safe_load(added[WORKFLOW])
    assert workflow["env"]["MATRIX"] == f"{PYTHON_ENV},linux_x86,versions_upload"
    assert "matrix" not in workflow["jobs"]["upload"]["steps"][-1]["with"]
    commit(demo.root, "Adopt tfci")
    git(demo.root, "tag", "-f", "2.0")
    demo.tfci("wheel")
    assert [wheel.name for wheel in demo.output.glob("*.whl")] == ["stamped-2.0-py3-none-any.whl"]
    nightly = {
        "TFCI": f"{ENVS},nightly_upload,no_upload",
        "TFCI_ARTIFACT_BASE_URI": "gs://bucket",
        "TFCI_RELEASE_NIGHTLY_DATE": "20270102",
        "TFCI_BAZEL_WHEEL_TARGET": "//py:stamped",
    }
    demo.tfci("build", env=nightly)
    git(demo.root, "tag", "-d", "2.0")
    assert [w.name for w in demo.output.glob("*.whl")] == [
        "stamped-2.0.dev20270102-py3-none-any.whl"
    ]

    cells = f"{{{PYTHON_ENV},{OTHER_ENV},py39}},{PLATFORM_ENV}"
    shown = {"TFCI_BAZEL_COMMON_ARGS": "--test_output=all"}
    result = demo.tfci("matrix", "pycpp", "-e", cells, "--json", env=shown, code=78)
    this, other, unregistered = result.json["details"]["cells"]
    assert (this["status"], other["status"]) == ("passed", "passed")
    assert f"Ran on {THIS_PYTHON}." in result.stderr and f"Ran on {OTHER_PYTHON}." in result.stderr
    assert (
        f"for Python 3.9, but Bazel chose a toolchain that runs Python {THIS_PYTHON}."
        in unregistered["failure"]
    )

    pins = demo.tfci("requirements", "--all", "--json").json["details"]["pins"]
    assert {pin["file"]: pin["new"] for pin in pins} == {
        f"py/lock_{PYTHON_ENV}.txt": THIS_PYTHON,
        f"py/lock_{OTHER_ENV}.txt": OTHER_PYTHON,
    }


def test_init_with_no_wheel_target_or_no_answer_or_no_project(project, tfci):
    project.write("python/setup.py", "")
    commit(project.root, "Package")
    before = snapshot(project.root)
    failed = project.tfci("init", env={"ON_QUERY": "echo ERROR: bad MODULE >&2; exit 7"}, code=7)
    assert "ERROR: bad MODULE" in failed.stderr
    assert "gs://BUCKET" in project.tfci("init", "--workflow", "gs://b/x: y", code=64).stderr
    assert snapshot(project.root) == before
    assert '"$WHEEL_DIR" ./python' in project.tfci("init").stdout
    assert git(project.root, "status", "--porcelain") == "?? tfci.env"
    assert "no MODULE.bazel" in tfci("init", code=64).stderr
    project.write("ci/official/envs/ci_default", "")
    assert "has its own ci/official/envs" in project.tfci("init", code=64).stderr


def test_init_in_a_subfolder_of_another_project_with_a_windows_gitignore(project):
    project.write("tfci.env", "")
    project.write(".gitignore", "")
    project.write("libs/b/MODULE.bazel", "")
    project.write("libs/b/tfci.env", "TFCI_WHL_BUILD_COMMAND=make")
    project.write("libs/b/.gitignore", "a\r\n\r\n# /build_output/\r\n")
    added = project.tfci("init", "-C", "libs/b", "--workflow", "gs://b-1", "--json").json["added"]
    assert added[".gitignore"] == "/build_output/\n"
    workflow = (project.root / WORKFLOW).read_text()
    assert "command: upload -C libs/b\n" in workflow and " libs/b/build_output/run.json" in workflow
    (project.root / "libs/b/tfci.env").unlink()
    assert load_config("", project.root / "libs/b").root == project.root / "libs/b"


def test_mistakes_in_the_projects_file_are_named(project):
    project.write("tfci.env", "TFCI_WHL_TEST_COMMAD=false TFCI_WHL_AUDIT_PLAT=manylinux_2_17")
    assert "Did you mean TFCI_WHL_TEST_COMMAND?" in project.tfci("env").stderr
    assert "names no processor" in project.tfci("wheel", "--dry-run", code=65).stderr
    project.write("tfci.env", "[[ $TFCI == *macos* ]] && X=0")
    assert "`|| true`" in project.tfci("env", code=65).stderr


def test_setuptools_packs_nothing_from_an_earlier_build(project):
    project.write("setup.py", "import setuptools; setuptools.setup(name='a', packages=['a'])")
    project.write("a/__init__.py", "")
    project.write("build/lib/a/removed.py", "")
    command = f'{sys.executable} setup.py -q bdist_wheel -d "$WHEEL_DIR"'
    project.tfci("build", env={"TFCI_WHL_BUILD_COMMAND": command})
    with zipfile.ZipFile(next(project.output.glob("*.whl"))) as wheel:
        assert [name for name in wheel.namelist() if name.endswith(".py")] == ["a/__init__.py"]


def variables(root, envs, settings):
    write(root / "tfci.env", settings)
    return {n[5:]: value for n, value in load_config(envs, root).tfci_variables.items()}


def test_the_projects_settings_hold_except_against_the_python_and_the_switches(tmp_path):
    own = """
        TFCI_BAZEL_COMMON_ARGS=--config=py$TFCI_PYTHON_VERSION TFCI_PYTHON_VERSION=3.9
        TFCI_WHL_AUDIT_ENABLE= TFCI_WHL_AUDIT_PLAT=manylinux2014_aarch64 TFCI_DOCKER_ARGS=--init
        TFCI_DOCKER_ENABLE=1 TFCI_ARTIFACT_FINAL_PYPI_ENABLE=1
    """
    expected = {
        "BAZEL_COMMON_ARGS": "--config=py3.12 --repo_env=HERMETIC_PYTHON_VERSION=3.12 --config=cuda",
        "PYTHON_VERSION": "3.12",
        "WHL_AUDIT_ENABLE": "",
        "WHL_AUDIT_PLAT": "manylinux2014_aarch64",
        "LIB_SUFFIX": "-gpu-linux-arm64",
        "DOCKER_ARGS": "--init --gpus all",
        "DOCKER_ENABLE": "0",
        "ARTIFACT_FINAL_PYPI_ENABLE": "",
    }
    found = variables(tmp_path, "py312,linux_arm64_cuda,no_docker,no_upload", own)
    assert {name: found[name] for name in expected} == expected
    write(tmp_path / "last.env", "TFCI_WHL_AUDIT_PLAT=last")
    assert variables(tmp_path, "py312,linux_x86,last.env", own)["WHL_AUDIT_PLAT"] == "last"
    for other_cell, tag in {
        "linux_x86": "manylinux_2_28_x86_64",
        "musllinux_arm64": "musllinux_1_2_aarch64",
    }.items():
        assert variables(tmp_path, f"py312,{other_cell}", own)["WHL_AUDIT_PLAT"] == tag


def test_a_python_that_the_project_file_cannot_see_is_pointed_out(tmp_path):
    write(tmp_path / "own.env", "TFCI_PYTHON_VERSION=3.12.1")
    write(tmp_path / "tfci.env", "TFCI_BAZEL_WHEEL_TARGET=//:py${TFCI_PYTHON_VERSION}")
    (warning,) = load_config("own.env,linux_x86", tmp_path).warnings
    assert "read before own.env sets it to 3.12.1" in warning
    assert load_config("py312,linux_x86", tmp_path).warnings == []


@pytest.mark.parametrize(
    ("files", "envs", "flags"),
    [
        ({"MODULE.bazel": 'bazel_dep(name = "rules_python", version = "1.7.0")'}, "py312,linux_x86", [f"{FLAG}python_version=3.12"]),
        ({"MODULE.bazel": "bazel_dep(\r\n repo_name='rp', # (old)\r\n name='rules_python')"}, "py312,macos_arm64", ["--@rp//python/config_settings:python_version=3.12"]),
        ({"MODULE.bazel": 'include("//a:b.MODULE.bazel")', "a/b.MODULE.bazel": 'bazel_dep(name = "rules_python")'}, "py313t,musllinux_x86", [f"{FLAG}python_version=3.13", f"{FLAG}py_freethreaded=yes", f"{FLAG}py_linux_libc=musl"]),
        ({"WORKSPACE": 'load("@rules_python//python:repositories.bzl", "x")', "tfci.env": f"TFCI_BAZEL_COMMON_ARGS={FLAG}python_version=3.12.1"}, "py312,linux_x86", [f"{FLAG}python_version=3.12.1"]),
        ({"WORKSPACE": 'load("//a:b.bzl", "x")', "a/b.bzl": 'load("//:WORKSPACE", "x"); load("@rules_python//:c.bzl", "x")'}, "py312,linux_x86", [f"{FLAG}python_version=3.12"]),
        ({"MODULE.bazel": '# bazel_dep(name = "rules_python")\nbazel_dep(name = "rules_python_gazelle_plugin")'}, "py312,linux_x86", []),
        ({"MODULE.bazel": 'bazel_dep(name = "rules_python")', "tfci.env": "TFCI_BAZEL_RULES_PYTHON="}, "py312,linux_x86", []),
        ({"MODULE.bazel": 'bazel_dep(name = "rules_python")', "ci/official/envs/py312": "TFCI_PYTHON_VERSION=3.12"}, "py312", []),
    ],
)  # fmt: skip
def test_rules_python_is_told_the_python_under_the_projects_name_for_it(
    tmp_path, files, envs, flags
):
    for name, text in files.items():
        write(tmp_path / name, text)
    given = load_config(envs, tmp_path).settings.bazel_common_args
    assert [flag for flag in given if flag.startswith("--@")] == flags
    assert ("--repo_env=HERMETIC_PYTHON_VERSION=3.13-ft" in given) == envs.startswith("py313t")


def test_a_python_with_no_toolchain_stops_the_job_and_an_unconfirmed_one_warns(project):
    project.write("MODULE.bazel", 'bazel_dep(name = "rules_python")')
    none = "echo No matching toolchains found for types @@bazel_tools//tools/python:toolchain_type.; exit 1"
    assert (
        "has no toolchain for Python" in project.tfci("pycpp", env={"ON_RUN": none}, code=65).stderr
    )
    with_gil = {"ON_RUN": "echo Bazel runs Python 3.13.0", "TFCI": "py313t,linux_x86"}
    assert "runs Python 3.13.0" in project.tfci("pycpp", env=with_gil, code=65).stderr
    record = project.tfci("pycpp", "--json", "--", "--config=x", env={"ON_RUN": "exit 1"}).json
    assert "could not confirm" in record["warnings"][0]
    assert ["--config=x" in call for call in project.bazel_calls()[2:4]] == [True, True]


def test_lock_files_in_any_folder_name_the_pythons(project):
    project.write("tfci.env", "TFCI_BAZEL_REQUIREMENTS_TARGET=//deps:requirements.update")
    for name in ("deps/requirements_lock_3_9.txt", "deps/py312/requirements.txt", "data/313.txt"):
        project.write(name, "")
    commands = bazel_commands(project.plan("requirements", "--all"))
    assert [command.rpartition("=")[2] for command in commands] == ["3.9", "3.12"]
    assert (
        "Add -e py39" in project.tfci("requirements", "--all", env={"TFCI": None}, code=65).stderr
    )


@pytest.mark.parametrize(
    ("envs", "tags", "fits"),
    [
        ("py312", "cp311-cp311-linux_x86_64", False),
        ("py312", "cp313-abi3-linux_x86_64", False),
        ("py313t", "cp313-cp313-linux_x86_64", False),
        ("py313t", "cp313-cp313t-linux_x86_64", True),
        ("py312", "cp39-abi3-linux_x86_64", True),
    ],
)
def test_a_wheel_for_another_python_fails_the_build(project, envs, tags, fits):
    build = {"ON_BUILD": f"mkdir bazel-bin; sleep 0.02; touch bazel-bin/a-1-{tags}.whl"}
    result = project.tfci("build", "-e", f"{envs},linux_x86", env=build, code=0 if fits else 69)
    assert (f"but the build made a-1-{tags}.whl" in result.stderr) != fits
    assert len(list(project.output.glob("*.whl"))) == fits


def test_two_different_wheels_of_one_name_are_refused(project):
    build = "mkdir -p bazel-bin/{a,b}; sleep 0.02; for d in a b; do echo $d >bazel-bin/$d/a-1-py3-none-any.whl; done"
    assert "two different wheels" in project.tfci("build", env={"ON_BUILD": build}, code=69).stderr


def test_a_packaging_commands_wheel_and_sdist_go_through_every_later_stage(project):
    project.write(
        "package.py",
        f"""
        import os, pathlib, sys, tarfile
        sys.path.insert(0, {str(REPOSITORY / "tests")!r})
        from rig.pure_wheel import write_pure_wheel
        folder = pathlib.Path(sys.argv[1])
        write_pure_wheel(folder, "own", "1.0")
        (folder / "PKG-INFO").write_text("Metadata-Version: 2.1\\nName: own\\nVersion: 1.0\\n")
        with tarfile.open(folder / "own-1.0.tar.gz", "w:gz") as sdist:
            sdist.add(folder / "PKG-INFO", os.environ.get("INFO", "own-1.0/PKG-INFO"))
            sdist.add("package.py", "own-1.0/package.py")
        """,
    )
    project.write(
        "tfci.env",
        """
        TFCI_WHL_BUILD_COMMAND='bazel build $TFCI_BAZEL_COMMON_ARGS //:lib; "$PYTHON" package.py "$WHEEL_DIR"'
        TFCI_ARTIFACT_BASE_URI=gs://bucket
        """,
    )
    with gcs_server() as gcs:
        record = project.tfci(
            "wheel", "--json", "-e", f"{ENVS},versions_upload", "--", "--jobs=3", env=gcs.env
        ).json
        staged = without_receipts(gcs.files(f"gs://bucket/staging/versions/{project.commit}/"))
    assert sorted(staged) == ["own-1.0-py3-none-any.whl", "own-1.0.tar.gz"]
    assert {result for o in record["outputs"] for result in o["evidence"]["checks"].values()} == {
        "passed"
    }
    assert project.bazel_calls() == [
        ["build", f"--repo_env=HERMETIC_PYTHON_VERSION={THIS_PYTHON}", "--jobs=3", "//:lib"]
    ]

    assert "sdist-layout" in project.tfci("build", env={"INFO": "loose"}, code=71).stderr
    assert "exited 1" in project.tfci("build", env={"ON_BUILD": "exit 1"}, code=69).stderr
    for command, said in {
        "true": "left no wheel",
        "touch $WHEEL_DIR/a-1-cp38-cp38-any.whl": "cannot install",
    }.items():
        assert (
            said in project.tfci("build", env={"TFCI_WHL_BUILD_COMMAND": command}, code=69).stderr
        )
    assert (
        "asks for 2.0"
        in project.tfci("build", env={"TFCI_WHL_STAMP_VERSION": "2.0"}, code=65).stderr
    )
    project.tfci("build", env={"TFCI_WHL_STAMP_VERSION": "v1.0"})
    secret = project.tfci("wheel", "--dry-run", "--json", "--", "--remote_header=k=hush-hush").json
    assert steps_of(secret)[0]["flags"] and "hush-hush" not in json.dumps(secret)


def test_tfcis_own_bazel_serves_only_a_project_that_pins_it(project, tmp_path):
    (tmp_path / "tools/bazel").unlink()
    write(tmp_path / "tools/cache/tfci/bazel-7.7.1/commands/bazel", "#!/bin/sh\n", 0o755)
    write(tmp_path / "tools/cache/tfci/bazel-7.7.1/commands/buildifier", "", 0o755)
    project.variables["PATH"] = path_without(tmp_path / "bin", "bazel", "buildifier")
    assert "There is no bazel on PATH." in project.tfci("pycpp", code=67).stderr
    for pin, code in {"7.7.1\r\n": 0, "7.x\n# a note": 0, "7.7.10": 67, "8.4.2": 67}.items():
        project.write(".bazelversion", pin)
        assert (f"asks for {pin}." in project.tfci("pycpp", code=code).stderr) == bool(code)


def test_this_machines_patchelf_is_checked_before_the_build(project, tmp_path):
    # tfci's own patchelf comes first on auditwheel's PATH, so it is made to look old from inside.
    old = "import subprocess; real = subprocess.check_output\n"
    old += "subprocess.check_output = lambda a, **k: b'patchelf 0.10' if 'patchelf' in str(a[0]) else real(a, **k)"
    write(tmp_path / "site/sitecustomize.py", old)
    project.variables["PYTHONPATH"] = tmp_path / "site"
    assert "patchelf 0.10 found" in project.tfci("doctor", code=67).stdout
    assert "Reinstall tfci" in project.tfci("wheel", code=67).stderr
    assert [call for call in project.bazel_calls() if "build" in call] == []


def test_podman_push_counts_as_an_upload():
    commands = (
        ["podman", "push", "x"],
        ["sh", "-c", "podman image push x"],
        ["podman", "pull", "x"],
    )
    assert list(map(may_upload, commands)) == [True, True, False]
