"""`tfci matrix`."""

import click

from tfci.cli import options


@click.command(
    epilog=options.example(
        "tfci matrix wheel -e 'py{311,312},linux_x86{,_cuda}' --exclude py311,linux_x86_cuda"
    )
)
@click.argument("job", nargs=-1, required=True)
@options.envs_option("A pattern of env lists. May repeat. [default: $TFCI]")
@click.option("--exclude", metavar="LIST", multiple=True, help="Drop cells with all these envs.")
@click.option("--format", "form", type=click.Choice(["github"]), help="Print a workflow's matrix.")
@options.checkout
@options.dry_run
@options.as_json
@options.timeout
def matrix(
    job: tuple[str, ...],
    envs: tuple[str, ...],
    exclude: tuple[str, ...],
    form: str | None,
    checkout: str | None,
    dry_run: bool,
    as_json: bool,
    timeout: float | None,
) -> None:
    """Check every cell of a table of env lists, then run JOB for each in turn.

    Braces expand as in a shell. Each cell gets its own folder under the output folder.
    """
    import os

    from tfci.commands.matrix import plan_cells, run_cells
    from tfci.config.checkout import find_root
    from tfci.report import matrix, plans, terminal

    patterns = [*(envs or [os.environ.get("TFCI", "")]), *(f"!{drop}" for drop in exclude)]
    cells = plan_cells(" ".join(job), patterns, find_root(checkout))
    for warning in dict.fromkeys(warning for cell in cells for warning in cell.config.warnings):
        terminal.warn(warning)
    entries = [matrix.workflow_entry(planned.name, planned.cell) for planned in cells]
    if form:
        terminal.print_json({"include": entries}, one_line=True)
    elif dry_run and as_json:
        planned = (plans.plan_json(cell.plan, cell.config) for cell in cells)
        terminal.print_json({"cells": [e | p for e, p in zip(entries, planned, strict=True)]})
    elif dry_run:
        matrix.show_differences({c.cell.tfci: (c.plan, c.config.output_dir) for c in cells})
    else:
        options.limit_time(timeout)
        run_cells(cells, as_json)
