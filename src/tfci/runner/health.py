"""Questions about this machine. Each answer says what was found and, if it is bad, the fix."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfci.bazel.installing import tools_folder
from tfci.config.checkout import is_workspace
from tfci.config.load import Config
from tfci.config.matrix import target_system
from tfci.docker.engine import engine_error
from tfci.errors import MachineError, TfciError
from tfci.machine import Machine, capture, this_system
from tfci.sizes import human
from tfci.upstream import LOCAL_RC_FILES

_PATIENCE_SECONDS = 5
_GIB = 2**30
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


def program(name: str, fix: str) -> Answer:
    found = shutil.which(name)
    if not found:
        return Answer(name, "error", f"There is no {name} on PATH.", fix)
    if name == "bazel" and Path(found).parent == tools_folder():
        found += " (installed by `tfci demo`)"
    return Answer(name, "ok", found)


def bazel_version(root: Path) -> Answer:
    fix = "Install Bazelisk as `bazel`: it fetches the version that a checkout asks for."
    try:
        said = capture(["bazel", "--version"], cwd=root, timeout=_PATIENCE_SECONDS)
        match = re.search(r"(?m)^bazel (\d+\.\d+\.\d+)", said.stdout)
    except MachineError:
        match = None
    if not match:
        return Answer("bazel version", "warning", "Bazel did not tell its version.", fix)
    pin = root / ".bazelversion"
    wanted = (pin.read_text("utf-8-sig", "replace").split() or [""])[0] if pin.is_file() else ""
    if wanted[:1].isdigit() and not match[1].startswith(wanted.rstrip("x*")):
        found = f"Bazel is {match[1]}, and .bazelversion asks for {wanted}."
        return Answer("bazel version", "warning", found, fix)
    return Answer("bazel version", "ok", match[1])


def python(version: str, machine: Machine) -> Answer:
    from tfci.wheels.interpreter import find_python

    return run_probe("python", lambda: find_python(version, machine).path)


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
        said = capture(["docker", "info", "--format", "{{json .}}"], timeout=_PATIENCE_SECONDS)
        info = json.loads(said.stdout) if said.stdout.startswith("{") else {}
        if said.returncode or info.get("ServerErrors"):
            raise engine_error(" ".join(info.get("ServerErrors") or [said.stderr]))
    except TfciError as error:
        start = "Start the engine or set DOCKER_HOST, or add no_docker to the list."
        yield Answer("engine", "error", error.cause, error.fix if "group" in error.fix else start)
        return
    yield Answer("engine", "ok", f"Docker {info.get('ServerVersion', '')}".strip())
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
