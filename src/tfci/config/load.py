"""Everything that upstream's setup.sh decides before a job starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.config import mistakes, rules_python
from tfci.config.checkout import env_files, find_root, has_own_envs, split_list
from tfci.config.settings import PREFIX, Settings, parse_settings
from tfci.config.sourcing import source_files
from tfci.environment import inherited, without_git_location
from tfci.errors import SettingsError
from tfci.machine import System, this_system
from tfci.masking import add_facts, mask_variable
from tfci.upstream import INSTALLER_VARIABLES

EXPORTED = "environment"
_RULES_PYTHON = "TFCI_BAZEL_RULES_PYTHON"
_COMMON_ARGS = "TFCI_BAZEL_COMMON_ARGS"


@dataclass(frozen=True)
class Config:
    root: Path
    envs: list[str]
    host: System
    variables: Mapping[str, str]
    """The whole environment that the scripts would see."""
    sources: Mapping[str, str]
    settings: Settings
    warnings: list[str]
    printed: str
    """What the env files printed."""
    shell_state: str = ""
    """Bash that restores what the env files left beside variables: arrays, functions and limits."""
    limits: Sequence[str] = ()
    """The `umask` and `ulimit` commands among that."""

    @property
    def output_dir(self) -> Path:
        return Path(self.settings.output_dir)

    @property
    def tfci_variables(self) -> dict[str, str]:
        return {n: value for n, value in sorted(self.variables.items()) if n.startswith(PREFIX)}

    @property
    def masked_variables(self) -> dict[str, str]:
        return {name: mask_variable(name, value) for name, value in self.tfci_variables.items()}

    def changed(self, changes: Mapping[str, str]) -> "Config":
        """Return these settings with some that tfci decides itself."""
        changes = {n: value for n, value in changes.items() if self.variables.get(n) != value}
        variables = {**self.variables, **changes}
        sources = {**self.sources, **dict.fromkeys(changes, "tfci")}
        settings = _parse(variables, sources, self.root)
        return replace(self, variables=variables, sources=sources, settings=settings)

    def require_python(self) -> None:
        if not self.settings.python_version:
            raise mistakes.no_python(self.envs)


def listed(envs: str | None, root: Path) -> list[str]:
    return split_list(inherited().get("TFCI", "") if envs is None else envs, root)


def load_config(
    envs: str | None, checkout: str | Path | None, host: System | None = None
) -> Config:
    """Source the list (default `$TFCI`), then put back each setting that was exported."""
    root = find_root(checkout)
    host = host or this_system()
    mistakes.require_supported(root)
    names = listed(envs, root)
    add_facts(root, inherited().get("HOME", ""), *names)
    # A value pasted from a CRLF file keeps its CR.
    exported = {n: value.rstrip("\r") for n, value in inherited().items() if n.startswith(PREFIX)}
    exported["TFCI_GIT_DIR"] = str(root)
    environment = {**inherited(), **exported, "TFCI": ",".join(names)}
    if names and not has_own_envs(root) and (found := rules_python.find_repository(root)):
        environment.setdefault(_RULES_PYTHON, found)

    sourced = source_files(env_files(names, root) if names else [], root, environment, host)
    variables = without_git_location({**sourced.variables, **exported})
    mistakes.require_utf8(variables)
    mistakes.refuse_array_settings(sourced.shell_state)
    sources = {**sourced.sources, **dict.fromkeys(exported, EXPORTED), "TFCI_GIT_DIR": "tfci"}
    variables["TFCI_OUTPUT_DIR"] = str(_output_dir(variables.get("TFCI_OUTPUT_DIR"), root))
    for name in variables.keys() & {"TFCI_OUTPUT_DIR", _RULES_PYTHON}:
        sources.setdefault(name, "tfci")
    add_facts(variables["TFCI_OUTPUT_DIR"])
    settings = _parse(variables, sources, root)
    mistakes.check_python(sourced, exported, names)

    first_set_by = dict.fromkeys(exported, EXPORTED) | sourced.sources
    warnings = [*mistakes.lost_flags(sourced), *mistakes.misspelt(first_set_by, root)]
    warnings += mistakes.pasted_spaces(variables)
    warnings += mistakes.unseen_python(sourced, root)
    config = Config(
        root,
        names,
        host,
        variables,
        sources,
        settings,
        warnings,
        sourced.printed,
        sourced.shell_state,
        sourced.limits,
    )
    derived = _derived(settings, variables, host)
    return config.changed(derived) if derived else config


def _parse(variables: Mapping[str, str], sources: Mapping[str, str], root: Path) -> Settings:
    return parse_settings(variables, sources, whole=[variables["TFCI_OUTPUT_DIR"], str(root)])


def _output_dir(given: str | None, root: Path) -> Path:
    folder = (root / (given or "build_output")).resolve()
    if root.is_relative_to(folder):
        raise SettingsError(
            f"TFCI_OUTPUT_DIR={given} is the checkout's root or a folder above it.",
            "Name a folder of its own, such as build_output.",
        )
    return folder


def _derived(settings: Settings, variables: Mapping[str, str], host: System) -> dict[str, str]:
    derived = {}
    # A flag that the project has given stands. The job checks which Python then runs.
    given = {flag.partition("=")[0] for flag in settings.bazel_common_args}
    wanted = rules_python.python_flags(settings, settings.python_version)
    if flags := [flag for flag in wanted if flag.partition("=")[0] not in given]:
        derived[_COMMON_ARGS] = " ".join([variables.get(_COMMON_ARGS, ""), *flags])
    if settings.installer_whl_enable:
        project = settings.installer_whl_project_name
        if settings.nightly_update_version_enable:
            project = settings.installer_whl_nightly_project_name
        derived["TFCI_INSTALLER_WHL_PROJECT_NAME"] = project
        derived.update(zip(INSTALLER_VARIABLES, ("True", project), strict=True))
    if host == "macos" and settings.macos_bazel_test_dir_enable:
        derived["TEST_TMPDIR"] = settings.macos_bazel_test_dir_path
    return derived
