"""Images: pulling them, learning their digests, and pinning a digest in a file."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_exponential

from tfci.docker.engine import client, docker, engine_error
from tfci.errors import ContainerError, UsageError
from tfci.files import replacing
from tfci.machine import Changes, Finished, Host, Sink

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_FINAL_ANSWER = re.compile(
    "manifest unknown|not found|denied|unauthorized|invalid reference|connect to the docker", re.I
)
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def run_docker(argv: Sequence[str], root: Path, sink: Sink, env: Changes | None = None) -> None:
    """Run a pull, build or push. Transfers get four tries, unless the registry said no."""

    argv = [client(), *argv[1:]]
    if argv[:3] == ["podman", "build", "--cache-from"]:
        del argv[2:4]  # Podman's option takes a repository of cached layers, and refuses an image.

    def is_transient(done: Finished) -> bool:
        return done.code != 0 and not _FINAL_ANSWER.search(done.output)

    done: Finished = Retrying(
        retry=retry_if_result(is_transient),
        stop=stop_after_attempt(1 if argv[1] == "build" else 4),
        wait=wait_exponential(exp_base=5),
        before_sleep=lambda state: sink(f"Retrying in {state.upcoming_sleep:g} s.\n".encode()),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )(Host().run, argv, cwd=root, env=env, sink=sink)
    if done.code:
        last_words = "\n".join(done.output.strip().splitlines()[-3:])
        raise engine_error(f"`{argv[0]} {argv[1]}` exited {done.code}.\n{last_words}")


def split_reference(image: str) -> tuple[str, str]:
    """Return the repository, and the tag or digest."""
    name, _, digest = image.partition("@")
    match = re.fullmatch(r"(.+):([\w][\w.-]*)", name)
    repository, tag = match.groups() if match else (name, "latest")
    return repository, digest or tag


def local_image(image: str) -> tuple[str, str]:
    """Return the image's id and its digest. One that no registry has seen has only the id."""
    found = json.loads(docker("image", "inspect", image))[0]
    repository, wanted = split_reference(image)
    pairs = [entry.split("@") for entry in found.get("RepoDigests") or ()]
    digests = [
        digest for name, digest in pairs if repository.endswith(name) or name.endswith(repository)
    ]
    identity = "sha256:" + found["Id"].removeprefix("sha256:")  # Podman leaves the prefix out.
    return identity, wanted if wanted in digests else next(iter(digests), identity)


def resolve_digest(image: str, sink: Sink) -> str:
    """Ask the registry. One that wants a login is left to `docker pull`, which has the keys."""
    import requests

    repository, tag = split_reference(image)
    registry, _, name = repository.partition("/")
    if name and re.search(r"[.:]|^localhost$", registry) and registry != "docker.io":
        scheme = "http" if re.fullmatch(r"(localhost|127\.[\d.]+)(:\d+)?", registry) else "https"
        url = f"{scheme}://{registry}/v2/{name}/manifests/{tag}"
        fix = "Check the image's name and tag, and the network."
        try:
            reply = requests.head(
                url,
                headers={"Accept": ", ".join(_MANIFEST_TYPES)},
                timeout=30,
                allow_redirects=True,
            )
        except requests.RequestException as error:
            raise ContainerError(f"{registry} does not answer: {error}", fix) from None
        digest = reply.headers.get("Docker-Content-Digest", "")
        if reply.ok and DIGEST.fullmatch(digest):
            return digest
        if reply.status_code not in (401, 403):
            raise ContainerError(
                f"{registry} gave no digest for {image} (HTTP {reply.status_code}).", fix
            )
    run_docker(("docker", "pull", image), Path.cwd(), sink)
    return local_image(image)[1]


def pinned_lines(text: bytes, name: str) -> dict[int, str]:
    """Return the digest, by line number, of each line that has one and names exactly `name`."""
    named = re.compile(rb"(?:(?<=://)|(?<![\w./-]))" + re.escape(name.encode()) + rb"(?![\w./-])")
    pins = (
        re.search(rb"sha256:[0-9a-f]*", line) if named.search(line) else None
        for line in text.splitlines()
    )
    return {number: pin[0].decode() for number, pin in enumerate(pins, start=1) if pin}


def find_pins(file: Path, image: str, name: str | None) -> dict[int, str]:
    text, (repository, _) = file.read_bytes(), split_reference(image)
    old = (
        pinned_lines(text, name)
        if name
        else pinned_lines(text, image) or pinned_lines(text, repository)
    )
    if not old:
        raise UsageError(
            f"No line of {file} has both {name or repository} and a sha256 digest.",
            "Give --name with the word that marks the line.",
        )
    if not name and len(set(old.values())) > 1:
        raise UsageError(
            f"Lines {', '.join(map(str, old))} of {file} pin {repository} to different digests.",
            "Give --name with the word that marks the line to change.",
        )
    return old


def write_pins(file: Path, old: dict[int, str], digest: str) -> None:
    lines = file.read_bytes().splitlines(keepends=True)
    for number, previous in old.items():
        lines[number - 1] = lines[number - 1].replace(previous.encode(), digest.encode(), 1)
    with replacing(file.resolve()) as partial:
        partial.write_bytes(b"".join(lines))
        shutil.copymode(file, partial)
