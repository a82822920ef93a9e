"""What PyPI refuses in a single file, beyond what `tfci inspect` finds. From its source."""

import configparser
import email.utils
import re
import zipfile
import zlib
from collections.abc import Iterator

import trove_classifiers
from packaging.metadata import RawMetadata
from packaging.requirements import InvalidRequirement, Requirement
from rfc3986 import exceptions, uri_reference, validators

from tfci.findings import Finding
from tfci.release import rules
from tfci.release.contents import Dist
from tfci.wheels.entry_points import COMMAND_GROUPS

_LINUX = "x86_64|i686|aarch64|armv7l|ppc64le|s390x"
_MACOS = "ppc|ppc64|i386|x86_64|arm64|intel|fat|fat3|fat64|universal|universal2"
_ACCEPTED_TAG = re.compile(
    rf"""any | win32 | win_(amd64|arm64|ia64) | linux_armv[67]l
    | manylinux(1|2010)_(x86_64|i686) | manylinux2014_({_LINUX}|ppc64)
    | manylinux_\d+_\d+_({_LINUX}|riscv64|ppc64) | musllinux_\d+_\d+_({_LINUX}|riscv64)
    | macosx_(10_\d+ | (1[1-5]|2[6-9]|[3-9]\d)_0)_({_MACOS})
    | ios_\d+_\d+_(arm64|x86_64)_iphone(os|simulator)
    | android_\d+_(armeabi_v7a|arm64_v8a|x86|x86_64) | pyemscripten_\d+_\d+_wasm32""",
    re.VERBOSE,
)
_LONGEST_SUMMARY, _LONGEST_LABEL = 512, 32
_LARGEST_ENTRY_POINTS = 2**22


def check_dist(dist: Dist) -> Iterator[Finding]:
    name, file = dist.name, dist.name.file
    for tag in sorted({tag.platform for tag in name.tags}):
        if not _ACCEPTED_TAG.fullmatch(tag):
            yield rules.INDEX_TAG.broken(file, f"PyPI refuses the tag {tag}")
    if name.version.local:
        yield rules.INDEX_VERSION.broken(file, f"+{name.version.local} is a local version")
    for requirement in dist.requirements:
        if requirement.url:
            yield rules.INDEX_DIRECT_URL.broken(file, f"it requires {requirement}")
    project = name.project.replace("-", "_")
    start = f"{project}-" if name.is_wheel else f"{project}-{name.version}.tar.gz"
    if not file.startswith(start):
        yield rules.INDEX_NAME.broken(file, f"the normalised name starts with {start}")
    if dist.metadata is not None:
        for field, reason in _field_faults(dist.metadata):
            yield rules.INDEX_METADATA.broken(f"{file}: {field}", reason)
        if name.is_wheel:
            yield from _check_dist_info(dist)


def _field_faults(metadata: RawMetadata) -> Iterator[tuple[str, str]]:
    if metadata.get("metadata_version") == "2.0":
        yield "Metadata-Version", "2.0 was never a standard"
    for classifier in metadata.get("classifiers", []):
        if classifier in trove_classifiers.deprecated_classifiers:
            yield "Classifier", f"'{classifier}' is deprecated"
        elif classifier not in trove_classifiers.classifiers:
            yield "Classifier", f"'{classifier}' is not one of PyPI's"
    if metadata.get("license") and metadata.get("license_expression"):
        yield "License", "it may not stand beside License-Expression"
    if len(metadata.get("summary", "")) > _LONGEST_SUMMARY:
        yield "Summary", f"it is over {_LONGEST_SUMMARY} characters"
    is_rst = metadata.get("description_content_type", "text/x-rst").startswith("text/x-rst")
    if is_rst and metadata.get("description", "").isspace():
        yield "Description", "it is only white space, which does not render"
    for line in (*metadata.get("provides_dist", []), *metadata.get("obsoletes_dist", [])):
        if not _is_plain_requirement(line):
            yield "Provides-Dist or Obsoletes-Dist", f"'{line}' is not a requirement without a URL"
    yield from _address_faults(metadata)


def _address_faults(metadata: RawMetadata) -> Iterator[tuple[str, str]]:
    urls = [
        ("Home-page", metadata.get("home_page")),
        ("Download-URL", metadata.get("download_url")),
    ]
    for label, url in metadata.get("project_urls", {}).items():
        urls.append(("Project-URL", url or "(empty)"))
        if not 0 < len(label) <= _LONGEST_LABEL:
            yield "Project-URL", f"the label '{label}' is not 1 to {_LONGEST_LABEL} characters"
    yield from (
        (f, f"'{url}' is not an http(s) URL") for f, url in urls if url and not _is_url(url)
    )
    for field, value in (
        ("Author-email", metadata.get("author_email", "")),
        ("Maintainer-email", metadata.get("maintainer_email", "")),
    ):
        if (address := email.utils.parseaddr(value)[1]) and not _is_email(address):
            yield field, f"'{address}' is not a valid e-mail address"


def _is_plain_requirement(line: str) -> bool:
    try:
        return not Requirement(line).url
    except InvalidRequirement:
        return False


def _is_url(url: str) -> bool:
    validator = validators.Validator().allow_schemes("http", "https").require_presence_of("scheme")
    try:
        parts = ("scheme", "host", "port", "path", "query")
        validator.check_validity_of(*parts).validate(uri_reference(url).normalize())
    except exceptions.ValidationError:
        return False
    return True


def _is_email(address: str) -> bool:
    import email_validator  # It is slow to import.

    try:
        email_validator.validate_email(address, check_deliverability=False)
    except email_validator.EmailNotValidError:
        return False
    return True


def _check_dist_info(wheel: Dist) -> Iterator[Finding]:
    """Check the `.dist-info` folder's name and the entry points, as PyPI does."""
    file = wheel.name.file
    folder = "-".join(file.split("-")[:2]) + ".dist-info"
    parser = configparser.ConfigParser(delimiters=("=",))
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    subject = f"{file}: entry_points.txt"
    try:
        with zipfile.ZipFile(wheel.file.path) as archive:
            if f"{folder}/METADATA" not in (members := archive.namelist()):
                yield rules.INDEX_NAME.broken(file, f"its .dist-info folder is not named {folder}")
            if (member := f"{folder}/entry_points.txt") in members:
                with archive.open(member) as stream:
                    parser.read_string(stream.read(_LARGEST_ENTRY_POINTS).decode())
    except (configparser.Error, UnicodeError):
        yield rules.INDEX_METADATA.broken(subject, "it is not a valid INI file in UTF-8")
    except (zipfile.BadZipFile, zlib.error):
        return  # `inspect` has reported the damage.
    for section in filter(parser.has_section, COMMAND_GROUPS):
        for script in parser[section]:
            if not re.fullmatch(r"[\w.-]+", script):
                yield rules.INDEX_METADATA.broken(subject, f"'{script}' is not a script's name")
