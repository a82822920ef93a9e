"""Keeping secrets out of everything that tfci prints or stores.

What is learnt here holds for the whole process, so that no output can forget to ask.

A secret can be part of a public fact, as the password `runner` is of `/home/runner`. Such a secret
is masked where it stands alone in outside text (a child's output, a setting, an argument), and is
not searched for in tfci's own words.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
_SECRET_NAME = re.compile(
    r"(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIAL|API_?KEY)S?($|_)"
    r"|(^|_)(PAT|PASS|SSHPASS|PSW|JWT|CREDS|AUTH|AUTH_CONFIG|COOKIE)(_\d+)?$"
    r"|_(KEYS?|PWD)(_(\d+|BASE64|B64|JSON|PEM|DATA))?$",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR|URL|URI|ENABLE|HELPER)$", re.IGNORECASE)
_TWINE_PASSWORD = re.compile(r"((?:^|\s)(?:-p\s*|--pa[sword]*[=\s]\s*))(\S+)")
_INNER_VARIABLE = re.compile(r"(?<!\w)(?=(\w+)=(\S+))")
# Each starts with a literal, which keeps the search of a long log fast.
_URL_TOKEN = re.compile(
    rb"(://)(?<!ssh://)(?!git@)([^/\s:@]{1,2048})(?=(?::|:x-oauth-basic)?@[^@\s/]*(?![^\s/]))"
)
_URL_PASSWORD = re.compile(rb"(://[^/\s:@]{0,256}:)([^/\s]{1,2048})(?=@)")
_HEADER_VALUE = re.compile(
    rb"(_header(?:=| +)['\"]?[\w.-]{1,256}=(?:(?:Bearer|Basic) )?)(\S*[^\s'\"])"
)
# Dummy values and switches, which would match all over a log.
_TOO_COMMON = re.compile(r".{0,3}|\d{4,5}|true|false|none|null|test|pass", re.IGNORECASE)
_LONGEST_HELD_LINE = 2**20
_FACT_KEYS = {
    "blame", "checkout", "commit", "envs", "host", "id", "job", "kind", "label", "output_dir",
    "path", "phase", "severity", "sha256", "status", "where",
}  # fmt: skip
_OWN_WORDS = """tfci bazel build run wheel verify stage check container prepare update upload script
    repair inspect install import manylinux macos windows passed failed error warning"""


class _Secrets:
    def __init__(self) -> None:
        self.values: set[str] = set()
        self.facts = _OWN_WORDS
        self.distinct: list[bytes] = []
        """The secrets that are part of no fact, longest first."""
        self.common: re.Pattern[bytes] | None = None
        """Matches each other secret where it is not part of a longer name or path."""

    def sort(self) -> None:
        ordered = sorted(self.values, key=len, reverse=True)
        self.distinct = [_encode(value) for value in ordered if value not in self.facts]
        common = b"|".join(re.escape(_encode(value)) for value in ordered if value in self.facts)
        alone = rb"(?<![\w/])(?<!\w[.-])(?:%s)(?![\w/]|[.-]\w)" % common
        self.common = re.compile(alone) if common else None


_secrets = _Secrets()


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_PLACE.search(name)


def _is_secret(name: str, value: str) -> bool:
    """Tell a secret from the path of one, as GOOGLE_APPLICATION_CREDENTIALS holds."""
    return is_secret_name(name) and not (value.startswith("/") and os.path.isfile(value))  # noqa: PTH113


def _holds_twine_arguments(name: str) -> bool:
    return name.startswith("TFCI_ARTIFACT_") and name.endswith("_ARGS")


def add_facts(*facts: str | os.PathLike[str]) -> None:
    """Declare text that every report must be able to show, such as the checkout's path."""
    if new := [str(fact) for fact in facts if str(fact) not in _secrets.facts]:
        _secrets.facts += "\n" + "\n".join(new)
        _secrets.sort()


def add_secret(value: str) -> None:
    """Mask each line of this value from now on, also as shells, JSON, XML and URLs quote it."""
    for line in (line.strip() for line in value.splitlines()):
        if line not in _secrets.values and not _TOO_COMMON.fullmatch(line):
            escaped = line.replace("\\", "\\\\")
            xml = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
            attribute = xml.replace('"', "&quot;")
            _secrets.values |= {
                *(xml, attribute, attribute.replace("'", "&apos;")),
                *(line, escaped.replace("'", "\\'"), escaped.replace('"', '\\"')),
                *(line.replace("'", "'\\''"), line.replace("'", "'\"'\"'")),
                quote(_encode(line), safe=""),
            }
            _secrets.sort()


def learn(variables: Mapping[str, str]) -> None:
    """Find the secrets among these variables, and mask them from now on."""
    for name, value in variables.items():
        if _is_secret(name, value):
            add_secret(value)
        if _holds_twine_arguments(name):
            for match in _TWINE_PASSWORD.finditer(value):
                add_secret(match[2])
        # Arguments such as `-e HF_TOKEN=x` and `--test_env=HF_TOKEN=x` set variables too.
        if name.startswith(("TFCI_", "TF_ANY_")):
            for inner, secret in _INNER_VARIABLE.findall(value):
                if _is_secret(inner, secret):
                    add_secret(secret)
        for pattern in (_URL_TOKEN, _URL_PASSWORD, _HEADER_VALUE):
            for _, secret in pattern.findall(_encode(value)):
                add_secret(os.fsdecode(secret))
                add_secret(unquote(os.fsdecode(secret)))


def learn_arguments(words: Iterable[str]) -> None:
    """Find the secrets in a command line, where a header's value may hold spaces."""
    for word in words:
        learn({"TFCI_ARGUMENT": word})
        if header := re.match(r"--\w+_header=[\w.-]+=(.+)", word):
            add_secret(header[1])


def _mask_by_form(data: bytes) -> bytes:
    keep_prefix = rb"\1" + MASK.encode()
    if b"@" in data:  # Logs are full of URLs, and this test is twenty times quicker.
        data = _URL_PASSWORD.sub(keep_prefix, _URL_TOKEN.sub(keep_prefix, data))
    return _HEADER_VALUE.sub(keep_prefix, data)


def _mask_distinct(data: bytes) -> bytes:
    for secret in _secrets.distinct:
        data = data.replace(secret, MASK.encode())
    return _mask_by_form(data)


def mask_bytes(data: bytes) -> bytes:
    data = _mask_distinct(data)
    return _secrets.common.sub(MASK.encode(), data) if _secrets.common else data


def mask(text: str) -> str:
    """Mask text that came from outside tfci."""
    return mask_bytes(_encode(text)).decode(errors="surrogateescape")


def mask_message(text: str) -> str:
    """Mask one of tfci's own messages, leaving paths, env names and other facts whole."""
    return _mask_distinct(_encode(text)).decode(errors="surrogateescape")


def without_credentials(text: str) -> bytes:
    """Mask only passwords in URLs and headers, so that the result depends on no other variable."""
    return _mask_by_form(_encode(text))


def mask_variable(name: str, value: str) -> str:
    """Mask one variable's value, however short its secret."""
    if value and _is_secret(name, value):
        return MASK
    if _holds_twine_arguments(name):
        value = _TWINE_PASSWORD.sub(rf"\1{MASK}", value)
    return mask(value)


def mask_data(data: Any, key: str = "") -> Any:
    """Mask each string of JSON-like data, before escaping can disguise a secret."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data) if key in _FACT_KEYS else mask_message(os.fspath(data))
    if isinstance(data, Mapping):
        return {name: mask_data(value, name) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return [mask_data(item, key) for item in data]
    return data


class MaskedStream:
    """Passes output on in whole lines, as a secret may straddle two reads."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._held = b""

    def write(self, chunk: bytes) -> None:
        data = self._held + chunk
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > _LONGEST_HELD_LINE:
            data = mask_bytes(data)
            end = len(data) - _LONGEST_HELD_LINE // 2
        self._held = data[max(end, 0) :]
        if end > 0:
            self._write(mask_bytes(data[:end]))

    def close(self) -> None:
        if self._held:
            self._write(mask_bytes(self._held) + b"\n")
        self._held = b""
