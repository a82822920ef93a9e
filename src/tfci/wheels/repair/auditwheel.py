"""Running auditwheel, of any version, and reading its output."""

import argparse
import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile

from tfci.errors import MachineError, RepairError, TfciError
from tfci.machine import Argv, Finished, Machine, Sink
from tfci.wheels.repair import defer_edits
from tfci.wheels.repair.pruning import Policies

Edits = dict[str, list[list[str]]]
"""The patchelf and strip commands for each member, in order, without the file argument."""

_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)*", re.MULTILINE)
_USAGE = re.compile(r"^usage: .*\n(?: .*\n)*", re.MULTILINE)
_WRITTEN_TO = re.compile(r"^INFO:[\w.]+:\nFixed-up wheel written to .*\n", re.MULTILINE)
_LEVEL_VARIABLE = "AUDITWHEEL_ZIP_COMPRESSION_LEVEL"
# This needs a shell, because the current value in a container is unknown here.
_EXTEND_LIBRARY_PATH = 'export LD_LIBRARY_PATH="$0${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; exec "$@"'
_DESCRIBE_POLICIES = """
import sys; sys.path[:] = filter(None, sys.path)
import importlib.util, json, os
folder = os.path.dirname(importlib.util.find_spec("auditwheel").origin)
policies = json.load(open(folder + "/policy/manylinux-policy.json"))
allowed = set.intersection(*(set(p["lib_whitelist"]) for p in policies if p["priority"]))
allowed -= {lib for p in policies for lib, names in p["blacklist"].items() if "*" in names}
forbidden = {name for p in policies for names in p["blacklist"].values() for name in names}
print("policies:", json.dumps([os.uname().machine, list(allowed), list(forbidden)]))
"""
_UNUSABLE_TOOL = re.compile(
    r"No module named 'auditwheel'|Cannot find required utility.*|Could not call `patchelf`.*"
    r"|(patchelf [\d.]+\s+found\. )?auditwheel repair requires patchelf.*"
)
_FIXES = {
    "too-recent versioned symbols": "Build on an older system, or repair to a newer platform tag.",
    "could not be located": (
        "Add its folder to LD_LIBRARY_PATH (in a job, TFCI_WHL_AUDIT_LIBRARY_PATH), "
        "or leave it out with `--exclude NAME` (in a job, put that in TFCI_WHL_AUDIT_ARGS)."
    ),
    "not look like a platform wheel": (
        "Pack its extensions. A pure wheel needs no repair, and should be tagged py3-none-any."
    ),
    "invalid choice": "Choose one of the tags listed. In a job, also check its platform env.",
    "No such file": "Check the path in the error above.",
    "No space left": "Free some disk space, or point TMPDIR at a larger disk.",
}


@dataclass(frozen=True)
class Auditwheel:
    machine: Machine
    plat: str | None
    arguments: tuple[str, ...] = ()
    python: str | None = None
    """The Python that has auditwheel, if not tfci's own or the container's."""
    cwd: Path | None = None
    library_path: tuple[str, ...] = ()

    @cached_property
    def options(self) -> argparse.Namespace:
        """Parse those of auditwheel's arguments that tfci must also act on."""
        parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
        parser.add_argument("--ldpaths")
        levels = range(zlib.Z_DEFAULT_COMPRESSION, zlib.Z_BEST_COMPRESSION + 1)
        parser.add_argument("-z", "--zip-compression-level", dest="level", type=int, choices=levels)
        level = os.environ.get(_LEVEL_VARIABLE) or zlib.Z_DEFAULT_COMPRESSION
        try:
            return parser.parse_known_args([f"-z{level}", *self.arguments])[0]
        except argparse.ArgumentError as error:
            raise RepairError(f"auditwheel's {error}.", "Fix that argument.") from None

    @property
    def _python(self) -> str:
        return self.python or (sys.executable if self.machine.is_host else "python3")

    def policies(self) -> Policies | None:
        """Read this auditwheel's policies. If that fails, summaries are not pruned."""
        finished = self.machine.run([self._python, "-c", _DESCRIBE_POLICIES], cwd=self.cwd)
        if not (answer := re.search(r"^policies: (.*)$", finished.output, re.MULTILINE)):
            return None
        processor, allowed, forbidden = json.loads(answer[1])
        return Policies(processor, set(map(str.encode, allowed)), set(map(str.encode, forbidden)))

    def repair(
        self, wheel: Path, out_dir: Path, summaries: Iterable[str]
    ) -> tuple[Finished, Edits]:
        """Run `auditwheel repair`, and return the edits to `summaries` in place of making them."""
        folder = wheel.parent
        names, recorded = folder / "summaries.json", folder / "edits.jsonl"
        names.write_text(json.dumps(list(summaries)))
        recorded.touch()
        argv = [self._python, shutil.copy(defer_edits.__file__, folder), names, recorded, "repair"]
        argv += ["--plat", self.plat] if self.plat else []
        argv += [*self.arguments, "--wheel-dir", out_dir, wheel]
        finished = self._run(argv, self.cwd, folder)
        edits: Edits = {}
        for name, *command in map(json.loads, recorded.read_bytes().splitlines()):
            edits.setdefault(name, []).append(command)
        return finished, edits

    def apply(self, edits: Edits, folder: Path, wheel: Path, log: Sink) -> None:
        """Make the edits to the wheel's files in `folder`."""
        # One script, because each command that enters a container takes about 60 ms.
        with NamedTemporaryFile(dir=folder.parent, suffix=".sh", buffering=0) as script:
            for name, commands in edits.items():
                for command in _merged(commands):
                    failure = ["echo", f"{Path(command[0]).name} failed on {name} with exit code"]
                    line = f"{shlex.join([*command, f'./{name}'])} || "
                    line += f"{{ {shlex.join(failure)} $?; exit 1; }}\n"
                    script.write(os.fsencode(line))
            finished = self._run(["sh", script.name], folder, folder.parent)
        log(finished.output.encode(errors="replace"))
        if finished.code:
            raise refusal(wheel, finished.output, finished.code)

    def _run(self, argv: Argv, cwd: Path | None, scratch: Path) -> Finished:
        env = {
            # A variable, since auditwheel 6.1 would refuse the -z option.
            _LEVEL_VARIABLE: "0",
            "TMPDIR": str(scratch),
        }
        if epoch := os.environ.get("SOURCE_DATE_EPOCH"):
            env["SOURCE_DATE_EPOCH"] = epoch
        if self.machine.is_host:
            env["PATH"] = path_with_patchelf()
        if self.library_path:
            argv = ["sh", "-c", _EXTEND_LIBRARY_PATH, ":".join(self.library_path), *argv]
        return self.machine.run(argv, cwd=cwd, env=env)


def _merged(commands: list[list[str]]) -> list[list[str]]:
    """Spare patchelf a run, as each one reads and writes the whole file.

    auditwheel 6.1 removes the search path right after it replaces the needed libraries. Removing
    moves no section, so one run for both gives the same bytes. That is not so for other options.
    """
    match commands:
        case [[_, "--replace-needed", *_] as first, [_, "--remove-rpath"], *rest]:
            return [[*first, "--remove-rpath"], *rest]
    return commands


def path_with_patchelf() -> str:
    """Add tfci's scripts folder to PATH. It holds patchelf, and pipx and uv leave it off."""
    beside_python = sysconfig.get_path("scripts")
    in_user_install = sysconfig.get_path("scripts", "posix_user")
    return os.pathsep.join([beside_python, *os.get_exec_path(), in_user_install])


def without_noise(output: str) -> str:
    """Remove tracebacks, usage and the path of the temporary wheel from auditwheel's output."""
    for noise in (_TRACEBACK, _USAGE, _WRITTEN_TO):
        output = noise.sub("", output)
    return output


def refusal(wheel: Path, output: str, code: int) -> TfciError:
    if unusable := _UNUSABLE_TOOL.search(output):
        error = MachineError(
            f"auditwheel cannot run here: {' '.join(unusable[0].split())}",
            "Run `python3 -m pip install --upgrade auditwheel patchelf` on the Linux machine or in "
            "the image that repairs.",
        )
        error.is_local = True
        return error
    last_line = output.strip().rpartition("\n")[2] or f"it exited with code {code}"
    cause = re.sub(r"^(.*?: error: |ValueError: |INFO:[\w.]+:)", "", last_line)
    fixes = (fix for symptom, fix in _FIXES.items() if symptom in output)
    return RepairError(
        f"auditwheel cannot repair {wheel.name}: {cause}",
        next(fixes, "Fix the error above. `tfci inspect` may show its cause."),
        "setup" if "invalid choice" in output else "code",
    )
