"""The kinds of file that a release may hold. No other is published."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Literal

from packaging.version import Version

from tfci.clib.archive import is_c_archive
from tfci.release.bucket.folders import folder_name
from tfci.release.targets import dist_named

Kind = Literal["wheel", "sdist", "attestation", "archive", "declared"]

# Upstream's libtensorflow job also makes these, with no platform in their names.
_TENSORFLOW_ARCHIVE = re.compile(r"libtensorflow(_jni|_proto|-src)?\.(tar\.gz|zip|jar)")
_ATTESTATION = re.compile(r"(.+)\.[^./]+\.attestation")


def kind_of(name: str, names: Collection[str], declared: Collection[str]) -> Kind | None:
    """Classify one of a release's `names`. `declared` holds the user's shell patterns."""
    is_declared = any(fnmatchcase(name, pattern) for pattern in declared)
    if dist := dist_named(name):
        if dist.is_wheel:
            return "wheel"
        # `docs-2.0.tar.gz` is also the name of a source distribution.
        wheels = (dist_named(other) for other in names if other.endswith(".whl"))
        if not is_declared or any(wheel and wheel.project == dist.project for wheel in wheels):
            return "sdist"
    if (attested := attested_by(name)) in names and dist_named(attested):
        return "attestation"
    if "/" not in name and (is_c_archive(name) or _TENSORFLOW_ARCHIVE.fullmatch(name)):
        return "archive"
    return "declared" if is_declared else None


def attested_by(name: str) -> str:
    """Return the name of the file that an attestation is for, or "" for any other name."""
    match = _ATTESTATION.fullmatch(name)
    return match[1] if match else ""


def without_version(name: str, version: Version | str | None) -> str:
    """Return a pattern that is the same for this file in every release."""
    dist = dist_named(name)
    if dist and not dist.is_wheel:
        return f"{dist.project.replace('-', '_')}-*.tar.gz"
    if not (version := dist.version if dist else version):
        return name
    return name.replace(folder_name(Version(str(version))), "*").replace(str(version), "*")
