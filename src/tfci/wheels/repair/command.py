"""Repairing with a project's own command, such as delocate."""

from pathlib import Path

from tfci.errors import MachineError, RepairError
from tfci.machine import Machine, Sink
from tfci.wheels.checks.metadata import parse_name
from tfci.wheels.install.failures import describe_exit, last_lines
from tfci.wheels.options import shell_command

_SETTING = "TFCI_WHL_REPAIR_COMMAND"
_CANNOT_RUN = (126, 127)


def repair_with(
    command: str, wheel: Path, out_dir: Path, machine: Machine, root: Path, log: Sink
) -> Path:
    """Run the command in the checkout's `root`, and return the wheel that it leaves."""
    out_dir.mkdir()
    argv = shell_command(command, wheel=wheel, dest_dir=out_dir, project=root)
    finished = machine.run(argv, cwd=root, sink=log)
    if finished.code:
        cause = f"{_SETTING} {describe_exit(finished.code)} on {wheel.name}:\n"
        cause += last_lines(finished.output)
        if finished.code in _CANNOT_RUN:
            raise MachineError(cause, "Install its program where the job runs.")
        raise RepairError(cause, "Fix the error above.")
    if len(made := list(out_dir.glob("*.whl"))) != 1:
        raise RepairError(
            f"{_SETTING} left {len(made)} wheels in {{dest_dir}}.",
            "Have it leave one, as `delocate-wheel -w {dest_dir} {wheel}` does.",
            "setup",
        )
    if parse_name(made[0].name)[:2] != parse_name(wheel.name)[:2] or made[0].is_symlink():
        raise RepairError(
            f"{_SETTING} left {made[0].name}, which is not a repaired copy of {wheel.name}.",
            "Have it write a wheel of the same project and version, as a file and not a link.",
            "setup",
        )
    return made[0]
