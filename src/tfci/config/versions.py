"""The `TF_VER_*` values that upstream derives from a TensorFlow checkout."""

import re

from tfci.config.bash import run_bash, variables_in
from tfci.config.load import Config
from tfci.upstream import GET_VERSIONS, VERSION_NUMBER_FILE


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
