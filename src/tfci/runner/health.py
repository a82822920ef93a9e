"""Questions about this machine. Each answer says what was found and, if it is bad, the fix."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfci.bazel.installing import BAZEL_VERSION, pinned_version, satisfies, tools_folder
from tfci.config.checkout import PROJECT_FILE, is_workspace
from tfci.config.load import Config
from tfci.config.matrix import target_system
from tfci.docker.engine import client, engine_error
from tfci.errors import MachineError, TfciError
from tfci.machine import Machine, capture, this_system
from tfci.runner.state import bazel_locale
from tfci.sizes import human
from tfci.upstream import LOCAL_RC_FILES

DEFAULT_WHEEL_TARGET = "//:wheel"
_PATIENCE_SECONDS = 5
_GIB = 2**30
_GET_BAZELISK = "Install Bazelisk as `bazel`: it fetches the version that a checkout asks for."
# Each version of auditwheel has its own oldest patchelf, and checks it when a patcher is made.
_MAKE_PATCHER = """
import os, sys; sys.path[:] = filter(None, sys.path)
from auditwheel import patcher
if hasattr(patcher, "Patchelf"):
    patcher.Patchelf()
else:
    patcher.ElfPatcher.get_patcher(os.environ.get("AUDITWHEEL_PATCHER", "patchelf"))
"""
_MACOS_PROVISIONING = {
    "macos_install_bazelisk_enable": "install Bazelisk",
    "macos_upgrade_pyenv_enable": "upgrade pyenv",
    "macos_pyenv_install_enable": "install the Python with pyenv",
    "macos_cross_compile_enable": "copy the macOS SDK",
}


@dataclass(frozen=True)
class Answer:
    name: str
    status: Literal["ok", "warning", "error"]
    """An error means that the job certainly cannot run."""
    found: str
    fix: str = ""


def run_probe(name: str, question: Callable[[], str]) -> Answer:
    try:
        return Answer(name, "ok", question())
    except TfciError as error:
        return Answer(name, "error", error.cause, error.fix)


def system(config: Config) -> Iterator[Answer]:
    target = target_system(config)
    if "windows" in (target, config.host):
        yield Answer(
            "system",
            "error",
            "Windows jobs can be planned, but not run: tfci is untested there.",
            "Use --dry-run --host windows for the commands, and the script to run them.",
        )
    elif config.host != this_system():
        found = f"This cell is for {config.host}, and this is {this_system()}."
        yield Answer("system", "error", found, "Run it on that system, or --exclude it here.")
    elif target and target != this_system() and not config.settings.in_container:
        found = f"These envs are for {target}, and this is {this_system()}."
        yield Answer("system", "warning", found, "Choose this system's platform env.")
    elif config.envs and not (target or config.settings.installer_whl_enable):
        found = "No env in the list sets a platform, so its flags and checks are missing."
        yield Answer("system", "warning", found, "List one, such as linux_x86, after the Python.")
    chores = [job for field, job in _MACOS_PROVISIONING.items() if getattr(config.settings, field)]
    if chores:
        found = f"CI would {' and '.join(chores)} here; tfci leaves that to the machine's owner."
        yield Answer("macOS", "warning", found, "Do it once, if it is not done.")


def workspace(root: Path) -> Iterator[Answer]:
    if not is_workspace(root):
        found = f"{root} has no MODULE.bazel or WORKSPACE."
        yield Answer("workspace", "warning", found, "Run inside the checkout, or name it with -C.")
    for name in LOCAL_RC_FILES:
        if (root / name).is_file() and (root / name).stat().st_size:
            found = f"{name} makes this build differ from CI's."
            yield Answer("bazelrc", "warning", found, "Move it aside to reproduce CI.")


def engine_client() -> Answer:
    if found := shutil.which(client()):
        return Answer("docker", "ok", found)
    fix = "Install Docker or Podman, or add no_docker to the list."
    return Answer("docker", "error", "There is no docker or podman on PATH.", fix)


def bazel(root: Path) -> Answer:
    if found := shutil.which("bazel"):
        is_own = Path(found).parent == tools_folder()
        return Answer("bazel", "ok", found + " (installed by `tfci demo`)" * is_own)
    pinned = pinned_version(root)
    asked = f", and .bazelversion asks for {pinned}" if pinned else ""
    own = f"`tfci demo` installs Bazel {BAZEL_VERSION}, which tfci uses if .bazelversion names it."
    return Answer("bazel", "error", f"There is no bazel on PATH{asked}.", f"{_GET_BAZELISK} {own}")


def bazel_version(root: Path) -> Answer:
    try:
        said = capture(["bazel", "--version"], cwd=root, timeout=_PATIENCE_SECONDS)
        match = re.search(r"(?m)^bazel (\d+\.\d+\.\d+)", said.stdout)
    except MachineError:
        match = None
    if not match:
        return Answer("bazel version", "warning", "Bazel did not tell its version.", _GET_BAZELISK)
    wanted = pinned_version(root)
    if wanted[:1].isdigit() and not satisfies(match[1], wanted):
        found = f"Bazel is {match[1]}, and .bazelversion asks for {wanted}."
        return Answer("bazel version", "warning", found, _GET_BAZELISK)
    return Answer("bazel version", "ok", match[1])


def python(version: str, machine: Machine) -> Answer:
    from tfci.wheels.interpreter import find_python

    return run_probe("python", lambda: find_python(version, machine).path)


def repair_tools(machine: Machine, image: str) -> Answer:
    """Check that auditwheel is there, and that it accepts the patchelf that it finds."""
    if machine.is_host:
        from tfci.wheels.repair.auditwheel import path_with_patchelf

        done = machine.run(
            [sys.executable, "-c", _MAKE_PATCHER], env={"PATH": path_with_patchelf()}
        )
        place, fix = "This machine", "Reinstall tfci, which brings a current patchelf with it."
    else:
        done = machine.run(["python3", "-c", _MAKE_PATCHER])
        place, fix = image, "In the image, run `python3 -m pip install -U auditwheel patchelf`."
    if not done.code:
        return Answer("repair", "ok", "auditwheel accepts its patchelf")
    complaint = " ".join(done.output.rpartition("Error: ")[2].split())
    return Answer("repair", "error", f"{place} cannot repair wheels: {complaint}", fix)


def default_wheel_target(config: Config, machine: Machine) -> Iterator[Answer]:
    """Check that `//:wheel` exists, if it is to be built only because nothing else is named."""
    files = (config.root / name for name in ("BUILD.bazel", "BUILD"))
    if any(file.is_file() and b'"wheel"' in file.read_bytes() for file in files):
        return  # That spares starting Bazel, which is needed only to see into macros.
    query = ["bazel", *config.settings.bazel_bazelrc_args, "query", DEFAULT_WHEEL_TARGET]
    said = machine.run(query, cwd=config.root, env=bazel_locale(config.root, machine)).plain_output
    if re.search(f"no such (target '{DEFAULT_WHEEL_TARGET}'|package '')", said):
        fix = f"Set TFCI_BAZEL_WHEEL_TARGET or TFCI_WHL_BUILD_COMMAND in {PROJECT_FILE}."
        yield Answer(
            "wheel target",
            "error",
            f"No wheel target is set, and the project has no {DEFAULT_WHEEL_TARGET}.",
            fix if (config.root / PROJECT_FILE).exists() else "Run `tfci init`.",
        )


def resources(config: Config) -> Iterator[Answer]:
    # TensorFlow's own build needs far more than a small project's.
    large = (config.root / "tensorflow").is_dir()
    needs = {"disk": 50 * _GIB if large else _GIB, "memory": 16 * _GIB if large else _GIB}
    places = (config.output_dir, Path(config.variables.get("HOME") or "/"))
    nearest = (next(p for p in (place, *place.parents) if p.exists()) for place in places)
    has = {
        "disk": min(shutil.disk_usage(place).free for place in nearest),
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }
    fixes = {"disk": "Free some, as with `tfci clean --caches`.", "memory": "Lower Bazel's --jobs."}
    for name, amount in has.items():
        if amount >= needs[name]:
            yield Answer(name, "ok", human(amount))
        else:
            found = (
                f"There is {human(amount)} of {name}, and a build can need {human(needs[name])}."
            )
            yield Answer(name, "warning", found, fixes[name])


def engine(config: Config) -> Iterator[Answer]:
    try:
        said = capture([client(), "info", "--format", "{{json .}}"], timeout=_PATIENCE_SECONDS)
        info = json.loads(said.stdout) if said.stdout.startswith("{") else {}
        if said.returncode or info.get("ServerErrors"):
            raise engine_error(" ".join(info.get("ServerErrors") or [said.stderr]))
    except TfciError as error:
        start = "Start the engine or set DOCKER_HOST, or add no_docker to the list."
        yield Answer("engine", "error", error.cause, error.fix if "group" in error.fix else start)
        return
    podman = info.get("version", {}).get("Version")
    found = f"Podman {podman}" if podman else f"Docker {info.get('ServerVersion', '')}"
    yield Answer("engine", "ok", found.strip())
    settings = config.settings
    if not (settings.docker_pull_enable or settings.docker_rebuild_enable):
        from tfci.docker.image import local_image

        yield run_probe("image", lambda: local_image(settings.docker_image)[1])
    if any(word.startswith("--gpus") for word in settings.docker_args):
        hook = shutil.which("nvidia-container-runtime-hook")
        if hook or "nvidia" in (info.get("Runtimes") or ()):
            yield Answer("GPU runtime", "ok", hook or "nvidia")
        else:
            yield Answer(
                "GPU runtime",
                "error",
                "TFCI_DOCKER_ARGS asks for --gpus, and the engine has no NVIDIA runtime.",
                "Install the NVIDIA Container Toolkit, or export an empty TFCI_DOCKER_ARGS.",
            )
