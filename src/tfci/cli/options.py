"""Options that many commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

F = TypeVar("F", bound=Callable[..., Any])


def _complete_envs(
    context: click.Context, _: click.Parameter, typed: str
) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    from tfci.config.checkout import env_names, find_root

    done, comma, last = typed.rpartition(",")
    names = env_names(find_root(context.params.get("checkout")))
    return [CompletionItem(done + comma + name) for name in names if name.startswith(last)]


def envs_option(help: str, **more: Any) -> Callable[[F], F]:
    return click.option(
        "-e",
        "--envs",
        metavar="LIST",
        multiple=True,
        shell_complete=_complete_envs,
        help=help,
        **more,
    )


envs = envs_option(
    "Env list. Repeats are joined. [default: $TFCI]",
    callback=lambda _, __, lists: ",".join(lists) if lists else None,
)
checkout = click.option(
    "-C",
    "--checkout",
    type=click.Path(exists=True, file_okay=False),
    help="The checkout. [default: the workspace around this folder]",
)
dry_run = click.option("--dry-run", is_flag=True, help="Show the plan and write nothing.")
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print only JSON on standard output."
)
host = click.option(
    "--host",
    type=click.Choice(["linux", "macos", "windows"]),
    help="Answer for another system, without running anything.",
)
waive = click.option(
    "--waive", metavar="ID[:SUBJECT]", multiple=True, help="Accept these findings. May repeat."
)
timeout = click.option(
    "--timeout",
    type=click.FloatRange(0, 10**7, min_open=True),
    metavar="SECONDS",
    help="Stop the run after this long.",
)


def any_request(command: F) -> F:
    """Add the targets and options that correspond to any.sh's variables, except its script."""
    mode = click.option(
        "--mode",
        metavar="VERB",
        default="test",
        envvar="TF_ANY_MODE",
        show_envvar=True,
        help="Bazel's verb, such as build or run. [default: test]",
    )
    extra_env = click.option(
        "--extra-env",
        metavar="LIST",
        default="",
        envvar="TF_ANY_EXTRA_ENV",
        show_envvar=True,
        help="More envs, after the list.",
    )
    return click.argument("targets", nargs=-1)(mode(extra_env(command)))


def limit_time(seconds: float | None) -> None:
    from tfci.machine import stop_after

    if seconds:
        stop_after(seconds)


def example(*commands: str) -> str:
    """Format commands as a help epilog that click does not re-wrap."""
    return "\b\nExample:\n" + "\n".join(f"  {command}" for command in commands)
