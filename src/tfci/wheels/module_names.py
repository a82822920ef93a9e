"""Telling from a module's name whether users import it."""

import re

_NOT_LIBRARY_CODE = re.compile(
    r"__main__|setup|(example|sample|demo|benchmark|script|doc|test)s?|conftest|test_.*|.*_test"
)


def is_library_code(module: str) -> bool:
    """Whether a module is meant to be imported. Importing a test or a script may well run it."""
    return not any(map(_NOT_LIBRARY_CODE.fullmatch, module.split(".")))


def is_public_module(module: str) -> bool:
    return is_library_code(module) and "._" not in f".{module}"
