"""A shell in the job's environment."""

import shutil
from collections.abc import Sequence

from tfci.config.load import Config
from tfci.docker.image import run_docker
from tfci.errors import UsageError
from tfci.jobs.steps import container
from tfci.machine import Sink
from tfci.plan import Docker, StartContainer
from tfci.runner.machines import Machines
from tfci.runner.state import locked


def enter(
    config: Config, command: Sequence[str], sink: Sink, *, tty: bool
) -> tuple[list[str], dict[str, str]]:
    """Prepare the container, if there is one, and return the command line and variables to exec."""
    machines = Machines(config)
    variables = dict(machines.host.variables)
    if not config.settings.in_container:
        argv = list(command or [variables.get("SHELL", "bash")])
        if "/" not in argv[0] and not shutil.which(argv[0], path=variables["PATH"]):
            raise UsageError(f"There is no {argv[0]} on PATH.", "Check the command's name.")
        return argv, variables
    with locked(config.root):
        for step in container(config.settings):
            if isinstance(step, StartContainer):
                machines.start(step)
            elif isinstance(step, Docker) and step.argv[1] != "push":
                run_docker(step, machines.host, config.root, sink)
    assert machines.container
    argv, extra = machines.container.interactive(command or ["bash"], tty=tty)
    return argv, variables | extra
