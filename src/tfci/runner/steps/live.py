"""The steps that run a script in real bash, and serve the commands that tfci knows as they come."""

import os
import shutil
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfci import git, plan, upstream
from tfci.config.bash import variables_in
from tfci.config.checkout import SCRATCH
from tfci.environment import difference
from tfci.errors import PassedThrough, TfciError, from_os_error
from tfci.jobs.read_only import without_upload
from tfci.machine import Finished, cleaning_up
from tfci.runner.caller import Caller
from tfci.runner.context import Context
from tfci.runner.inventory import JOB_CHECK
from tfci.runner.steps.commands import (
    OutputWatcher,
    failure_of,
    keep_uncommitted_work,
    note_links,
    run_command,
    runnable,
)
from tfci.scripts.live import SERVED, LiveFolder
from tfci.scripts.recipe import child_script, sources_setup
from tfci.scripts.stand_ins import require_same_settings
from tfci.scripts.translate import translate
from tfci.scripts.uploads import TOOLS

RunStep = Callable[[plan.Step, Context], None]


def run(step: plan.Live | plan.Script, context: Context, run_step: RunStep) -> None:
    if isinstance(step, plan.Live):
        _run_live(step, context, run_step)
    else:
        _run_script(step, context, run_step)


def _run_live(step: plan.Live, context: Context, run_step: RunStep) -> None:
    with _serving(step, context, run_step) as server:
        for name in SERVED:
            # tfci stages without gsutil, so that one need not be installed.
            if shutil.which(name) or name in ("gsutil", "gcloud"):
                server.files.add_shim(name)
        argv = server.files.command_for(list(step.argv), context.root)
        done = server.run(argv)
    try:
        server.raise_for(done)
        server.run_checks()
    except BaseException:
        context.outputs.note_built(JOB_CHECK, "unfinished")
        raise


def _run_script(step: plan.Script, context: Context, run_step: RunStep) -> None:
    """Run a user's own program, which never uploads."""
    with _guarding(step, context, run_step) as server, context.session.run_log.moved_aside():
        done = server.run(runnable(list(step.argv), context.root))
    server.raise_for(done)


def run_guarded(step: plan.Command, context: Context, run_step: RunStep) -> None:
    """Run a read-only plan's command, which may start Bazel or an upload where tfci cannot see."""
    with _guarding(step, context, run_step) as server:
        path = f"{server.files.shims}{os.pathsep}{step.env.get('PATH') or os.environ['PATH']}"
        run_command(replace(step, env={**step.env, "PATH": path}), context)


@contextmanager
def _guarding(step: plan.Program, context: Context, run_step: RunStep) -> Iterator["_Server"]:
    """Serve a program's Bazel commands, to keep them from the cache, and skip its uploads."""
    live = plan.Live.like(step, place="", construct="", changes=(without_upload,))
    with _serving(live, context, run_step) as server:
        for name in filter(shutil.which, ("bazel", "bazelisk", *TOOLS)):
            server.files.add_shim(name)
        yield server


class _Server:
    def __init__(
        self, step: plan.Live, context: Context, run_step: RunStep, files: LiveFolder
    ) -> None:
        self._step, self._context, self._run_step, self.files = step, context, run_step, files
        self._turn = threading.Lock()
        """Held by the one thread that may change the run's state."""
        self._watcher = OutputWatcher(context)
        self._redirections = ExitStack()
        self._ended = threading.Event()
        self._crash: BaseException | None = None
        self._failure: tuple[int, TfciError] | None = None
        """The last served command that failed, and the status that the script got from it."""
        self._failed_place: str | None = None
        self._checked: set[Path] | None = None
        """The outputs at the last check of the archives, if there has been one."""

    def run(self, argv: list[str]) -> Finished:
        context = self._context
        variables = {"PATH": f"{self.files.shims}{os.pathsep}{os.environ['PATH']}"}
        variables["TFCI_FIND_BIN"] = context.config.settings.find_bin
        keep_uncommitted_work(context)
        self._watch_redirections()
        done = context.machines.host.run(
            argv,
            cwd=context.root,
            env={**self._step.env, **variables},
            sink=context.session.log,
            cancel=self._ended,
        )
        note_links(self._step, done.code, context)
        self._failed_place = self.files.last_failed_place(done.code)
        return done

    def close(self) -> None:
        self._redirections.close()
        self._watcher.note_changes()

    def raise_for(self, done: Finished) -> None:
        """Raise the failure that best explains the script's status."""
        if self._crash:
            raise self._crash
        if not done.code or self._ended.is_set():
            return
        if self._failure and self._failure[0] == done.code:
            error = self._failure[1]
            passed_on = PassedThrough(done.code, error.cause, error.fix, error.blame)
            passed_on.is_local = error.is_local
            raise passed_on
        failure = failure_of(self._step, done, passes_code=True)
        if place := self._failed_place:
            failure.cause += f" The last command to fail is at {place}."
        raise failure

    def run_checks(self) -> None:
        """Check what the script has built and left unchecked."""
        outputs = self._context.outputs
        for check in self._step.checks:
            if isinstance(check, plan.Verify) and outputs.unverified:
                self._run_step(check, self._context)
            elif isinstance(check, plan.CheckArchives) and (
                self._checked is None or set(outputs.paths) - self._checked
            ):
                self._run_step(check, self._context)
                self._checked = set(outputs.paths)

    def serve(self, link: socket.socket) -> None:
        caller = Caller(link, self._turn)
        try:
            if request := caller.receive():
                with self._turn:
                    caller.send(**self._answer(request, caller))
        except BaseException as error:
            if isinstance(error, Exception):  # A signal reaches the main thread by itself.
                self._crash = self._crash or error
                self._ended.set()
            caller.send(exit=1)

    def _answer(self, request: dict[str, Any], caller: Caller) -> dict[str, Any]:
        argv, cwd, context = request["argv"], Path(request["cwd"]), self._context
        if argv[0] == "--source":
            return {
                "exit": 0,
                "print": self._source(argv[1] if argv[1:] else "", cwd, request["env"]),
            }
        where = self._step.where if argv[0] == "tfrun" else "host"
        if not (argv := argv[argv[0] == "tfrun" :]):
            return {"exit": 0}
        env = difference(
            variables_in(f"{n}={v}" for n, v in os.environ.items()),
            self._without_shims(request["env"]),
        )
        command = plan.Command(
            argv=tuple(argv), where=where, cwd=None if cwd == context.root else cwd, env=env
        )
        steps = translate(command, context.config)
        if steps == [command] and where == "host":
            return {"exec": self._as_written(argv, cwd, env.get("PATH") or os.environ["PATH"])}
        self._redirections.close()
        self._watcher.note_changes()
        try:
            served = replace(context, caller=caller, passes_input=not request["in_loop"])
            return {"exit": self._run_all(self._step.changed(steps), served, skipped=steps)}
        finally:
            self._watcher = OutputWatcher(context)
            self._watch_redirections()

    def _run_all(self, steps: list[plan.Step], context: Context, skipped: list[plan.Step]) -> int:
        assert isinstance(context.caller, Caller)
        if not steps:
            context.session.run_log.say(
                f"Skipped, as this run never uploads: {skipped[0].describe()}"
            )
        try:
            for step in steps:
                is_past_build = step.uploads or step.phase in (plan.Phase.VERIFY, plan.Phase.TEST)
                if self._step.ends_after_build and context.outputs.unverified and is_past_build:
                    self._ended.set()
                    return 0
                if step.is_held_for_tests:
                    self.run_checks()
                context.caller.last_code = None
                self._run_step(step, context)
        except (TfciError, OSError) as raised:
            error = raised if isinstance(raised, TfciError) else from_os_error(raised)
            code = context.caller.last_code or error.exit_code
            if not context.caller.last_code:  # Otherwise the command has printed its own error.
                context.session.run_log.say(f"error: {error.cause}")
            self._failure = code, error
            return code
        return 0

    def _source(self, name: str, cwd: Path, variables: dict[str, str]) -> str:
        if sources_setup(name):
            require_same_settings(f"sourcing {name}", variables, self._context.config)
        elif not (cwd / name).is_file() or name.startswith("/dev/"):
            return name
        copy = self.files.copy_of(name, cwd)
        self._watch_redirections()
        return str(copy)

    def _as_written(self, argv: list[str], cwd: Path, path: str) -> list[str]:
        """Return the command line for a command that tfci leaves to the script."""
        position, text = child_script(argv, cwd)
        if sources_setup(text):
            return self.files.command_for(argv[position:], cwd)
        if (self.files.shims / argv[0]).exists() and "/" not in argv[0]:
            return [shutil.which(argv[0], path=path) or f"/usr/bin/{argv[0]}", *argv[1:]]
        return runnable(argv, cwd)

    def _without_shims(self, variables: dict[str, str]) -> dict[str, str]:
        """Take the shims off PATH: Bazel's cache depends on it, and a shim would call back."""
        folders = [
            f for f in variables.get("PATH", "").split(os.pathsep) if f != str(self.files.shims)
        ]
        own = variables_in(f"{name}={value}" for name, value in variables.items())
        return {**own, "PATH": os.pathsep.join(folders)}

    def _watch_redirections(self) -> None:
        """Note what the script writes into sources with `>`, until its next served command."""
        context, names = self._context, self.files.redirected
        self._redirections.close()
        if inside := [name for name in names if not name.startswith(("/", ".."))]:
            local = (
                n for n in upstream.LOCAL_RC_FILES if n in names and (context.root / n).exists()
            )
            tracked = git.paths(context.root, "ls-files", "--", *inside)
            self._redirections.enter_context(context.edits.watching([*tracked, *local]))


@contextmanager
def _serving(step: plan.Live, context: Context, run_step: RunStep) -> Iterator[_Server]:
    # The shims' path is the same in each run, as a script may pass its PATH to Bazel.
    folder = context.root / SCRATCH / "live"
    with ExitStack() as stack:
        # A socket's path must be short, which a checkout's need not be.
        address = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfci-")), "socket")
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        server = _Server(step, context, run_step, LiveFolder(folder, address, context.config))
        listener = socketserver.ThreadingUnixStreamServer(
            str(address),
            lambda link, *_: server.serve(link),  # type: ignore[arg-type]
        )
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            listener.shutdown()
            listener.server_close()  # Waits for the commands that are still being served.
            with cleaning_up():
                server.close()
