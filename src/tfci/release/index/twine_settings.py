"""Which index twine's arguments mean, and how it logs in, worked out by twine's own code."""

import argparse
import codecs
import configparser
import os
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote, urlsplit

from twine import auth, utils
from twine.exceptions import TwineException
from twine.settings import Settings

from tfci.errors import SettingsError
from tfci.masking import add_secret
from tfci.release.index.trusted_publishing import identity_problem

_PYPI = (utils.DEFAULT_REPOSITORY, utils.TEST_REPOSITORY)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class TwineSettings:
    url: str
    """Where uploads go, with no credentials in it."""
    username: str
    password: str = field(repr=False)
    """Empty where twine finds its own, in the keyring or by trusted publishing."""
    ca_bundle: str
    client_cert: str
    options: tuple[str, ...]
    """The arguments that remain to be passed on. None is secret."""

    @property
    def is_pypi(self) -> bool:
        return self.url.startswith(_PYPI)

    @property
    def sends_attestations(self) -> bool:
        return "--attestations" in self.options

    @property
    def may_publish_as_trusted(self) -> bool:
        """Whether twine would use trusted publishing here, if it found no password."""
        return self.is_pypi and self.username == auth.TOKEN_USERNAME


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"twine would refuse its arguments: {message}")


def read_twine_settings(arguments: Sequence[str], root: Path) -> TwineSettings:
    """Combine the arguments, the `TWINE_*` variables and the `.pypirc`, in twine's order.

    Relative paths start at `root`, as the scripts run in the checkout.
    """
    given = _parse(arguments)
    if given.config_file != utils.DEFAULT_CONFIG_FILE:
        given.config_file = str(root / os.path.expanduser(given.config_file))  # noqa: PTH111
    section = _section(given)
    address = urlsplit(_checked_url(section["repository"] or ""))
    url = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
    url += "/" * url.endswith("/legacy")  # Without it PyPI redirects, and twine refuses that.
    stored_user = auth.TOKEN_USERNAME if url.startswith(_PYPI) else section.get("username")
    settings = TwineSettings(
        url=url,
        username=given.username or stored_user or unquote(address.username or ""),
        password=given.password or section.get("password") or unquote(address.password or ""),
        ca_bundle=_certificate(root, given.cert or section.get("ca_cert")),
        client_cert=_client_certificate(root, given.client_cert or section.get("client_cert")),
        options=_passed_on(given),
    )
    add_secret(settings.password)
    return settings


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False)
    Settings.register_argparse_arguments(parser)
    given, unknown = parser.parse_known_args(arguments)
    if unknown:
        # A value is not quoted: it could be half of a password with a space in it.
        options = [word.partition("=")[0] for word in unknown if word.startswith("--")]
        parser.error(f"it has no {', '.join(options)}" if options else "a word follows no option")
    return given


def _section(given: argparse.Namespace) -> utils.RepositoryConfig:
    path, name = given.config_file, given.repository
    try:
        section = utils.get_repository_from_config(path, name, given.repository_url)
    except KeyError:
        raise SettingsError(f"[{name}] of {path} is missing, or has no `repository`") from None
    except ValueError as error:
        raise SettingsError(f"the index's address is not a URL: {error}") from None
    except TwineException as error:
        reason = None if given.repository_url else _why_unusable(path, name, error.__context__)
        raise SettingsError(reason or str(error)) from None
    as_written = {} if given.repository_url else utils.get_config(path)[name]
    for key, value in as_written.items():
        if "\n" in (value or ""):
            raise SettingsError(f"in {path}, the indented line after `{key}` is part of its value")
    return section


def _why_unusable(path: str, name: str, cause: BaseException | None) -> str | None:
    """Say more than twine does, without quoting a line: it might hold the token."""
    if isinstance(cause, OSError):
        return f"{path}: {cause.strerror}"
    if isinstance(cause, KeyError):
        return f"{path} must list {name} under `index-servers` in [distutils], and have [{name}]"
    if Path(path).expanduser().read_bytes().startswith(_BYTE_ORDER_MARKS):
        return f"{path} starts with a byte-order mark, which twine cannot read; save it as UTF-8"
    if isinstance(cause, UnicodeError):
        return f"{path} is not UTF-8 text; save it as UTF-8"
    if isinstance(cause, configparser.DuplicateOptionError | configparser.DuplicateSectionError):
        return f"line {cause.lineno} of {path} repeats a section or a key"
    if isinstance(cause, configparser.MissingSectionHeaderError):
        return f"line {cause.lineno} of {path} comes before any [section]"
    if isinstance(cause, configparser.ParsingError):
        return f"line {cause.errors[0][0]} of {path} is neither `[section]` nor `key = value`"
    return None


def _checked_url(url: str) -> str:
    if not url.startswith(("http://", "https://")) or len(url.split()) > 1:
        raise SettingsError("the index's address must be an http(s) URL, with no quotes or comment")
    return url


def _certificate(root: Path, path: str | None) -> str:
    if path and not (root / path).exists():
        raise SettingsError(f"the certificate {path} does not exist")
    return str(root / path) if path else ""


def _client_certificate(root: Path, path: str | None) -> str:
    if found := _certificate(root, path):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(found, password="")
        except OSError:
            raise SettingsError(
                f"{path} is not a PEM certificate with its unencrypted key"
            ) from None
    return found


def _passed_on(given: argparse.Namespace) -> tuple[str, ...]:
    """Leave out --skip-existing, which goes by name alone: tfci has compared the hashes."""
    switches = {"--attestations": given.attestations, "--sign": given.sign}
    values = {
        "--sign-with": given.sign and given.sign_with,
        "--identity": given.identity,
        "--comment": given.comment,
    }
    return (
        *(name for name, on in switches.items() if on),
        *(f"{name}={value}" for name, value in values.items() if value),
    )


def login(settings: TwineSettings) -> tuple[str, str]:
    """Find the user and password as twine would without trusted publishing, or empty ones."""
    auth.logger.disabled = True  # It would print a keyring's failure as a traceback.
    given = auth.CredentialInput(settings.username or None, settings.password or None)
    resolver = auth.Private({"repository": settings.url}, given)
    try:
        username = resolver.username or ""
    except TwineException:
        return "", ""
    password = settings.password or resolver.get_password_from_keyring() or ""
    add_secret(password)
    return username, password


def login_problem(settings: TwineSettings) -> str | None:
    username, password = login(settings)
    if not username:
        return "no user name was found"
    if password.startswith(("'", '"')) and password.endswith(password[0]):
        return "the password is in quotes, which twine would send as part of it"
    if not password.isprintable():
        return "the password holds a control character"
    if password or settings.client_cert:
        return None
    if settings.may_publish_as_trusted:
        return identity_problem(settings.url)
    return f"no password was found for {username}"


def twine_variables(settings: TwineSettings) -> dict[str, str | None]:
    """Replace every `TWINE_*` variable, so that twine uses exactly these settings."""
    ours = {
        "TWINE_REPOSITORY_URL": settings.url,
        "TWINE_USERNAME": settings.username,
        "TWINE_PASSWORD": settings.password,
        "TWINE_CERT": settings.ca_bundle,
    }
    inherited = dict.fromkeys(name for name in os.environ if name.startswith("TWINE_"))
    return inherited | {name: value for name, value in ours.items() if value}
