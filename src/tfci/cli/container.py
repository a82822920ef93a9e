"""`tfci shell`, `tfci clean` and `tfci image`."""

import os
import sys
from pathlib import Path

import click

from tfci.cli import options
from tfci.cli.job_options import JobOptions, job_options
from tfci.cli.options import example


def _to_stderr(lines: bytes) -> None:
    click.echo(lines, err=True, nl=False)


@click.command(
    epilog=example("tfci shell -e py312,linux_x86", "tfci shell -- bazel info output_base")
)
@click.argument("command", nargs=-1)
@options.envs
@options.checkout
def shell(command: tuple[str, ...], envs: str | None, checkout: str | None) -> None:
    """Open a shell, or run COMMAND, with the job's settings and in its container if it has one."""
    from tfci.commands.shell import enter
    from tfci.config.load import load_config
    from tfci.report import plans

    config = load_config(envs, checkout)
    plans.announce(config)
    argv, variables = enter(
        config, command, _to_stderr, tty=sys.stdin.isatty() and sys.stdout.isatty()
    )
    os.chdir(config.root)
    os.execvpe(argv[0], argv, variables)


@click.command(epilog=example("tfci clean --dry-run"))
@click.option(
    "--caches", is_flag=True, help="Also remove caches, downloaded wheels and the volume."
)
@options.checkout
@options.dry_run
@options.as_json
def clean(caches: bool, checkout: str | None, dry_run: bool, as_json: bool) -> None:
    """Remove this checkout's container, and the outputs that are still as tfci wrote them."""
    from tfci.commands.clean import clean, removable
    from tfci.config.checkout import find_root
    from tfci.report import terminal

    removed = []
    for thing in (removable if dry_run else clean)(find_root(checkout), caches=caches):
        removed.append(thing)
        terminal.say(f"{'Would remove' if dry_run else 'Removed'} {thing}", stderr=as_json)
    if as_json:
        terminal.print_json({"removed": removed})
    elif not removed:
        terminal.say("Nothing to remove.")


@click.group(epilog=example("tfci image digest registry.example/team/build:2.21"))
def image() -> None:
    """Build the CI image, look up a tag's digest, or pin one in a file."""


@image.command(
    short_help="Build the CI image.", epilog=example("tfci image build -e py312,linux_x86")
)
@job_options
def build(job: JobOptions) -> None:
    """Build TFCI_DOCKER_IMAGE, and push it if TFCI_DOCKER_REBUILD_UPLOAD_ENABLE is on."""
    from tfci.common_steps import image_build
    from tfci.plan import Phase, Plan, Stage

    config = job.config()
    job.carry_out(
        Plan("image build", (Stage("image", Phase.IMAGE, tuple(image_build(config.settings))),)),
        config,
    )


@image.command(epilog=example("tfci image digest registry.example/team/build:2.21"))
@click.argument("reference", metavar="IMAGE:TAG")
@options.as_json
def digest(reference: str, as_json: bool) -> None:
    """Print the digest that the registry has for a tag."""
    from tfci.docker.image import resolve_digest
    from tfci.report import terminal

    found = resolve_digest(reference, _to_stderr)
    terminal.print_json({"image": reference, "digest": found}) if as_json else terminal.say(found)


@image.command(
    epilog=example("tfci image pin configs.bzl registry.example/build:2.21 --name r2.21")
)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("reference", metavar="IMAGE:TAG")
@click.option("--name", help="The word that marks the lines to change. [default: the image's name]")
@options.dry_run
@options.as_json
def pin(file: Path, reference: str, name: str | None, dry_run: bool, as_json: bool) -> None:
    """Rewrite the digest pinned in FILE. A failed look-up leaves the file as it was."""
    from tfci.docker.image import find_pins, resolve_digest, write_pins
    from tfci.report import terminal

    old = find_pins(file, reference, name)
    new = resolve_digest(reference, _to_stderr)
    if not dry_run:
        write_pins(file, old, new)
    if as_json:
        lines = [{"line": number, "was": was} for number, was in old.items()]
        return terminal.print_json({"file": file, "digest": new, "lines": lines})
    for number, was in old.items():
        terminal.say(
            f"{file}:{number}: " + (f"{was} is current" if was == new else f"{was} -> {new}")
        )
    return None
