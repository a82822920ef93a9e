"""Running pip with the user's configuration and arguments."""

import argparse
import ast
import json
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from tfci.errors import InstallError, MachineError
from tfci.machine import Argv, Changes, Finished, Machine, Sink
from tfci.masking import mask
from tfci.wheels.install.failures import last_lines
from tfci.wheels.interpreter import Python

# The arguments travel in a variable, which keeps an index's password out of process lists.
_START_PIP = """
import json, os, runpy, sys
sys.path.insert(0, sys.argv[1]); import pip; del sys.path[0]
sys.argv[1:] = json.loads(os.environ.pop("TFCI_PIP_ARGV"))
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
_ALWAYS = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
_LOUD = {"PIP_QUIET": "0"}
_OUTAGE = re.compile(r"Retrying \(Retry|Max retries|timed out|HTTP error (?!404|410)[45]")
_NO_VERSIONS = re.compile(r"satisfies the requirement ([\w.-]+).*\(from versions: none\)")
_NO_LOGIN = re.compile(r"401 (Client )?Error|^User for \S+: ", re.MULTILINE)
_OTHER_INFRASTRUCTURE_FAULT = re.compile("HTTP error 4|No space left")
# pip says this once it has rejected 13 versions of a package. Proving a conflict can take it hours.
_LONG_SEARCH = b"This is taking longer than usual"
_INDEX_OPTIONS = (
    "--index-url -i", "--extra-index-url", "--find-links -f", "--trusted-host", "--proxy", "--cert",
    "--client-cert",
)  # fmt: skip


@dataclass(frozen=True)
class Pip:
    python: Python
    machine: Machine
    arguments: Sequence[str]
    """The user's arguments for `pip install`."""
    cwd: Path

    def download(
        self,
        requirements: Argv,
        folder: Path,
        log: Sink | None,
        *,
        is_probe: bool,
        cancel: threading.Event | None = None,
    ) -> Finished | None:
        """Put in `folder` a wheel of everything that `pip install` would install.

        Return None if the user's settings hold only for `pip install` itself.
        """
        if self._install_section is None:
            return None
        argv: Argv = ["wheel", "--wheel-dir", folder, *requirements, *self.arguments]
        run = self._probe if is_probe else partial(self._run, cancel=cancel)
        finished = run(self.python.path, argv, self._install_section, log)
        return None if finished.code and "no such option" in finished.output else finished

    def install(
        self, requirements: Argv, venv_python: Path, log: Sink | None, *, is_probe: bool
    ) -> Finished:
        argv: Argv = ["install", "--no-compile", *requirements, *self.arguments]
        return (self._probe if is_probe else self._run)(venv_python, argv, {}, log)

    def _probe(self, python: str | Path, argv: Argv, env: Changes, log: Sink | None) -> Finished:
        """Run pip, and make it fail as soon as it starts a long search for versions."""
        stuck = threading.Event()

        def watch(output: bytes) -> None:
            if log:
                log(output)
            if _LONG_SEARCH in output:
                stuck.set()

        finished = self._run(python, argv, {**env, **_LOUD}, watch, stuck)
        return Finished(1, _LONG_SEARCH.decode()) if stuck.is_set() else finished

    def versions(self, project: str) -> list[str]:
        """List the versions of a project that have a wheel for this Python, oldest first."""
        argv = ["index", "versions", "--pre", "--only-binary=:all:", project]
        argv += self._index_arguments()
        finished = self._run(self.python.path, argv, {**(self._install_section or {}), **_LOUD})
        listed = re.search(r"^Available versions: (.*)", finished.plain_output, re.MULTILINE)
        return listed[1].split(", ")[::-1] if listed else []

    def search_log(self, project: str) -> str:
        """Return pip's verbose log of a search for the project, which names every file it saw."""
        argv = ["index", "versions", "-vv", "--pre", project, *self._index_arguments()]
        log, variables = bytearray(), {**(self._install_section or {}), **_LOUD}
        self._run(self.python.path, argv, variables, log.extend)
        return log.decode(errors="replace")

    def failure(self, what: str, finished: Finished) -> InstallError:
        """Describe a failed install, and tell a fault of the wheel from one of the index."""
        output = finished.plain_output
        cause = f"pip cannot install {what}:\n{last_lines(output)}"
        # pip takes a page that it cannot fetch for an empty one, and says why only if verbose.
        unlisted = not is_outage(output) and _NO_VERSIONS.search(output)
        unfetched = unlisted and unfetched_page(self.search_log(unlisted[1]))
        if unfetched:
            cause += f"\n  {unfetched}"
        if "no such option: " in output:
            return InstallError(cause, "Correct TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS.", "setup")
        if _NO_LOGIN.search(output) or re.search(": 40[13] ", unfetched or ""):
            return InstallError(cause, "Give pip a valid login for its index.", "setup")
        if unfetched or is_outage(output) or _OTHER_INFRASTRUCTURE_FAULT.search(output):
            fix = "Check the network, pip's index and the disk, then run again."
            return InstallError(cause, fix, "infrastructure")
        return InstallError(
            cause, "Correct the wheel, or help pip with TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS."
        )

    def download_alone(self, requirement: str, folder: Path, cancel: threading.Event) -> Finished:
        """Put one wheel in `folder`, without its dependencies and without a copy in pip's cache."""
        options = ["--no-deps", "--only-binary=:all:", "--no-cache-dir", *self._index_arguments()]
        argv: Argv = ["download", "--dest", folder, requirement, *options]
        return self._run(self.python.path, argv, self._install_section or {}, cancel=cancel)

    def _index_arguments(self) -> list[str]:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for names in map(str.split, _INDEX_OPTIONS):
            parser.add_argument(*names, dest=names[0], action="append", default=[])
        given = vars(parser.parse_known_args(self.arguments)[0])
        switches = [word for word in self.arguments if word == "--no-index"]
        return [f"{name}={value}" for name, values in given.items() for value in values] + switches

    @cached_property
    def _install_section(self) -> dict[str, str] | None:
        """Return pip's `[install]` settings as variables, so that other commands obey them.

        None if two files set one option there, as the listing does not say which wins.
        """
        # The listing is never logged, as it may hold secrets.
        listing = self._run(self.python.path, ["config", "list"], _LOUD)
        if listing.code:
            raise InstallError(
                f"pip cannot read its configuration:\n{last_lines(listing.output)}",
                "Correct the file or variable that it names.",
                "setup",
            )
        options = set(re.findall(r"^install\.([\w-]+)=(.*)", listing.output, re.MULTILINE))
        variables = {
            f"PIP_{name.upper().replace('-', '_')}": ast.literal_eval(value)
            for name, value in options
            if f"\n:env:.{name}=" not in f"\n{listing.output}"
        }
        return variables if len(options) == len(dict(options)) else None

    def _run(
        self,
        python: str | Path,
        argv: Argv,
        env: Changes,
        log: Sink | None = None,
        cancel: threading.Event | None = None,
    ) -> Finished:
        if not self.python.pip:
            raise MachineError(
                f"{self.python.path} has neither pip nor ensurepip.",
                "Install one of them; Debian has them in python3-pip and python3-venv.",
            )
        env = {**env, **_ALWAYS, "TFCI_PIP_ARGV": json.dumps(list(map(str, argv)))}
        command = [python, "-I", "-c", _START_PIP, self.python.pip]
        return self.machine.run(command, cwd=self.cwd, env=env, sink=log, cancel=cancel)


def unfetched_page(search_log: str) -> str:
    """Find why pip could not read an index, unless it only lacks the project."""
    # An index on S3 answers 403 for a project that it lacks. Believe that if another agrees.
    lacking = "40[34]" if re.search("Could not fetch URL .*: 404 ", search_log) else "404"
    found = re.search(f"Could not fetch URL (?!.*: {lacking} ).*", search_log)
    return mask(found[0]) if found else ""


def is_outage(output: str) -> bool:
    """Tell whether the network or a server failed, and not just the request for one file."""
    return bool(_OUTAGE.search(output))
