"""What each of Bazel's exit codes means, who is to blame, and whether to try again."""

import re
from dataclasses import dataclass

from tfci.errors import Blame
from tfci.trouble import FULL_DISK, OUT_OF_MEMORY, machine_trouble

RESULTS_UPLOAD_FAILED = (38, 45)
"""These codes hide the command's real one, which only its events give."""
_AS_CONFIGURED = 9
_CHECK_REMOTE = "Check the endpoint with `tfci doctor`, or run without the cache and rbe envs."
_FIX_FIRST = "Fix the first error, then run again."


@dataclass(frozen=True)
class Meaning:
    what: str
    blame: Blame
    fix: str
    retries: int = 0
    """The most that are worth making. TFCI_BAZEL_RETRIES bounds them too."""
    is_local: bool = False
    """This machine is at fault, so another commit would fail in the same way."""


def _local(what: str, fix: str) -> Meaning:
    return Meaning(what, "infrastructure", fix, is_local=True)


def _remote(what: str) -> Meaning:
    return Meaning(what, "infrastructure", _CHECK_REMOTE, _AS_CONFIGURED)


_MEANINGS = {
    1: Meaning("the build failed", "code", _FIX_FIRST),
    2: Meaning("it refused the command line", "setup", "Check the flags with --dry-run."),
    3: Meaning("tests failed", "code", "Fix the errors in their logs, then run again."),
    4: Meaning(
        "it found no tests to run",
        "setup",
        "Name test targets. To build without testing, use `tfci any --mode build TARGET...`.",
    ),
    6: Meaning("the program could not be run", "setup", "Check that the target is executable."),
    7: Meaning("the query or analysis failed", "setup", _FIX_FIRST),
    8: _local("it was interrupted", "Run again."),
    9: _local("another command holds its lock", "Wait for that command to end."),
    32: _remote("a remote service failed"),
    33: _local("it ran out of memory", OUT_OF_MEMORY.fix),
    34: _remote("the remote cache or executor failed"),
    36: _local("local environment error", "Check the disk, and read script.log."),
    37: Meaning("it crashed", "infrastructure", "Run again; check memory if it recurs.", 1),
    38: Meaning("uploading the results failed", "infrastructure", "Check --bes_backend."),
    39: _remote("the remote cache lost a file"),
    45: Meaning("uploading the results failed", "infrastructure", "Check --bes_backend."),
    48: Meaning("an external dependency failed", "infrastructure", "Check the network.", 1),
    126: Meaning("it cannot be executed", "setup", "Check the `bazel` on PATH."),
    127: Meaning("it is not installed", "setup", "Install Bazelisk as `bazel`."),
    137: _local("it was killed, as happens when memory runs out", OUT_OF_MEMORY.fix),
}
_UNKNOWN = Meaning("it failed in an unknown way", "infrastructure", "Read script.log.")
_DOWNLOAD = Meaning("a download failed", "infrastructure", "Check the network.", _AS_CONFIGURED)
_NO_BAZEL = Meaning(
    "Bazelisk could not get Bazel",
    "infrastructure",
    "Check the network, and the version in .bazelversion.",
    _AS_CONFIGURED,
)
_ACCENTS = Meaning(
    "it cannot work under a path with accents",
    "setup",
    "Install the system's locales package and run `bazel shutdown`, or move the checkout.",
)
_PROGRAM = Meaning("the program that it ran failed", "code", _FIX_FIRST)
_DOWNLOAD_ERROR = re.compile(
    r"(?m)^.{0,16}(ERROR|Error in \w+).*Error downloading (?!.*Checksum was)"
)
BAZELISK_ERROR = re.compile(r"could not (download Bazel|resolve the version|get Bazel version)")


def meaning_of(
    code: int, real_code: int | None, verb: str, output: str, *, actions_failed: bool = False
) -> Meaning:
    """Explain a failure. `real_code` is Bazel's own result, from its events."""
    program_failed = verb == "run" and real_code == 0 and code not in RESULTS_UPLOAD_FAILED
    if code in RESULTS_UPLOAD_FAILED and real_code:
        code = real_code
    trouble = machine_trouble(output)
    # A test that is killed for memory may have a leak, which is the code's fault.
    if trouble and (code != 3 or trouble == FULL_DISK):
        return _local(*trouble)
    if program_failed:
        return _PROGRAM
    if code == 2 and "is not inside workspace" in output:
        return _ACCENTS
    if code == 1 and real_code is None and BAZELISK_ERROR.search(output):
        return _NO_BAZEL
    # The output of a test or an action could look like a failed download.
    if code == 1 and not actions_failed and _DOWNLOAD_ERROR.search(output):
        return _DOWNLOAD
    return _MEANINGS.get(code, _UNKNOWN)
