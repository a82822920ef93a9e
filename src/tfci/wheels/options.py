"""What a caller chooses about verification. Planning imports this, so it stays light."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from tfci.findings import Waiver
from tfci.masking import mask
from tfci.sizes import format_limit

THOROUGH = "thorough"


@dataclass(frozen=True)
class VerifyOptions:
    python_version: str
    """If it is empty, each wheel's tags choose its Python."""
    plat: str | None
    """The platform tag that auditwheel repairs to. With None, auditwheel does not run."""
    audit_args: tuple[str, ...] = ()
    size_limit: int | None = None
    pip_args: tuple[str, ...] = ()
    import_test: bool = True
    import_code: str = ""
    numpy1: bool = False
    gpu: bool = False
    waivers: tuple[Waiver, ...] = ()
    library_path: tuple[str, ...] = ()
    """Folders in which auditwheel, and not the import test, looks for libraries to graft."""
    repair_command: str = ""
    test_command: str = ""
    test_extras: tuple[str, ...] = ()
    test_requires: tuple[str, ...] = ()
    thorough: bool = False

    @property
    def pins(self) -> list[str]:
        """The requirements to install beside the wheel's own."""
        return ["numpy==1.26.*"] * self.numpy1

    def describe_checks(self) -> list[str]:
        python = f"Python {self.python_version}" if self.python_version else "each tag's Python"
        described = [
            self.repair_command and f"repair with `{mask(self.repair_command)}`",
            self.plat and f"repair to {self.plat}",
            "inspect",
            self.size_limit is not None and f"size at most {format_limit(self.size_limit)}",
            f"install on {python}" + " with [and-cuda]" * self.gpu,
            self.import_test and "import",
            self.test_command and f"test with `{mask(self.test_command)}`",
            self.thorough and self.import_test and "thorough checks",
        ]
        return [text for text in described if text]


def shell_command(template: str, **paths: Path) -> list[str]:
    """Return the arguments that run a user's command, with each `{NAME}` replaced by its path."""
    placeholder = re.compile(rf"(?<!\$)(['\"]?)\{{({'|'.join(paths)})\}}\1")
    return ["bash", "-ec", placeholder.sub(lambda m: shlex.quote(str(paths[m[2]])), template)]
