"""The cheap checks, so that a job that certainly cannot finish stops before it builds."""

from collections.abc import Iterable, Iterator

from tfci.config.load import Config
from tfci.errors import MachineError
from tfci.machine import Host, Machine
from tfci.plan import Bazel, Live, Plan, StageFiles, StartContainer, UpdateLock, Verify
from tfci.runner import health
from tfci.runner.health import Answer

GET_BAZEL = "Install Bazelisk as `bazel`. For a small project, `tfci demo` installs a Bazel too."


def cheap_answers(plan: Plan, config: Config, *, thorough: bool = False) -> Iterator[Answer]:
    """Check what the plan needs. A job with no build fails at once anyway, so it is asked less."""
    builds = plan.has(Bazel) or plan.has(Live) or plan.has(UpdateLock)
    if builds or plan.has(StartContainer):
        yield from health.system(config)
    if builds:
        yield from health.workspace(config.root)
        yield from health.resources(config)
    if plan.has(StartContainer):
        fix = "Install Docker or Podman, or add no_docker to the list."
        yield health.program("docker", fix)
    if plan.has(Bazel, "host") or plan.has(UpdateLock, "host"):
        yield health.program("bazel", GET_BAZEL)
    if (builds or thorough) and plan.has(Verify, "host") and config.settings.python_version:
        yield health.python(config.settings.python_version, Host())
    if (builds or thorough) and plan.has(StageFiles):
        yield staging_credentials(config)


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
    return _stop_or_warn(cheap_answers(plan, config))


def inside_container(plan: Plan, config: Config, container: Machine) -> None:
    """Check before the build that the image has what verification needs."""
    if not (plan.has(Bazel, "container") and plan.has(Verify, "container")):
        return
    _stop_or_warn([health.python(config.settings.python_version, container)])
    if config.settings.whl_audit_enable and not config.settings.whl_repair_command:
        from tfci.wheels.repair.auditwheel import Auditwheel

        Auditwheel(container, None, config.settings.whl_audit_args).require_tools()
