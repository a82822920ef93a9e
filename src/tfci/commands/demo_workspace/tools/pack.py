"""Packs files into a wheel or a .tar.gz, with the same bytes each time."""

import base64
import gzip
import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path


def write_wheel(out: Path, members: dict[str, bytes], requires: list[str]) -> None:
    name, version, tag = out.stem.split("-", 2)
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    pure = str(tag.endswith("any")).lower()
    wheel = ["Wheel-Version: 1.0", "Generator: demo", f"Root-Is-Purelib: {pure}", f"Tag: {tag}"]
    members[f"{info}/METADATA"] = "\n".join([*metadata, ""]).encode()
    members[f"{info}/WHEEL"] = "\n".join([*wheel, ""]).encode()
    record = []
    for member, data in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        record.append(f"{member},sha256={digest},{len(data)}")
    members[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    with zipfile.ZipFile(out, "w") as archive:
        for member, data in members.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def write_tar(out: Path, members: dict[str, bytes]) -> None:
    with gzip.GzipFile(out, "w", mtime=0) as stream, tarfile.TarFile(None, "w", stream) as archive:
        for member, data in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def main() -> None:
    out, wanted = Path(sys.argv[1]), json.loads(sys.argv[2])
    members = {name: Path(path).read_bytes() for name, path in wanted["files"].items()}
    if out.suffix == ".whl":
        write_wheel(out, members, wanted["requires"])
    else:
        write_tar(out, members)


main()
