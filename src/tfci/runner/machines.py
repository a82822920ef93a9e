"""The places where a job's steps run."""

import os

from tfci.config.load import Config
from tfci.docker.container import Container
from tfci.docker.engine import ENGINE_VARIABLES, ensure_container
from tfci.docker.image import local_image
from tfci.machine import Host, Machine
from tfci.plan import StartContainer, Where
from tfci.runner.inventory import inventory_of


class Machines:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.host = Host()
        self.container: Container | None = None

    def at(self, where: Where) -> Machine:
        if where == "host":
            return self.host
        assert self.container, "a plan starts its container first"
        return self.container

    def start(self, step: StartContainer) -> tuple[str, str]:
        """Start or reuse the container. Return the image's digest, and which of the two it was."""
        config = self._config
        image_id, digest = local_image(step.image)
        inventory = inventory_of(config.root)
        inventory.engine = {
            name: os.environ[name] for name in ENGINE_VARIABLES if name in os.environ
        }
        inventory.save()
        config.output_dir.mkdir(parents=True, exist_ok=True)
        fate = ensure_container(config.root, config.output_dir, image_id, step.arguments, self.host)
        fresh = fate != "reused"
        self.container = Container(config.root, config.tfci_variables, self.host, fresh=fresh)
        return digest, fate
