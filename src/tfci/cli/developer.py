"""Commands for finding your way: the demo, the settings, and the state of this machine."""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfci.cli import options
from tfci.cli.options import example

if TYPE_CHECKING:
    from tfci.machine import System


@click.command(epilog=example("tfci demo /tmp/demo"))
@click.argument(
    "folder", metavar="[DIR]", default="tfci-demo", type=click.Path(file_okay=False, path_type=Path)
)
@click.option("--no-run", is_flag=True, help="Only write the workspace.")
@options.as_json
def demo(folder: Path, no_run: bool, as_json: bool) -> None:
    """Write a small Bazel workspace to DIR (default tfci-demo), and run its wheel job.

    If this machine has no Bazel 7, one is installed in your cache folder.
    """
    from tfci.commands.demo import run_demo, write_workspace
    from tfci.report import terminal

    root = write_workspace(folder)
    if not no_run:
        run_demo(root, as_json=as_json)
    elif as_json:
        terminal.print_json({"checkout": root})
    else:
        terminal.say(f"The demo workspace is in {root}.")


@click.command(epilog=example("tfci init", "tfci init //python/... --workflow gs://my-releases"))
@click.argument("patterns", metavar="[TARGETS]...", nargs=-1)
@click.option(
    "--workflow",
    "bucket",
    metavar="gs://BUCKET",
    help="Also write a GitHub workflow that releases through this bucket.",
)
@options.checkout
@options.dry_run
@options.as_json
def init(
    patterns: tuple[str, ...],
    bucket: str | None,
    checkout: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Find the wheel, test and lock-file targets among TARGETS (default //...), and write tfci.env.

    It also has git ignore the output folder. It overwrites nothing.
    """
    from tfci.commands.init import EVERYTHING, plan_setup
    from tfci.config.checkout import find_root
    from tfci.report import terminal

    root = find_root(checkout)
    terminal.say(f"Looking at {root} ...", stderr=True)
    setup = plan_setup(root, patterns or EVERYTHING, bucket)
    if not dry_run:
        setup.write()
    if as_json:
        files = {"checkout": root, "added": setup.additions, "kept": setup.kept}
        return terminal.print_json({**files, "notes": setup.notes, "next": setup.next_command})
    for name, text in setup.additions.items():
        terminal.say((f"{'Would write' if dry_run else 'Wrote'} to {name}", "bold"))
        if dry_run or not name.endswith(".yml"):
            terminal.say(textwrap.indent(text.strip(), "  "))
    for line in [*(f"Kept {name}, which exists." for name in setup.kept), *setup.notes]:
        terminal.say(line)
    return terminal.say(("Next: ", "bold"), setup.next_command)


@click.command(
    epilog=example("tfci env -e py312,linux_x86", 'eval "$(tfci env -e py312,linux_x86 --export)"')
)
@options.envs
@options.checkout
@options.as_json
@options.host
@click.option("--all", "everything", is_flag=True, help="Show empty settings too.")
@click.option("--list", "list_envs", is_flag=True, help="List the envs that can be named.")
@click.option("--export", is_flag=True, help="Print `export` lines. These show secrets.")
def env(
    envs: str | None,
    checkout: str | None,
    as_json: bool,
    host: "System | None",
    everything: bool,
    list_envs: bool,
    export: bool,
) -> None:
    """Show each setting, and the file that set it."""
    from tfci.config.checkout import env_names, find_root
    from tfci.report import terminal

    if export and (as_json or list_envs):
        raise click.UsageError("--export goes with neither --json nor --list.")
    if list_envs:
        names = env_names(find_root(checkout))
        return terminal.print_json({"envs": names}) if as_json else terminal.say("\n".join(names))

    from tfci.config.load import load_config
    from tfci.config.versions import read_versions
    from tfci.report import plans

    config = load_config(envs, checkout, host)
    versions = read_versions(config)
    plans.announce(config)
    if export:
        sys.stdout.buffer.write(plans.export_lines({**config.tfci_variables, **versions}))
    elif as_json:
        terminal.print_json(plans.settings_json(config, versions))
    else:
        plans.show_settings(config, versions, everything=everything)
    return None


@click.command(epilog=example("tfci doctor -e py312,linux_x86_cuda"))
@click.argument("job", nargs=-1)
@options.envs
@options.checkout
@options.as_json
def doctor(job: tuple[str, ...], envs: str | None, checkout: str | None, as_json: bool) -> None:
    """Say whether this machine can run JOB (default wheel), and how to fix each problem."""
    from dataclasses import asdict

    from tfci.commands.doctor import examine
    from tfci.config.load import load_config
    from tfci.errors import MachineError
    from tfci.report import plans, terminal

    config = load_config(envs, checkout)
    name = " ".join(job) or "wheel"
    plans.announce(config)
    answers = examine(name, config)
    if as_json:
        terminal.print_json({"job": name, "checks": [asdict(answer) for answer in answers]})
    styles = {"ok": "green", "warning": "bold yellow", "error": "bold red"}
    for answer in () if as_json else answers:
        terminal.say(
            (f"{answer.status:8}", styles[answer.status]), f"{answer.name}: {answer.found}"
        )
        if answer.fix:
            terminal.say(("        fix: ", "bold"), answer.fix)
    if broken := [answer.name for answer in answers if answer.status == "error"]:
        raise MachineError(f"This machine cannot run `tfci {name}` yet: see {', '.join(broken)}.")
