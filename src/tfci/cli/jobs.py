"""The commands of the jobs that take arguments of their own."""

from pathlib import Path

import click

from tfci.cli import options
from tfci.cli.job_options import JobOptions, job_options
from tfci.cli.options import example
from tfci.jobs.table import JOBS

FILES = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(
    epilog=example("tfci verify dist/*.whl", "tfci verify --thorough -e py312,linux_x86,no_docker")
)
@click.argument("wheels", nargs=-1, type=FILES)
@click.option(
    "--thorough", is_flag=True, help="Also try the lowest dependencies, more Pythons, a custom op."
)
@options.waive
@job_options
def verify(
    job: JobOptions, wheels: tuple[Path, ...], thorough: bool, waive: tuple[str, ...]
) -> None:
    """Repair, inspect, measure, install and import wheels, as one set.

    It needs no checkout. With no envs, nothing is repaired, and each wheel's tag chooses its
    Python. With no WHEELS, takes those in the output folder and keeps them in its unrepaired/.
    """
    from tfci.jobs import wheel

    config = job.config()
    job.carry_out(wheel.verify(config, wheels, thorough=thorough, waive=waive), config)


@click.command(epilog=example("tfci stage -e py312,linux_x86,versions_upload"))
@click.argument("files", nargs=-1, type=FILES)
@click.option("--replace", is_flag=True, help="Overwrite other bytes under the same name.")
@click.option(
    "--allow-failed", is_flag=True, help="Stage files that failed a check, and record that."
)
@job_options
def stage(job: JobOptions, files: tuple[Path, ...], replace: bool, allow_failed: bool) -> None:
    """Copy files to the staging bucket, where `tfci upload` finds them.

    With no FILES, takes the wheels and archives in the output folder, which must come from this
    commit and have passed their checks.
    """
    from tfci.jobs import wheel

    config = job.config()
    job.carry_out(wheel.stage(config, files, replace=replace, allow_failed=allow_failed), config)


@click.command(epilog=example("tfci check changed -e py312,linux_x86"))
@click.argument("scope", type=click.Choice(["changed", "full"]))
@click.option("--base", metavar="BRANCH", help="What the native checks compare with.")
@job_options
def check(job: JobOptions, scope: str, base: str | None) -> None:
    """Run the checkout's bats suites, or native checks where it has none."""
    config = job.config()
    config = config.changed({"TFCI_CHECK_BASE": base}) if base else config
    job.carry_out(JOBS[f"check {scope}"].plan(config), config)


@click.command(epilog=example("tfci requirements -e py312,linux_x86 --all --upgrade"))
@click.option("--python", "pythons", metavar="X.Y", multiple=True, help="[default: the env's]")
@click.option("--all", "every", is_flag=True, help="Every Python that has a lock file.")
@click.option("--upgrade", is_flag=True, help="Move every pin to the newest release.")
@click.option("--pre", is_flag=True, help="Allow pre-releases.")
@job_options
def requirements(
    job: JobOptions, pythons: tuple[str, ...], every: bool, upgrade: bool, pre: bool
) -> None:
    """Update lock files and show which pins changed. A failure leaves the old files."""
    from tfci.jobs.requirements import requirements

    config = job.config()
    flags = ["--upgrade"] * upgrade + ["--pre"] * pre
    job.carry_out(requirements(config, pythons, every=every, flags=flags), config)


@click.command(
    "any",
    epilog=example(
        "tfci any -e py312,linux_x86 //tensorflow/core:lib_test",
        "tfci any -e py312,linux_x86,nightly_upload --script ci/official/wheel.sh",
    ),
)
@options.any_request
@click.option(
    "--script", envvar="TF_ANY_SCRIPT", show_envvar=True, default="", help="A job or script."
)
@job_options
def any_(job: JobOptions, targets: tuple[str, ...], mode: str, extra_env: str, script: str) -> None:
    """Run Bazel on TARGETS (default $TF_ANY_TARGETS), or run a script. Never uploads.

    Put -- before Bazel's own flags.
    """
    from tfci.jobs.any import any_job, request_for
    from tfci.jobs.read_only import load_read_only

    typed = click.get_current_context().get_parameter_source("script")
    if targets and script and typed == click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("Give targets or --script, not both.")
    config = load_read_only(job.envs, job.checkout, job.host, extra_env)
    job.carry_out(any_job(config, request_for(targets, mode, "" if targets else script)), config)
