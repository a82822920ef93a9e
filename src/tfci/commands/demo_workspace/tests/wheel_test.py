"""Unpacks the wheel as Bazel built it, and calls the extension."""

import ctypes
import importlib
import os
import sys
import zipfile
from pathlib import Path

(wheel,) = Path.cwd().glob("*.whl")
with zipfile.ZipFile(wheel) as archive:
    archive.extractall(os.environ["TEST_TMPDIR"])
sys.path.insert(0, os.environ["TEST_TMPDIR"])
ctypes.CDLL("./libgreeting.so")  # Repair has yet to put it in the wheel.

greeting = importlib.import_module("tfci_demo").greeting()
assert greeting.startswith("Hello"), greeting
