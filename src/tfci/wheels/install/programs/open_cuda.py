"""Has TensorFlow open its CUDA libraries, which needs no GPU, and lists the foreign files mapped.

TensorFlow logs each library that it opens or misses, if TF_CPP_MAX_VLOG_LEVEL is 1.
"""

import ctypes
import importlib
import os
import sys
from pathlib import Path

# tsl::internal::DsoLoader::TryDlopenCUDALibraries()
_FUNCTION = "_ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv"


class Status(ctypes.Structure):
    """Room for the result. It is large so that it is returned through memory, as in C++."""

    _fields_ = (("space", ctypes.c_void_p * 8),)


def main() -> None:
    tf = importlib.import_module("tensorflow")
    print("GPUs seen:", len(tf.config.list_physical_devices("GPU")))
    for framework in Path(tf.__path__[0]).glob("libtensorflow_framework.so*"):
        if function := getattr(ctypes.CDLL(str(framework)), _FUNCTION, None):
            function.restype = Status
            function()
            mapped = {line.split(None, 5)[-1] for line in read_maps().splitlines()}
            for path in mapped:
                if not path.startswith(os.path.realpath(sys.prefix) + "/"):
                    print("Outside the venv:", path)


def read_maps() -> str:
    return os.fsdecode(Path("/proc/self/maps").read_bytes())


if __name__ == "__main__":
    main()
