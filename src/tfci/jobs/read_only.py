"""Settings and plans that cannot upload, whichever envs were asked for."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel.flags import remote_flags, value_of
from tfci.config.bash import System
from tfci.config.checkout import env_names, find_root, split_list
from tfci.config.load import Config, listed, load_config
from tfci.config.settings import words
from tfci.plan import Bazel, Command, Plan, StageFiles, Step

_STAND_INS = ("public_cache", "disk_cache")
_NO_PUSH = "--remote_upload_local_results=false"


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
    """Names alone prove nothing, as any env or export can upload. So the values are cleared too."""
    root = find_root(checkout)
    names = without_uploads([*listed(envs, root), *split_list(extra, root)], root)
    config = load_config(",".join(names), root, host)
    changes = {"TFCI_DOCKER_REBUILD_UPLOAD_ENABLE": ""}
    for name, value in config.tfci_variables.items():
        if name.startswith("TFCI_ARTIFACT_"):
            changes[name] = ""
        elif name.startswith(("TFCI_BAZEL_", "TFCI_BUILD_")) and name.endswith("_ARGS"):
            given = words(value, [str(root), str(config.output_dir)])
            safe = tuple(_not_pushing(given))
            if name == "TFCI_BAZEL_COMMON_ARGS" and _pushes(
                root, (*config.settings.bazel_bazelrc_args, *safe)
            ):
                safe += (_NO_PUSH,)
            if safe != given:
                changes[name] = " ".join(safe)
    return config.changed(changes)


def _not_pushing(arguments: Iterable[str]) -> Iterator[str]:
    """Turn each cache-push flag into its read-only twin."""
    last = ""
    for word in arguments:
        if last == "--config" or word.startswith("--config="):
            yield word.removesuffix("_push")
        else:
            yield _NO_PUSH if re.fullmatch("--remote_upload_local_results(=.*)?", word) else word
        last = word


def _pushes(root: Path, arguments: Sequence[str]) -> bool:
    """Bazel writes to a remote cache unless told not to, and a .bazelrc can hide either flag."""
    flags = remote_flags(root, arguments)
    uploads = value_of("remote_upload_local_results", flags) not in ("false", "no", "0")
    return uploads and bool(value_of("remote_cache", flags))


def read_only_plan(plan: Plan, root: Path) -> Plan:
    """Drop what a script uploads without asking the settings."""

    def safe(step: Step) -> Iterator[Step]:
        if isinstance(step, Bazel):
            flags, rest = step.argv[: step.flags_end], step.argv[step.flags_end :]
            step = replace(step, argv=(*_not_pushing(flags), *rest))
            pushes = step.builds and _pushes(root, step.argv[: step.flags_end])
            yield step.with_flag(_NO_PUSH) if pushes else step
        elif not isinstance(step, StageFiles) and not _uploads(step):
            yield step

    return plan.with_steps(safe)


def _uploads(step: Step) -> bool:
    pattern = r"\b(gsutil|gcloud storage)\b.* '?gs://\S*$|\btwine upload\b|\bdocker push\b"
    return isinstance(step, Command) and bool(re.search(pattern, " ".join(step.argv)))
