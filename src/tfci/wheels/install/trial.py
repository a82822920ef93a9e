"""The checks that run a wheel: installing it, importing it, and the project's own tests."""

import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from tfci.errors import SKIP_CODE, ImportTestError, InstallError, MachineError
from tfci.findings import Finding
from tfci.wheels import rules
from tfci.wheels.inspection import Inspection
from tfci.wheels.install import imports
from tfci.wheels.install.cuda import check_cuda, is_cuda_build
from tfci.wheels.install.failures import describe_exit, gist, last_lines
from tfci.wheels.install.floors import Pins, low_floors, lower_bounded
from tfci.wheels.install.head_start import HeadStart
from tfci.wheels.install.installer import Fetched, Installer
from tfci.wheels.install.modules import Modules, find_modules
from tfci.wheels.install.venv import Venv
from tfci.wheels.interpreter import Python
from tfci.wheels.options import THOROUGH, VerifyOptions, shell_command
from tfci.wheels.stopwatch import Stopwatch
from tfci.wheels.threads import thread_pool
from tfci.wheels.wheel_set import Wheel, WheelSet
from tfci.wheels.zip.archive import Archive

_NUMPY_2_NIGHTLY = "tf-nightly-cpu"
_LIBRARY_RULES = (rules.BINARY_EXTERNAL_LIBRARY.id, rules.BINARY_MISSING_LIBRARY.id)
_NO_COMPILER = 127


@dataclass
class Trial:
    wheel: Wheel
    archive: Archive
    inspection: Inspection
    python: Python
    wheel_set: WheelSet
    installer: Installer
    options: VerifyOptions
    root: Path
    stopwatch: Stopwatch
    judge: Callable[[Iterable[Finding]], None]
    """Shows findings, and raises ImportTestError if one is an error."""
    _found_modules: dict[Python, Modules] = field(default_factory=dict)
    _failed_modules: set[str] = field(default_factory=set)
    _pinned_venvs: dict[Pins, Venv] = field(default_factory=dict)

    def run(self, head_start: HeadStart) -> None:
        options, check = self.options, self.stopwatch.check
        self._say(f"Installing {self._name} with {self.python.path}")
        with check("install"), thread_pool(1) as pool:
            if options.import_test:
                pool.submit(self._modules, self.python)
            venv = self._install(prefetched=lambda: head_start.take(self.wheel, self.python))
        if options.import_test:
            with check("import"):
                self._check_imports(venv)
                if options.numpy1 and self._name.startswith("tf_nightly_numpy1-"):
                    self._check_numpy_2_nightly()
        if self._is_for_cuda():
            with check("cuda"):
                is_proven = self._check_cuda()
            if not is_proven:
                self.stopwatch.passed.remove("cuda")
        if options.test_command:
            with check("test"):
                self._run_test_command(venv)
        if options.thorough and options.import_test:
            with check(THOROUGH):
                self._check_other_pythons()
                self.judge(self._check_lower_bounds())
                if self._modules(self.python).is_tensorflow:
                    self._check_custom_op(venv)

    @property
    def _name(self) -> str:
        return self.wheel.path.name

    def _say(self, line: str) -> None:
        self.installer.log(f"{line}\n".encode(errors="replace"))

    def _modules(self, python: Python) -> Modules:
        if python not in self._found_modules:
            native = self.wheel_set.here.native(self.inspection.binaries)
            self._found_modules[python] = find_modules(self.archive, native, python)
        return self._found_modules[python]

    def _install(
        self,
        *more: str,
        extras: Sequence[str] = (),
        python: Python | None = None,
        is_probe: bool = False,
        prefetched: Callable[[], Fetched | None] = lambda: None,
    ) -> Venv:
        """Install the wheel in a new venv. Where it needs a sibling, that comes from this build."""
        python, path = python or self.python, self.wheel.path
        wanted = [f"{path}[{','.join(extras)}]" if extras else str(path), *more]
        wanted += self.options.pins
        with NamedTemporaryFile("w", dir=self.installer.folder) as constraints:
            for project, sibling in self.wheel_set.siblings(self.wheel, python).items():
                print(f"{project} @ {sibling.path.as_uri()}", file=constraints, flush=True)
            wanted += ["--constraint", constraints.name]
            return self.installer.install(
                python,
                wanted,
                wheel=self.archive,
                quiet=is_probe,
                is_probe=is_probe,
                prefetched=prefetched,
            )

    @contextmanager
    def _keeping_on_failure(self, venv: Venv) -> Iterator[None]:
        try:
            yield
        except InstallError as error:
            self.installer.failed_venv = venv
            error.fix += f"\nThe venv is kept: {shlex.quote(str(venv.folder))}"
            raise

    def _import(
        self, venv: Venv, modules: Modules, what: str, *, quiet: bool = False
    ) -> dict[str, imports.Failure]:
        log = None if quiet else self.installer.log
        if not self.options.import_code:
            return imports.import_modules(venv, modules, what, log)
        imports.run_code(venv, self.options.import_code, what, log)
        return {}

    def _findings(self, failures: dict[str, imports.Failure], python: Python) -> list[Finding]:
        external = {f.subject for f in self.inspection.findings if f.id in _LIBRARY_RULES}
        modules, here = self._modules(python), self.wheel_set.here
        sorter = imports.FailureSorter(self.wheel, modules, python, here, external)
        return list(sorter.findings(failures))

    def _unreported(self, failures: dict[str, imports.Failure]) -> dict[str, imports.Failure]:
        """Drop the modules that the first import test has already reported."""
        known = tuple(f"{module}." for module in self._failed_modules)
        return {name: why for name, why in failures.items() if not f"{name}.".startswith(known)}

    def _check_imports(self, venv: Venv) -> None:
        modules = self._modules(self.python)
        with self._keeping_on_failure(venv):
            failures = self._import(venv, modules, self._name)
            self._failed_modules = set(failures)
            if not self.options.import_code:
                done = imports.imported(modules, failures)
                loaded = len(done & modules.extensions)
                self._say(
                    f"Imported {len(done)} of {len(modules.leaves)} modules (extensions: {loaded})"
                )
            self.judge(self._findings(failures, self.python) if failures else [])

    def _check_top_level(self, venv: Venv, what: str) -> None:
        with self._keeping_on_failure(venv):
            self._import(venv, replace(self._modules(self.python), others=[]), what)

    def _check_numpy_2_nightly(self) -> None:
        """Check that the published NumPy 2 build runs under NumPy 1, as upstream's job does."""
        venv = self.installer.install(self.python, [_NUMPY_2_NIGHTLY, *self.options.pins])
        with self._keeping_on_failure(venv):
            # Its API packages may differ from this wheel's.
            modules = replace(self._modules(self.python), required=["tensorflow"], others=[])
            self._import(venv, modules, f"{_NUMPY_2_NIGHTLY} under NumPy 1")

    def _is_for_cuda(self) -> bool:
        """Tell a CUDA wheel from a CPU one, and from a pure helper that a GPU job also builds."""
        has_extra = "and-cuda" in self.wheel.metadata.get("provides_extra", [])
        is_gpu_build = self.options.gpu and (has_extra or bool(self.inspection.binaries))
        return is_gpu_build or is_cuda_build(self.archive)

    def _check_cuda(self) -> bool:
        """Install `[and-cuda]`, and return whether the wheel was shown to find its libraries."""
        venv = self._install(extras=["and-cuda"])
        if self.options.import_test:
            self._check_top_level(venv, f"{self._name}[and-cuda]")
        with self._keeping_on_failure(venv):
            if not self.options.import_test:
                findings = [rules.CUDA_UNPROVEN.broken(self._name, "the import test is off")]
            elif not self._modules(self.python).is_tensorflow:
                findings = [rules.CUDA_UNPROVEN.broken(self._name, "it is not TensorFlow")]
            else:
                here, log = self.wheel_set.here, self.installer.log
                findings = list(check_cuda(venv, self._name, here, log))
            self.judge(findings)
        return all(finding.id != rules.CUDA_UNPROVEN.id for finding in findings)

    def _run_test_command(self, venv: Venv) -> None:
        options = self.options
        if options.test_extras or options.test_requires:
            # Use a second venv, so that these cannot hide a missing dependency from the imports.
            venv = self._install(*options.test_requires, extras=options.test_extras)
        venv.hide_outside_tools()
        copy = venv.folder / self._name
        if "{wheel}" in options.test_command:
            shutil.copyfile(self.wheel.path, copy)  # The command must not change what ships.
        argv = shell_command(options.test_command, wheel=copy, project=self.root)
        with self._keeping_on_failure(venv):
            if (finished := venv.run(argv, self.installer.log)).code:
                raise InstallError(
                    f"TFCI_WHL_TEST_COMMAND {describe_exit(finished.code)} on {self._name}:\n"
                    + last_lines(finished.output),
                    "Fix the failure above. TFCI_WHL_TEST_REQUIRES lists what the tests need.",
                    "setup" if finished.code == SKIP_CODE else "code",
                )

    def _check_other_pythons(self) -> None:
        ends = self.wheel_set.oldest_and_newest(self.wheel)
        for python in sorted(ends, key=lambda python: self.wheel.series.index(python.series)):
            if python.series == self.python.series:
                continue
            self._say(f"Installing {self._name} with {python.path}")
            subject = f"Python {python.series}"
            try:
                venv = self._install(python=python)
            except (InstallError, MachineError) as error:
                # A dependency may have no release for this Python, which is not the wheel's fault.
                self.judge([rules.CHECK_SKIPPED.broken(subject, gist(error.cause))])
                continue
            with self._keeping_on_failure(venv):
                try:
                    failures = self._unreported(
                        self._import(venv, self._modules(python), self._name)
                    )
                    found = self._findings(failures, python) if failures else []
                except ImportTestError as error:
                    found = [rules.IMPORT_PYTHON.broken(self._name, gist(error.cause))]
                self.judge(replace(f, subject=f"{subject}: {f.subject}") for f in found)

    def _check_lower_bounds(self) -> Iterator[Finding]:
        allowed = lower_bounded(self.wheel.requirements(self.python))
        for sibling in self.wheel_set.siblings(self.wheel, self.python):
            allowed.pop(sibling, None)
        with thread_pool() as pool:
            listed = pool.map(self.installer.pip(self.python).versions, allowed)
            versions = {n: list(allowed[n].filter(v)) for n, v in zip(allowed, listed, strict=True)}
        for name in [name for name in versions if not versions[name]]:
            del versions[name]
            yield rules.CHECK_SKIPPED.broken(
                name, "pip lists no wheel of it to test the floor with"
            )
        yield from low_floors(versions, self._installs_with, self._import_failure_with)

    def _installs_with(self, pins: Pins) -> bool:
        wanted = [f"{name}=={version}" for name, version in sorted(pins)]
        self._say(f"Trying {' '.join(wanted)}")
        try:
            self._pinned_venvs[pins] = self._install(*wanted, "--prefer-binary", is_probe=True)
        except InstallError as error:
            if error.blame != "code":
                raise
            self._say("pip cannot install these together")
        return pins in self._pinned_venvs

    def _import_failure_with(self, pins: Pins) -> str:
        venv = self._pinned_venvs[pins]
        try:
            failures = self._import(venv, self._modules(self.python), self._name, quiet=True)
        except ImportTestError as error:
            return f"the import test then fails: {gist(error.cause)}"
        broken = (
            f"{name} then fails: {why.text[:300]}"
            for name, why in self._unreported(failures).items()
        )
        return next(broken, "")

    def _check_custom_op(self, venv: Venv) -> None:
        finished = venv.run_python([venv.programs / "custom_op.py"], self.installer.log)
        with self._keeping_on_failure(venv):
            if finished.code == _NO_COMPILER:
                self.judge([rules.CHECK_SKIPPED.broken("custom op", "there is no C++ compiler")])
            elif finished.code:
                self.judge([rules.CUSTOM_OP.broken(self._name, gist(finished.output))])
