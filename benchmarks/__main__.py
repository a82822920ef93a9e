"""Run the suites in turn, each in a process of its own so that none inflates another's memory."""

import argparse
import subprocess
import sys

from tfci.bazel.installing import cache_folder

SUITES = ("wheels", "published", "release", "commands", "why")

parser = argparse.ArgumentParser(prog="nox -s benchmark --", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
parser.add_argument("--tensorflow", required=True, help="a TensorFlow checkout")
parser.add_argument("--cache", default=str(cache_folder() / "benchmark"), help="for downloads")
parser.add_argument("--only", metavar="SECTION", help="one section of one suite")
arguments = parser.parse_args()

codes = []
for suite in arguments.suites or SUITES:
    options = [f"--cache={arguments.cache}"]
    options += [f"--tensorflow={arguments.tensorflow}"] if suite in ("wheels", "commands") else []
    options += [f"--only={arguments.only}"] if arguments.only else []
    print(f"## {suite}\n", flush=True)
    codes.append(subprocess.call([sys.executable, "-m", f"benchmarks.{suite}", *options]))
sys.exit(any(codes))
