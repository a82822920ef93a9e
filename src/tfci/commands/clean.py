"""Removing what tfci made for a checkout, and nothing else."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfci.commands.worktree import worktree_root
from tfci.docker.engine import container_name, remove_container
from tfci.runner.edits import Edits
from tfci.runner.ledger import Ledger, editing_ledger, read_ledger
from tfci.runner.state import locked


def removable(root: Path, *, caches: bool) -> list[str]:
    ledger = read_ledger(root)
    container = [f"container {container_name(root)}"] if ledger.has_container else []
    volume = [f"volume {container_name(root)}"] if container and caches else []
    return [*map(str, _paths(ledger, caches)), *container, *volume]


def _paths(ledger: Ledger, caches: bool) -> list[Path]:
    files = [path for path in sorted(ledger.files) if ledger.role_of(path)]
    return files + [cache for cache in sorted(ledger.caches) if caches and cache.is_dir()]


def clean(root: Path, *, caches: bool) -> Iterator[str]:
    """Yield each thing as it goes."""
    with locked(root), editing_ledger(root) as ledger:
        Edits(root).restore()
        for path in _paths(ledger, caches):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            yield str(path)
            for folder in (f for f in path.parents if f != root and f.is_relative_to(root)):
                with suppress(OSError):  # It holds something else.
                    folder.rmdir()
        if ledger.has_container:
            yield from remove_container(root, with_cache=caches)
            if caches:
                yield from remove_container(worktree_root(root), with_cache=True)
