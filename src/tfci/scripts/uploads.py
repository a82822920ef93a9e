"""Telling which of a script's commands may write to a bucket, an index or a registry."""

import re
from collections.abc import Sequence
from itertools import dropwhile, takewhile
from pathlib import Path

TOOLS = ("gsutil", "gcloud", "twine", "docker", "podman")
_ONLY_READS = {"cat", "check", "du", "hash", "help", "list", "describe", "ls", "stat", "version"}
_WRAPPERS = (
    "timeout",
    "nice",
    "ionice",
    "nohup",
    "time",
    "env",
    "sudo",
    "stdbuf",
    "retry",
    "xargs",
)
_COPIES = {"cp", "rsync"}


def may_upload(argv: Sequence[str]) -> bool:
    """Whether the command runs one of TOOLS in any way that is not known to be safe."""
    program, *words = Path(argv[0]).name, *argv[1:]
    if program in ("bash", "sh", "powershell"):
        # One of them inside a command line makes all of that line an upload.
        lines = re.findall(rf"\b(?:{'|'.join(TOOLS)}) [^;&|\n]*", " ".join(words))
        return any(may_upload(re.sub("['\"]", "", line).split()) for line in lines)
    if program in _WRAPPERS or re.fullmatch(r"python[\d.]*", program):
        starts = (i for i, word in enumerate(words) if Path(word).name in (*TOOLS, "bash", "sh"))
        return any(may_upload(words[start:]) for start in starts)
    operands = [word for word in words if not word.startswith("-")]
    if program in ("docker", "podman"):
        own = takewhile(lambda word: word not in ("run", "exec"), words)
        return any(re.search(r"^(--)?push$|push=true|type=registry", word) for word in own)
    if program == "gcloud":
        operands = list(dropwhile(lambda word: word not in ("storage", "artifacts"), operands))[1:]
    if program not in TOOLS or not operands:
        return False
    verbs = operands[:3] if program == "gcloud" else operands[:1]
    if not _COPIES.intersection(verbs):
        return not _ONLY_READS.intersection(verbs)
    target, source, *_ = [*dropwhile(lambda word: word.startswith("--"), reversed(words)), ""]
    return not ("://" in source and target and "://" not in target)
