"""The engine's side of a checkout's container: making, replacing and removing it."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfci import git
from tfci.errors import ContainerError
from tfci.machine import Host, capture
from tfci.masking import mask_variable

HOME = "/root"
CACHE = f"{HOME}/.cache"
"""Bazel's output base is under it, and it is a volume that outlives the container."""
ENGINE_VARIABLES = (
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "DOCKER_TLS_VERIFY",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
)
_LABEL = "tfci.spec"


def client() -> str:
    """Return `docker`, or `podman` where that is the only one. They take the same commands."""
    return "podman" if not shutil.which("docker") and shutil.which("podman") else "docker"


def container_name(root: Path) -> str:
    slug = re.sub(r"[^A-Za-z0-9]+", "-", root.name).strip("-")[:24]
    return f"tfci-{slug}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"


def engine_error(complaint: str) -> ContainerError:
    fix = "`tfci doctor` checks the engine. Add no_docker to the list to run on this machine."
    if "permission denied" in complaint.lower():
        fix = "Join the docker group (`sudo usermod -aG docker $USER`) and log in again."
    elif "buildx" in complaint:
        fix = "Install Docker's buildx plugin, or export DOCKER_BUILDKIT=0."
    elif re.search("no such image|image not known", complaint, re.IGNORECASE):
        fix = "Check TFCI_DOCKER_IMAGE, and pull it or set TFCI_DOCKER_PULL_ENABLE=1."
    return ContainerError(f"{client().title()} failed: {complaint.strip()}", fix)


def docker(*arguments: str) -> str:
    done = capture([client(), *arguments])
    if done.returncode:
        raise engine_error(done.stderr or done.stdout)
    return done.stdout


def inspect(kind: str, name: str) -> Any:
    """Return the engine's description of a container or volume, or None if there is none."""
    try:
        return json.loads(docker(kind, "inspect", name))[0]
    except ContainerError as error:
        if re.search(f"no such (object|{kind})", error.cause, re.IGNORECASE):
            return None
        raise


def _own_container(name: str) -> Any:
    found = inspect("container", name)
    if found and _LABEL not in (found["Config"]["Labels"] or {}):
        raise ContainerError(
            f"A container named {name} exists, and tfci did not make it.",
            f"Move it out of the way: `{client()} rename {name} OTHER`.",
        )
    return found


def remove_container(root: Path, *, with_cache: bool) -> list[str]:
    name, removed = container_name(root), []
    if _own_container(name):
        docker("rm", "--force", name)
        removed.append(f"container {name}")
    if with_cache and inspect("volume", name):
        docker("volume", "rm", name)
        removed.append(f"volume {name}")
    return removed


def mount_option(kind: str, source: str | Path, target: str | Path) -> str:
    """Format a `--mount` option, which unlike `-v` takes a path with a colon or a comma."""
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow([f"type={kind}", f"src={source}", f"dst={target}"])
    return f"--mount={row.getvalue()}"


def _shared_folders(root: Path, output_dir: Path) -> list[Path]:
    repository = git.try_output(root, "rev-parse", "--git-common-dir")
    outside = [output_dir, *([(root / repository).resolve()] if repository else [])]
    return [root, *(folder for folder in outside if not folder.is_relative_to(root))]


def secrets_by_name(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Turn each `-e SECRET=value` into `-e SECRET`, with its value for the client's environment."""
    shown, values, last = [], {}, ""
    for word in arguments:
        match = re.fullmatch(r"(-e|--env=)?(\w+)=(.*)", word)
        if (
            match
            and (match[1] or last in ("-e", "--env"))
            and mask_variable(match[2], match[3]) != match[3]
        ):
            values[match[2]] = match[3]
            shown.append((match[1] or "") + match[2])
        else:
            shown.append(word)
        last = word
    return shown, values


def ensure_container(
    root: Path, output_dir: Path, image_id: str, arguments: Sequence[str], host: Host
) -> str:
    """Leave the right container running, and say what that took."""
    name, folders = container_name(root), _shared_folders(root, output_dir)
    # A folder that was deleted and made again has a new inode, and the old mount shows nothing.
    spec = repr((image_id, tuple(arguments), [(str(f), f.stat().st_ino) for f in folders]))
    digest = hashlib.sha256(os.fsencode(spec)).hexdigest()
    found = _own_container(name)
    if found and found["Config"]["Labels"][_LABEL] == digest:
        if found["State"]["Paused"]:
            docker("unpause", name)
        if found["State"]["Running"] or found["State"]["Paused"]:
            return "reused"
        docker("start", name)
        return "restarted"
    if found:
        docker("rm", "--force", name)
    mounts = [mount_option("bind", folder, folder) for folder in folders]
    if not any(re.search(f"[:=]{CACHE}/?([:,]|$)", word) for word in arguments):
        mounts.append(mount_option("volume", name, CACHE))
    shown, values = secrets_by_name(arguments)
    own = ["--name", name, "--label", f"{_LABEL}={digest}", "--workdir", str(root), *mounts]
    # The idle bash ignores SIGTERM, which Podman would wait ten seconds on before each removal.
    own.append("--stop-signal=SIGKILL")
    done = host.run([client(), "run", *shown, *own, "-itd", image_id, "bash"], cwd=root, env=values)
    if done.code:
        raise engine_error(done.output)
    return "replaced, as its image or arguments changed" if found else "started"
