"""The checks that a job builds and tests for the Python that its envs name."""

import re
from collections.abc import Iterable
from contextlib import suppress

from tfci import plan
from tfci.errors import SettingsError, StepError
from tfci.python_versions import parse_python
from tfci.runner.context import Context
from tfci.runner.steps.bazel import run_bazel

_NO_TOOLCHAIN = re.compile(
    r"No matching toolchains found for types[^\n]*\s*\S*python:toolchain_type"
)


def check_python(step: plan.CheckPython, context: Context) -> None:
    wanted = parse_python(step.python)
    output = run_bazel(plan.Bazel.like(step, may_fail=True), context).output
    fix = (
        f'Register it, in MODULE.bazel with python.toolchain(python_version = "{wanted.number}"), '
        "or list another Python env. If rules_python does not choose this project's Python, set "
        "an empty TFCI_BAZEL_RULES_PYTHON."
    )
    if running := re.search(r"Bazel runs Python ([\d.]+)(t?)", output):
        if not wanted.includes(running[1], running[2]):
            raise SettingsError(
                f"This job is for Python {step.python}, but Bazel chose a toolchain that runs "
                f"Python {running[1]}{running[2]}.",
                fix,
            )
    elif _NO_TOOLCHAIN.search(output):
        raise SettingsError(f"The project has no toolchain for Python {step.python}.", fix)
    else:
        context.session.warn(
            f"tfci could not confirm that Bazel uses Python {step.python}. That needs "
            "rules_python 1.3 or later, and a Python that runs on this machine."
        )


def require_wheels_for(python: str, names: Iterable[str]) -> None:
    """Refuse a wheel whose tags rule out this Python."""
    from packaging.utils import InvalidWheelFilename, parse_wheel_filename

    for name in names:
        with suppress(InvalidWheelFilename):  # Inspection reports that.
            if not parse_python(python).installs(parse_wheel_filename(name)[3]):
                raise StepError(
                    f"This job is for Python {python}, but the build made {name}, which that "
                    "Python cannot install.",
                    "Make the build and the wheel's tags follow $TFCI_PYTHON_VERSION, or list the "
                    "env of the wheel's Python.",
                )
