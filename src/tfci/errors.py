"""Expected failures. Each cause has its own exit code, outside the range that Bazel uses."""

import errno
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pathlib import Path

Blame = Literal["code", "infrastructure", "setup"]
SKIP_CODE = 125
"""A user's script exits with this when it cannot judge the code, as for `git bisect run`."""


class TfciError(Exception):
    """A failure with a cause and a way out, shown without a traceback."""

    exit_code: int
    blame: Blame = "code"
    """Only a failure of the code counts against a commit in a bisection."""
    is_local = False
    """This machine is at fault, so another commit would fail in the same way."""
    check: str = ""
    """The check of a file that this failure is the verdict of, if any."""
    file: "Path | None" = None
    """The file that failed it."""

    def __init__(self, cause: str, fix: str = "", blame: Blame | None = None) -> None:
        super().__init__(cause)
        self.blame = blame or self.blame
        self.cause = cause
        self.fix = fix


class UsageError(TfciError):
    """The command line, or a file that it names, cannot be used."""

    exit_code = 64
    blame = "setup"


class SettingsError(TfciError):
    """An env list, env file or setting is wrong."""

    exit_code = 65
    blame = "setup"


class TraceError(TfciError):
    """The checkout's script cannot be read, or does something that tfci would leave out."""

    exit_code = 66
    blame = "setup"


class MachineError(TfciError):
    """This machine lacks something that the job needs."""

    exit_code = 67
    blame = "setup"


class BusyError(TfciError):
    """Another run holds the checkout."""

    exit_code = 68


class StepError(TfciError):
    """A command other than Bazel failed, or a build left no output."""

    exit_code = 69


class RepairError(TfciError):
    """auditwheel refused the wheel."""

    exit_code = 70
    check = "repair"


class InspectionError(TfciError):
    """A wheel or archive has a fault."""

    exit_code = 71
    check = "inspect"


class SizeError(TfciError):
    """A wheel is over its size limit, or matches no limit."""

    exit_code = 72
    check = "size"


class InstallError(TfciError):
    """A wheel does not install or import, or an archive does not link and run."""

    exit_code = 73
    check = "install"


class ImportTestError(InstallError):
    check = "import"


class FileError(TfciError):
    """A file could not be read or written, as on a full disk."""

    exit_code = 74
    is_local = True
    blame = "infrastructure"


class ContainerError(TfciError):
    """The container engine failed, or the container died."""

    exit_code = 75
    blame = "infrastructure"


class GateError(TfciError):
    """The release gate refused, and nothing was written."""

    exit_code = 76


class TransferError(TfciError):
    """A bucket or an index failed or refused a transfer."""

    exit_code = 77
    blame = "infrastructure"


class CheckError(TfciError):
    """A code check or a matrix cell failed, or a bisection found no answer."""

    exit_code = 78


class TimeLimitError(TfciError):
    """The run passed its --timeout."""

    exit_code = 124
    blame = "infrastructure"


class PassedThrough(TfciError):
    """Bazel or a user's own script failed, and its exit code becomes tfci's."""

    def __init__(self, exit_code: int, cause: str, fix: str, blame: Blame) -> None:
        super().__init__(cause, fix, blame)
        self.exit_code = exit_code


class Interrupted(KeyboardInterrupt):
    """A signal ended the run. Not an Exception, so that no retry loop can swallow it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.exit_code = 128 + signal_number


def from_os_error(error: OSError) -> FileError:
    """Convert an OSError into a message with a fix."""
    subject = f"{error.filename}: " if error.filename else ""
    fix = "Check the path and its permissions, then run again."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):  # A failed write does not name its file.
        fix = "Free space on the disks of the output, the checkout and TMPDIR, then run again."
    return FileError(f"{subject}{error.strerror or error}", fix)
