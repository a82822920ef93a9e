"""A shell in the job's environment."""

import os
import shutil
from collections.abc import Sequence

from tfci.common_steps import container
from tfci.config.load import Config
from tfci.docker.container import Container
from tfci.docker.image import run_docker
from tfci.errors import UsageError
from tfci.machine import Sink
from tfci.plan import StartContainer
from tfci.runner.machines import Machines
from tfci.runner.session import job_environment
from tfci.runner.state import locked


def enter(
    config: Config, command: Sequence[str], sink: Sink, *, tty: bool
) -> tuple[list[str], dict[str, str]]:
    """Prepare the container, if there is one, and return the command line and variables to exec."""
    with job_environment(config):
        if config.settings.in_container:
            argv, extra = _start(config, sink).interactive(command or ["bash"], tty=tty)
            return argv, {**os.environ, **extra}
        argv = list(command or [os.environ.get("SHELL", "bash")])
        if "/" not in argv[0] and not shutil.which(argv[0]):
            raise UsageError(f"There is no {argv[0]} on PATH.", "Check the command's name.")
        return argv, dict(os.environ)


def _start(config: Config, sink: Sink) -> Container:
    machines = Machines(config)
    with locked(config.root):
        for step in container(config.settings):
            if isinstance(step, StartContainer):
                machines.start(step)
            elif not step.uploads:
                run_docker(step.argv, config.root, sink, step.env)
    assert machines.container
    return machines.container
