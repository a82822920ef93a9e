"""The record of a published release. It holds no time, so a second run writes the same bytes."""

import json
from pathlib import Path
from typing import Any

from tfci.files import write_atomically
from tfci.masking import mask_data
from tfci.release.bucket.folders import Folder
from tfci.release.gate.review import Review

FORMAT = 1
FILE_NAME = "release-manifest.json"


def describe_release(review: Review, latest: Folder | None, commit: str | None) -> dict[str, Any]:
    contents = review.contents
    folders = [folder for folder in (review.bucket and review.bucket.folder, latest) if folder]
    wheels = {wheel.name.file: wheel.name.project for wheel in contents.wheels}

    def destinations(name: str) -> list[str]:
        indexes = review.indexes.values() if name in wheels else ()
        pages = (f"{survey.index.simple_url}{wheels[name]}/" for survey in indexes)
        return [*(f"{folder}{name}" for folder in folders), *pages]

    return {
        "format": FORMAT,
        "version": str(contents.version),
        "commit": commit,
        "staging": str(review.destinations.staging),
        "waived": sorted({found.id for found in review.findings if found.severity == "waived"}),
        "files": [
            {
                "name": name,
                "size": file.checksum.size,
                "sha256": file.sha256,
                "crc32c": file.checksum.crc32c,
                "destinations": destinations(name),
            }
            for name, file in sorted(contents.local.items())
        ],
    }


def write_manifest(manifest: dict[str, Any], output_dir: Path) -> Path:
    path = output_dir / FILE_NAME
    write_atomically(path, json.dumps(mask_data(manifest), indent=2) + "\n")
    return path
