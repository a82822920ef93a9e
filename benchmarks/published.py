"""Check tfci's verdicts on published wheels: some that failed their users, and some sound ones.

    python -m benchmarks.published --cache DIR [--only SECTION]

It downloads about 3 GB, and the `cuda` section 10 GB more. The sections that run `verify` need
x86-64 Linux with `python3.11`. It exits with 1 if any verdict is wrong.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import table, timed
from benchmarks.wheels import SYSTEMS, TFCI, run, verdict, wrong

PLATFORMS = {
    **SYSTEMS,
    "linux-arm": [f"manylinux{age}_aarch64" for age in ("_2_28", "_2_27", "2014")],
}


class Wheel(NamedTuple):
    requirement: str
    system: str = "linux"
    python: str = "3.11"

    def fetch(self, cache):
        folder = cache / "published" / f"{self.requirement}-{self.system}-{self.python}"
        if not any(folder.glob("*.whl")):
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
            target = [f"--platform={tag}" for tag in PLATFORMS[self.system]]
            run(*pip, *target, "--python-version", self.python, "--dest", folder, self.requirement)
        return next(folder.glob("*.whl"))


class Case(NamedTuple):
    """A command that prints findings, and the verdict that it must give."""

    arguments: tuple[str | Wheel, ...]
    fault: str = "none"
    expected: tuple[str, ...] = ()
    """A finding's severity and id, then words in its subject or reason. Empty for no error."""
    unrelated: tuple[str, ...] = ()
    """The ids of real errors in a wheel that is sound in the way that the case is about."""
    passes: tuple[str, ...] = ()
    """Checks that `verify` must record as passed, so that skipping one is not taken for that."""


def inspect(*wheel):
    return "inspect", Wheel(*wheel)


def verify(requirement, *flags):
    return "verify", *flags, Wheel(requirement)


def diff(project, old, new, *where):
    return "diff", Wheel(f"{project}=={old}", *where), Wheel(f"{project}=={new}", *where)


SECTIONS = {
    "faulty": [
        Case(
            inspect("torch==2.4.0", "windows"),
            "fbgemm.dll needs an OpenMP DLL that nothing provides (pytorch #131662)",
            ("error", "binary-missing-library", "libomp140", "fbgemm.dll"),
        ),
        Case(
            inspect("numpy==1.19.0", "linux-arm", "3.8"),
            "Segments are aligned for 4 KiB pages (numpy #16677)",
            ("error", "binary-page-size"),
        ),
        Case(
            inspect("tensorflow==2.6.0", "windows", "3.8"),
            "A member passes Windows' path limit (tensorflow #51841)",
            ("warning", "install-long-path", "157 characters"),
        ),
        Case(
            inspect("tensorflow-cpu==2.20.0"),
            "Headers include LLVM's, which are not shipped (tensorflow #90026)",
            ("warning", "header-include", "llvm/"),
        ),
        Case(
            diff("tensorflow-cpu", "2.18.0", "2.19.1"),
            "More headers came to include LLVM's (tensorflow #90026)",
            ("error", "diff-include", "llvm/"),
        ),
        Case(
            diff("tensorflow", "2.19.1", "2.20.0", "macos", "3.12"),
            "Declared TF_* functions are no longer exported (tensorflow #126374)",
            ("error", "diff-function", "TF_AddNVariant", "TF_ZerosLikeVariant"),
        ),
        Case(
            diff("mediapipe", "0.10.21", "0.10.31"),
            "A patch release lost the solutions package (mediapipe #6192)",
            ("error", "diff-patch-module", "solutions"),
        ),
    ],
    "sound": [
        Case(inspect("tensorflow==2.15.1")),
        Case(inspect("tensorflow==2.22.1")),
        # It takes libraries from a dependency. Its RECORD really is stale.
        Case(
            inspect("drake==1.44.0", "macos", "3.13"),
            unrelated=("record-hash", "record-size", "record-missing"),
        ),
        Case(diff("numpy", "2.2.6", "2.3.0")),
        Case(diff("numpy", "2.3.3", "2.3.4")),
        Case(diff("grpcio", "1.75.1", "1.76.0")),
        Case(diff("ml_dtypes", "0.5.3", "0.5.4")),
    ],
    "installed": [
        Case(
            verify("ai-edge-litert==2.1.6"),
            "A module imports a package that only an extra declares (LiteRT #8906)",
            ("warning", "import-dependency", "ai_edge_litert.compiled_model", "ml_dtypes"),
        ),
        Case(
            verify("tensorflow-metadata==1.21.0", "--thorough"),
            "Its modules need a newer protobuf than it asks for (tensorflow/metadata #68)",
            ("warning", "dependency-floor", "protobuf"),
        ),
        Case(verify("tensorflow-cpu==2.22.1", "--thorough"), passes=("thorough",)),
    ],
    "cuda": [
        Case(
            verify("tensorflow==2.16.1"),
            "It cannot find the CUDA libraries of its extra (tensorflow #63362)",
            ("error", "cuda-library", "libcudnn"),
        ),
        Case(verify("tensorflow==2.15.1"), passes=("cuda",)),
        Case(verify("tensorflow==2.22.1"), passes=("cuda",)),
    ],
}


def problems_with(case, findings):
    if not case.expected:
        errors = {finding["id"] for finding in findings if finding["severity"] == "error"}
        return sorted(errors - set(case.unrelated))
    severity, rule, *words = case.expected
    texts = (
        f"{finding['subject']}: {finding['reason']}"
        for finding in findings
        if (finding["severity"], finding["id"]) == (severity, rule)
    )
    is_found = any(all(word in text for word in words) for text in texts)
    return [] if is_found else [f"no {severity} {rule}"]


def row(case, cache):
    argv = [a.fetch(cache) if isinstance(a, Wheel) else a for a in case.arguments]
    # verify goes on deleting its venvs for a moment after it exits.
    work = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with work as folder, tempfile.TemporaryFile() as printed:
        timing = timed([TFCI, *argv, "--json"], stdout=printed, cwd=folder)
        printed.seek(0)
        report = json.load(printed)
    if "error" in report:
        problems = [report["error"]["cause"]]
    else:
        findings = [found for part in report.get("wheels", [report]) for found in part["findings"]]
        problems = problems_with(case, findings)
        if report.get("failure") and case.expected[:1] != ("error",):
            problems.append(report["failure"]["cause"].partition("\n")[0])
        for output in report.get("outputs", []):
            checks = output["evidence"]["checks"]
            problems += [f"no {name} check" for name in case.passes if checks.get(name) != "passed"]
    command = " ".join(a.requirement if isinstance(a, Wheel) else a for a in case.arguments)
    system = next(a.system for a in case.arguments if isinstance(a, Wheel))
    good = " ".join(case.expected[:2]) or "no false error"
    cost = (f"{timing.seconds:.1f}", f"{timing.peak_mib:.0f}")
    return [f"`{command}`", system, case.fault, *cost, verdict(problems, good)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cache", type=Path, required=True, help="where downloads are kept")
    parser.add_argument("--only", choices=SECTIONS, action="append")
    arguments = parser.parse_args()
    for name in arguments.only or SECTIONS:
        print(f"### {name}\n", flush=True)
        rows = [row(case, arguments.cache.absolute()) for case in SECTIONS[name]]
        table(["Command", "System", "Fault", "Seconds", "MiB", "Verdict"], rows)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
