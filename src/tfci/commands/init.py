"""`tfci init`: a first tfci.env for a Bazel project, and its release workflow."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfci import environment, git
from tfci.bazel.installing import with_own_tools
from tfci.commands.demo import this_platform_env
from tfci.commands.targets import Targets, Wheel, find_targets
from tfci.config import rules_python
from tfci.config.checkout import PROJECT_FILE, env_names, has_own_envs, is_workspace
from tfci.config.load import load_config
from tfci.errors import MachineError, UsageError
from tfci.machine import Host
from tfci.runner import health
from tfci.runner.state import bazel_locale
from tfci.upstream import ENVS

WORKFLOW = ".github/workflows/release.yml"
EVERYTHING = ("//...",)
_OUTPUT_FOLDER = "build_output/"
_TEMPLATE = Path(__file__).with_name("release-workflow.yml")
_OTHERS_LISTED = 8


@dataclass
class Setup:
    root: Path
    next_command: str
    additions: dict[str, str] = field(default_factory=dict)
    """The text of each new file, and the line to append to .gitignore."""
    kept: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def write(self) -> None:
        for name, text in self.additions.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.root / name).open("a", encoding="utf-8") as file:
                file.write(text)


def plan_setup(root: Path, patterns: Sequence[str], bucket: str | None) -> Setup:
    """Decide what to write. With a `bucket`, that includes the workflow."""
    _refuse_misuse(root, bucket)
    pythons = _project_pythons(root)
    own = f"py3{sys.version_info.minor}"
    python = own if own in pythons or not pythons else pythons[0]
    envs = f"-e {python},{this_platform_env()}"
    setup = Setup(root, f"tfci wheel {envs}")
    top = Path(git.try_output(root, "rev-parse", "--show-toplevel") or root)
    workflow = os.path.relpath(top / WORKFLOW, root)
    wanted = [PROJECT_FILE, *[workflow] * bool(bucket)]
    setup.kept = [name for name in wanted if os.path.lexists(root / name)]
    if PROJECT_FILE not in setup.kept:
        found = _ask_bazel(root, patterns)
        setup.notes += _notes(found)
        setup.additions[PROJECT_FILE] = "\n".join([*_settings(root, found, patterns), ""])
    if bucket and workflow not in setup.kept:
        wheels = _configured_wheels(root, python) if PROJECT_FILE in setup.kept else found.wheels
        text = _workflow(top, next(iter(wheels), None), pythons or [python], bucket)
        setup.additions[workflow] = _in_subfolder(text, root.relative_to(top))
        setup.notes.append(f"In {workflow}, replace OWNER/tfci@COMMIT with the tfci you use.")
        if not wheels:
            setup.notes.append(
                "Check its MATRIX and bucket folder. They assume a compiled wheel that is named "
                "after the repository."
            )
    if line := _ignoring_line(root):
        setup.additions[".gitignore"] = line
    return setup


def _refuse_misuse(root: Path, bucket: str | None) -> None:
    if has_own_envs(root):
        cause = f"{root} has its own {ENVS}, so it would not read a {PROJECT_FILE}."
        raise UsageError(cause, "It is ready as it is: `tfci env --list` shows its envs.")
    if not is_workspace(root):
        cause = f"{root} has no MODULE.bazel or WORKSPACE."
        raise UsageError(cause, "Run inside a Bazel project, or name one with -C.")
    if bucket is not None and not re.fullmatch(r"gs://[a-z0-9][a-z0-9._-]+(/[\w./-]*)?", bucket):
        raise UsageError(f"{bucket!r} is not a bucket.", "Write --workflow gs://BUCKET[/FOLDER].")


def _ask_bazel(root: Path, patterns: Sequence[str]) -> Targets:
    with environment.applied(with_own_tools(os.environ, root) | bazel_locale(root, Host())):
        if (bazel := health.bazel(root)).status == "error":
            raise MachineError(bazel.found, bazel.fix)
        return find_targets(root, patterns)


def _configured_wheels(root: Path, python: str) -> list[Wheel]:
    """Ask Bazel about the wheel targets that the project's file names."""
    settings = load_config(f"{python},{this_platform_env()}", root).settings
    labels = [label.removesuffix(".dist") for label in settings.bazel_wheel_target]
    return [] if settings.whl_build_command else _ask_bazel(root, labels).wheels


def _in_subfolder(workflow: str, folder: Path) -> str:
    """Point the workflow's steps at a project that is not at the top of its repository."""
    if not folder.parts:
        return workflow
    if not re.fullmatch(r"\w[\w./-]*", str(folder)):
        raise UsageError(f"A workflow cannot name the folder {folder}.", "Leave out --workflow.")
    workflow = re.sub(r"command: \w+", rf"\g<0> -C {folder}", workflow)
    return workflow.replace(_OUTPUT_FOLDER, f"{folder}/{_OUTPUT_FOLDER}")


def _project_pythons(root: Path) -> list[str]:
    """Return the envs of the Pythons that MODULE.bazel names, oldest first."""
    text = rules_python.module_text(root)
    found = re.findall(r'python_version\s*=\s*"3\.(\d+)|"3\.(\d+)"', text)
    envs = (f"py3{minor}" for minor in sorted({int("".join(groups)) for groups in found}))
    named = [env for env in envs if env in env_names(root)]
    # A project that registers no toolchain has only rules_python's default one.
    return named or (["py311"] if "rules_python" in text else [])


def _notes(found: Targets) -> Iterator[str]:
    if found.error:
        yield f"Bazel could not read every target, so some may be missing. {found.error}"
    if not found.wheels:
        yield f"No target outputs a wheel. Set TFCI_WHL_BUILD_COMMAND in {PROJECT_FILE} first."
    elif len(found.wheels) > 1:
        yield f"Of {len(found.wheels)} wheel targets, {found.wheels[0].target} was chosen."


def _assign(name: str, values: Sequence[str]) -> str:
    return f"TFCI_{name}={shlex.quote(' '.join(values))}"


def _settings(root: Path, found: Targets, patterns: Sequence[str]) -> Iterator[str]:
    yield "# tfci's settings for this project, in bash. `tfci env -e LIST` shows the result."
    yield "\n# tfci wheel"
    if found.wheels:
        yield from _wheel_settings(found.wheels[0])
    else:
        yield "# No target outputs a wheel. Name a command that leaves some in $WHEEL_DIR, as in:"
        build = f'"$PYTHON" -m pip wheel --no-deps -w "$WHEEL_DIR" {_package_folder(root)}'
        yield "# " + _assign("WHL_BUILD_COMMAND", [build])
    for other in found.wheels[1:][:_OTHERS_LISTED]:
        yield f"# TFCI_BAZEL_WHEEL_TARGET+={shlex.quote(' ' + other.target)}  # {other.file}"
    if found.tests:
        yield "\n# tfci pycpp"
        yield _assign("BAZEL_TEST_TARGETS", patterns)
    if found.updaters:
        yield "\n# tfci requirements"
        yield _assign("BAZEL_REQUIREMENTS_TARGET", found.updaters)


def _wheel_settings(wheel: Wheel) -> Iterator[str]:
    yield _assign("BAZEL_WHEEL_TARGET", [wheel.target])
    if "{BUILD_EMBED_LABEL}" in wheel.version:
        yield "# The wheel's {BUILD_EMBED_LABEL}: the commit's tag, or else a placeholder."
        tag = "git describe --tags --exact-match 2>/dev/null"
        yield f"TFCI_WHL_STAMP_VERSION=$({tag} || echo 0.0.0)"
    elif "{" in wheel.file:
        yield _assign("BUILD_PIP_PACKAGE_ARGS", ["--stamp"])
    if wheel.library_folders:
        yield "# Where repair finds the libraries to graft into the wheel."
        yield _assign("WHL_AUDIT_LIBRARY_PATH", wheel.library_folders)
    if wheel.tests:
        yield _assign("BAZEL_WHEEL_TEST_TARGETS", wheel.tests)
        yield _assign("WHL_BAZEL_TEST_ENABLE", ["1"])


def _package_folder(root: Path) -> str:
    """Return the folder of the setup.py that is nearest to the root, as a word for bash."""
    scripts = [Path(name) for name in git.paths(root, "ls-files", "setup.py", "*/setup.py")]
    folder = min(scripts, key=lambda path: len(path.parts), default=Path()).parent
    return f"./{folder}" if re.fullmatch(r"\w[\w./-]*", str(folder)) else "."


def _workflow(root: Path, wheel: Wheel | None, pythons: list[str], bucket: str) -> str:
    text = _TEMPLATE.read_text("utf-8")
    project = re.sub(r"[^\w.]+", "-", wheel.file.partition("-")[0] if wheel else root.name)
    uri = bucket.rstrip("/")
    text = text.replace("gs://BUCKET/project", uri if "/" in uri[5:] else f"{uri}/{project}")
    # Two cells must not build files of the same name.
    if wheel and wheel.file.split("-")[-2:-1] in (["none"], ["abi3"]):
        pythons = pythons[:1]
    if wheel and wheel.is_pure:
        text = text.replace("linux_{x86,arm64}", "linux_x86")
        # The gate counts no pure wheel for a platform's cell.
        text = re.sub(r"(envs: versions_upload\n) *matrix: .*\n", r"\1", text)
    numbers = ",".join(env.removeprefix("py") for env in pythons)
    return text.replace("py{311,312}", f"py{{{numbers}}}" if pythons[1:] else pythons[0])


def _ignoring_line(root: Path) -> str:
    """Return what to append to .gitignore, or "" if git ignores the output folder already."""
    file = root / ".gitignore"
    text = file.read_bytes() if file.exists() else b""
    line = f"/{_OUTPUT_FOLDER}"
    is_listed = line.encode() in map(bytes.strip, text.splitlines())
    if is_listed or git.try_output(root, "check-ignore", f"{_OUTPUT_FOLDER}any.file"):
        return ""
    return "\n" * (text[-1:] not in (b"", b"\n")) + f"{line}\n"
