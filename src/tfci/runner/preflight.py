"""The cheap checks, so that a job that certainly cannot finish stops before it builds."""

from collections.abc import Iterable, Iterator

from tfci.bazel.installing import with_own_tools
from tfci.config.load import Config
from tfci.errors import MachineError
from tfci.machine import Host
from tfci.plan import Bazel, Plan, StageFiles, StartContainer, Verify
from tfci.runner import health
from tfci.runner.health import Answer
from tfci.runner.machines import Machines

GET_BAZEL = "Install Bazelisk as `bazel`. For a small project, `tfci demo` installs a Bazel too."


def needs(plan: Plan, kind: type, where: str = "host") -> bool:
    return any(isinstance(step, kind) and step.where == where for step in plan.steps())


def cheap_answers(plan: Plan, config: Config, *, thorough: bool = False) -> Iterator[Answer]:
    """A job with no build meets its faults at once, so it asks less, unless `thorough`."""
    variables = with_own_tools(config.variables)
    builds = any(isinstance(step, Bazel) for step in plan.steps())
    if builds or needs(plan, StartContainer):
        yield from health.system(config)
    if builds:
        yield from health.workspace(config.root)
        yield from health.resources(config)
    if needs(plan, StartContainer):
        fix = "Install Docker or Podman, or add no_docker to the list."
        yield health.program("docker", variables["PATH"], fix)
    if needs(plan, Bazel):
        yield health.program("bazel", variables["PATH"], GET_BAZEL)
    if (builds or thorough) and needs(plan, Verify):
        yield health.python(config.settings.python_version, Host(variables))
    if (builds or thorough) and needs(plan, StageFiles):
        yield staging_credentials(config)


def staging_credentials(config: Config) -> Answer:
    config.share_with_libraries()
    from tfci.release.bucket.credentials import check_credentials

    for finding in check_credentials(""):
        return Answer("staging credentials", "error", finding.reason, finding.fix)
    return Answer("staging credentials", "ok", "accepted")


def _stop_or_warn(answers: Iterable[Answer]) -> list[str]:
    warnings = []
    for answer in answers:
        if answer.status == "error":
            raise MachineError(answer.found, answer.fix)
        if answer.status == "warning":
            warnings.append(f"{answer.found} {answer.fix}")
    return warnings


def before_running(plan: Plan, config: Config) -> list[str]:
    """Return the warnings."""
    return _stop_or_warn(cheap_answers(plan, config))


def inside_container(plan: Plan, config: Config, machines: Machines) -> None:
    """Learn now, and not after hours of building, that the image cannot verify the wheel."""
    container = machines.container
    if not (container and needs(plan, Bazel, "container") and needs(plan, Verify, "container")):
        return
    _stop_or_warn([health.python(config.settings.python_version, container)])
    probe = ["python3", "-c", "import auditwheel"]
    if config.settings.whl_audit_enable and container.run(probe).code:
        raise MachineError(
            f"The python3 of {config.settings.docker_image} has no auditwheel.",
            "Add auditwheel and patchelf to the image.",
        )
