"""What each of Bazel's exit codes means, who is to blame, and whether to try again."""

import re
from dataclasses import dataclass

from tfci.errors import Blame

_AS_CONFIGURED = 9
_CHECK_REMOTE = "Check the endpoint with `tfci doctor`, or run without the cache and rbe envs."


@dataclass(frozen=True)
class Meaning:
    what: str
    blame: Blame
    fix: str
    retries: int = 0
    """The most that are worth making. TFCI_BAZEL_RETRIES bounds them too."""


_MEANINGS = {
    1: Meaning("the build failed", "code", "Mend the first error, then run again."),
    2: Meaning("it refused the command line", "setup", "Check the flags with --dry-run."),
    3: Meaning("tests failed", "code", "Mend what their logs show, then run again."),
    4: Meaning("it found no tests to run", "setup", "Name test targets, or use --mode build."),
    6: Meaning("the program could not be run", "setup", "Check that the target is executable."),
    7: Meaning("the query or analysis failed", "setup", "Mend the first error, then run again."),
    8: Meaning("it was interrupted", "infrastructure", "Run again."),
    9: Meaning("another command holds its lock", "infrastructure", "Wait for that command."),
    32: Meaning("a remote service failed", "infrastructure", _CHECK_REMOTE, _AS_CONFIGURED),
    33: Meaning("it ran out of memory", "infrastructure", "Lower --jobs, or add memory."),
    34: Meaning(
        "the remote cache or executor failed", "infrastructure", _CHECK_REMOTE, _AS_CONFIGURED
    ),
    36: Meaning("this machine let it down", "infrastructure", "Check the disk, and script.log."),
    37: Meaning("it crashed", "infrastructure", "Run again; check memory if it recurs.", 1),
    38: Meaning("uploading the results failed", "infrastructure", "Check --bes_backend."),
    39: Meaning("the remote cache lost a file", "infrastructure", _CHECK_REMOTE, _AS_CONFIGURED),
    45: Meaning("uploading the results failed", "infrastructure", "Check --bes_backend."),
    48: Meaning("an external dependency failed", "infrastructure", "Check the network.", 1),
    126: Meaning("it cannot be executed", "setup", "Check the `bazel` on PATH."),
    127: Meaning("it is not installed", "setup", "Install Bazelisk as `bazel`."),
}
_UNKNOWN = Meaning("it failed in an unknown way", "infrastructure", "See script.log.")
_DOWNLOAD = Meaning("a download failed", "infrastructure", "Check the network.", _AS_CONFIGURED)
_ACCENTS = Meaning(
    "it cannot work under a path with accents",
    "setup",
    "Install the system's locales package and run `bazel shutdown`, or move the checkout.",
)
_PROGRAM = Meaning(
    "the program that it ran failed", "code", "Mend the first error, then run again."
)
_DOWNLOAD_ERROR = re.compile(
    r"(?m)^.{0,16}(ERROR|Error in \w+).*Error downloading (?!.*Checksum was)"
)


def meaning_of(code: int, real_code: int | None, verb: str, output: str) -> Meaning:
    """`real_code` is from the events. A failed upload, or `bazel run`'s program, hides it."""
    if verb == "run" and real_code == 0:
        return _PROGRAM
    if code in (38, 45) and real_code:
        code = real_code
    if code == 2 and "is not inside workspace" in output:
        return _ACCENTS
    if code == 1 and _DOWNLOAD_ERROR.search(output):
        return _DOWNLOAD
    return _MEANINGS.get(code, _UNKNOWN)
