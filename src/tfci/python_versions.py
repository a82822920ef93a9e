"""Reading a Python version as env files write it, and finding the wheel tags that it accepts."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tfci.errors import SettingsError

if TYPE_CHECKING:
    from packaging.tags import Tag


class PythonVersion(NamedTuple):
    number: str
    """As much of the version as was given: 3.13 or 3.13.1."""
    series: str
    """The first two parts: 3.13."""
    abi_flag: str
    """`t` for a free-threaded build, and else empty."""

    def includes(self, full_version: str, abi_flag: str) -> bool:
        """Whether an interpreter, such as 3.13.1, is of this version."""
        return f"{full_version}.".startswith(f"{self.number}.") and abi_flag == self.abi_flag

    def tags(self, platforms: Sequence[str] | None = None) -> list["Tag"]:
        """List the tags that it installs, the best first. By default they are this machine's."""
        from packaging.tags import compatible_tags, cpython_tags

        numbers, name = list(map(int, self.series.split("."))), f"cp{self.series.replace('.', '')}"
        own = cpython_tags(numbers, [name + self.abi_flag], platforms)
        return [*own, *compatible_tags(numbers, name, platforms)]

    def installs(self, tags: "frozenset[Tag]") -> bool:
        """Whether it installs a wheel with these tags, on a machine of the wheel's platform."""
        accepted = {(tag.interpreter, tag.abi) for tag in self.tags(["any"])}
        return any((tag.interpreter, tag.abi) in accepted for tag in tags)


def parse_python(version: str) -> PythonVersion:
    """Read a version such as 3.12, 3.13t or 3.13.1-ft."""
    found = re.fullmatch(r"((\d+\.\d+)(?:\.\d+)?)(?:-?(t|ft|freethreaded|nogil)|-?\w*)", version)
    if not found:
        raise SettingsError(
            f"'{version}' is not a Python version.",
            "List a Python env such as py312, or set TFCI_PYTHON_VERSION.",
        )
    return PythonVersion(found[1], found[2], "t" if found[3] else "")
