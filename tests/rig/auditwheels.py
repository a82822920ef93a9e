"""The two auditwheel versions that tfci must agree with, and how their results are compared."""

import hashlib
import os
import sys
import sysconfig
import zipfile

VERSIONS = ("current", "6.1")
PATH_WITH_PATCHELF = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def python_of(version):
    if version == "current":
        return sys.executable
    assert "AUDITWHEEL_61_PYTHON" in os.environ, (
        "Set AUDITWHEEL_61_PYTHON to a Python that has auditwheel 6.1, as nox does."
    )
    return os.environ["AUDITWHEEL_61_PYTHON"]


def contents(wheel, version):
    """Read each member's hash and mode. 6.1's RECORD has no fixed order, so it is sorted."""
    described = {}
    with zipfile.ZipFile(wheel) as archive:
        for info in archive.infolist():
            with archive.open(info) as member:
                if version == "6.1" and info.filename.endswith(".dist-info/RECORD"):
                    digest = hashlib.sha256(b"".join(sorted(member)))
                else:
                    digest = hashlib.file_digest(member, "sha256")
            described[info.filename] = (digest.hexdigest(), oct(info.external_attr >> 16))
    return described


def differences(our_folder, their_folder, version):
    """List the differences between tfci's output and auditwheel's."""
    ours, theirs = sorted(our_folder.glob("*")), sorted(their_folder.glob("*"))
    if [path.name for path in ours] != [path.name for path in theirs]:
        return [f"wrote {ours}, not {theirs}"]
    found = []
    for our, their in zip(ours, theirs, strict=True):
        unequal = contents(our, version).items() ^ contents(their, version).items()
        found += sorted(f"{name}: {digest[:8]} {mode}" for name, (digest, mode) in unequal)
        if our.stat().st_size > their.stat().st_size * 1.01:
            found.append(f"{our.stat().st_size} bytes against {their.stat().st_size}")
    return found
