"""The steps that settings alone decide, which jobs and translated scripts share."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfci.bazel.flags import with_separator
from tfci.config.load import Config
from tfci.config.matrix import builds_for_gpu
from tfci.config.settings import Settings, variable_of
from tfci.environment import inherited
from tfci.errors import SettingsError
from tfci.plan import Bazel, CheckPython, Docker, Ref, StageFiles, StartContainer, Verify, Where
from tfci.upstream import INSTALLER_VARIABLES
from tfci.waivers import read_waivers
from tfci.wheels.options import VerifyOptions

_PRINT_PYTHON = (
    "import sys, sysconfig; print('Bazel runs Python %d.%d.%d' % sys.version_info[:3]"
    " + 't' * bool(sysconfig.get_config_var('Py_GIL_DISABLED')))"
)


def where(settings: Settings) -> Where:
    return "container" if settings.in_container else "host"


def require(settings: Settings, field: str, purpose: str) -> None:
    if getattr(settings, field) in ("", (), None):
        raise SettingsError(
            f"{variable_of(field)} is empty, but {purpose}.",
            f"Set it in an env file, or export it. {Settings.model_fields[field].description}",
        )


def bazel(config: Config, verb: str, *arguments: str) -> Bazel:
    settings = config.settings
    rc, common = settings.bazel_bazelrc_args, settings.bazel_common_args
    return Bazel(
        argv=("bazel", *rc, verb, *common, *with_separator(arguments)),
        where=where(settings),
        env=installer_variables(config),
    )


def check_python(settings: Settings, python: str, flags: Sequence[str]) -> Iterator[CheckPython]:
    """Check the effect of rules_python's flags, which a toolchain is free to ignore."""
    if settings.bazel_rules_python:
        program = f"{settings.bazel_rules_python}//python/bin:python"
        argv = ("bazel", *settings.bazel_bazelrc_args, "run", *flags, program, "--")
        yield CheckPython(argv=(*argv, "-c", _PRINT_PYTHON), python=python, where=where(settings))


def installer_variables(config: Config) -> dict[str, str]:
    wanted = INSTALLER_VARIABLES if config.settings.installer_whl_enable else ()
    return {name: config.variables[name] for name in wanted}


def verify(config: Config, wheels: Ref | tuple[Path, ...]) -> Verify:
    settings = config.settings
    uses_auditwheel = settings.whl_audit_enable and not settings.whl_repair_command
    if uses_auditwheel:
        require(settings, "whl_audit_plat", "TFCI_WHL_AUDIT_ENABLE is on")
        if re.fullmatch(r"(many|musl)linux[\d_]*", plat := settings.whl_audit_plat):
            raise SettingsError(
                f"TFCI_WHL_AUDIT_PLAT={plat} names no processor.",
                f"Write a whole tag, such as {plat}_x86_64.",
            )
    if settings.whl_size_limit_enable:
        require(settings, "whl_size_limit", "TFCI_WHL_SIZE_LIMIT_ENABLE is on")
    options = VerifyOptions(
        python_version=settings.python_version,
        plat=settings.whl_audit_plat if uses_auditwheel else None,
        audit_args=settings.whl_audit_args,
        library_path=tuple(str(config.root / f) for f in settings.whl_audit_library_path),
        size_limit=settings.whl_size_limit if settings.whl_size_limit_enable else None,
        pip_args=settings.python_verify_pip_install_args,
        import_test=settings.whl_import_test_enable,
        import_code=settings.whl_import_test_code,
        numpy1=settings.whl_numpy_version == "1",
        gpu=builds_for_gpu(config),
        waivers=read_waivers(setting=settings.waive),
        repair_command=settings.whl_repair_command,
        test_command=settings.whl_test_command,
        test_extras=tuple(" ".join(settings.whl_test_extras).replace(",", " ").split()),
        test_requires=settings.whl_test_requires,
        thorough=settings.artifact_staging_gcs_enable,
    )
    return Verify(wheels=wheels, options=options, where=where(settings))


def staging_uri(settings: Settings) -> str:
    require(settings, "artifact_staging_gcs_uri", "there are files to stage")
    return settings.artifact_staging_gcs_uri


def staging(settings: Settings, *patterns: str) -> Iterator[StageFiles]:
    if settings.artifact_staging_gcs_enable:
        yield StageFiles(files=Ref.OUTPUTS, patterns=patterns, uri=staging_uri(settings))


def image_build(settings: Settings) -> Iterator[Docker]:
    require(settings, "docker_image", "an image is to be built")
    require(settings, "docker_rebuild_args", "an image is to be built")
    image = settings.docker_image
    argv = ("docker", "build", "--cache-from", image, "-t", image, *settings.docker_rebuild_args)
    yield Docker(argv=argv, env={"DOCKER_BUILDKIT": inherited().get("DOCKER_BUILDKIT", "1")})
    if settings.docker_rebuild_upload_enable:
        yield Docker(argv=("docker", "push", image))


def container(settings: Settings) -> Iterator[Docker | StartContainer]:
    require(settings, "docker_image", "TFCI_DOCKER_ENABLE is on")
    if settings.docker_pull_enable:
        yield Docker(argv=("docker", "pull", settings.docker_image))
    if settings.docker_rebuild_enable:
        yield from image_build(settings)
    yield StartContainer(image=settings.docker_image, arguments=settings.docker_args)
