"""Resolving each wheel's requirements for its own Python and platform, with uv."""

import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests
import uv
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from tfci.findings import Finding
from tfci.machine import Host
from tfci.masking import add_secret
from tfci.release import rules
from tfci.release.contents import Dist
from tfci.release.index.reading import Index
from tfci.release.parallel import each
from tfci.release.retries import ATTEMPTS
from tfci.release.targets import ANY, Target, python_order

_RESOLVERS = 4
# The newest systems that uv knows: a dependency may well need a newer one than the wheel does.
_PLATFORMS = {
    "linux-x86_64": "x86_64-manylinux_2_40",
    "linux-arm64": "aarch64-manylinux_2_40",
    "musllinux-x86_64": "x86_64-unknown-linux-musl",
    "musllinux-arm64": "aarch64-unknown-linux-musl",
    "macos-x86_64": "x86_64-apple-darwin",
    "macos-arm64": "aarch64-apple-darwin",
    "windows-x86_64": "x86_64-pc-windows-msvc",
    "windows-arm64": "aarch64-pc-windows-msvc",
    "win32": "i686-pc-windows-msvc",
}
_NEWEST_MACOS = "30.0"
_AS_PIP_CHOOSES = ("--index-strategy=unsafe-best-match", "--prerelease=allow")
# Building a source distribution would run untrusted code with access to the release's keys.
_RUN_NOTHING = ("--only-binary=:all:", "--no-python-downloads", "--no-config")
_LAST_STEP = re.compile(r" And because (only \S+ is available and )?you require .*")
_LOGIN_FIX = (
    "Put a working login for it in ~/.netrc, or in its URL in TFCI_RELEASE_INSTALL_INDEXES."
)
_KEPT_VARIABLES = ("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_HTTP_TIMEOUT")


@dataclass(frozen=True)
class _Resolver:
    variables: dict[str, str | None]
    scratch: str

    def failure(self, wheel: Dist, target: Target, extras: Sequence[str] = ()) -> str | None:
        """Return uv's explanation, if the wheel with these extras cannot be installed."""
        with tempfile.NamedTemporaryFile("w", suffix=".in", dir=self.scratch) as wanted:
            wanted.write(f"{wheel.name.project}[{','.join(extras)}] @ {wheel.file.path.as_uri()}")
            wanted.flush()
            argv = [
                *(uv.find_uv_bin(), "pip", "compile", wanted.name, "--quiet", "--color=never"),
                *_AS_PIP_CHOOSES,
                *_RUN_NOTHING,
                f"--python={sys.executable}",
                f"--python-version={target.python}.99",  # uv would take 3.11 for 3.11.0.
                f"--python-platform={_PLATFORMS[target.platform]}",
                f"--find-links={wheel.file.path.parent.as_uri()}",
                f"--cache-dir={self.scratch}/cache",
            ]
            finished = Host().run(argv, cwd=Path(self.scratch), env=self.variables)
        return _explanation(finished.output) if finished.code else None

    def check(self, wheel: Dist, target: Target) -> Iterator[Finding]:
        if target.platform not in _PLATFORMS or not re.fullmatch(r"3\.\d+", target.python):
            yield rules.UNRESOLVED.broken(wheel.name.file, f"uv cannot resolve for {target}")
            return
        extras = (wheel.metadata or {}).get("provides_extra", [])
        if extras and not self.failure(wheel, target, extras):
            return
        # Where the wheel's name gives the target, leaving it out lets equal reasons be merged.
        where = "" if wheel.name.targets == {target} else f"for {target}: "
        if reason := self.failure(wheel, target):
            yield rules.REQUIREMENTS.broken(wheel.name.file, where + reason)
            return
        for extra in extras:
            if reason := self.failure(wheel, target, [extra]):
                yield rules.EXTRA.broken(f"{wheel.name.file}[{extra}]", where + reason)


def check_requirements(
    wheels: Sequence[Dist], index: Index | None, other_indexes: Sequence[str]
) -> list[Finding]:
    """Resolve from the wheels' own folder and these indexes, and never from any other."""
    needy = [wheel for wheel in wheels if wheel.requirements]
    if not needy:
        return []
    if not (index or other_indexes):
        return [rules.UNRESOLVED.broken("requirements", "no index is enabled to resolve them")]
    project = canonicalize_name(needy[0].requirements[0].name)
    if refusals := [f for url in other_indexes for f in _check_login(url, project, index)]:
        return refusals
    release = {target for wheel in wheels for target in wheel.name.targets if _is_exact(target)}
    work = [(wheel, target) for wheel in needy for target in _installed_on(wheel, release)]
    with tempfile.TemporaryDirectory(prefix="tfci-resolve-") as scratch:
        resolver = _Resolver(_variables(index, other_indexes), scratch)
        found = each(lambda pair: list(resolver.check(*pair)), work, _RESOLVERS)
    return [finding for of_wheel in found for finding in of_wheel]


def _check_login(url: str, project: str, index: Index | None) -> Iterator[Finding]:
    """Report an index that refuses the login, which uv would report as missing packages."""
    options: dict[str, Any] = {"timeout": 30, "stream": True}
    if index:
        options |= {"auth": index.login_at(url), "verify": index.twine.ca_bundle or None}

    def status(path: str) -> int:
        with requests.get(f"{url.rstrip('/')}/{path}", **options) as reply:
            return reply.status_code

    with suppress(requests.RequestException):  # uv retries, and reports, all other failures.
        # An index served from S3 also answers 403 for a project that it lacks.
        if (code := status(f"{project}/")) in (401, 403) and status("") != 200:
            found = rules.UNREADABLE.broken(url, f"it refuses the login with HTTP {code}")
            yield replace(found, fix=_LOGIN_FIX)


def _is_exact(target: Target) -> bool:
    return ANY not in (target.python, target.platform) and not target.python.endswith("+")


def _installed_on(wheel: Dist, release: Collection[Target]) -> list[Target]:
    """Choose the Pythons and platforms for which to resolve a wheel's requirements.

    A wheel for many of them is tried on each that the release has, or else on one example.
    """
    admitted = [target for target in release if _admits(wheel, target.python)]
    chosen: set[Target] = set()
    for own in wheel.name.targets:
        served = [own] if _is_exact(own) else list(filter(own.covers, admitted))
        chosen.update(served or [_example_of(own, wheel)])
    return sorted(chosen, key=lambda target: (python_order(target.python), target.platform))


def _example_of(target: Target, wheel: Dist) -> Target:
    platform = "linux-x86_64" if target.platform == ANY else target.platform
    ours = sys.version_info.minor
    nearest = [
        Target(f"3.{n}", platform) for n in sorted(range(8, 30), key=lambda n: abs(n - ours))
    ]
    fitting = (near for near in nearest if target.covers(near) and _admits(wheel, near.python))
    return next(fitting, Target(target.python, platform))


def _admits(wheel: Dist, python: str) -> bool:
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet((wheel.metadata or {}).get("requires_python", ""))
        return allowed.contains(f"{python.removesuffix('t')}.99")
    return True


def _variables(index: Index | None, other_indexes: Sequence[str]) -> dict[str, str | None]:
    """Return uv's variables: the indexes, and none of the user's that could add another.

    The addresses may hold passwords, so they stay off the command line.
    """
    first, *others = [_with_login(index), *other_indexes] if index else other_indexes
    variables: dict[str, str | None] = {
        name: None for name in os.environ if name.startswith("UV_") and name not in _KEPT_VARIABLES
    }
    variables["UV_DEFAULT_INDEX"] = first
    variables["UV_INDEX"] = " ".join(others) or None
    variables["UV_HTTP_RETRIES"] = str(ATTEMPTS - 1)
    variables["MACOSX_DEPLOYMENT_TARGET"] = _NEWEST_MACOS
    if index and index.twine.ca_bundle:
        variables["SSL_CERT_FILE"] = index.twine.ca_bundle
    if index and index.twine.client_cert:
        variables["SSL_CLIENT_CERT"] = index.twine.client_cert
    return variables


def _with_login(index: Index) -> str:
    login = index.login_at(index.simple_url)
    if not login:
        return index.simple_url
    username, password = (quote(part, safe="") for part in login)
    add_secret(password)
    address = urlsplit(index.simple_url)
    return address._replace(netloc=f"{username}:{password}@{address.netloc}").geturl()


def _explanation(output: str) -> str:
    """Put uv's reasoning on one line, without its heading, its hints and its obvious last step."""
    text = " ".join(re.sub("[\u00d7\u2500-\u25ff]", " ", output.partition("hint:")[0]).split())
    start = max(text.find("Because "), 0)
    return _LAST_STEP.sub("", text[start:])[:700]
