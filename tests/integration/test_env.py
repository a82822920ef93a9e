import subprocess

import pytest

from rig.checkout import Checkout, snapshot
from rig.command import REPOSITORY

COMMON = "TFCI_BAZEL_COMMON_ARGS"


def test_values_come_with_the_file_that_set_them(checkout):
    shown = checkout.tfci("env", "-e", "py312,linux_x86_cuda,disk_cache", "--json").json
    assert shown["variables"][COMMON] == (
        "--repo_env=HERMETIC_PYTHON_VERSION=3.12 --config gpu --disk_cache=build_output/cache"
    )
    assert shown["variables"]["TFCI_OUTPUT_DIR"] == str(checkout.output)
    assert shown["variables"]["TFCI_GIT_DIR"] == str(checkout.root)
    assert shown["sources"][COMMON] == "disk_cache"
    assert shown["sources"]["TFCI_DOCKER_ARGS"] == "linux_x86_cuda"
    assert shown["sources"]["TFCI_LIB_SUFFIX"] == "linux_x86"
    assert "TFCI_WHL_SIZE_LIMIT=260M  (linux_x86)" in checkout.tfci("env").stdout


def test_an_export_wins_and_a_forks_variables_pass_through(checkout):
    checkout.write("my own.env", "declare -x TFCI_FORK='a b'\nreturn\nTFCI_FORK=unreachable\n")
    shown = checkout.tfci(
        "env", "-e", "py311,linux_x86,my own.env", "--json", env={"TFCI_WHL_SIZE_LIMIT": "1G"}
    ).json
    assert shown["variables"]["TFCI_FORK"] == "a b"
    assert (shown["variables"]["TFCI_WHL_SIZE_LIMIT"], shown["sources"]["TFCI_WHL_SIZE_LIMIT"]) == (
        "1G",
        "environment",
    )


@pytest.mark.parametrize(
    "typed",
    [
        " py311 , linux_x86, ",
        "py311 linux_x86",
        "TFCI=py311,linux_x86\r",
        "'py311,linux_x86'",
        "py311,ci/official/envs/linux_x86",
    ],
)
def test_lists_as_people_type_them(checkout, typed):
    clean = checkout.tfci("env", "-e", "py311,linux_x86", "--json").json["variables"]
    assert checkout.tfci("env", "--json", env={"TFCI": typed}).json["variables"] == clean


def test_crlf_a_bom_an_odd_path_and_a_subfolder_change_nothing(checkout, tmp_path):
    odd = Checkout(tmp_path / "l'été 2 [a]", tmp_path / "tools")
    for tree in (checkout, odd):
        tree.write(
            "ci/official/envs/near",
            'source "${BASH_SOURCE%/*}/nightly"\nTFCI_BAZEL_COMMON_ARGS+=" --x=$PWD/y"',
        )
        tree.write("third_party/inner/WORKSPACE", "")
    odd.save_as_windows_would()
    for command in (["env"], ["wheel", "--dry-run"]):
        arguments = [*command, "--json", "-e", "py311,linux_x86_cuda,near"]
        clean = checkout.tfci(*arguments).json
        other = odd.tfci(*arguments, cwd=odd.root / "third_party/inner", env={"LC_ALL": "C"}).json
        assert moved(other, odd.root, checkout.root) == moved(clean, checkout.root, checkout.root)


def moved(data, old, new):
    if isinstance(data, dict):
        return {key: moved(value, old, new) for key, value in data.items() if key != "summary"}
    if isinstance(data, list):
        return [moved(item, old, new) for item in data]
    return data.replace(str(old), str(new)) if isinstance(data, str) else data


@pytest.mark.parametrize(
    ("envs", "exported", "named"),
    [
        ("linux_x86,py311", {}, ["empty Python version", "py311,linux_x86"]),
        ("linux_x86", {}, ["Python version is empty", "py311,linux_x86"]),
        ("py311,linux_x86,py312", {}, ["3.11", "3.12", "py312,linux_x86"]),
        ("py311,linux_x68", {}, ["Did you mean linux_x86?"]),
        ("py311,linux_x86", {"TFCI_PYTHON_VERSION": "3.12"}, ["3.11", "3.12"]),
        ("linux_x86", {"TFCI_PYTHON_VERSION": "3.12"}, ["empty Python version", "py312,linux_x86"]),
        (
            "py311,linux_x86",
            {"TFCI_WHL_SIZE_LIMIT": "260MB"},
            ["TFCI_WHL_SIZE_LIMIT", "such as 260M"],
        ),
        ("py311,linux_x86", {"TFCI_WHL_SIZE_LIMIT": ""}, ["TFCI_WHL_SIZE_LIMIT is empty"]),
        ("py311,linux_x86", {"TFCI_DOCKER_ENABLE": "true"}, ["TFCI_DOCKER_ENABLE", "use 1"]),
        ("py311,linux_x86", {"TFCI_ARTIFACT_STAGING_GCS_URI": "s3://b"}, ["gs://BUCKET"]),
        ("py311,linux_x86", {"TFCI_OUTPUT_DIR": "."}, ["TFCI_OUTPUT_DIR", "root"]),
        ("py311,linux_x86", {"TFCI_OUTPUT_DIR": "sub/../.."}, ["above it"]),
    ],
)
def test_bad_settings_stop_the_run_before_it_starts(checkout, envs, exported, named):
    before = snapshot(checkout.root)
    result = checkout.tfci("wheel", "-e", envs, env=exported, code=65)
    assert [text for text in named if text not in result.stderr] == []
    assert snapshot(checkout.root) == before


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"echo cannot go on; exit 1", "cannot go on"),
        (b"echo leaving; exit 0", "leaving"),
        (b"A=1\nif [[ x ]]; then\n", "syntax error"),
        (b"TFCI_X = 1\n", "line 1: TFCI_X: command not found"),
        (b"source ci/official/envs/absent\n", "no such file"),
        ("A=1\n".encode("utf-16"), "UTF-16"),
        (b"#" * 300_000, "over 256 KiB"),
    ],
    ids=range(7),
)
def test_a_broken_env_file_is_named_with_what_it_printed(checkout, content, said):
    (checkout.root / "ci/official/envs/broken").write_bytes(content)
    result = checkout.tfci("env", "-e", "py311,broken", "--json", code=65)
    assert "envs/broken" in result.stderr
    assert said in result.stderr
    assert result.json["exit_code"] == 65


def test_discarded_flags_stay_discarded_with_a_warning(checkout):
    result = checkout.tfci("env", "-e", "py311,public_cache,linux_x86", "--json")
    assert "cache" not in result.json["variables"][COMMON]
    assert "public_cache lost its flags (--config cache)" in result.stderr
    assert checkout.tfci("env", "-e", "py311,linux_x86_cuda,public_cache,nightly").stderr == ""


def test_a_misspelt_override_is_pointed_out(checkout):
    result = checkout.tfci("env", env={"TFCI_WHL_SIZE_LIMT": "1G"})
    assert "Did you mean TFCI_WHL_SIZE_LIMIT?" in result.stderr


def test_other_hosts_are_imitated_and_nothing_is_written(checkout):
    checkout.write("../tools/netsh", "#!/bin/sh\ntouch netsh-ran\n", 0o755)
    before = snapshot(checkout.root)
    mac = checkout.tfci("env", "-e", "py311,macos_arm64,public_cache", "--host", "macos", "--json")
    assert mac.json["variables"][COMMON].endswith("--config mac_cache")
    checkout.plan("wheel", "-e", "py311,windows_x86,nightly_upload,numpy1", "--host", "windows")
    assert snapshot(checkout.root) == before
    assert "--dry-run" in checkout.tfci("wheel", "--host", "macos", code=64).stderr


def test_secrets_show_only_in_export_lines(checkout):
    secrets = {
        "TFCI_FORK_TOKEN": "token-'one'",
        "TFCI_ARTIFACT_FINAL_PYPI_ARGS": "-u me -p two --config-file=/keys/pypirc",
        "TFCI_BAZEL_COMMON_ARGS": "--remote_header=x-key=three33 --remote_cache=https://me:four@44@host/",
        "TFCI_DOCKER_ARGS": "-e HF_TOKEN=five555",
        "TFCI_KEY_TOKEN_PATH": "/keys/token",
        "TFCI_DOCKER_ENABLE": "1",
    }
    commands = (
        ["env"],
        ["env", "--json"],
        ["wheel", "--dry-run"],
        ["wheel", "--dry-run", "--json"],
    )
    shown = "".join(checkout.tfci(*command, env=secrets).output for command in commands)
    assert [s for s in ("token-", " two", "three33", "four", "@44", "five555") if s in shown] == []
    assert "/keys/pypirc" in shown
    assert "/keys/token" in shown
    lines = checkout.tfci("env", "--export", env=secrets).stdout
    echoed = subprocess.check_output(
        ["bash", "-c", f'{lines}printf %s "$TFCI_FORK_TOKEN"'], text=True
    )
    assert echoed == "token-'one'"


def test_with_no_list_exported_variables_alone_configure_the_run(checkout):
    shown = checkout.tfci("env", "--json", env={"TFCI": None, "TFCI_PYTHON_VERSION": "3.12"}).json
    assert shown["variables"] == {
        "TFCI_GIT_DIR": str(checkout.root),
        "TFCI_OUTPUT_DIR": str(checkout.output),
        "TFCI_PYTHON_VERSION": "3.12",
    }


def test_versions_come_from_the_script_or_else_the_sources(checkout):
    checkout.write("tensorflow/tf_version.bzl", 'TF_VERSION = "2.21.0"\r\n')
    checkout.write(".bazelrc", 'build --repo_env=ML_WHEEL_VERSION_SUFFIX="-rc1"\r\n')
    versions = checkout.tfci("env", "--json").json["versions"]
    assert (versions["TF_VER_FULL"], versions["TF_VER_PYTHON"]) == ("2.21.0-rc1", "2.21.0rc1")
    checkout.write("ci/official/utilities/get_versions.sh", "export TF_VER_FULL=$(echo 2.16.0)\r\n")
    assert "TF_VER_FULL=2.16.0" in checkout.tfci("env").stdout


def test_every_built_in_env_loads(tfci):
    names = tfci("env", "--list", "--json").json["envs"]
    assert {*names, "ci_default"} == {path.name for path in (REPOSITORY / "envs").iterdir()}
    given = {
        "TFCI_REMOTE_CACHE_URL": "http://cache.invalid",
        "TFCI_REMOTE_EXECUTOR_URL": "grpc://rbe.invalid",
        "TFCI_ARTIFACT_BASE_URI": "gs://mine/",
    }
    tfci("demo", "demo", "--no-run")
    others = [name for name in names if not name.startswith("py")]
    variables = tfci(
        "env", "-C", "demo", "-e", ",".join(["py312", *others]), "--json", env=given
    ).json["variables"]
    assert variables["TFCI_ARTIFACT_FINAL_GCS_URI"] == "gs://mine/versions"
    assert "--remote_executor=grpc://rbe.invalid" in variables[COMMON]
    refusal = tfci("env", "-e", "public_cache_push", code=65).stderr
    assert "public_cache_push needs TFCI_REMOTE_CACHE_URL.\nfix: Set it to the address" in refusal


def test_repeated_lists_are_joined_and_a_background_process_is_not_awaited(checkout):
    checkout.write("ci/official/envs/tunnel", "sleep 20 &\n")
    shown = checkout.tfci("env", "-e", "py311", "-e", "tunnel", "--json", timeout=15).json
    assert shown["envs"] == ["py311", "tunnel"]
