"""The version that a checkout declares, and the `TF_VER_*` values that upstream derives."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from tfci.config.bash import run_bash, variables_in
from tfci.config.load import Config
from tfci.upstream import GET_VERSIONS, VERSION_NUMBER_FILE

if TYPE_CHECKING:
    from packaging.version import Version


def declared_versions(config: Config) -> dict[str, "Version"]:
    """Return pyproject.toml's version by its project, and TensorFlow's under an empty name."""
    import tomllib  # `tfci env` imports this module, and needs none of these.

    from packaging.utils import canonicalize_name
    from packaging.version import Version

    versions: dict[str, Version] = {}
    with suppress(KeyError, ValueError):
        versions[""] = Version(read_versions(config)["TF_VER_PYTHON"])
    with suppress(OSError, KeyError, TypeError, ValueError):
        project = tomllib.loads((config.root / "pyproject.toml").read_text("utf-8"))["project"]
        versions[canonicalize_name(str(project["name"]))] = Version(str(project["version"]))
    return versions


def read_versions(config: Config) -> dict[str, str]:
    if (config.root / GET_VERSIONS).is_file():
        program = f"source {GET_VERSIONS}\n__tfci_report_exports done"
        run = run_bash(program, config.root, config.variables, config.host)
        found = variables_in(f for kind, *fields in run.reports if kind == "done" for f in fields)
        return {n: v.replace("\r", "") for n, v in found.items() if n.startswith("TF_VER_")}

    # Newer checkouts have no such script, and keep the number and its suffix in two files.
    def find(file: str, pattern: str) -> str:
        path = config.root / file
        match = path.is_file() and re.search(pattern, path.read_text("utf-8", "replace"), re.M)
        return match[1] if match else ""

    number = find(VERSION_NUMBER_FILE, r'^TF_VERSION = "(\d+\.\d+\.\d+)"')
    if not number:
        return {}
    suffix = find(".bazelrc", r'^\w+ --repo_env=ML_WHEEL_VERSION_SUFFIX="(.*)"')
    major, minor, patch = number.split(".")
    return {
        "TF_VER_FULL": number + suffix,
        "TF_VER_MAJOR": major,
        "TF_VER_MINOR": minor,
        "TF_VER_PATCH": patch,
        "TF_VER_PYTHON": number + suffix.replace("-dev", ".dev").replace("-", ""),
        "TF_VER_SHORT": f"{major}.{minor}",
        "TF_VER_SUFFIX": suffix,
    }
