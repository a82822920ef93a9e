"""Every check of whether this machine can run a job, all at once."""

import socket
import ssl
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from tfci.bazel.flags import remote_flags, value_of
from tfci.bazel.installing import with_own_tools
from tfci.config.load import Config
from tfci.jobs import wheel
from tfci.jobs.any import Request, any_job
from tfci.jobs.catalog import planner
from tfci.plan import Bazel, Plan, StartContainer
from tfci.runner import health, preflight
from tfci.runner.health import Answer

_PATIENCE_SECONDS = 2
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_SETTINGS_FRAME = b"\4"


def _plan_of(job: str, config: Config) -> Plan:
    if job == "upload":
        return Plan(job, ())
    if job == "stage":
        return wheel.stage(config, (), replace=False)
    if job == "verify":
        return wheel.verify(config, ())
    if job == "any":
        return any_job(config, Request(("//...",)))
    return planner(job)(config)


def examine(job: str, config: Config) -> list[Answer]:
    plan = _plan_of(job, config)
    config.share_with_libraries()
    questions: list[Callable[[], Iterable[Answer]]] = [
        partial(preflight.cheap_answers, plan, config, thorough=True),
        partial(_upload_credentials, config),
    ]
    if job == "upload":
        questions.append(lambda: [preflight.staging_credentials(config)])
    if preflight.needs(plan, StartContainer):
        questions.append(partial(health.engine, config))
    if preflight.needs(plan, Bazel):
        questions.append(
            lambda: [health.bazel_version(config.root, with_own_tools(config.variables))]
        )
    builds = [step.argv for step in plan.steps() if isinstance(step, Bazel) and step.builds]
    flags = remote_flags(config.root, builds[0]) if builds else []
    for flag in ("remote_cache", "remote_executor"):
        if url := value_of(flag, flags):
            questions.append(partial(_endpoint, flag.replace("_", " "), url))
    with ThreadPoolExecutor(len(questions)) as pool:
        return [
            answer for group in pool.map(lambda ask: list(ask()), questions) for answer in group
        ]


def _upload_credentials(config: Config) -> Iterator[Answer]:
    settings = config.settings
    indexes = (
        {"index login": settings.artifact_final_pypi_args}
        if settings.artifact_final_pypi_enable
        else {}
    )
    if settings.artifact_final_gar_enable:
        indexes["second index login"] = settings.artifact_final_gar_args
    if not (indexes or settings.artifact_final_gcs_enable):
        return
    from tfci.release.bucket.credentials import check_credentials, check_index_credentials

    findings = {name: check_index_credentials(args, config.root) for name, args in indexes.items()}
    if settings.artifact_final_gcs_enable:
        key = settings.artifact_final_gcs_sa_path
        findings["release credentials"] = check_credentials(key and str(config.root / key))
    for name, problems in findings.items():
        yield from (Answer(name, "error", problem.reason, problem.fix) for problem in problems)
        if not problems:
            yield Answer(name, "ok", "found")


def _endpoint(name: str, url: str) -> list[Answer]:
    try:
        # Bazel takes an address with no scheme for gRPC over TLS.
        said = _greet(url if "://" in url or url.startswith("unix:") else f"grpcs://{url}")
    except (OSError, HTTPException, ValueError) as error:
        fix = "Check the address and the network, or take that env out of the list."
        return [Answer(name, "error", f"{url} does not answer: {error}", fix)]
    return [Answer(name, "ok", f"{url} answers {said}")]


def _greet(url: str) -> str:
    parts = urlsplit(url)
    host, secure = parts.hostname or "", parts.scheme.endswith("s")
    if parts.scheme.startswith("http"):
        kind = HTTPSConnection if secure else HTTPConnection
        with closing(kind(host, parts.port, timeout=_PATIENCE_SECONDS)) as connection:
            connection.request("GET", f"{parts.path.rstrip('/')}/ac/{'0' * 64}")
            status = connection.getresponse().status
        if status >= 500:
            raise HTTPException(f"HTTP {status}")
        return "HTTP" + (", and asks for credentials" if status in (401, 403) else "")
    if parts.scheme == "unix":
        link = socket.socket(socket.AF_UNIX)
        link.settimeout(_PATIENCE_SECONDS)
        link.connect(parts.path)
    else:
        link = socket.create_connection((host, parts.port or 443), _PATIENCE_SECONDS)
    if secure:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["h2"])
        link = context.wrap_socket(link, server_hostname=host)
    with link:
        link.sendall(_HTTP2_PREFACE)
        if link.recv(9)[3:4] != _SETTINGS_FRAME:
            raise HTTPException("it does not speak gRPC")
    return "gRPC"
