"""The `tfci` command: its table of commands, and how each kind of failure ends."""

import atexit
import gc
import importlib
import os
import sys
from contextlib import suppress
from typing import NoReturn

import click

from tfci import __version__
from tfci.errors import Interrupted, TfciError, UsageError, from_os_error
from tfci.jobs.table import DEVELOPERS, JOBS, RELEASERS, RUNNERS

# Each command's module in this package, and its line in the help. Keeping the lines here lets
# `tfci --help` and completion answer without importing any command. Jobs come from their table.
_OTHER_COMMANDS = {
    DEVELOPERS: {
        "demo": ("developer", "Build a small example workspace, end to end."),
        "init": ("developer", "Write a tfci.env for a Bazel project."),
        "env": ("developer", "Show each setting and the file that set it."),
        "doctor": ("developer", "Check that this machine can run a job."),
        "repro": ("diagnose", "Run a failed CI job here, from its log."),
        "bisect": ("diagnose", "Find the commit or the published wheel that broke something."),
        "why": ("diagnose", "Say why Bazel rebuilt what it did."),
        "shell": ("container", "Open a shell in the job's environment."),
        "clean": ("container", "Remove this checkout's container and outputs."),
    },
    RUNNERS: {
        "matrix": ("matrix", "Run a job for a table of Pythons and platforms."),
    },
    RELEASERS: {
        "image": ("container", "Build the CI image, or pin its digest."),
        "release": ("upload", "Show or withdraw a release, or unstage files."),
    },
    "For any wheel": {
        "repair": ("wheels", "Run `auditwheel repair`, faster."),
        "inspect": ("wheels", "Find faults in wheels."),
        "diff": ("wheels", "Show what users lose between two wheels."),
        "size": ("wheels", "Check wheels against size limits."),
    },
}
SECTIONS = {
    title: {j.name.split()[0]: (j.command, j.summary) for j in JOBS.values() if j.section == title}
    | others
    for title, others in _OTHER_COMMANDS.items()
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            from difflib import get_close_matches

            hints = [
                f" Did you mean '{name}'?" for name in get_close_matches(cmd_name, COMMANDS, 1)
            ]
            ctx.fail(f"No such command '{cmd_name}'.{''.join(hints)}")
        if not COMMANDS[cmd_name][0]:
            from tfci.cli.job_options import plain_command

            return plain_command(JOBS[cmd_name])
        module = importlib.import_module(f"tfci.cli.{COMMANDS[cmd_name][0]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:15}", line) for name, (_, line) in section.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tfci")
def cli() -> None:
    """Run TensorFlow's CI build-and-release pipeline from its own env files.

    `tfci COMMAND -h` shows a command's options and an example.
    """
    from tfci import environment, machine, masking

    environment.forget_git_location()
    masking.learn(os.environ)
    masking.learn_arguments(sys.argv)
    machine.stop_on_signals()


def _fail(error: TfciError) -> NoReturn:
    from tfci.report import terminal, workflow

    with workflow.as_text(lambda line: click.echo(line, err=True, nl=False)):
        terminal.say(("error: ", "bold red"), error.cause, stderr=True)
        if error.fix:
            terminal.say(("fix: ", "bold"), error.fix, stderr=True)
    _exit_with(error)


def _exit_with(error: TfciError) -> NoReturn:
    from tfci.report import terminal

    if "--json" in sys.argv and not terminal.printed_json:
        failure = {"cause": error.cause, "fix": error.fix}
        with suppress(OSError):  # Standard output may be what failed.
            terminal.print_json({"error": failure, "exit_code": error.exit_code})
    sys.exit(error.exit_code)


def _replace_closed_streams() -> None:
    """Refuse a closed standard output, and put /dev/null in place of the other two streams."""
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: PTH123, SIM115
    if not sys.stdout:
        message = "error: Standard output is closed.\nfix: Redirect it to /dev/null instead."
        print(message, file=sys.stderr)
        sys.exit(UsageError.exit_code)
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115


def main() -> NoReturn:
    if os.name == "nt":
        sys.exit("error: tfci does not run on Windows.\nfix: Plan in WSL, with --host windows.")
    _replace_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports make many objects and little garbage. Searching them for it slows every command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        code = cli(prog_name="tfci", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        _exit_with(UsageError(error.format_message()))
    except click.Abort as abort:
        click.echo("Interrupted.", err=True)
        sys.exit(abort.__cause__.exit_code if isinstance(abort.__cause__, Interrupted) else 130)
    except TfciError as error:
        _fail(error)
    except BrokenPipeError:
        os._exit(141)  # A normal exit would flush the closed pipe again, and complain.
    except OSError as error:
        _fail(from_os_error(error))
    sys.exit(code or 0)
