"""The commands that publish a release, show it and take it back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfci.cli import options

if TYPE_CHECKING:
    from tfci.config.load import Config


@click.command(
    epilog=options.example(
        "tfci upload -e versions_upload --dry-run",
        "tfci upload -e versions_upload --matrix 'py{311,312},linux_{x86,arm64}'",
        "tfci upload --dry-run dist/*",
    )
)
@click.argument(
    "files", nargs=-1, metavar="[FILE]...", type=click.Path(exists=True, path_type=Path)
)
@options.envs
@options.checkout
@options.dry_run
@options.as_json
@options.waive
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace files with other bytes in the version's folder. Never on an index.",
)
@click.option(
    "--matrix",
    metavar="PATTERN",
    multiple=True,
    help="Cells that must all be there. May repeat. [default: $TFCI_RELEASE_MATRIX]",
)
@click.option(
    "--previous",
    metavar="MANIFEST",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An earlier release-manifest.json to compare with, or to add to. May repeat.",
)
def upload(
    files: tuple[Path, ...],
    envs: str | None,
    checkout: str | None,
    dry_run: bool,
    as_json: bool,
    waive: tuple[str, ...],
    overwrite: bool,
    matrix: tuple[str, ...],
    previous: tuple[Path, ...],
) -> None:
    """Check a release, then publish it: the named files and folders, or else all that is staged.

    Nothing is written unless the whole release passes the gate. After a failure, run the same
    command again and it finishes the rest.
    """
    from tfci import upstream
    from tfci.commands import upload as command
    from tfci.scripts.stand_ins import require_unchanged

    config = _load(envs, checkout)
    require_unchanged(config, upstream.SCRIPTS / "upload.sh")
    request = command.prepare(
        config,
        files,
        matrix=matrix,
        waive=waive,
        previous=previous,
        overwrite=overwrite,
        dry_run=dry_run,
    )
    (command.dry_run if dry_run else command.publish)(config, request, as_json)


@click.group(
    epilog=options.example(
        "tfci release show -e versions_upload 2.16.0",
        "tfci release withdraw -e versions_upload 2.16.0 --dry-run",
        "tfci release unstage -e versions_upload '*-cp39-*'",
    )
)
def release() -> None:
    """Show or withdraw a release, or unstage files."""


@release.command()
@click.argument("version", required=False)
@options.envs
@options.checkout
@options.as_json
def show(version: str | None, envs: str | None, checkout: str | None, as_json: bool) -> None:
    """Show a release's files, and where each came from.

    VERSION may also be the path of a release-manifest.json. The default is the newest release.
    """
    from tfci.commands import release as command

    with _applied(envs, checkout) as config:
        command.show(config, version, as_json)


@release.command()
@click.argument("version")
@click.option(
    "--reason",
    default="This version was withdrawn.",
    help="Text for the mark, which is as public as the release.",
)
@options.envs
@options.checkout
@options.dry_run
@options.as_json
def withdraw(
    version: str, reason: str, envs: str | None, checkout: str | None, dry_run: bool, as_json: bool
) -> None:
    """Take a version out of the latest folder for good.

    The latest folder goes back to the newest remaining release, and `tfci upload` refuses the
    version from then on. Its own folder is kept.
    """
    from tfci.commands import release as command

    with _applied(envs, checkout) as config:
        command.withdraw(config, version, reason, dry_run, as_json)


@release.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@options.envs
@options.checkout
@options.dry_run
@options.as_json
def unstage(
    names: tuple[str, ...], envs: str | None, checkout: str | None, dry_run: bool, as_json: bool
) -> None:
    """Remove files from staging, by name or shell pattern."""
    from tfci.commands import release as command

    with _applied(envs, checkout) as config:
        command.unstage(config, names, dry_run, as_json)


def _load(envs: str | None, checkout: str | None) -> "Config":
    from tfci.config.load import load_config
    from tfci.report.plans import announce

    config = load_config(envs, checkout)
    announce(config)
    return config


@contextmanager
def _applied(envs: str | None, checkout: str | None) -> Iterator["Config"]:
    from tfci.runner.session import job_environment

    with job_environment(config := _load(envs, checkout)):
        yield config
