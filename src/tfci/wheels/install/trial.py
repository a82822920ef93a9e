"""The install test: a wheel goes into a fresh venv, and must import there."""

import shutil
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from tfci.errors import ImportTestError
from tfci.findings import Finding
from tfci.wheels.install import tensorflow_check
from tfci.wheels.install.failures import describe_exit, last_lines
from tfci.wheels.install.modules import top_level_modules
from tfci.wheels.install.venv import Venv
from tfci.wheels.options import VerifyOptions
from tfci.wheels.rules import GPU_UNSEEN
from tfci.wheels.stopwatch import Stopwatch
from tfci.wheels.threads import thread_pool
from tfci.wheels.zip.archive import open_archive

_NUMPY_1 = "numpy==1.26.*"
_NUMPY_2_NIGHTLY = "tf-nightly-cpu"
_IMPORT_EACH = "import sys\nfor name in sys.argv[1:]: __import__(name); print('Imported', name)"


class Trial:
    def __init__(self, wheel: Path, venv: Venv, options: VerifyOptions) -> None:
        self._wheel, self._options, self.venv = wheel, options, venv
        self.stopwatch = Stopwatch()
        self.findings: list[Finding] = []
        self.installed: Future[None] = Future()

    def run(self) -> None:
        wheel, options = self._wheel, self._options
        with open_archive(wheel) as archive:
            self._modules = top_level_modules(archive.files)
        pins = [_NUMPY_1] if options.numpy1 else []
        with self.stopwatch.timing("install"):
            self.venv.create()
            self.venv.install(wheel, *pins, what=wheel.name)
        self.installed.set_result(None)
        with thread_pool(1) as pool:
            pool.submit(self.venv.drop_cache)  # It is slow to delete, and importing uses one core.
            self._import(self.venv, wheel.name)
        if options.gpu:
            self._try_with_cuda(pins)
        if options.numpy1 and wheel.name.startswith("tf_nightly_numpy1-"):
            self._try_numpy_2_nightly()

    def _try_with_cuda(self, pins: list[str]) -> None:
        what = f"{self._wheel.name}[and-cuda]"
        with self.stopwatch.timing("install"):
            self.venv.install(f"{self._wheel}[and-cuda]", *pins, what=what)
        if "GPUs seen: 0" in self._import(self.venv, what, count_gpus=True):
            listing = self.venv.run(["nvidia-smi", "-L"], self.venv.folder, quiet=True)
            if not listing.code and listing.output.startswith("GPU "):
                reason = f"sees no GPU, and nvidia-smi lists {listing.output.splitlines()[0]}"
                self.findings.append(GPU_UNSEEN.broken(self._wheel.name, reason))

    def _try_numpy_2_nightly(self) -> None:
        """The NumPy 1 job also guards the promise that NumPy 2 builds run under NumPy 1."""
        venv = replace(self.venv, folder=self.venv.folder / "nightly")
        with self.stopwatch.timing("install"):
            venv.create()
            venv.install(_NUMPY_2_NIGHTLY, _NUMPY_1, what=_NUMPY_2_NIGHTLY)
        self._import(venv, f"{_NUMPY_2_NIGHTLY} under NumPy 1")

    def _import(self, venv: Venv, what: str, *, count_gpus: bool = False) -> str:
        if not self._options.import_test:
            return ""
        if self._options.import_code:
            program = ["-c", self._options.import_code]
        elif "tensorflow" in self._modules:
            script = shutil.copy(tensorflow_check.__file__, venv.folder)
            program = [str(script), *(["--count-gpus"] if count_gpus else [])]
        else:
            program = ["-c", _IMPORT_EACH, *self._modules]
        # -I hides the checkout, PYTHONPATH and the user's packages; -u keeps a crash's last words.
        argv = [str(venv.python), "-I", "-u", "-B", "-X", "faulthandler", *program]
        with self.stopwatch.timing("import"):
            finished = venv.run(argv, venv.folder)
        if finished.code:
            raise ImportTestError(
                f"The import test of {what} {describe_exit(finished.code)}:\n"
                + last_lines(finished.output),
                "Correct the wheel or its dependencies. TFCI_WHL_IMPORT_TEST_CODE sets the test.",
            )
        return finished.output
