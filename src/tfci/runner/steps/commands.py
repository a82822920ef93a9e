"""The steps that run a script's command as the script meant it."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from tfci import git, plan, upstream
from tfci.bazel.exit_codes import BAZELISK_ERROR
from tfci.errors import PassedThrough, StepError, TfciError
from tfci.machine import Finished, capture
from tfci.run_record import Invocation
from tfci.runner import log
from tfci.runner.context import Context
from tfci.runner.edited_files import files_named, names_its_files
from tfci.runner.inventory import stamp_of
from tfci.trouble import OUT_OF_MEMORY, machine_trouble

# The folder is quoted, as the scripts' own unquoted paths would break on a space or a bracket.
_EXPAND = 'IFS=; for match in "$1"$2; do printf "%s\\0" "$match"; done'
_KILLED = 137


def run_command(step: plan.Command, context: Context) -> None:
    argv = expanded_argv(step, context)
    if argv[0] == "mkdir" and "-p" not in argv:
        argv.insert(1, "-p")  # Older scripts fail here on their second run.
    # A command that runs after a file is built, and before it is staged, is one of its checks.
    outputs, check = context.outputs, f"command {step.describe()}"
    is_check = outputs.checks.origin and context.session.current_stage.phase != plan.Phase.STAGE
    try:
        with _undone_later(step, argv, context):
            run_program(step, argv, context)
    except TfciError as error:
        if is_check and error.blame == "code":
            outputs.note_built(check, "failed")
        raise
    if outputs.has_failed(check):
        outputs.note_built(check, "passed")


def run_script(step: plan.Script, context: Context) -> None:
    with context.session.run_log.out_of_the_way():
        run_program(step, list(step.argv), context)


def run_program(step: plan.Program, argv: list[str], context: Context) -> None:
    cwd, (runner, sink) = step.cwd or context.root, context.runner(step)
    with noting_outputs(context):
        done = runner.run(with_unix_line_ends(argv, cwd), cwd=cwd, env=step.env, sink=sink)
    note_links(step, done.code, context)
    if done.code and not step.may_fail:
        raise failure_of(step, done)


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


def failure_of(step: plan.Program, done: Finished) -> TfciError:
    cause = f"`{step.describe()}` exited {done.code}."
    error: TfciError = StepError(cause, "Read its output in script.log.")
    if isinstance(step, plan.Script):
        error = PassedThrough(done.code, cause, error.fix, "code")
    if trouble := machine_trouble(done.output) or (done.code == _KILLED and OUT_OF_MEMORY):
        error.blame, error.is_local, error.fix = "infrastructure", True, trouble.fix
        error.cause = f"{cause.removesuffix('.')}: {trouble.what}."
    elif BAZELISK_ERROR.search(done.output):
        error.blame, error.fix = (
            "infrastructure",
            "Check the network: Bazelisk could not get Bazel.",
        )
    elif done.code in (126, 127):
        error.blame, error.fix = "setup", f"Check that the {step.where} has every program it runs."
    elif re.search(r"\$'[^']*\\r'|\r: (invalid option|No such file)", done.output):
        error.blame, error.fix = "setup", "It reads a script saved with CRLF. Convert that to LF."
    return error


def _undone_later(
    step: plan.Command, argv: list[str], context: Context
) -> AbstractContextManager[None]:
    if not step.edits_sources:
        return nullcontext()
    context.sources_at_start.result()  # It must not see the job's own edits.
    if not names_its_files(argv):
        # These commands take a moment, so what git then shows as changed is their work.
        named = files_named(argv, context.root, context.root, context.sources)
        return context.edits.watching(
            named, lambda name: bool(context.sources.only_sources([name]))
        )
    named = files_named(argv, step.cwd or context.root, context.root, context.sources)
    if context.builds and named:  # From here on, a copy to an untracked file is a result.
        named = list(set(git.paths(context.root, "ls-files")).intersection(named))
    return context.edits.watching(named)


@contextmanager
def noting_outputs(context: Context) -> Iterator[None]:
    """List the files that the block writes in the output folder as this run's."""
    outputs, test_folder = context.outputs, context.root / upstream.WHEEL_TEST_FOLDER

    def stamps() -> dict[Path, object]:
        files = [*outputs.folder.iterdir(), *test_folder.glob("*.whl")]
        return {path: stamp_of(path) for path in files if not path.name.startswith(log.FILE_NAME)}

    before = stamps()
    users = {path for path, stamp in before.items() if stamp and not outputs.inventory.owns(path)}
    yield
    for path in sorted(path for path, now in stamps().items() if now and now != before.get(path)):
        if not path.stat().st_mode & stat.S_IWUSR and os.geteuid() == path.stat().st_uid:
            # A copy of Bazel's read-only output would stop the same copy on the next run.
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
        if path.parent == outputs.folder:
            is_checked = path.suffix == ".whl" or context.plan.has(plan.CheckArchives)
            is_ours = path not in users
            outputs.add_built(path, context.origin(), needs_verifying=is_checked, is_ours=is_ours)
        elif path not in users:
            outputs.register(path)


def with_unix_line_ends(argv: list[str], cwd: Path) -> list[str]:
    """Hand bash a CRLF script's text with LF line ends, under the script's own name."""
    script, *arguments = argv[1:] if argv[0] == "bash" and argv[1:] else argv
    if not script.endswith(".sh") or not (cwd / script).is_file():
        return argv
    saved = (cwd / script).read_bytes()
    if b"\r\n" not in saved and not saved.startswith(b"\xef\xbb\xbf"):
        return argv
    text = (cwd / script).read_text("utf-8-sig", "surrogateescape")
    return ["bash", "-c", re.sub(r"\bBASH_SOURCE(\[0\])?", "0", text), script, *arguments]
