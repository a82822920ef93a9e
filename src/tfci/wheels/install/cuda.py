"""Proving, with no GPU, that TensorFlow finds the CUDA libraries that `[and-cuda]` installs."""

import re
from collections.abc import Iterator
from pathlib import Path

from tfci.errors import ImportTestError
from tfci.findings import Finding
from tfci.machine import Sink
from tfci.wheels import limits, rules
from tfci.wheels.install.failures import describe_exit, last_lines
from tfci.wheels.install.venv import Venv
from tfci.wheels.platforms import Platform, is_provided_by_machine
from tfci.wheels.zip.archive import Archive

_BUILD_INFO = "tensorflow/python/platform/build_info.py"
_VARIABLES = {
    "TF_CPP_MAX_VLOG_LEVEL": "1",
    "TF_CPP_MIN_LOG_LEVEL": "0",
    "TF_CPP_VLOG_FILENAME": None,
    "LD_LIBRARY_PATH": None,
    "LD_PRELOAD": None,
}


def is_cuda_build(archive: Archive) -> bool:
    """Read TensorFlow's own record of its build. Its CPU wheels declare `[and-cuda]` too."""
    return _BUILD_INFO in archive.files and bool(
        re.search(rb"is_cuda_build\W+True", archive.read(_BUILD_INFO, limits.METADATA_BYTES))
    )


def check_cuda(venv: Venv, wheel: str, here: Platform, log: Sink) -> Iterator[Finding]:
    if venv.run_python(["-c", ""], None, _VARIABLES).code:
        yield rules.CUDA_UNPROVEN.broken(wheel, "Python itself needs LD_LIBRARY_PATH here")
        return
    finished = venv.run_python([venv.programs / "open_cuda.py"], None, _VARIABLES)
    if finished.code:
        raise ImportTestError(
            f"With no LD_LIBRARY_PATH, loading {wheel}[and-cuda] {describe_exit(finished.code)}:\n"
            + last_lines(finished.output),
            rules.CUDA_LIBRARY.fix,
        )
    # Before this line, TensorFlow also looks for optional libraries, such as TensorRT.
    gpus, _, output = finished.output.rpartition("GPUs seen: ")[2].partition("\n")
    missed = set(re.findall(r"Could not load dynamic library '([^']+)'", output))
    opened = set(re.findall(r"Successfully opened dynamic library (\S+)", output))
    outside = [Path(path) for path in re.findall(r"(?m)^Outside the venv: (.*)", output)]
    # The machine's own CUDA is on the loader's default path, where users may have none.
    borrowed = {name for name in opened for path in outside if path.name.startswith(name)}
    if not (missed or opened):
        yield rules.CUDA_UNPROVEN.broken(wheel, "TensorFlow did not say which libraries it opens")
    elif lost := sorted(n for n in missed | borrowed if not is_provided_by_machine(n, here)):
        reason = f"does not load {', '.join(lost)} from [and-cuda]"
        yield rules.CUDA_LIBRARY.broken(wheel, reason)
    else:
        log(f"Opened from [and-cuda]: {', '.join(sorted(opened))}\n".encode())
    listing = venv.run(["nvidia-smi", "-L"], None)
    if gpus == "0" and not listing.code and listing.output.startswith("GPU "):
        reason = f"sees no GPU, and nvidia-smi lists {listing.output.splitlines()[0]}"
        yield rules.GPU_UNSEEN.broken(wheel, reason)
