"""Lists and overrides that upstream accepts in silence, and then builds the wrong thing."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from tfci.bazel.flags import split_arguments
from tfci.config.checkout import PROJECT_FILE, env_names, has_own_envs
from tfci.config.settings import PREFIX, Settings, variable_of, words
from tfci.config.sourcing import Sourced
from tfci.errors import SettingsError
from tfci.upstream import DEFAULT_ENV, ENVS

PYTHON = "TFCI_PYTHON_VERSION"
_PYTHON_FLAG = re.compile(r"_PYTHON_VERSION=(\d+\.\d+|(?!\S))")
_RIGHT_ORDER = "Put the Python env first, then the platform, then add-ons"
_TOO_OLD = "tfci supports TensorFlow 2.16 and later, whose settings are plain text."


def require_supported(root: Path) -> None:
    """Refuse a checkout from before 2.16, which has one env file a job, made of bash arrays."""
    if (root / ENVS).is_dir() and not (root / ENVS / DEFAULT_ENV).exists():
        texts = (file.read_bytes() for file in (root / ENVS).iterdir() if file.is_file())
        if any(re.search(rb"(?m)^(export )?TFCI_\w+=\(", text) for text in texts):
            raise SettingsError(
                f"{ENVS} has no {DEFAULT_ENV} and sets bash arrays, as before TensorFlow 2.16.",
                f"{_TOO_OLD} Run this checkout's own scripts.",
            )


def refuse_array_settings(shell_state: str) -> None:
    arrays = re.findall(r"(?m)^declare -\w+ (TFCI_\w+)=", shell_state)
    for name in sorted(set(arrays) & set(map(variable_of, Settings.model_fields))):
        raise SettingsError(
            f"An env file makes {name} a bash array, as before TensorFlow 2.16.",
            f'{_TOO_OLD} Write {name}="word word", or run the checkout\'s own scripts.',
        )


def require_utf8(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if name.startswith("TFCI") and re.search("[\ud800-\udfff]", value):
            raise SettingsError(
                f"{name} holds bytes that are not UTF-8.",
                "Save the env file as UTF-8, or retype the value, or rename the folder.",
            )


def check_python(sourced: Sourced, exported: Mapping[str, str], names: list[str]) -> None:
    """Refuse to build for one Python and install with another."""
    listed = sourced.variables.get(PYTHON, "")
    version = exported.get(PYTHON, listed)
    if listed and version != listed:
        raise SettingsError(
            f"{PYTHON}={version} is exported, but {sourced.sources[PYTHON]} sets Python {listed}, "
            "and the flags derived from it would not follow.",
            f"Run `unset {PYTHON}`, and choose the Python by its env, such as py312.",
        )
    for name, value in {**sourced.variables, **exported}.items():
        if not (version and name.startswith(PREFIX) and name.endswith("_ARGS")):
            continue
        for seen in _PYTHON_FLAG.findall(value):
            if seen != re.sub(r"(\d+\.\d+).*", r"\1", version):
                source = "the environment" if name in exported else sourced.sources.get(name)
                raise SettingsError(
                    f"{source} gave {name} "
                    + (f"Python {seen}" if seen else "an empty Python version")
                    + f", but {PYTHON} ends up as {version}.",
                    f"{_RIGHT_ORDER}: {','.join(_python_first(sourced, names, version))}",
                )


def _python_first(sourced: Sourced, names: list[str], version: str) -> list[str]:
    steps = pairwise([("", {}), *sourced.history])
    setters = [
        name
        for (_, before), (name, after) in steps
        if name in names and after.get(PYTHON) and before.get(PYTHON) != after[PYTHON]
    ]
    first = setters[-1] if setters else "py" + version.replace(".", "")
    return [first, *(name for name in names if name not in setters)]


def no_python(names: list[str]) -> SettingsError:
    return SettingsError(
        f"The Python version is empty: no env sets {PYTHON}.",
        f"{_RIGHT_ORDER}: -e {','.join(dict.fromkeys(['py311', *(names or ['linux_x86'])]))}",
    )


def unseen_python(sourced: Sourced, root: Path) -> Iterator[str]:
    """Warn if the project's file uses the Python version before one of its own envs sets it."""
    seen, final = dict(sourced.history).get(PROJECT_FILE), sourced.variables.get(PYTHON)
    if seen is not None and seen.get(PYTHON) != final:
        text = (root / PROJECT_FILE).read_text("utf-8", "replace")
        if re.search(rf"(?m)^[^#\n]*\$\{{?{PYTHON}", text):
            yield (
                f"{PROJECT_FILE} uses ${PYTHON}, but is read before {sourced.sources[PYTHON]} "
                f"sets it to {final}. Use a built-in Python env, or move those lines to that file."
            )


def lost_flags(sourced: Sourced) -> Iterator[str]:
    """Warn of each env whose flags a later one threw away."""
    givers: dict[tuple[str, str], str] = {}
    for (_, before), (env, after) in pairwise(sourced.history):
        for name, value in after.items():
            if not name.endswith("_ARGS") or "_ARTIFACT_" in name or value == before.get(name):
                continue
            old, new = _flags(before.get(name, "")), _flags(value)
            lost: dict[str, list[str]] = {}
            for key, flag in old.items():
                if key not in new and (name, key) in givers:
                    lost.setdefault(givers.pop((name, key)), []).append(flag)
            for loser, flags in lost.items():
                yield (
                    f"{loser} lost its flags ({' '.join(flags)}): {env} overwrites {name}, as it "
                    f"would in CI. To keep them, list {loser} after {env}."
                )
            givers.update({(name, key): env for key in new if key not in old})


def _flags(arguments: str) -> dict[str, str]:
    """Key each flag so that giving `--repo_env=NAME=` a new value does not count as losing it."""
    flags = {flag.text: " ".join(flag.words) for flag in split_arguments(words(arguments))}
    return {t.rpartition("=")[0] if t.count("=") == 2 else t: flag for t, flag in flags.items()}


def pasted_spaces(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        if name.startswith(PREFIX) and "\xa0" in value:
            yield f"{name} holds a no-break space, which does not separate words. Retype it."


def misspelt(sources: Mapping[str, str], root: Path) -> Iterator[str]:
    """Warn of a user's variable that nothing reads, when it is nearly the name of a setting."""
    known = set(map(variable_of, Settings.model_fields))
    for name in sorted(sources.keys() - known):
        if has_own_envs(root) and sources[name] in (DEFAULT_ENV, *env_names(root)):
            continue  # The checkout's scripts may read it.
        from difflib import get_close_matches

        for closest in get_close_matches(name, known, n=1, cutoff=0.94):
            yield f"{name} is not a setting that tfci knows. Did you mean {closest}?"
