"""A venv for each version, with the same dependencies in all as far as each version allows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfci.errors import InstallError
from tfci.wheels.install.installer import Installer
from tfci.wheels.install.venv import Venv
from tfci.wheels.interpreter import Python
from tfci.wheels.rules import Unreadable
from tfci.wheels.wheel_set import Wheel
from tfci.wheels.zip.archive import open_archive


class Venvs:
    def __init__(
        self, installer: Installer, python: Python, wanted: Requirement, more: Sequence[str]
    ) -> None:
        self._installer, self._python, self._wanted = installer, python, wanted
        self._more = more
        self.pins: dict[str, str] = {}
        """The version that each dependency had when it was first installed."""

    def install(self, wheel: Path) -> Venv:
        """Install with every pin, or else with as many as the wheel allows."""
        *attempts, last = self._attempts(wheel)
        for pins, options in attempts:
            with suppress(InstallError):
                return self._install(wheel, pins, options)
        return self._install(wheel, *last)

    def remove(self, venv: Venv) -> None:
        self._installer.remove(venv, self._wanted.name)

    def dependencies(self, venv: Venv) -> dict[str, str]:
        found = distributions(path=[str(venv.site_packages)])
        versions: dict[str, str] = {canonicalize_name(d.name): d.version for d in found}
        versions.pop(canonicalize_name(self._wanted.name), None)
        return versions

    def _attempts(self, wheel: Path) -> Iterator[tuple[Mapping[str, str], list[str]]]:
        if self.pins:
            direct = self._direct(wheel)
            allowed = {
                name: version
                for name, version in self.pins.items()
                if all(
                    r.specifier.contains(version, prereleases=True) for r in direct.get(name, ())
                )
            }
            # The earlier steps' wheels are usually enough, and then no index need be asked.
            yield allowed, ["--no-index", f"--find-links={self._installer.folder.as_uri()}"]
            yield allowed, []
            # A dependency that had to change may need others to change too.
            yield {name: allowed[name] for name in direct if name in allowed}, []
        yield {}, []

    def _install(self, wheel: Path, pins: Mapping[str, str], options: Collection[str]) -> Venv:
        constraints = self._installer.folder / "pins.txt"
        constraints.write_text("".join(f"{name}==={version}\n" for name, version in pins.items()))
        extras = f"[{','.join(sorted(self._wanted.extras))}]" if self._wanted.extras else ""
        requirements = [f"{wheel}{extras}", *self._more, "--constraint", str(constraints), *options]
        with open_archive(wheel) as archive:
            venv = self._installer.install(self._python, requirements, wheel=archive, quiet=True)
        self.pins = self.dependencies(venv) | self.pins
        return venv

    def _direct(self, wheel: Path) -> dict[str, list[Requirement]]:
        """Return the wheel's own requirements on this machine, by project."""
        direct: dict[str, list[Requirement]] = {}
        try:
            described = Wheel.read(wheel)
        except Unreadable as fault:
            raise InstallError(f"{fault.finding.subject}: {fault.finding.reason}") from None
        for extra in ("", *self._wanted.extras):
            for requirement in described.requirements(self._python, extra):
                direct.setdefault(canonicalize_name(requirement.name), []).append(requirement)
        return direct


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Describe each dependency that the two do not have at the same version."""
    return [
        f"{name} {old.get(name, '(none)')} -> {new.get(name, '(none)')}"
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    ]
