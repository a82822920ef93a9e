"""Real Bazel, and a demo workspace whose server stays warm from test to test."""

import os
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from rig.command import environment, run_tfci
from rig.tools import CONDA, OTHER_PYTHON, THIS_PYTHON
from tfci.bazel.installing import tools_folder

PYTHON_ENV = "py" + THIS_PYTHON.replace(".", "")
PLATFORM_ENV = "linux_arm64" if os.uname().machine == "aarch64" else "linux_x86"
ENVS = f"{PYTHON_ENV},{PLATFORM_ENV}"
QUICK_START = "--host_jvm_args=-XX:TieredStopAtLevel=1 --host_jvm_args=-XX:+UseSerialGC"


def write(path, text, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    if mode:
        path.chmod(mode)
    return path


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def git(root, *args):
    identity = [
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    ]
    done = subprocess.run(["git", *identity, *args], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(root, message):
    git(root, "add", "-A")
    git(root, "commit", "-q", "--allow-empty", "-m", message)
    return git(root, "rev-parse", "HEAD")


@contextmanager
def real_bazel(folder):
    """Yield variables under which `bazel` keeps all its state in this folder."""
    assert (tools_folder() / "bazel").exists(), "Bazel is missing: run `nox -s tests`"
    real, state = shlex.quote(str(tools_folder() / "bazel")), folder / "state"
    script = (
        f'#!/bin/sh\n[ "$1" = --version ] && exec {real} --version\n'
        f'exec {real} --nohome_rc --output_user_root={state} {QUICK_START} "$@"\n'
    )
    write(folder / "bin/bazel", script, 0o755)
    (folder / "bin/buildifier").symlink_to(tools_folder() / "buildifier")
    (folder / f"bin/python{OTHER_PYTHON}").symlink_to(CONDA / f"bin/python{OTHER_PYTHON}")
    try:
        yield {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "XDG_CACHE_HOME": folder / "cache"}
    finally:
        for pid_file in state.glob("*/server/server.pid.txt"):
            with suppress(ProcessLookupError, FileNotFoundError):
                os.kill(int(pid_file.read_text()), signal.SIGKILL)


class Demo:
    def __init__(self, root, variables):
        self.root, self.output = Path(root), Path(root) / "build_output"
        self.variables = {**variables, "TFCI": ENVS}
        run_tfci("demo", root, "--no-run")
        self.first_commit = git(root, "rev-parse", "HEAD")

    def tfci(self, *args, env=None, **options):
        return run_tfci(*args, cwd=self.root, env={**self.variables, **(env or {})}, **options)

    def bazel(self, *args):
        variables = environment({**self.variables, "LOCPATH": self.root / ".tfci/locale"})
        subprocess.run(["bazel", *args], cwd=self.root, env=variables, check=True)

    def add_targets(self, text):
        with (self.root / "BUILD.bazel").open("a") as build:
            build.write(text)

    def add_test(self, name, code, **attributes):
        write(self.root / f"{name}.py", code)
        extra = "".join(f", {key} = {value!r}" for key, value in attributes.items())
        self.add_targets(f'\npython_test(name = "{name}", main = "{name}.py"{extra})\n')

    def reset(self):
        git(self.root, "checkout", "-qfB", "main", self.first_commit)
        git(self.root, "clean", "-qfdx", "-e", "bazel-*", "-e", ".tfci")
        shutil.rmtree(self.output, ignore_errors=True)
        (self.root / ".tfci/outputs.json").unlink(missing_ok=True)
