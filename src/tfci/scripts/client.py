"""The program that a live script runs in place of a command that tfci may know.

Usage: client.py SOCKET LC_CTYPE COMMAND...

It sends the command to the running tfci, and obeys each reply: `run` a program and report on it,
`exec` one, or `exit`. The programs start here, so they have the script's input, output, limits and
process group. It runs for every such command, so it imports only what it needs.
"""

import contextlib
import json
import os
import signal
import socket
import sys

UNSET = "__tfci_unset"
LOOP_INPUT = 97
_KEPT_OUTPUT = 2**22


def _same_file(first: int, second: int) -> bool:
    try:
        return os.path.sameopenfile(first, second)
    except OSError:
        return False


def _complain(program: str, error: OSError) -> int:
    is_absent = isinstance(error, FileNotFoundError)
    print(f"{program}: {'command not found' if is_absent else error.strerror}", file=sys.stderr)
    return 127 if is_absent else 126


def _execute(argv: list[str], env: dict[str, str]) -> int:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and bash does not.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        if error.errno == 8:  # ENOEXEC: bash runs a file with no #! line itself.
            os.execvpe("bash", ["bash", *argv], env)
        return _complain(argv[0], error)


def _run(argv: list[str], cwd: str | None, env: dict[str, str]) -> tuple[int, bytes]:
    """Run a program, passing its output on and keeping the end of it."""
    import select
    import subprocess

    errors = subprocess.STDOUT if _same_file(1, 2) else subprocess.PIPE
    try:
        child = subprocess.Popen(
            argv, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=errors, close_fds=False
        )
    except OSError as error:
        return _complain(argv[0], error), b""
    for number in (signal.SIGINT, signal.SIGTERM):
        # tfci signals the whole group with SIGINT. `timeout` and `kill` signal only this process.
        signal.signal(number, lambda n, _: child.send_signal(n) if n == signal.SIGTERM else None)
    targets = {pipe: target for pipe, target in ((child.stdout, 1), (child.stderr, 2)) if pipe}
    kept = bytearray()
    while targets:
        exited = child.poll() is not None
        ready = select.select(list(targets), [], [], 0 if exited else 0.05)[0]
        if exited and not ready:
            break  # A daemon that it started may hold the pipe for ever.
        for pipe in ready:
            chunk = os.read(pipe.fileno(), 2**16)
            kept += chunk
            del kept[:-_KEPT_OUTPUT]
            if not (chunk and _pass_on(chunk, targets[pipe])):
                pipe.close()
                del targets[pipe]
    code = child.wait()
    return 128 - code if code < 0 else code, bytes(kept)


def _pass_on(chunk: bytes, descriptor: int) -> bool:
    with contextlib.suppress(OSError):
        while chunk:
            chunk = chunk[os.write(descriptor, chunk) :]
    return not chunk


def main(address: str, locale: str, *argv: str) -> int:
    env = {**os.environ, "LC_CTYPE": locale}
    if locale == UNSET:
        del env["LC_CTYPE"]
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rw") as channel:
        try:
            link.connect(address)
        except OSError:
            print(f"{argv[0]}: the tfci run that served this script has ended", file=sys.stderr)
            return 1
        message: object = {
            "argv": argv,
            "cwd": os.getcwd(),
            "env": env,
            "in_loop": _same_file(0, LOOP_INPUT),
        }
        while True:
            print(json.dumps(message), file=channel, flush=True)
            reply = json.loads(channel.readline() or '{"exit": 1}')
            if "exec" in reply:
                return _execute(reply["exec"], env)
            if "exit" in reply:
                _pass_on(os.fsencode(reply.get("print", "")), 1)
                return int(reply["exit"])
            code, output = _run(reply["run"], reply["cwd"], reply["env"])
            message = {"code": code, "output": os.fsdecode(output)}


if __name__ == "__main__":
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main(*sys.argv[1:]))
