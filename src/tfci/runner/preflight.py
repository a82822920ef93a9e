"""The cheap checks, so that a job that certainly cannot finish stops before it builds."""

from collections.abc import Iterable, Iterator

from tfci.config.load import Config
from tfci.docker.container import Throwaway
from tfci.docker.image import local_image
from tfci.errors import ContainerError, MachineError
from tfci.machine import Host, Machine
from tfci.plan import (
    Bazel,
    Live,
    Package,
    Plan,
    StageFiles,
    StartContainer,
    UpdateLock,
    Verify,
    Where,
)
from tfci.runner import health
from tfci.runner.health import Answer
from tfci.upstream import DEFAULT_ENV


def check_machine(plan: Plan, config: Config, *, thorough: bool = False) -> Iterator[Answer]:
    """Check that this machine has what the plan needs.

    A job with no build skips most checks, as it would fail within seconds anyway.
    """
    builds = any(map(plan.has, (Bazel, Live, Package, UpdateLock)))
    if builds or plan.has(StartContainer):
        yield from health.system(config)
    if builds:
        yield from health.workspace(config.root)
        yield from health.resources(config)
    if plan.has(StartContainer):
        yield health.engine_client()
    if plan.has(Bazel, "host") or plan.has(UpdateLock, "host"):
        yield health.bazel(config.root)
    yield from _target_answers(plan, config, Host(), "host")
    if builds or thorough:
        yield from _verifier_answers(plan, config, Host(), "host")
    if (builds or thorough) and plan.has(StageFiles):
        yield staging_credentials(config)


def _target_answers(plan: Plan, config: Config, machine: Machine, where: Where) -> Iterator[Answer]:
    builds = (s.command for s in plan.steps() if isinstance(s, Bazel) and s.where == where)
    is_unset = config.sources.get("TFCI_BAZEL_WHEEL_TARGET") == DEFAULT_ENV
    if is_unset and any(health.DEFAULT_WHEEL_TARGET in build.targets for build in builds):
        yield from health.default_wheel_target(config, machine)


def _verifier_answers(
    plan: Plan, config: Config, machine: Machine, where: Where
) -> Iterator[Answer]:
    """Check that the machine has what verifying a wheel needs."""
    steps = (step for stage in plan.stages for step in stage.shown_steps)
    verify = next((s for s in steps if isinstance(s, Verify) and s.where == where), None)
    if not verify:
        return
    if verify.options.python_version:
        yield health.python(verify.options.python_version, machine)
    names_a_patcher = any(word.startswith("--patcher") for word in verify.options.audit_args)
    if verify.options.plat and not names_a_patcher:
        yield health.repair_tools(machine, config.settings.docker_image)


def image_answers(plan: Plan, config: Config) -> Iterator[Answer]:
    """Ask the image what the job would ask its container, without making that container."""
    settings = config.settings
    if not plan.has(Verify, "container"):
        return
    try:
        image_id, _ = local_image(settings.docker_image)
    except ContainerError:
        found = "The image is not here yet, so its Python and patchelf are unchecked."
        yield Answer("image", "warning", found, "The job checks them before it builds.")
        return
    image = Throwaway(config.root, image_id, settings.docker_args)
    if (start := health.run_probe("container", lambda: image.run([":"]).output)).status == "ok":
        yield from _verifier_answers(plan, config, image, "container")
    else:
        yield start


def staging_credentials(config: Config) -> Answer:
    """Check now that staging will work, and not after hours of building."""
    from tfci.errors import SettingsError, TransferError
    from tfci.release.bucket.staging import check_staging_access
    from tfci.release.bucket.storage import Denied

    name, uri = "staging credentials", config.settings.artifact_staging_gcs_uri
    grant = "Grant the identity Storage Object Creator and Storage Object Viewer on the bucket."
    try:
        lacking = check_staging_access(uri)
    except (SettingsError, TransferError) as error:
        return Answer(name, "error", error.cause, grant if isinstance(error, Denied) else error.fix)
    if lacking:  # A grant for only some folders does not show at the bucket, and may still do.
        return Answer(
            name, "warning", f"On {uri} the identity may lack {' and '.join(lacking)}.", grant
        )
    return Answer(name, "ok", "accepted")


def _stop_or_warn(answers: Iterable[Answer]) -> list[str]:
    warnings = []
    for answer in answers:
        if answer.status == "error":
            raise MachineError(answer.found, answer.fix)
        if answer.status == "warning":
            warnings.append(f"{answer.found} {answer.fix}")
    return warnings


def before_running(plan: Plan, config: Config) -> list[str]:
    """Refuse a job that cannot finish, and return the warnings."""
    return _stop_or_warn(check_machine(plan, config))


def inside_container(plan: Plan, config: Config, container: Machine) -> None:
    """Check before the build that the image has what verification needs."""
    _stop_or_warn(_target_answers(plan, config, container, "container"))
    if plan.has(Bazel, "container") or plan.has(Package, "container"):
        _stop_or_warn(_verifier_answers(plan, config, container, "container"))
