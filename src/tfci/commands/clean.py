"""Removing what tfci made for a checkout, and nothing else."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfci import environment
from tfci.commands.wheel_bisect import cache as wheel_cache
from tfci.commands.worktree import worktree_root
from tfci.docker.engine import container_name, remove_container
from tfci.report import terminal
from tfci.runner.edits import Edits
from tfci.runner.inventory import Inventory, inventory_of
from tfci.runner.state import locked


def removable(root: Path, *, caches: bool) -> list[str]:
    inventory = inventory_of(root)
    container = [f"container {container_name(root)}"] if inventory.engine is not None else []
    volume = [f"volume {container_name(root)}"] if container and caches else []
    return [*map(str, _paths(inventory, caches)), *container, *volume]


def _paths(inventory: Inventory, caches: bool) -> list[Path]:
    files = [path for path in sorted(inventory.files) if inventory.owns(path)]
    folders = [*sorted(inventory.caches), wheel_cache.folder()] if caches else []
    return files + [folder for folder in folders if folder.is_dir()]


def clean(root: Path, *, caches: bool) -> Iterator[str]:
    """Remove tfci's outputs and container, yielding each thing as it goes."""
    with locked(root):
        Edits(root).restore(lambda line: terminal.say(line, stderr=True), terminal.warn)
        inventory = inventory_of(root)
        for path in _paths(inventory, caches):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            yield str(path)
            for folder in (f for f in path.parents if f != root and f.is_relative_to(root)):
                with suppress(OSError):  # It holds something else.
                    folder.rmdir()
        inventory.save()
        if inventory.engine is not None:
            with environment.applied({**os.environ, **inventory.engine}):
                yield from remove_container(root, with_cache=caches)
                if caches:
                    yield from remove_container(worktree_root(root), with_cache=True)
