"""Telling from a module's name whether users import it."""

import re

_NOT_LIBRARY_CODE = re.compile(
    r"__main__|setup|(example|sample|demo|benchmark|script|doc|test)s?|conftest|test_.*|.*_test"
)


def is_library_code(module: str) -> bool:
    """Whether a module is meant to be imported. Importing a test or a script may well run it."""
    return not any(map(_NOT_LIBRARY_CODE.fullmatch, module.split(".")))


def is_public_module(module: str, wheel_name: str) -> bool:
    """Whether users import this module. A project named `demo` may so name its package."""
    top, _, inside = module.partition(".")
    is_the_project = wheel_name.lower().startswith(f"{top.lower()}-")
    return is_library_code(inside if is_the_project else module) and "._" not in f".{module}"
