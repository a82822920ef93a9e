"""Installer wheels: one pure wheel that only names dependencies, tagged for each platform."""

import re
from collections.abc import Iterator

from tfci import common_steps as steps
from tfci import upstream
from tfci.config.checkout import SCRATCH
from tfci.config.load import Config
from tfci.errors import SettingsError
from tfci.jobs.stages import make_plan
from tfci.plan import Bazel, Command, Plan, Retag, Step
from tfci.scripts.recipe import find_script, script_steps
from tfci.scripts.stand_ins import first_change, setup_additions


def installer_wheel(config: Config) -> Plan:
    settings = config.settings
    steps.require(settings, "installer_whl_tags", "one installer wheel is made for each tag")
    for tag in settings.installer_whl_tags:
        if not re.fullmatch(r"[\w.]+-[\w.]+-[\w.]+", tag):
            raise SettingsError(
                f"TFCI_INSTALLER_WHL_TAGS holds {tag}, which is not a wheel tag.",
                "Write PYTHON-ABI-PLATFORM, as in cp312-cp312-win_amd64, with spaces between tags.",
            )
    script = find_script(config, "installer_wheel.sh")
    if script and (first_change(script, config) or setup_additions(config)):
        return make_plan("installer-wheel", config, script_steps(script, config), str(script))
    if script and not settings.bazel_installer_wheel_target:
        made = _tensorflows(config, (config.root / script).read_text("utf-8", "replace"))
    else:
        made = _built_in(config)
    return make_plan("installer-wheel", config, [*made, *steps.staging(settings, "*.whl")])


def _built_in(config: Config) -> Iterator[Step]:
    settings = config.settings
    steps.require(settings, "bazel_installer_wheel_target", "it must build the pure wheel")
    yield steps.bazel(config, "build", *settings.bazel_installer_wheel_target)
    yield Retag(tags=settings.installer_whl_tags, where=steps.where(settings))


def _tensorflows(config: Config, script: str) -> Iterator[Step]:
    """Do what upstream's script does, in whichever of its two forms the checkout has."""
    settings = config.settings
    where, env = steps.where(settings), steps.installer_variables(config)
    folder = config.root / SCRATCH / "pure"
    if settings.nightly_update_version_enable:
        update = ("python3", upstream.UPDATE_VERSION, "--nightly")
        yield Command(argv=update, where=where, edits_sources=True)
    arguments = ("bdist_wheel", "--dist-dir", str(folder))
    if "setup_py_binary" in script:
        python = f"--repo_env=HERMETIC_PYTHON_VERSION={settings.python_version or '3.13'}"
        target = upstream.SETUP_PY_TARGET
        argv = ("bazel", *settings.bazel_bazelrc_args, "run", python, target, "--", *arguments)
        yield Bazel(argv=argv, where=where, env=env)
    else:
        setup = ("python3", upstream.SETUP_PY, *arguments)
        yield Command(argv=setup, where=where, env=env)
    yield Retag(tags=settings.installer_whl_tags, folder=folder)
