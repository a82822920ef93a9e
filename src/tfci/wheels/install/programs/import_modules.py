"""Imports modules through import_worker.py, and carries on if one crashes, exits or blocks.

    python import_modules.py PLAN FAILURES

PLAN is the JSON file that imports.py writes. FAILURES gets a JSON object with each module that
failed. If a required one fails, the exit code says so and nothing is written.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_MOST_WORKERS = 8
_MOST_COMPILERS = 8


def main() -> None:
    plan = json.loads(Path(sys.argv[1]).read_bytes())
    with ExitStack() as compilers:
        start_compilers(sys.argv[1], compilers)
        failures = import_all(plan)
    retry_alone(plan, failures)
    Path(sys.argv[2]).write_text(json.dumps({name: why for name, why in failures.items() if why}))


def start_compilers(plan_file: str, compilers: ExitStack) -> None:
    """Compile bytecode on the other cores. Most of a first import's time goes to that."""
    count = min((os.cpu_count() or 1) - 1, _MOST_COMPILERS)
    for number in range(count):
        argv = [sys.executable, "-I", str(_HERE / "compile_sources.py"), plan_file]
        # The import itself reports any fault in a file that matters.
        compiler = subprocess.Popen([*argv, str(number), str(count)], stderr=subprocess.DEVNULL)
        compilers.callback(compilers.enter_context(compiler).kill)


def import_all(plan: dict[str, Any]) -> dict[str, dict[str, Any]]:
    failures, pending = {}, plan["others"]
    for _ in range(_MOST_WORKERS):
        outcomes = run_worker(plan, pending)
        failures.update({pending[i]: why for i, why in enumerate(outcomes) if why})
        failed_packages = tuple(f"{name}." for name in failures)
        pending = [n for n in pending[len(outcomes) :] if not n.startswith(failed_packages)]
        if not pending:
            break
    untried = {"text": f"not tried, after {_MOST_WORKERS} modules had stopped the interpreter"}
    return {**failures, **dict.fromkeys(pending, untried)}


def retry_alone(plan: dict[str, Any], failures: dict[str, dict[str, Any]]) -> None:
    """Import a module of each cause in a process of its own, as two sound modules can clash."""
    crashed = [name for name, why in failures.items() if why.get("signal")]
    raised = [name for name, why in failures.items() if why.get("missing") == ""]
    raised.sort(key=lambda name: not failures[name]["extensions"])
    retried: list[dict[str, Any]] = []
    for name in [*crashed, *raised]:
        if len(retried) < _MOST_WORKERS and (name in crashed or failures[name] not in retried):
            failures[name] = run_worker(plan, [name])[0] or {}
            retried.append(failures[name])


def run_worker(plan: dict[str, Any], others: list[str]) -> list[dict[str, Any] | None]:
    """Return the failure, or None, of each of `others` that one process got to."""
    required, batch, results = plan["required"], _HERE / "batch.json", _HERE / "results.jsonl"
    batch.write_text(json.dumps([required, others]))
    results.write_text("")
    options = ["-I", "-u", "-X", "faulthandler"]
    argv = [sys.executable, *options, str(_HERE / "import_worker.py"), str(batch), str(results)]
    worker, limit = subprocess.Popen(argv, start_new_session=True), 0
    try:
        while worker.poll() is None:
            is_required = results.read_text().count("\n") < len(required)
            limit = plan["required_seconds" if is_required else "other_seconds"]
            if time.time() - results.stat().st_mtime > limit:
                break
            with suppress(subprocess.TimeoutExpired):
                worker.wait(0.25)
        code = worker.returncode
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, signal.SIGKILL)  # This also ends what the modules started.
        worker.wait()

    outcomes = list(map(json.loads, results.read_text().splitlines()))
    crash = -code if code is not None and code < 0 else 0
    text = f"still running after {limit} s" if code is None else f"exits with code {code}"
    if len(outcomes) < len(required):
        if not code:
            print(f"Importing {required[len(outcomes)]}: {text}")
        sys.exit(128 + crash if crash else code or 1)
    if len(outcomes) < len(required) + len(others):
        loading = [] if code is None else [others[len(outcomes) - len(required)]]
        outcomes.append({"text": text, "signal": crash, "extensions": loading})
    elif crash and others:
        run_worker(plan, [])  # A crash at exit counts if the required modules alone cause it.
    elif crash:
        sys.exit(128 + crash)
    return outcomes[len(required) :]


if __name__ == "__main__":
    main()
