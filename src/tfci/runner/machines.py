"""The places where a job's steps run."""

from tfci.bazel.installing import with_own_tools
from tfci.config.load import Config
from tfci.docker.container import Container
from tfci.docker.engine import ensure_container
from tfci.docker.image import local_image
from tfci.machine import Host, Machine
from tfci.plan import StartContainer, Step
from tfci.runner.ledger import editing_ledger


class Machines:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.host = Host(with_own_tools(config.variables))
        self.container: Container | None = None

    def of(self, step: Step) -> Machine:
        if step.where == "host":
            return self.host
        assert self.container, "a plan starts its container first"
        return self.container

    def start(self, step: StartContainer) -> tuple[str, str]:
        """Return the image's digest, and what became of the container."""
        config = self._config
        image_id, digest = local_image(step.image)
        with editing_ledger(config.root) as ledger:
            ledger.has_container = True
        config.output_dir.mkdir(parents=True, exist_ok=True)
        fate = ensure_container(config.root, config.output_dir, image_id, step.arguments, self.host)
        fresh = fate != "reused"
        self.container = Container(config.root, config.tfci_variables, self.host, fresh=fresh)
        return digest, fate
