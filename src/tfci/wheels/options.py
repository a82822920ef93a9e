"""What a caller chooses about verification. Planning imports this, so it stays light."""

from dataclasses import dataclass

from tfci.findings import Waiver
from tfci.sizes import format_limit


@dataclass(frozen=True)
class VerifyOptions:
    python_version: str
    plat: str | None
    """The platform tag to repair to. With None, the wheel ships as it is."""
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

    def checks(self) -> dict[str, str]:
        """Describe each check that will run, by the name that a failure's `check` gives it."""
        described = {
            "repair": self.plat and f"repair to {self.plat}",
            "inspect": "inspect",
            "size": self.size_limit is not None and f"size at most {format_limit(self.size_limit)}",
            "install": f"install on Python {self.python_version}" + " with [and-cuda]" * self.gpu,
            "import": self.import_test and "import",
        }
        return {name: text for name, text in described.items() if text}
