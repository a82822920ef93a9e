"""The options that every job takes, and the command of a job that takes no others."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tfci.cli import options
from tfci.errors import SettingsError, TraceError
from tfci.jobs.table import Job

if TYPE_CHECKING:
    from tfci.config.load import Config
    from tfci.machine import System
    from tfci.plan import Plan


@dataclass(frozen=True)
class JobOptions:
    envs: str | None
    checkout: str | None
    dry_run: bool
    as_json: bool
    host: "System | None"
    resume: bool
    timeout: float | None

    def config(self) -> "Config":
        from tfci.config.load import load_config

        return load_config(self.envs, self.checkout, self.host)

    def carry_out(self, plan: "Plan", config: "Config") -> None:
        from tfci.report import plans, terminal

        plans.announce(config)
        if not self.dry_run:
            from tfci.runner.run import run_plan

            run_plan(plan, config, self.as_json, resuming=self.resume)
        elif self.as_json:
            terminal.print_json(plans.plan_json(plan, config))
        else:
            plans.show_plan(plan, config)


def job_options(command: Callable[..., None]) -> Callable[..., None]:
    @options.envs
    @options.checkout
    @options.dry_run
    @options.as_json
    @options.host
    @click.option("--resume", is_flag=True, help="Continue the last run from its failed stage.")
    @options.timeout
    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        given = JobOptions(**{name: values.pop(name) for name in JobOptions.__annotations__})
        if given.host and not given.dry_run:
            raise click.UsageError("--host only answers for another system. Add --dry-run.")
        options.limit_time(given.timeout)
        try:
            command(given, **values)
        except (SettingsError, TraceError):
            if not given.dry_run:
                from tfci.runner.report_files import withdraw_green_reports

                withdraw_green_reports(given.checkout)
            raise

    return with_options


def plain_command(job: Job) -> click.Command:
    @click.command(
        job.name,
        help=f"{job.summary}\n\nBazel flags after -- are added to the job's builds and tests.",
        epilog=options.example(f"tfci {job.name} {job.example}"),
    )
    @click.argument("flags", metavar="[-- FLAG...]", nargs=-1)
    @job_options
    def command(given: JobOptions, flags: tuple[str, ...]) -> None:
        from tfci.bazel.flags import split_arguments

        for argument in split_arguments(flags):
            if not argument.name:
                raise click.UsageError(
                    f"{argument.text} is not a Bazel flag. Name envs with -e, and run other "
                    "targets with `tfci any`."
                )
        config = given.config()
        given.carry_out(job.plan(config).with_bazel_flags(*flags), config)

    return command
