"""Running a script's command as the script meant it, and wording its failure."""

import glob
import re
from pathlib import Path

from tfci.errors import Blame, PassedThrough, StepError, TfciError
from tfci.machine import Finished
from tfci.plan import Command, Script


def resolved_argv(step: Command, root: Path, output_dir: Path) -> list[str]:
    cwd = step.cwd or root
    argv = []
    for index, word in enumerate(step.argv):
        argv += _expand(word, cwd, (output_dir, root)) if index in step.globs else [word]
    if argv[0] == "mkdir" and "-p" not in argv:
        argv.insert(1, "-p")  # Older scripts fail here on their second run.
    return _with_unix_line_ends(argv, cwd)


def failure_of(step: Command, done: Finished) -> TfciError:
    cause, fix = f"`{step.describe()}` exited {done.code}.", "See its output in script.log."
    blame: Blame = "code"
    if done.code in (126, 127):
        blame, fix = "setup", f"Check that the {step.where} has every program that it runs."
    elif re.search(r"\$'[^']*\\r'|\r: (invalid option|No such file)", done.output):
        blame, fix = (
            "setup",
            "It reads a script saved with CRLF, which bash cannot. Convert it to LF.",
        )
    if isinstance(step, Script):
        return PassedThrough(done.code, cause, fix, blame)
    return StepError(cause, fix, blame)


def _expand(pattern: str, cwd: Path, literal_folders: tuple[Path, ...]) -> list[str]:
    """Like the shell, pass on a pattern that matches nothing."""
    folder = next((f"{f}/" for f in literal_folders if pattern.startswith(f"{f}/")), "")
    escaped = glob.escape(folder) + pattern.removeprefix(folder)
    return sorted(glob.glob(escaped, root_dir=cwd)) or [pattern]  # noqa: PTH207


def _with_unix_line_ends(argv: list[str], cwd: Path) -> list[str]:
    """Bash cannot run a CRLF script, so hand it the text, under the script's own name."""
    script, *arguments = argv[1:] if argv[0] == "bash" and argv[1:] else argv
    if not script.endswith(".sh") or not (cwd / script).is_file():
        return argv
    saved = (cwd / script).read_bytes()
    if b"\r\n" not in saved and not saved.startswith(b"\xef\xbb\xbf"):
        return argv
    text = (cwd / script).read_text("utf-8-sig", "surrogateescape")
    return ["bash", "-c", re.sub(r"\bBASH_SOURCE(\[0\])?", "0", text), script, *arguments]
