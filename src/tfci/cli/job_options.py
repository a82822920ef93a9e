"""The options that every job takes, and what they make of its plan."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tfci.cli import options

if TYPE_CHECKING:
    from tfci.config.bash import System
    from tfci.config.load import Config
    from tfci.plan import Plan


@dataclass(frozen=True)
class Job:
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

    def named(self, name: str, config: "Config | None" = None) -> None:
        from tfci.jobs.catalog import JOBS

        config = config or self.config()
        self.carry_out(JOBS[name](config), config)


def job_options(command: Callable[..., None]) -> Callable[..., None]:
    @options.envs
    @options.checkout
    @options.dry_run
    @options.as_json
    @options.host
    @click.option("--resume", is_flag=True, help="Continue the last run from its failed stage.")
    @options.timeout
    @functools.wraps(command)
    def with_job(**values: Any) -> None:
        job = Job(**{name: values.pop(name) for name in Job.__annotations__})
        if job.host and not job.dry_run:
            raise click.UsageError("--host only answers for another system. Add --dry-run.")
        options.limit_time(job.timeout)
        command(job, **values)

    return with_job
