"""The steps that get the image and start the container."""

from tfci import plan
from tfci.docker import image
from tfci.runner import preflight
from tfci.runner.context import Context
from tfci.runner.log import MARK


def run_docker(step: plan.Docker, context: Context) -> None:
    image.run_docker(step.argv, context.root, context.session.log, step.env)


def start_container(step: plan.StartContainer, context: Context) -> None:
    record = context.session.record
    digest, fate = context.machines.start(step)
    record.image, record.image_digest = step.image, digest
    context.session.run_log.say(f"Container {fate}.\n{MARK} image digest: {digest}")
    preflight.inside_container(context.plan, context.config, context.machines.at("container"))
