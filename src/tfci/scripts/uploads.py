"""Telling which of a script's commands may write to a bucket, an index or a registry."""

import re
from collections.abc import Sequence
from pathlib import Path

TOOLS = ("gsutil", "gcloud", "twine", "docker", "podman")
_ONLY_READS = {"cat", "check", "du", "hash", "help", "list", "describe", "ls", "stat", "version"}
_COPIES = {"cp", "rsync"}


def may_upload(argv: Sequence[str]) -> bool:
    """Whether the command is one of TOOLS, used in any way that is not known to be safe."""
    program, *words = Path(argv[0]).name, *argv[1:]
    if program in ("bash", "sh", "powershell"):
        # One of them inside a command line makes all of that line an upload.
        lines = re.findall(rf"\b(?:{'|'.join(TOOLS)}) [^;&|\n]*", " ".join(words))
        return any(may_upload(re.sub("['\"]", "", line).split()) for line in lines)
    if re.fullmatch(r"python[\d.]*", program) and words[:2] == ["-m", "twine"]:
        program, words = "twine", words[2:]
    operands = [word for word in words if not word.startswith("-")]
    if program in ("docker", "podman"):
        return "push" in operands[:2] or "--push" in words
    if program == "gcloud" and operands[:1] not in (["storage"], ["artifacts"]):
        return False
    if program not in TOOLS or not operands:
        return False
    verbs = operands[1:4] if program == "gcloud" else operands[:1]
    is_download = _COPIES.intersection(verbs) and operands[-1] and "://" not in operands[-1]
    return not (_ONLY_READS.intersection(verbs) or is_download)
