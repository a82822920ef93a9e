"""Running the installed `tfci` as a user would."""

import json
import os
import runpy
import socket
import subprocess
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

TFCI = str(Path(sysconfig.get_path("scripts"), "tfci"))
REPOSITORY = Path(__file__).parents[2]
SOCKET_GUARD = Path(__file__).with_name("offline")
# Settings of the machine that runs the tests, which could steer tfci at a server of its own.
FOREIGN = (
    "TFCI", "TF_", "TWINE_", "GITHUB_", "ACTIONS_", "GOOGLE_", "CLOUDSDK_", "DOCKER_", "KOKORO_",
    "PIP_", "UV_", "STORAGE_EMULATOR_HOST", "SOURCE_DATE_EPOCH", "FORCE_COLOR", "PYTHONPATH",
)  # fmt: skip


def environment(changes=None):
    """A clean environment in which pip reaches no index. None unsets a variable."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    offline = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "NO_GCE_CHECK": "true"}
    if os.environ.get("PYTHONPATH") == str(SOCKET_GUARD):
        offline["PYTHONPATH"] = SOCKET_GUARD
    merged = {**kept, **offline, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)


def run_tfci(*args, cwd=None, env=None, code=0, input="", timeout=240, **options):
    """Run tfci, and insist on its exit code (None for any) and on no traceback of its own."""
    done = subprocess.run(
        [TFCI, *map(str, args)],
        cwd=cwd,
        env=environment(env),
        input=input,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
        **options,
    )
    result = Result(done.returncode, done.stdout, done.stderr)
    assert "tfci/cli/main.py" not in result.stderr, result.output
    assert code is None or result.code == code, f"exit {result.code}\n{result.output}"
    return result


def start_tfci(*args, cwd=None, env=None):
    return subprocess.Popen(
        [TFCI, *map(str, args)],
        cwd=cwd,
        env=environment(env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port):
    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(answers, f"a server on port {port}")


def allow_only_loopback():
    """Guard Python's sockets, and send other programs, such as uv, to a proxy that is not there."""
    runpy.run_path(SOCKET_GUARD / "sitecustomize.py")
    os.environ["PYTHONPATH"] = str(SOCKET_GUARD)
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), "http://127.0.0.1:9")
    for name, value in {**proxies, "no_proxy": "127.0.0.1,localhost,::1"}.items():
        os.environ[name] = os.environ[name.upper()] = value
