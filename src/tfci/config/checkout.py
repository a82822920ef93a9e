"""Finding the checkout, and the env files that a `TFCI` list names."""

import os
from dataclasses import dataclass
from pathlib import Path

from tfci.errors import SettingsError
from tfci.upstream import DEFAULT_ENV, ENVS

STATE = Path(".tfci")
"""What tfci keeps between runs. It is inside the checkout, so that a container sees it too."""
SCRATCH = STATE / "scratch"
VENVS = STATE / "venvs"
PROJECT_FILE = "tfci.env"
_BUILT_IN_ENVS = Path(__file__).parents[1] / "envs"
_WORKSPACE_MARKS = ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel", "REPO.bazel")


@dataclass(frozen=True)
class EnvFile:
    name: str
    path: Path


def is_workspace(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in _WORKSPACE_MARKS)


def has_own_envs(root: Path) -> bool:
    return (root / ENVS).is_dir()


def find_root(start: str | Path | None) -> Path:
    """Return the checkout around `start`, or `start` itself if there is none.

    TensorFlow has workspaces inside its workspace, so the folder with the CI files wins. Elsewhere
    the nearest workspace does, as for Bazel.
    """
    here = Path(start or ".").resolve()
    workspace = None
    for folder in (here, *here.parents):
        if has_own_envs(folder):
            return folder
        if (folder / PROJECT_FILE).is_file():
            return workspace if workspace and is_workspace(folder) else folder
        if not workspace and is_workspace(folder):
            workspace = folder
        if (folder / ".git").exists():
            return workspace or folder
    return workspace or here


def envs_folder(root: Path) -> Path:
    return root / ENVS if has_own_envs(root) else _BUILT_IN_ENVS


def env_names(root: Path) -> list[str]:
    files = (path for path in envs_folder(root).iterdir() if path.is_file())
    return sorted(f.name for f in files if f.name != DEFAULT_ENV and not f.name.startswith("."))


def split_list(text: str, root: Path) -> list[str]:
    """Split a list as people type it. Only the path of a real file may hold a space."""
    names = []
    for item in text.strip().removeprefix("TFCI=").split(","):
        item = item.strip().strip("'\"")
        names += [item] if _locate(item, root) else item.split()
    return names


def _locate(name: str, root: Path) -> Path | None:
    if name.startswith("~/"):
        name = str(Path(name).expanduser())
    places = (folder / name for folder in (envs_folder(root), Path.cwd(), root))
    # Unlike Path.is_file, this answers no to a name that the system cannot hold.
    return next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113


def env_files(names: list[str], root: Path) -> list[EnvFile]:
    """Return the files to source, defaults first."""
    listed = []
    for name in names:
        path = _locate(name, root)
        if not path:
            raise unknown_env(name, root)
        listed.append(EnvFile(name, path))
    defaults = [EnvFile(DEFAULT_ENV, envs_folder(root) / DEFAULT_ENV)]
    if not has_own_envs(root):
        # The Python env is read twice: for the project's file to see, and then to override it.
        pythons = [file.path for file in listed if file.path in _BUILT_IN_ENVS.glob("py3*")]
        defaults += [EnvFile("the Python env", path) for path in pythons[-1:]]
        defaults.append(EnvFile(PROJECT_FILE, root / PROJECT_FILE))
    return [*(file for file in defaults if file.path.is_file()), *listed]


def unknown_env(name: str, root: Path) -> SettingsError:
    from difflib import get_close_matches

    place = ENVS if has_own_envs(root) else "tfci's built-in envs"
    closest = get_close_matches(name.lower(), env_names(root), n=1)
    hint = f"Did you mean {closest[0]}? " if closest else ""
    return SettingsError(
        f"There is no env named {name!r} in {place}.", f"{hint}`tfci env --list` shows them all."
    )
