"""The import test: run it in a venv, and turn the modules that failed into findings."""

import json
import re
import signal
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from tfci.errors import ImportTestError
from tfci.findings import Finding, Rule
from tfci.machine import Finished, Sink
from tfci.masking import mask
from tfci.wheels import rules
from tfci.wheels.checks.causes import first_few
from tfci.wheels.install.failures import describe_exit, last_lines
from tfci.wheels.install.modules import Modules
from tfci.wheels.install.venv import Venv
from tfci.wheels.interpreter import Python
from tfci.wheels.platforms import Platform, is_provided_by_machine
from tfci.wheels.wheel_set import Wheel

REQUIRED_SECONDS, OTHER_SECONDS = 600, 20
_LONGEST_TEXT = 200
# These are for another system, or a Python may be built without them.
_NOT_IN_EVERY_PYTHON = re.compile(r"_.*|win.*|msvcrt|msilib|nt|tkinter|turtle|readline|ensurepip")
_MISSING_LIBRARY = re.compile(r"(\S+): cannot open shared object file|shared library (\S+):")


@dataclass(frozen=True)
class Failure:
    """Why one module did not import, as the programs in the venv report it."""

    text: str
    signal: int = 0
    extensions: Sequence[str] = ()
    """The extensions that were loading when the error arose."""
    missing: str = ""
    """The module that was not found."""
    is_reworded: bool = False
    """Code caught the error about the missing module, and raised one of its own."""


def run_code(venv: Venv, code: str, what: str, log: Sink | None) -> None:
    _require_success(venv.run_python(["-c", code], log), what)


def import_modules(venv: Venv, modules: Modules, what: str, log: Sink | None) -> dict[str, Failure]:
    """Return the failures among the other modules. Raise ImportTestError for a required one."""
    programs, site = venv.programs, venv.site_packages
    required = [*modules.required, *[str(programs / "tensorflow_check.py")] * modules.is_tensorflow]
    plan = {
        "required": required,
        "others": modules.others,
        "site_packages": str(site),
        "sources": modules.sources,
        "required_seconds": REQUIRED_SECONDS,
        "other_seconds": OTHER_SECONDS,
    }
    (programs / "plan.json").write_text(json.dumps(plan))
    argv = [programs / name for name in ("import_modules.py", "plan.json", "failures.json")]
    # What a module writes to its working folder or its home goes when the venv does.
    homes = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
    env = {**dict.fromkeys(homes), "HOME": str(venv.folder / "work")}
    _require_success(venv.run_python(argv, log, env), what)
    failures = json.loads(argv[-1].read_text().replace(json.dumps(f"{site}/")[1:-1], ""))
    return {module: Failure(**failure) for module, failure in failures.items()}


def _require_success(finished: Finished, what: str) -> None:
    if finished.code:
        raise ImportTestError(
            f"The import test of {what} {describe_exit(finished.code)}:\n"
            + last_lines(finished.output),
            "Correct the wheel or its dependencies. TFCI_WHL_IMPORT_TEST_CODE sets the test.",
        )


def imported(modules: Modules, failures: Collection[str]) -> set[str]:
    """Return the modules that did import."""
    failed = tuple(f"{name}." for name in failures)
    return {name for name in modules.leaves if not f"{name}.".startswith(failed)}


@dataclass(frozen=True)
class FailureSorter:
    """Decides what each failure means, and reports one finding for each cause."""

    wheel: Wheel
    modules: Modules
    python: Python
    here: Platform
    external_libraries: Collection[str]
    """Those that inspection has already reported as the user's to provide."""

    def findings(self, failures: dict[str, Failure]) -> Iterator[Finding]:
        causes: dict[tuple[Rule, str], list[str]] = {}
        for module, failure in failures.items():
            if rule_and_cause := self._cause(module, failure):
                causes.setdefault(rule_and_cause, []).append(module)
        for (rule, cause), modules in causes.items():
            if rule is rules.IMPORT_DEPENDENCY:
                extra = self._extra_with(cause.partition(".")[0])
                lack = (
                    f"only the extra {extra} installs it" if extra else "a plain install lacks it"
                )
                yield rule.broken(cause, f"is imported by {first_few(modules)}, and {lack}")
            else:
                more = f" (also {first_few(modules[1:])})" if modules[1:] else ""
                yield rule.broken(modules[0], cause + more)
        reported = {module for modules in causes.values() for module in modules}
        for package in failures.keys() - reported:
            inside = sorted(e for e in self.modules.extensions if e.startswith(f"{package}."))
            if inside:
                reason = f"needs {failures[package].missing}, so {first_few(inside)} was not loaded"
                yield rules.CHECK_SKIPPED.broken(package, reason)
        if self.modules.leaves and not imported(self.modules, failures):
            yield rules.IMPORT_NOTHING.broken(self.wheel.path.name, "has no module that imports")

    def _cause(self, module: str, failure: Failure) -> tuple[Rule, str] | None:
        text, package = mask(failure.text)[:_LONGEST_TEXT], failure.missing.partition(".")[0]
        if failure.signal:
            names = {number.value: number.name for number in signal.Signals}
            return rules.IMPORT_CRASH, f"crashed with {names.get(failure.signal, failure.signal)}"
        is_extension = not self.modules.extensions.isdisjoint(failure.extensions)
        if is_extension and "partially initialized module" in failure.text:
            # The binary did load. It imports the module through which it is meant to be imported.
            return None if module in self.modules.extensions else (rules.IMPORT_FAILED, text)
        # An extension that imports another project did load, as jaxlib's that import jax do.
        is_foreign = package and package not in self.modules.required + self.modules.others
        if module in self.modules.companions and not (is_extension or is_foreign):
            return rules.IMPORT_TOP_LEVEL, text
        if is_extension and not (is_foreign or self._lacks_optional_library(failure)):
            return rules.IMPORT_EXTENSION, text
        if package in sys.stdlib_module_names and _NOT_IN_EVERY_PYTHON.fullmatch(package):
            return None
        if is_foreign:
            # A module that catches the ImportError and raises its own has handled it. An extension
            # has not, as binding generators wrap every error.
            is_handled = failure.is_reworded and not is_extension
            return None if is_handled else (rules.IMPORT_DEPENDENCY, failure.missing)
        return rules.IMPORT_FAILED, text

    def _lacks_optional_library(self, failure: Failure) -> bool:
        if not (found := _MISSING_LIBRARY.search(failure.text)):
            return False
        library = found[1] or found[2]
        return library in self.external_libraries or is_provided_by_machine(library, self.here)

    def _extra_with(self, package: str) -> str | None:
        """Guess the smallest extra that installs a package, by name: `yaml` is in PyYAML."""
        always = set(self.wheel.requirements(self.python))
        added = {
            extra: set(self.wheel.requirements(self.python, extra)) - always
            for extra in self.wheel.metadata.get("provides_extra", [])
        }
        for extra in sorted(added, key=lambda extra: len(added[extra])):
            if any(canonicalize_name(package) in canonicalize_name(r.name) for r in added[extra]):
                return extra
        return None
