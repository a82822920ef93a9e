"""The steps that run a script's command as the script meant it."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfci import git, plan, upstream
from tfci.bazel.exit_codes import BAZELISK_ERROR
from tfci.bazel.flags import without_cache_writes
from tfci.errors import PassedThrough, StepError, TfciError
from tfci.machine import Finished, capture
from tfci.run_record import Invocation
from tfci.runner import log
from tfci.runner.context import Context
from tfci.runner.edited_files import applies_a_patch, files_named, names_its_files
from tfci.runner.inventory import Stamp, stamp_of
from tfci.trouble import OUT_OF_MEMORY, machine_trouble

# The folder is quoted, as the scripts' own unquoted paths would break on a space or a bracket.
_EXPAND = 'IFS=; for match in "$1"$2; do printf "%s\\0" "$match"; done'
_KILLED = 137


def run_command(step: plan.Command, context: Context) -> None:
    argv = expanded_argv(step, context)
    if _is_copy_done(argv, step.cwd or context.root, context):
        return
    if context.plan.read_only:
        argv = without_cache_writes(argv)
    if step.note:
        context.session.warn(step.note)
    # A command that runs after a file is built is one of its checks. A live script may ignore a
    # command's failure, so there only the script's own result counts.
    outputs, check = context.outputs, f"command {step.describe()}"
    is_check = outputs.checks.origin and not context.caller
    try:
        with _protecting_files(step, argv, context):
            run_program(step, argv, context)
    except TfciError as error:
        if is_check and error.blame == "code":
            outputs.note_built(check, "failed")
        raise
    if outputs.has_failed(check):
        outputs.note_built(check, "passed")


def _is_copy_done(argv: list[str], cwd: Path, context: Context) -> bool:
    """Whether this is a `cp` of wheels to the tests' folder, which has their bytes already."""
    if argv[0] != "cp" or len(argv) < 3:
        return False
    *sources, folder = (cwd / word for word in argv[1:])
    outputs, inventory = context.outputs, context.outputs.inventory
    return folder == context.root / upstream.WHEEL_TEST_FOLDER and all(
        source in outputs.paths
        and source.is_file()
        and inventory.is_untouched_copy(folder / source.name, inventory.digest(source))
        for source in sources
    )


def run_program(step: plan.Program, argv: list[str], context: Context) -> None:
    cwd, (runner, sink) = step.cwd or context.root, context.runner(step)
    watcher = OutputWatcher(context)
    done = runner.run(runnable(argv, cwd), cwd=cwd, env=step.env, sink=sink)
    watcher.note_changes()
    note_links(step, done.code, context)
    if done.code and not step.may_fail:
        raise failure_of(step, done, passes_code=context.plan.is_free_form)


def expanded_argv(step: plan.Program, context: Context) -> list[str]:
    """Let bash expand the step's patterns, now that the earlier steps have run."""
    argv = []
    for index, word in enumerate(step.argv):
        if index not in step.globs:
            argv.append(word)
            continue
        folders = (f"{folder}/" for folder in (context.config.output_dir, context.root))
        folder = next(filter(word.startswith, folders), "")
        expansion = ["bash", "-c", _EXPAND, "tfci", folder, word.removeprefix(folder)]
        argv += capture(expansion, cwd=step.cwd or context.root).stdout.split("\0")[:-1]
    return argv


def note_links(step: plan.Program, code: int, context: Context) -> None:
    if links := context.session.run_log.take_links():
        call = Invocation(command=step.describe(), exit_code=code, links=links)
        context.session.record.invocations.append(call)


def failure_of(step: plan.Program, done: Finished, *, passes_code: bool) -> TfciError:
    cause = f"`{plan.Program.describe(step)}` exited {done.code}."
    error: TfciError = StepError(cause, "Read its output in script.log.")
    if passes_code:
        error = PassedThrough(done.code, cause, error.fix, "code")
    if trouble := machine_trouble(done.output) or (done.code == _KILLED and OUT_OF_MEMORY):
        error.blame, error.is_local, error.fix = "infrastructure", True, trouble.fix
        error.cause = f"{cause.removesuffix('.')}: {trouble.what}."
    elif BAZELISK_ERROR.search(done.output):
        error.blame = "infrastructure"
        error.fix = "Check the network: Bazelisk could not get Bazel."
    elif done.code in (126, 127):
        error.blame, error.fix = "setup", f"Check that the {step.where} has every program it runs."
    elif re.search(r"\$'[^']*\\r'|\r: (invalid option|No such file)", done.output):
        error.blame, error.fix = "setup", "It reads a script saved with CRLF. Convert that to LF."
    return error


@contextmanager
def _protecting_files(step: plan.Command, argv: list[str], context: Context) -> Iterator[None]:
    """Arrange that the command's edits are undone, and that no byte of the user's is lost."""
    if not step.edits_sources:
        keep_uncommitted_work(context)
        yield
        return
    context.sources_at_start.result()  # It must not see the job's own edits.
    root, sources, inventory = context.root, context.sources, context.outputs.inventory
    argv = argv[argv[0] == "sudo" :]
    named = files_named(argv, step.cwd or root, root)
    undone = sources.only_sources(named)
    if not names_its_files(argv):
        # These commands take a moment, so what git then shows as changed is their work.
        with context.edits.watching(undone, sources.is_source, new_files=applies_a_patch(argv)):
            yield
        return
    if context.bazel_commands and undone:  # From here on, a copy to an untracked file is a result.
        undone = list(set(git.paths(root, "ls-files")).intersection(undone))
    results = {root / name: stamp_of(root / name) for name in set(named) - set(undone)}
    users = [path for path, stamp in results.items() if stamp and not inventory.owns(path)]
    with context.edits.watching(undone), context.edits.keeping(users, context.session.warn):
        yield
    # Otherwise each run would keep a copy of the result of the run before.
    written = (path for path, stamp in results.items() if stamp_of(path) not in (None, stamp))
    context.outputs.register(*(p for p in written if sources.is_source(str(p.relative_to(root)))))


def keep_uncommitted_work(context: Context) -> None:
    """Save the user's modified files before a program that may overwrite them unseen."""
    context.edits.save_originals(context.sources_at_start.result().modified)


class OutputWatcher:
    """Lists the files that commands write in the output folder as this run's."""

    def __init__(self, context: Context) -> None:
        self._context, self._outputs = context, context.outputs
        self._before = self._stamps()
        self._users = {path for path in self._before if not self._outputs.inventory.owns(path)}

    def note_changes(self) -> None:
        outputs, now = self._outputs, self._stamps()
        outputs.drop_removed()
        for path in sorted(path for path in now if now[path] != self._before.get(path)):
            if not path.stat().st_mode & stat.S_IWUSR and os.geteuid() == path.stat().st_uid:
                # A copy of Bazel's read-only output would stop the same copy on the next run.
                path.chmod(path.stat().st_mode | stat.S_IWUSR)
            if path.parent == outputs.folder:
                self._add(path)
            elif path not in self._users:
                outputs.register(path)
        self._before = self._stamps()

    def _add(self, path: Path) -> None:
        outputs, is_ours = self._outputs, path not in self._users
        if path in outputs.paths and outputs.inventory.digest(path) == outputs.entry(path).sha256:
            return  # It has been touched, and is the same file.
        is_checked = path.name.endswith(".whl") or (
            path.name.endswith((".tar.gz", ".zip")) and self._context.plan.has(plan.CheckArchives)
        )
        outputs.add_built(path, self._context.origin(), needs_verifying=is_checked, is_ours=is_ours)

    def _stamps(self) -> dict[Path, Stamp]:
        test_folder = self._context.root / upstream.WHEEL_TEST_FOLDER
        files = [*self._outputs.folder.glob("*"), *test_folder.glob("*.whl")]
        stamps = {path: stamp_of(path) for path in files if not path.name.startswith(log.FILE_NAME)}
        return {path: stamp for path, stamp in stamps.items() if stamp}


def runnable(argv: list[str], cwd: Path) -> list[str]:
    """Adjust the two kinds of command that would fail for no fault of the code."""
    if argv == ["mkdir", f"./{upstream.WHEEL_TEST_FOLDER}"]:
        return ["mkdir", "-p", argv[1]]  # Older scripts fail here on their second run.
    return _with_unix_line_ends(argv, cwd)


def _with_unix_line_ends(argv: list[str], cwd: Path) -> list[str]:
    """Hand bash a CRLF script's text with LF line ends, under the script's own name."""
    script, *arguments = argv[1:] if argv[0] == "bash" and argv[1:] else argv
    if not script.endswith(".sh") or not (cwd / script).is_file():
        return argv
    saved = (cwd / script).read_bytes()
    if b"\r\n" not in saved and not saved.startswith(b"\xef\xbb\xbf"):
        return argv
    text = (cwd / script).read_text("utf-8-sig", "surrogateescape")
    return ["bash", "-c", re.sub(r"\bBASH_SOURCE(\[0\])?", "0", text), script, *arguments]
