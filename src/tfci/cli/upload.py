"""The command that publishes a release."""

import click

from tfci.cli import options


@click.command(
    epilog=options.example(
        "tfci upload -e versions_upload --dry-run",
        "tfci upload -e versions_upload --matrix 'py{311,312},linux_x86{,_cuda}'",
    )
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
def upload(
    envs: str | None,
    checkout: str | None,
    dry_run: bool,
    as_json: bool,
    waive: tuple[str, ...],
    overwrite: bool,
    matrix: tuple[str, ...],
) -> None:
    """Check the staged release, then publish it.

    Nothing is written unless the whole release passes the gate. After a failure, run the same
    command again and it finishes the rest.
    """
    from tfci import upstream
    from tfci.commands import upload as flow
    from tfci.config.load import load_config
    from tfci.report.plans import announce
    from tfci.scripts.stand_ins import require_unchanged

    config = load_config(envs, checkout)
    require_unchanged(config, upstream.SCRIPTS / "upload.sh")
    announce(config)
    policy = flow.prepare(config, matrix, waive, overwrite)
    (flow.rehearse if dry_run else flow.publish)(config, policy, as_json)
