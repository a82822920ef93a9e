"""Running commands in the checkout's container, so that they can be stopped and trusted."""

import copy
import os
import re
import shlex
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tfci.config.checkout import STATE
from tfci.docker.engine import (
    CACHE,
    HOME,
    client,
    container_name,
    engine_error,
    inspect,
    secrets_by_name,
)
from tfci.errors import ContainerError
from tfci.machine import Argv, Changes, Finished, Host, Sink, capture

_ENGINE_FAILED = 125
_VARIABLES = "TFCI_CONTAINER_VARIABLES"
_OOM_KILLS = "cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control 2>/dev/null"

# Find the uid to run steps as: the owner, inside the container, of a folder that the host user
# made. This also works where the engine remaps uids. Then give that uid root's home, because
# upstream's mounts point there.
_SET_UP = f"""
owner=$(stat -c %u:%g "$1") || exit
if [[ $owner != 0:* ]]; then
  id -nu "${{owner%:*}}" &>/dev/null || echo "tfci:x:$owner::{HOME}:/bin/bash" >>/etc/passwd
  chown "$owner" {HOME} {CACHE}
fi
type setsid >/dev/null || exit
echo "$owner"
id -nu "${{owner%:*}}" 2>/dev/null || echo root
{_OOM_KILLS}; true
"""
# Variables travel as one block of shell, so that none shows in a process list or steers the client.
_TAKE_VARIABLES = f'eval "${_VARIABLES}"; unset {_VARIABLES}'
# The file names the process group while the step lives, and goes only when the step ends by itself.
_STEP = f'{_TAKE_VARIABLES}; echo $$ >"$1"; "${{@:2}}"; code=$?; rm -f "$1"; exit $code'


class Container:
    is_host = False

    def __init__(
        self, root: Path, variables: Mapping[str, str], host: Host, *, fresh: bool
    ) -> None:
        """Prepare to run steps. Unless the container is `fresh`, kill an earlier run's steps."""
        self.name = container_name(root)
        self._root, self._host = root, host
        self._options: list[str] = []
        self._steps = root / STATE / "steps"
        self._steps.mkdir(exist_ok=True)
        answer = capture(
            [client(), "exec", "-u", "0", self.name, "bash", "-c", _SET_UP, "-", self._steps]
        )
        if answer.returncode:
            raise ContainerError(
                f"The container cannot run a step: {(answer.stderr + answer.stdout).strip()}",
                "It needs bash, coreutils and util-linux, and a view of the checkout.",
            )
        self._user, user_name, *_ = answer.stdout.splitlines()
        self._oom_kills = _count_oom_kills(answer.stdout)
        self._variables = {**variables, "HOME": HOME, "USER": user_name}
        for leftover in self._steps.iterdir():
            if not fresh:
                self._signal(leftover.read_text().strip(), 9)
            leftover.unlink(missing_ok=True)

    def through(self, host: Host, *, with_input: bool) -> "Container":
        """Return this container, with its client run by another host."""
        other = copy.copy(self)
        other._host, other._options = host, ["-i"] * with_input
        return other

    def _exec(self, cwd: Path | None, env: Changes | None) -> tuple[list[str], dict[str, str]]:
        lines = (
            f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
            for name, value in {**self._variables, **(env or {})}.items()
        )
        argv = [client(), "exec", "-u", self._user, "-w", str(cwd or self._root), "-e", _VARIABLES]
        return argv, {_VARIABLES: "\n".join(lines)}

    def interactive(self, command: Sequence[str], *, tty: bool) -> tuple[list[str], dict[str, str]]:
        """Return the client's arguments and extra variables for a command on the terminal."""
        argv, variables = self._exec(None, None)
        shell = ["bash", "-c", f'{_TAKE_VARIABLES}; exec "$@"', "tfci"]
        return [*argv, "-it" if tty else "-i", self.name, *shell, *command], variables

    def run(
        self,
        argv: Argv,
        *,
        cwd: Path | None = None,
        env: Changes | None = None,
        sink: Sink | None = None,
        cancel: threading.Event | None = None,
    ) -> Finished:
        group_file = self._steps / os.urandom(8).hex()
        group_file.touch()
        group = ""

        def stop(number: int) -> None:
            """Signal the command itself. Signalling `docker exec` would leave it running."""
            nonlocal group
            with suppress(FileNotFoundError):
                group = group or group_file.read_text().strip()
            self._signal(group, number)

        start, variables = self._exec(cwd, env)
        step: Argv = ["setsid", "-w", "bash", "-c", _STEP, "tfci", group_file, *argv]
        try:
            done = self._host.run(
                [*start, *self._options, self.name, *step],
                env=variables,
                sink=sink,
                cancel=cancel,
                stop=stop,
            )
            cut_short = group_file.exists()
            if cut_short:
                stop(9)
        finally:
            group_file.unlink(missing_ok=True)
        suspect = cut_short or done.code in (37, 137) or (done.code and "Killed" in done.output)
        if suspect and not (cancel and cancel.is_set()):
            self._explain(done, cut_short=cut_short)
        return done

    def _signal(self, group: str, number: int) -> None:
        if group.isdigit():
            kill = f"kill -{int(number)} -- -{group}"
            capture([client(), "exec", "-u", "0", self.name, "bash", "-c", kill], timeout=20)

    def _explain(self, done: Finished, *, cut_short: bool) -> None:
        counters = capture([client(), "exec", self.name, "bash", "-c", f"{_OOM_KILLS}; true"])
        state = (inspect("container", self.name) or {}).get("State", {})
        alive = state.get("Running") and counters.returncode == 0
        if _count_oom_kills(counters.stdout) > self._oom_kills or (
            not alive and state.get("OOMKilled")
        ):
            raise ContainerError(
                f"The container {self.name} ran out of memory.",
                "Raise --memory in TFCI_DOCKER_ARGS or the engine's limit, or lower --jobs.",
            )
        if not alive:
            raise ContainerError(
                f"The container {self.name} died during the step.", "Run again: tfci restarts it."
            )
        if cut_short:
            raise ContainerError(
                f"`{client()} exec` ended before its command did: {done.output[-300:].strip()}",
                "Check the engine, then run again.",
            )


class Throwaway:
    """Runs each command in a new container of an image, to ask what the image holds."""

    is_host = False

    def __init__(self, root: Path, image: str, arguments: Sequence[str]) -> None:
        self._root, self._image = root, image
        self._arguments, self._secrets = secrets_by_name(arguments)

    def run(self, argv: Argv, **_: object) -> Finished:
        options = [*self._arguments, "--rm", "--pull=never", "--entrypoint=bash"]
        command: Argv = [client(), "run", *options, self._image, "-c", '"$@"', "tfci", *argv]
        done = Host().run(command, cwd=self._root, env=self._secrets)
        if done.code == _ENGINE_FAILED:
            raise engine_error(done.output)
        return done


def _count_oom_kills(counters: str) -> int:
    return sum(map(int, re.findall(r"(?m)^oom_kill (\d+)", counters)))
