"""Compiles custom_op.cc with the flags of `tf.sysconfig`, then loads and runs it.

It exits with 127 if there is no C++ compiler.
"""

import importlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def main() -> None:
    found = [[name] for name in ("c++", "g++", "clang++") if shutil.which(name)]
    chosen = shlex.split(os.environ.get("CXX", ""))
    compiler = chosen or (found[0] if found else [])
    if not (compiler and shutil.which(compiler[0])):
        sys.exit(127)
    tf = importlib.import_module("tensorflow")
    source, library = Path(__file__).with_suffix(".cc"), Path("custom_op.so").absolute()
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    argv = [*compiler, "-w", "-shared", "-fPIC", "-O2", str(source), "-o", str(library), *flags]
    print(shlex.join(argv))
    if subprocess.call(argv):
        sys.exit("The custom op does not compile.")
    values = tf.load_op_library(str(library)).tfci_double([1, 2, 3]).numpy().tolist()
    if values != [2, 4, 6]:
        sys.exit(f"The custom op that doubles [1, 2, 3] gave {values}")
    print("The custom op compiled, loaded and ran")


if __name__ == "__main__":
    main()
