"""Imports modules in this process, and appends a line of JSON to a file after each.

    python import_worker.py BATCH RESULTS

BATCH is a JSON file that holds two lists: the required modules, and the others. The first
required one to fail ends the process. A name that is a path is run as a script.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import runpy
import sys
import threading
import traceback
import warnings
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from pathlib import Path
from typing import Any

_MISTAKES = (NameError, AttributeError, TypeError, LookupError)
_extension_errors: list[tuple[str, BaseException]] = []


def main() -> None:
    required, others = json.loads(Path(sys.argv[1]).read_bytes())
    results, process = Path(sys.argv[2]), os.getpid()
    del sys.argv[1:]  # Some modules parse it.
    for method in ("create_module", "exec_module"):
        note_errors_of(method)
    compile_quietly()
    failed_packages: tuple[str, ...] = ()
    for name in [*required, *others]:
        error = None if name.startswith(failed_packages) else try_import(name)
        if os.getpid() != process:
            os._exit(0)  # The module forked, and this is its child.
        if error is not None and name in required:
            traceback.print_exception(type(error), error, error.__traceback__, file=sys.__stderr__)
            os._exit(1)
        if error is not None:
            failed_packages += (f"{name}.",)
        with results.open("a") as stream:
            stream.write(json.dumps(None if error is None else describe(error)) + "\n")
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        os._exit(0)  # A normal exit would wait for the thread that a module started.


def try_import(name: str) -> BaseException | None:
    _extension_errors.clear()
    try:
        runpy.run_path(name, run_name="__main__") if "/" in name else importlib.import_module(name)
    except BaseException as error:
        return error
    return None


def note_errors_of(method: str) -> None:
    """Record which extension an error came from. Its traceback does not show that."""
    original = getattr(ExtensionFileLoader, method)

    def load(loader: ExtensionFileLoader, target: Any) -> Any:
        try:
            return original(loader, target)
        except BaseException as error:
            _extension_errors.append((loader.name, error))
            raise

    setattr(ExtensionFileLoader, method, load)


def compile_quietly() -> None:
    """Ignore the compiler's warnings. pip compiles as it installs, so its users never get them."""
    original = SourceFileLoader.source_to_code

    def source_to_code(*arguments: Any, **options: Any) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return original(*arguments, **options)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign]


def describe(error: BaseException) -> dict[str, Any]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    from_extensions = [pair for pair in _extension_errors if pair[1] in chain]
    shown = from_extensions[0][1] if from_extensions else error
    absent = next((e for e in chain if isinstance(e, ModuleNotFoundError) and e.name), None)
    return {
        "text": " ".join("".join(traceback.format_exception_only(type(shown), shown)).split()),
        "extensions": [name for name, _ in from_extensions],
        "missing": absent.name if absent else "",
        "is_reworded": absent is not error and not isinstance(error, _MISTAKES),
    }


if __name__ == "__main__":
    # Imports make millions of objects and little garbage, so collecting only costs time.
    gc.disable()
    main()
    gc.freeze()
