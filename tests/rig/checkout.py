"""A checkout laid out like TensorFlow's, and a stand-in for its hours-long Bazel build."""

import json
import os
import sys
import textwrap

from rig.bazel import commit, git, write
from rig.command import REPOSITORY, run_tfci
from rig.tools import THIS_PYTHON

HEADER = 'source "${BASH_SOURCE%/*}/utilities/setup.sh"\n'
BLANKS = """ARTIFACT_STAGING_GCS_ENABLE ARTIFACT_STAGING_GCS_URI BAZEL_BAZELRC_ARGS
    BAZEL_COMMON_ARGS BUILD_PIP_PACKAGE_ADDITIONAL_WHEEL_NAMES DOCKER_ARGS DOCKER_ENABLE
    GIT_DIR OUTPUT_DIR NIGHTLY_UPDATE_VERSION_ENABLE PYTHON_VERSION WHL_SIZE_LIMIT"""
ENVS = {
    "ci_default": "".join(f"TFCI_{name}=\n" for name in BLANKS.split()) + "TFCI_FIND_BIN=find\n",
    "py311": "TFCI_PYTHON_VERSION=3.11\n",
    "py312": "TFCI_PYTHON_VERSION=3.12\n",
    "here": f"TFCI_PYTHON_VERSION={THIS_PYTHON}\n",
    "linux_x86": """
        TFCI_BAZEL_COMMON_ARGS="--repo_env=HERMETIC_PYTHON_VERSION=$TFCI_PYTHON_VERSION"
        TFCI_BAZEL_COMMON_ARGS+=" --config cpu"
        TFCI_BAZEL_TARGET_SELECTING_CONFIG_PREFIX=linux_cpu
        TFCI_BUILD_PIP_PACKAGE_WHEEL_NAME_ARG=--repo_env=WHEEL_NAME=tensorflow_cpu
        TFCI_DOCKER_ENABLE=1
        TFCI_DOCKER_IMAGE=registry.invalid/build:latest
        TFCI_DOCKER_PULL_ENABLE=1
        TFCI_LIB_SUFFIX=-cpu-linux-x86_64
        TFCI_OUTPUT_DIR=build_output
        TFCI_WHL_BAZEL_TEST_ENABLE=1
        TFCI_WHL_SIZE_LIMIT=260M
        TFCI_WHL_SIZE_LIMIT_ENABLE=1
    """,
    "linux_x86_cuda": """
        source ci/official/envs/linux_x86
        TFCI_BAZEL_COMMON_ARGS="${TFCI_BAZEL_COMMON_ARGS/cpu/gpu}"
        TFCI_DOCKER_ARGS="--gpus all"
    """,
    "macos_arm64": """
        TFCI_BAZEL_COMMON_ARGS="--repo_env=HERMETIC_PYTHON_VERSION=$TFCI_PYTHON_VERSION"
        TFCI_LIB_SUFFIX=-cpu-darwin-arm64
        TFCI_MACOS_BAZEL_TEST_DIR_ENABLE=1
        TFCI_MACOS_BAZEL_TEST_DIR_PATH=/Volumes/Data
        TFCI_MACOS_PYENV_INSTALL_ENABLE=1
    """,
    "windows_x86": """
        TFCI_BAZEL_BAZELRC_ARGS=--output_user_root=C:/t
        TFCI_LIB_SUFFIX=-cpu-windows-x86_64
        TFCI_FIND_BIN=C:/tools/find.exe
        TFCI_OUTPUT_WIN_DOCKER_DIR=T:/drive
        ADDRESS=$(powershell -command 'Get-Address')
        netsh change the network
    """,
    "no_docker": "TFCI_DOCKER_ENABLE=0\n",
    "disk_cache": 'TFCI_BAZEL_COMMON_ARGS+=" --disk_cache=$TFCI_OUTPUT_DIR/cache"\n',
    "public_cache": """
        case $(uname -s) in Darwin) cache=mac_cache ;; *) cache=cache ;; esac
        TFCI_BAZEL_COMMON_ARGS+=" --config $cache"
    """,
    "public_cache_push": 'TFCI_BAZEL_COMMON_ARGS+=" --config cache_push"\n',
    "rbe": 'TFCI_BAZEL_COMMON_ARGS+=" --config rbe"\n',
    "nightly": "TFCI_NIGHTLY_UPDATE_VERSION_ENABLE=1\n",
    "numpy1": "TFCI_WHL_NUMPY_VERSION=1\n",
    "versions_upload": """
        TFCI_ARTIFACT_STAGING_GCS_ENABLE=1
        TFCI_ARTIFACT_STAGING_GCS_URI=gs://staging/$(git rev-parse HEAD)/
    """,
    "nightly_upload": """
        . ci/official/envs/versions_upload
        . ci/official/envs/public_cache_push
        TFCI_NIGHTLY_UPDATE_VERSION_ENABLE=1
    """,
}
SETUP = """
    set -eao pipefail
    cd "$(dirname "$0")/../.."
    overrides=$(export -p | grep ' TFCI_' || true)
    for name in ci_default ${TFCI//,/ }; do source "ci/official/envs/$name"; done
    eval "$overrides"
    TFCI_GIT_DIR=$PWD TFCI_OUTPUT_DIR=$(realpath "$TFCI_OUTPUT_DIR")
    mkdir -p "$TFCI_OUTPUT_DIR"
    tfrun() { "$@"; }
"""
WHEEL = """
    if [[ $TFCI_NIGHTLY_UPDATE_VERSION_ENABLE == 1 ]]; then
      tfrun python3 tensorflow/tools/ci_build/update_version.py --nightly
      export TFCI_BUILD_PIP_PACKAGE_WHEEL_NAME_ARG=$(sed s/tensorflow/tf_nightly/ <<<"$TFCI_BUILD_PIP_PACKAGE_WHEEL_NAME_ARG")
    fi
    [[ $TFCI_WHL_NUMPY_VERSION != 1 ]] || cp ./numpy1/*.txt .
    build() { tfrun bazel $TFCI_BAZEL_BAZELRC_ARGS build $TFCI_BAZEL_COMMON_ARGS //pip:wheel "$@"; }
    build $TFCI_BUILD_PIP_PACKAGE_WHEEL_NAME_ARG
    tfrun "$TFCI_FIND_BIN" ./bazel-bin/pip -iname '*.whl' -exec cp {} $TFCI_OUTPUT_DIR \\;
    tfrun mkdir ./dist
    tfrun cp $TFCI_OUTPUT_DIR/*.whl ./dist
    tfrun bash ./ci/official/utilities/rename_and_verify_wheels.sh
    for name in $TFCI_BUILD_PIP_PACKAGE_ADDITIONAL_WHEEL_NAMES; do
      build --repo_env=WHEEL_NAME=$name
      tfrun bash -c "ls -t bazel-bin/pip/$name-*.whl | head -1 | xargs -I{} cp {} $TFCI_OUTPUT_DIR"
    done
    if [[ $TFCI_ARTIFACT_STAGING_GCS_ENABLE == 1 && $(uname -s) == MSYS* ]]; then
      powershell -command "gsutil cp -n '$TFCI_OUTPUT_DIR/*.whl' '$TFCI_ARTIFACT_STAGING_GCS_URI'"
    elif [[ $TFCI_ARTIFACT_STAGING_GCS_ENABLE == 1 ]]; then
      gsutil cp -n "$TFCI_OUTPUT_DIR"/*.whl "$TFCI_ARTIFACT_STAGING_GCS_URI"
    fi
    if [[ $TFCI_WHL_BAZEL_TEST_ENABLE == 1 ]]; then
      tfrun bazel test $TFCI_BAZEL_COMMON_ARGS --config=${TFCI_BAZEL_TARGET_SELECTING_CONFIG_PREFIX}_wheel_test
    fi
"""
PYCPP = """
    folder=$TFCI_OUTPUT_DIR
    if uname -s | grep -q ^MSYS; then folder=$(on_drive_c "$TFCI_OUTPUT_WIN_DOCKER_DIR"); fi
    tfrun bazel test $TFCI_BAZEL_COMMON_ARGS --profile $folder/profile.json.gz --define=x=1 --config=cpu_pycpp_test
    tfrun bazel analyze-profile $folder/profile.json.gz
"""
# It notes each call, runs $ON_BUILD or $ON_TEST as shell, and writes a wheel that imports.
BAZEL = """
    import json, os, subprocess, sys, time
    from pathlib import Path
    sys.path.insert(0, {tests!r})
    from rig.pure_wheel import write_pure_wheel

    arguments = sys.argv[1:]
    with open({calls!r}, "a") as calls:
        print(json.dumps(arguments), file=calls)
    verb = next((word for word in arguments if word[0] != "-"), "version")
    code = subprocess.run(["bash", "-c", os.environ.get(f"ON_{{verb.upper()}}", ":"), "-", *arguments]).returncode
    names = [word.rpartition("=")[2] for word in arguments if "WHEEL_NAME=" in word]
    if verb == "build" and names and code in (0, 38) and "NO_WHEEL" not in os.environ:
        time.sleep(0.02)
        write_pure_wheel(Path("bazel-bin/pip"), names[-1], os.environ.get("WHEEL_VERSION", "1.0"))
    sys.exit(code)
"""


class Checkout:
    def __init__(self, root, tools):
        self.root, self.output = root, root / "build_output"
        self._calls = tools / "calls.jsonl"
        for name, text in ENVS.items():
            self.write(f"ci/official/envs/{name}", text)
        self.write("ci/official/utilities/setup.sh", SETUP)
        self.write("ci/official/utilities/windows.sh", 'on_drive_c() { sed s/^.:/C:/ <<<"$1"; }\n')
        self.write("ci/official/utilities/rename_and_verify_wheels.sh", "exit 0\n")
        self.script("wheel.sh", WHEEL)
        self.script("pycpp.sh", PYCPP)
        self.write("WORKSPACE", "")
        self.write(".gitignore", "/bazel-bin\n/build_output\n/dist\n")
        git(root, "init", "-q", "-b", "master")
        self.commit = commit(root, "Start")
        body = textwrap.dedent(BAZEL).format(
            tests=str(REPOSITORY / "tests"), calls=str(self._calls)
        )
        write(tools / "bazel", f"#!{sys.executable} -S\n{body}", 0o755)
        self.variables = {
            "PATH": f"{tools}:{os.environ['PATH']}",
            "DOCKER_HOST": f"unix://{tools}/no-engine.sock",
            "XDG_CACHE_HOME": tools / "cache",
            "TFCI": "here,linux_x86,no_docker",
        }

    def write(self, name, text, mode=None):
        return write(self.root / name, textwrap.dedent(text).lstrip("\n"), mode)

    def script(self, name, body):
        self.write(f"ci/official/{name}", HEADER + textwrap.dedent(body).lstrip("\n"), 0o755)

    def tfci(self, *args, env=None, cwd=None, **options):
        return run_tfci(
            *args, cwd=cwd or self.root, env={**self.variables, **(env or {})}, **options
        )

    def plan(self, *args, **options):
        return self.tfci(*args, "--dry-run", "--json", **options).json

    def bazel_calls(self):
        lines = self._calls.read_text().splitlines() if self._calls.exists() else []
        return [json.loads(line) for line in lines]

    def save_as_windows_would(self):
        for path in (self.root / "ci").rglob("*"):
            if path.is_file():
                path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))


def steps_of(plan):
    return [step for stage in plan["stages"] for step in stage["steps"]]


def bazel_commands(plan):
    return [
        " ".join(step["argv"]) for step in steps_of(plan) if step.get("argv", [""])[0] == "bazel"
    ]


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}
