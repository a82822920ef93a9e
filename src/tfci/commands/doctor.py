"""Every check of whether this machine can run a job, all at once."""

import socket
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from tfci.bazel.flags import value_of
from tfci.bazel.rc_files import expanded_flags
from tfci.config.load import Config
from tfci.jobs.table import UPLOAD, require_job
from tfci.plan import Bazel, Plan, StartContainer
from tfci.runner import health, preflight
from tfci.runner.health import Answer
from tfci.runner.session import job_environment

_TIMEOUT_SECONDS = 2


def examine(name: str, config: Config) -> list[Answer]:
    job = require_job(name, self_contained=False)
    plan = job.plan(config) if job.planner else Plan(job.name, ())
    checks: list[Callable[[], Iterable[Answer]]] = [
        partial(preflight.check_machine, plan, config, thorough=True),
        partial(_upload_credentials, config),
    ]
    if job == UPLOAD:
        checks.append(partial(_upload_source, config))
    if plan.has(StartContainer):
        checks.append(partial(_engine, plan, config))
    if plan.has(Bazel, "host"):
        checks.append(lambda: [health.bazel_version(config.root)])
    builds = [s.command for s in plan.steps() if isinstance(s, Bazel) and s.command.builds]
    flags = expanded_flags(config.root, builds[0], "remote_") if builds else []
    for flag in ("remote_cache", "remote_executor"):
        if url := value_of(flag, flags):
            checks.append(partial(_endpoint, flag.replace("_", " "), url))
    with job_environment(config), ThreadPoolExecutor(len(checks)) as pool:
        groups = pool.map(lambda check: list(check()), checks)
        return [answer for group in groups for answer in group]


def _engine(plan: Plan, config: Config) -> list[Answer]:
    answers = list(health.engine(config))
    works = all(answer.status == "ok" for answer in answers)
    return [*answers, *(preflight.image_answers(plan, config) if works else ())]


def _upload_source(config: Config) -> list[Answer]:
    """Check the default credentials, with which `upload` reads staging if its key may not."""
    if not config.settings.artifact_staging_gcs_uri:
        return [Answer("staging", "ok", "not set, so `upload` needs the files named")]
    from tfci.release.bucket.credentials import check_credentials

    errors = [
        Answer("staging credentials", "error", f.reason, f.fix) for f in check_credentials("")
    ]
    return errors or [Answer("staging credentials", "ok", "accepted")]


def _upload_credentials(config: Config) -> Iterator[Answer]:
    settings = config.settings
    indexes = (
        {"index login": settings.artifact_final_pypi_args}
        if settings.artifact_final_pypi_enable
        else {}
    )
    if settings.uploads_to_second_index:
        indexes["second index login"] = settings.artifact_final_gar_args
    if not (indexes or settings.artifact_final_gcs_enable):
        return
    from tfci.release.bucket.credentials import (
        check_credentials,
        check_index_credentials,
        key_file_of,
    )

    findings = {name: check_index_credentials(args, config.root) for name, args in indexes.items()}
    if settings.artifact_final_gcs_enable:
        findings["release credentials"] = check_credentials(key_file_of(settings))
    for name, problems in findings.items():
        yield from (Answer(name, "error", problem.reason, problem.fix) for problem in problems)
        if not problems:
            yield Answer(name, "ok", "found")


def _endpoint(name: str, url: str) -> list[Answer]:
    try:
        # Bazel takes an address with no scheme for gRPC over TLS.
        accepted = _probe(url if "://" in url or url.startswith("unix:") else f"grpcs://{url}")
    except (OSError, HTTPException, ValueError) as error:
        fix = "Check the address and the network, or take that env out of the list."
        return [Answer(name, "error", f"{url} does not answer: {error}", fix)]
    return [Answer(name, "ok", f"{url} accepts {accepted}")]


def _probe(url: str) -> str:
    parts = urlsplit(url)
    host, secure = parts.hostname or "", parts.scheme.endswith("s")
    if parts.scheme.startswith("http"):
        kind = HTTPSConnection if secure else HTTPConnection
        with closing(kind(host, parts.port, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("GET", f"{parts.path.rstrip('/')}/ac/{'0' * 64}")
            status = connection.getresponse().status
        if status >= 500:
            raise HTTPException(f"HTTP {status}")
        return "HTTP requests" + (", and asks for credentials" if status in (401, 403) else "")
    if parts.scheme == "unix":
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(parts.path)
    else:
        socket.create_connection((host, parts.port or 443), _TIMEOUT_SECONDS).close()
    return "connections"
