"""Checks that METADATA and WHEEL are valid, and agree with the file's name."""

import io
import re
from collections.abc import Collection, Container, Iterable, Iterator
from email.parser import BytesHeaderParser
from typing import NamedTuple

from packaging.metadata import InvalidMetadata, Metadata, RawMetadata
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name, canonicalize_version, parse_wheel_filename
from packaging.version import Version

from tfci.findings import Finding
from tfci.wheels import limits, rules
from tfci.wheels.rules import Unreadable

_CHECKED_APART = {"name", "version", "requires-dist", "requires-python"}
_BEFORE_LICENSE_FILES = ("1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "2.3")
_RULE_OF_FIELD = {"description-content-type": rules.METADATA_DESCRIPTION}
# The counts keep a compressed tag from multiplying out to millions.
_TAG = re.compile("-".join([r"[a-z]\w*(\.[a-z]\w*){0,7}"] * 3), re.ASCII | re.IGNORECASE)
_ENDLESS_NUMBER = re.compile(r"\d{100}")
# Above any patch or minor release of Python, so that trying each one settles a specifier.
_RELEASES = range(50)


class WheelName(NamedTuple):
    project: str
    version: str
    tags: frozenset[Tag]


def parse_name(filename: str) -> WheelName:
    try:
        project, version, _, tags = parse_wheel_filename(filename)
    except ValueError as error:
        raise Unreadable(rules.WHEEL_FILENAME, filename, str(error)) from None
    return WheelName(project, str(version), tags)


def check_wheel_file(name: WheelName, dist_info: str, content: bytes) -> Iterator[Finding]:
    subject, headers = f"{dist_info}/WHEEL", BytesHeaderParser().parsebytes(content)
    if not re.fullmatch(r"1\.\d+", str(headers.get("Wheel-Version")).strip()):
        yield rules.WHEEL_LAYOUT.broken(subject, "has no Wheel-Version that installers accept")
    lines = [str(line).strip() for line in headers.get_all("Tag", [])]
    if not all(map(_TAG.fullmatch, lines)):
        yield rules.METADATA_TAGS.broken(subject, "has a tag that is not PYTHON-ABI-PLATFORM")
        return
    tags = {tag for line in lines for tag in parse_tag(line)}
    if tags != name.tags:
        reason = f"has {_listed(tags) or 'no tag'}, and the file name has {_listed(name.tags)}"
        yield rules.METADATA_TAGS.broken(subject, reason)


def check_metadata(
    name: WheelName, dist_info: str, metadata: RawMetadata, unparsed: Collection[str]
) -> Iterator[Finding]:
    subject = f"{dist_info}/METADATA"
    project, _, version = dist_info.removesuffix(".dist-info").rpartition("-")
    yield from _check_identity(name, dist_info, project, version)
    if _ENDLESS_NUMBER.search(metadata.get("version", "") + metadata.get("requires_python", "")):
        raise Unreadable(rules.WHEEL_LAYOUT, subject, "has a version too long to compare")
    yield from _check_identity(name, subject, metadata.get("name"), metadata.get("version"))
    for requirement in metadata.get("requires_dist", []):
        try:
            Requirement(requirement)
        except (ValueError, RecursionError) as error:
            reason = f"'{requirement}': {str(error).splitlines()[0]}"
            yield rules.METADATA_REQUIREMENT.broken(subject, reason)
    yield from _check_python(name.tags, subject, metadata.get("requires_python", ""))
    yield from _check_description(subject, metadata)
    yield from _check_other_fields(subject, metadata)
    for field in unparsed:
        yield rules.METADATA_FIELD.broken(subject, f"'{field}' is unknown, repeated or not UTF-8")


def check_licenses(
    dist_info: str, metadata: RawMetadata, files: Container[str]
) -> Iterator[Finding]:
    if metadata.get("metadata_version") not in _BEFORE_LICENSE_FILES:
        for name in (f"{dist_info}/licenses/{file}" for file in metadata.get("license_files", [])):
            if name not in files:
                yield rules.METADATA_LICENSE.broken(name, "is named in METADATA, and is absent")


def _listed(tags: Iterable[Tag]) -> str:
    return ", ".join(sorted(map(str, tags)))


def _check_identity(
    name: WheelName, subject: str, project: str | None, version: str | None
) -> Iterator[Finding]:
    if canonicalize_name(project or "") != name.project:
        reason = f"names {project or 'no project'}, and the file name has {name.project}"
        yield rules.METADATA_NAME.broken(subject, reason)
    if canonicalize_version(version or "") != canonicalize_version(name.version):
        reason = f"gives {version or 'no version'}, and the file name has {name.version}"
        yield rules.METADATA_VERSION.broken(subject, reason)


def _check_python(tags: Iterable[Tag], subject: str, required: str) -> Iterator[Finding]:
    try:
        allowed = SpecifierSet(required)
    except InvalidSpecifier:
        yield rules.METADATA_PYTHON.broken(subject, f"Requires-Python '{required}' is invalid")
        return
    pythons = {version for tag in tags for version in _pythons_of(tag)}
    if pythons and not any(map(allowed.contains, pythons)):
        reason = f"Requires-Python is {required}, so no Python can install {_listed(tags)}"
        yield rules.METADATA_PYTHON.broken(subject, reason)


def oldest_python(tags: Iterable[Tag], required: str) -> tuple[int, int] | None:
    """Find the oldest Python that accepts one of the tags and meets `Requires-Python`."""
    try:
        allowed = SpecifierSet(required)
    except InvalidSpecifier:
        return None
    firsts = (next(filter(allowed.contains, _pythons_of(tag)), None) for tag in tags)
    return min(((v.major, v.minor) for v in map(Version, filter(None, firsts))), default=None)


def _pythons_of(tag: Tag) -> list[str]:
    """List the Python releases that accept a tag."""
    if not (found := re.fullmatch(r"([a-z]+)(\d)(\d{0,2})", tag.interpreter)):
        return []
    first = int(found[3] or 0)
    serves_later_ones = found[1] == "py" or tag.abi.startswith("abi3")
    minors = _RELEASES[first:] if serves_later_ones else [first]
    return [f"{found[2]}.{minor}.{patch}" for minor in minors for patch in _RELEASES]


def _check_description(subject: str, metadata: RawMetadata) -> Iterator[Finding]:
    """Check that a reST description renders. PyPI takes an undeclared type for reST."""
    description = metadata.get("description", "")
    content_type = metadata.get("description_content_type", "text/x-rst")
    if description.strip() and content_type.lower().startswith("text/x-rst"):
        from readme_renderer import rst  # docutils is slow to import, and few wheels need it.

        limits.check_size(subject, len(description), limits.RST_DESCRIPTION_BYTES, "the reST text")
        complaints = io.StringIO()
        try:
            rendered = rst.render(description, stream=complaints)
        except Exception:  # Markup that crashes docutils here would crash it on PyPI.
            rendered = None
        if rendered is None:
            complaint = complaints.getvalue().partition("\n")[0].replace("<string>:", "line ")
            reason = f"the description is not valid reStructuredText: {complaint}"
            yield rules.METADATA_DESCRIPTION.broken(subject, reason)


def _check_other_fields(subject: str, metadata: RawMetadata) -> Iterator[Finding]:
    checked = metadata.copy()
    checked.pop("requires_dist", None)
    if checked.get("metadata_version") in _BEFORE_LICENSE_FILES:
        # setuptools wrote this field before it was standard, and twine leaves it out.
        checked.pop("license_files", None)
    try:
        Metadata.from_raw(checked)
    except ExceptionGroup as group:
        for error in group.exceptions:
            if isinstance(error, InvalidMetadata) and error.field not in _CHECKED_APART:
                rule = _RULE_OF_FIELD.get(error.field, rules.METADATA_FIELD)
                yield rule.broken(subject, str(error))
