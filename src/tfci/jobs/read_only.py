"""Settings and plans that cannot upload, whichever envs were asked for."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from tfci.config.checkout import env_names, find_root, split_list
from tfci.config.load import Config, listed, load_config
from tfci.machine import System
from tfci.plan import Plan, Step

_STAND_INS = ("public_cache", "disk_cache")


def without_uploads(names: Iterable[str], root: Path, also: Collection[str] = ()) -> list[str]:
    """Put the read-only caches in place of each upload and cache-push env."""
    names = list(names)
    stand_ins = [n for n in _STAND_INS if n in env_names(root) and n not in names]
    kept = []
    for name in names:
        base = Path(name).name
        if base in also or (base.endswith(("_upload", "_push")) and base != "no_upload"):
            kept += stand_ins
            stand_ins = []
        else:
            kept.append(name)
    return kept


def load_read_only(
    envs: str | None, checkout: str | Path | None, host: System | None = None, extra: str = ""
) -> Config:
    """Load the list without its upload envs, and clear the upload settings, whoever set them."""
    root = find_root(checkout)
    names = without_uploads([*listed(envs, root), *split_list(extra, root)], root)
    config = load_config(",".join(names), root, host)
    uploading = [name for name in config.tfci_variables if name.startswith("TFCI_ARTIFACT_")]
    changes = dict.fromkeys([*uploading, "TFCI_DOCKER_REBUILD_UPLOAD_ENABLE"], "")
    # A push config also asks for credentials, which a developer does not have.
    if flags := config.variables.get("TFCI_BAZEL_COMMON_ARGS"):
        changes["TFCI_BAZEL_COMMON_ARGS"] = re.sub(r"(--config[= ]+\S+)_push(?!\S)", r"\1", flags)
    return config.changed(changes)


def read_only_plan(plan: Plan) -> Plan:
    """Drop what a script uploads without asking the settings, and keep Bazel from its cache."""
    return replace(plan.with_steps(without_upload), read_only=True)


def without_upload(step: Step) -> list[Step]:
    return [] if step.uploads else [step]
