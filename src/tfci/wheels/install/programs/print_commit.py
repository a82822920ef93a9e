"""Prints the commit that the first of these packages to name one was built from.

python print_commit.py PACKAGE...
"""

import contextlib
import importlib
import re
import sys

# TensorFlow's is `git describe`'s output. The others are JAX's, PyTorch's and NumPy's.
PLACES = (
    ("", "__git_version__"),
    (".version", "_git_hash"),
    (".version", "git_version"),
    (".version", "git_revision"),
)

for package in sys.argv[1:]:
    for module, attribute in PLACES:
        with contextlib.suppress(Exception):
            value = getattr(importlib.import_module(package + module), attribute)
            found = re.search(r"(?:^|-g)([0-9a-f]{7,64})(?:-dirty)?$", value)
            if found:
                print("\ncommit:", found[1])
                sys.exit()
