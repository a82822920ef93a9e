"""From a red or slow job to its cause: `tfci repro`, `tfci bisect` and `tfci why`."""

from io import BufferedReader
from pathlib import Path

import click

from tfci.cli import options
from tfci.cli.options import example

_END = "A commit, or with --wheels a version or a date."
_SCRIPT_SECONDS = 600


@click.command(epilog=example("tfci repro failed-job.log", "pbpaste | tfci repro - --dry-run"))
@click.argument("file", type=click.File("rb"))
@click.option("--whole-job", is_flag=True, help="Run the whole job, not only the failed targets.")
@click.option("--pinned", is_flag=True, help="Use the run's own commit and image, in a worktree.")
@click.option("--job", help="The job, if the text does not name it.")
@click.option("--extra-env", metavar="LIST", default="", help="More envs, such as no_docker.")
@options.envs_option(
    "Env list. [default: the text's, or else $TFCI]",
    callback=lambda _, __, lists: ",".join(lists) or None,
)
@options.checkout
@options.dry_run
@options.as_json
@options.timeout
def repro(
    file: BufferedReader,
    whole_job: bool,
    pinned: bool,
    job: str | None,
    extra_env: str,
    envs: str | None,
    checkout: str | None,
    dry_run: bool,
    as_json: bool,
    timeout: float | None,
) -> None:
    """Run a failed CI job here, with no uploads.

    FILE (or - for standard input) is a Kokoro BUILD_CONFIG, a job's log or part of one, or a
    run.json. It may be compressed with gzip, or be GitHub's zip of a workflow's logs.
    """
    from contextlib import nullcontext

    from tfci.commands.ci_log import read_failed_run
    from tfci.commands.repro import at_commit_of, reproduce
    from tfci.config.checkout import find_root
    from tfci.jobs.table import require_job
    from tfci.report import plans, terminal

    failed = read_failed_run(file, file.name)
    if failed.origin != file.name:
        terminal.say(f"Reading {failed.origin}", stderr=True)
    if job:
        failed.job = require_job(job)
    root = find_root(checkout)
    with at_commit_of(failed, root) if pinned and not dry_run else nullcontext(root) as tree:
        found = reproduce(failed, tree, envs, extra_env, whole_job=whole_job, pinned=pinned)
        plans.announce(found.config)
        if dry_run and as_json:
            return terminal.print_json(plans.plan_json(found.plan, found.config) | found.as_json())
        plans.show_reproduction(found.command, found.differences, stderr=as_json)
        if dry_run:
            return plans.show_plan(found.plan, found.config)
        from tfci.commands.worktree import with_disk_cache_of
        from tfci.runner.run import run_plan

        options.limit_time(timeout)
        plan = with_disk_cache_of(root, found.plan, found.config) if pinned else found.plan
        return run_plan(plan, found.config, as_json)


@click.command(
    epilog=example(
        "tfci bisect -e py312,linux_x86 --good v2.20.0 --bad HEAD //tensorflow/core:lib_test",
        "tfci bisect --wheels tf-nightly-cpu --good 2026-03-01 --bad 2026-06-30 --script repro.py",
    )
)
@click.option("--good", required=True, envvar="TF_BISECT_GOOD", show_envvar=True, help=_END)
@click.option("--bad", required=True, envvar="TF_BISECT_BAD", show_envvar=True, help=_END)
@click.option(
    "--script", envvar="TF_BISECT_SCRIPT", show_envvar=True, default="", help="A job or script."
)
@click.option("--repeat", type=click.IntRange(1, 1000), default=1, help="Passes needed to be good.")
@click.option("--wheels", "project", metavar="PROJECT", help="Search published versions of this.")
@click.option("--bucket", metavar="URI", help="Take the wheels from this folder of releases.")
@click.option(
    "--script-timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    metavar="SECONDS",
    help=f"With --wheels, a script that takes longer is bad. [default: {_SCRIPT_SECONDS}]",
)
@options.any_request
@options.envs
@options.checkout
@options.dry_run
@options.as_json
@options.timeout
def bisect(
    good: str,
    bad: str,
    script: str,
    repeat: int,
    project: str | None,
    bucket: str | None,
    script_timeout: float | None,
    targets: tuple[str, ...],
    mode: str,
    extra_env: str,
    envs: str | None,
    checkout: str | None,
    dry_run: bool,
    as_json: bool,
    timeout: float | None,
) -> None:
    """Find the first commit at which TARGETS, or a job, fail. Never uploads.

    It works in a separate worktree, so your branch and uncommitted changes stay as they are.

    With --wheels it compiles nothing, and needs no checkout: it runs the script in a venv of each
    published version. The script exits with 0 for good, 125 to skip, and anything else for bad.
    """
    import os

    if project:
        from tfci.commands.wheel_bisect import command
        from tfci.config.load import load_config

        if targets:
            raise click.UsageError("--wheels runs no Bazel targets. Give --script FILE.")
        options.limit_time(timeout)
        found = command.find_script(script, script_timeout or _SCRIPT_SECONDS)
        config = load_config(envs, checkout)
        wheels = command.prepare(config, project, bucket, good, bad, found)
        if dry_run:
            return command.show_plan(wheels, as_json)
        return command.bisect_wheels(wheels, repeat, config, as_json)
    if bucket or script_timeout:
        raise click.UsageError("--bucket and --script-timeout go with --wheels.")

    from tfci.commands.bisect import Bisection, bisect, commits_between
    from tfci.commands.worktree import require_commit
    from tfci.jobs.any import any_job, request_for
    from tfci.jobs.read_only import load_read_only
    from tfci.jobs.table import ANY, job_named
    from tfci.report import plans, terminal
    from tfci.scripts.stand_ins import require_unchanged
    from tfci.upstream import SCRIPTS

    config = load_read_only(envs, checkout, extra=extra_env)
    if not script or job_named(script) == ANY:
        script = os.environ.get("TF_ANY_SCRIPT", "")
    request = request_for(targets, mode, "" if targets else script)
    search = Bisection(
        require_commit(config.root, good), require_commit(config.root, bad), request, repeat
    )
    require_unchanged(config, SCRIPTS / "bisect.sh")
    count = commits_between(config.root, search.good, search.bad)
    plan = any_job(config, request, fresh_tests=repeat > 1)
    plans.announce(config)
    if dry_run and as_json:
        ends = {"good": search.good, "bad": search.bad, "commits": count}
        terminal.print_json(plans.plan_json(plan, config) | ends)
    elif dry_run:
        terminal.say(
            f"{count} commits take about {2 + (count - 1).bit_length()} runs like this one:"
        )
        plans.show_plan(plan, config)
    else:
        options.limit_time(timeout)
        bisect(search, config, as_json)
    return None


@click.command(epilog=example("tfci why", "tfci why ~/Downloads/ci-build-output"))
@click.argument(
    "other",
    metavar="[OUTPUT_DIR]",
    required=False,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@options.envs
@options.checkout
@options.as_json
def why(other: Path | None, envs: str | None, checkout: str | None, as_json: bool) -> None:
    """Say why Bazel ran the actions that it ran in the last run.

    That run is compared with the ones before it, or with the run in OUTPUT_DIR, such as CI's.
    """
    from tfci.commands.why import explain
    from tfci.config.load import load_config
    from tfci.report.why import show_explanation

    show_explanation(explain(load_config(envs, checkout).output_dir, other), as_json=as_json)
