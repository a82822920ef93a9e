"""The demo: a small Bazel workspace, and its wheel job run for real."""

import os
import shutil
import sys
from pathlib import Path

from tfci.bazel.installing import BAZEL_VERSION, install_bazel, tools_folder
from tfci.config.load import load_config
from tfci.config.settings import PREFIX
from tfci.errors import MachineError, UsageError
from tfci.jobs.wheel import wheel
from tfci.machine import capture, this_system
from tfci.report import terminal
from tfci.runner.run import run_plan

_WORKSPACE = Path(__file__).with_name("demo_workspace")


def write_workspace(folder: Path) -> Path:
    """Write the files, or leave an earlier demo as its owner has edited it."""
    root = folder.resolve()
    if (root / "tfci_demo").is_dir() and (root / "tfci.env").is_file():
        return root
    if root.exists() and any(root.iterdir()):
        raise UsageError(f"{root} is not empty.", "Name a new or empty folder.")
    junk = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        _WORKSPACE, root, ignore=junk, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    (root / "gitignore").rename(root / ".gitignore")
    if shutil.which("git"):  # `check changed` and `bisect` need a first commit.
        identity = [
            "-c",
            "user.name=tfci",
            "-c",
            "user.email=tfci@localhost",
            "-c",
            "commit.gpgsign=false",
        ]
        for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start the demo"]):
            capture(["git", *identity, *command], cwd=root)
    return root


def this_platform_env() -> str:
    arch = "arm64" if os.uname().machine in ("arm64", "aarch64") else "x86"
    return f"{this_system()}_{arch}"


def _has_fitting_bazel(root: Path) -> bool:
    """Whether `bazel` is Bazel 7, the only one that builds the demo without a download."""
    return (
        bool(shutil.which("bazel"))
        and "bazel 7." in capture(["bazel", "--version"], cwd=root).stdout
    )


def run_demo(root: Path, *, as_json: bool) -> None:
    if not shutil.which("cc"):
        raise MachineError(
            "The demo compiles C, and there is no cc on PATH.", "Install gcc or clang."
        )
    if not _has_fitting_bazel(root):
        if not tools_folder().exists():
            terminal.say(
                f"Installing Bazel {BAZEL_VERSION} in {tools_folder().parent} ...", stderr=True
            )
        tools = install_bazel()
        if shutil.which("bazel"):
            terminal.warn(
                f"Your bazel is not version 7. To work in the demo, put {tools} first on PATH."
            )
        os.environ["PATH"] = f"{tools}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    # Settings exported for another project could send the demo to its container or bucket.
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        del os.environ[name]
    envs = f"py3{sys.version_info.minor},{this_platform_env()}"
    config = load_config(envs, root)
    run_plan(wheel(config), config, as_json)
    terminal.say(f"\nNext: {root / 'README.md'} has more to try, with -e {envs}.", stderr=as_json)
