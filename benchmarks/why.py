"""Time recording and `tfci why` on a generated workspace, beside Bazel with no recording."""

import argparse
import json
import os
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import checked, table
from rig.bazel import commit, git, real_bazel, write
from rig.command import TFCI, environment

PER_PACKAGE = 100
BAZELRC = """
common --noenable_bzlmod --repository_disable_download
build --spawn_strategy=standalone  # As in TensorFlow.
"""
# Like a compile, each action has a long command line, a source, and the headers of its package and
# of the packages below. Unlike one it takes almost no time, which is the worst case for recording.
RULES = """
def _library(ctx):
    below = [dep[OutputGroupInfo].headers for dep in ctx.attr.deps]
    headers = depset(ctx.files.hdrs, transitive = below)
    flags = ["-Iexternal/library_%d/include" % n for n in range(100)]
    objects = [ctx.actions.declare_file(source.basename + ".o") for source in ctx.files.srcs]
    for source, out in zip(ctx.files.srcs, objects):
        ctx.actions.run_shell(
            command = 'read -r text <$1; echo "$text $MODE" >$2',
            arguments = [source.path, out.path] + flags,
            inputs = depset([source], transitive = [headers]),
            outputs = [out],
            mnemonic = "Compile",
            use_default_shell_env = True,
        )
    archive = ctx.actions.declare_file("library.a")
    ctx.actions.run_shell(
        command = "cat $@ >" + archive.path,
        arguments = [file.path for file in objects],
        inputs = objects,
        outputs = [archive],
        mnemonic = "Link",
    )
    return [DefaultInfo(files = depset([archive])), OutputGroupInfo(headers = headers)]

_FILES = attr.label_list(allow_files = True)
library = rule(_library, attrs = {"srcs": _FILES, "hdrs": _FILES, "deps": _FILES})
"""


def generate(root, actions):
    write(root / "WORKSPACE", "")
    write(root / "tfci.env", "")
    write(root / ".gitignore", "/bazel-*\n/build_output\n")
    write(root / ".bazelrc", BAZELRC)
    write(root / "BUILD", "")
    write(root / "rules.bzl", RULES)
    for package in range(actions // PER_PACKAGE):
        for name in [*(f"{n}.c" for n in range(PER_PACKAGE - 1)), *(f"{n}.h" for n in range(10))]:
            write(root / f"p{package}/{name}", f"{package} {name}\n")
        deps = [f"//p{(package - 1) // 2}:library"] if package else []
        write(
            root / f"p{package}/BUILD",
            'load("//:rules.bzl", "library")\nlibrary(name = "library", srcs = glob(["*.c"]), '
            f'hdrs = glob(["*.h"]), deps = {deps}, visibility = ["//visibility:public"])\n',
        )
    git(root, "init", "-q")
    commit(root, "Generate")


def processor_seconds(server):
    """Return the time of this process's children, and that of Bazel's server and its actions."""
    fields = Path(f"/proc/{server}/stat").read_text().rpartition(")")[2].split()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    ticks = sum(map(int, fields[11:15]))
    return children.ru_utime + children.ru_stime, ticks / os.sysconf("SC_CLK_TCK")


def measure(root, variables, actions):
    options = {"cwd": root, "env": environment(variables | {"TFCI": "py311"})}
    bazel, tfci = ["bazel", "build"], [TFCI, "any", "--mode=build", "--"]
    checked([*bazel, "--nobuild", "//..."], **options)
    checked([*tfci, *(f"//p{package}:all" for package in range(4))], **options)
    server = int(checked(["bazel", "info", "server_pid"], **options).output.split()[-1])

    def rebuild(argv, mode):
        before = processor_seconds(server)
        seconds = checked([*argv, f"--action_env=MODE={mode}", "//..."], **options).seconds
        client, build = (b - a for a, b in zip(before, processor_seconds(server), strict=True))
        print(f"{Path(argv[0]).name}: {seconds=:.1f} {client=:.1f} {build=:.1f}", file=sys.stderr)
        return seconds, client + build, client

    # The plain build lies between the recorded ones, so that a drift in speed cancels out.
    first, plain, second = rebuild(tfci, 1), rebuild(bazel, 2), rebuild(tfci, 3)
    names = ("s", "CPU s", "CPU s outside Bazel's server")
    rows = []
    for name, base, *pair in zip(names, plain, first, second, strict=True):
        rows.append([name, f"{base:.1f}", *(f"{seconds:.1f}" for seconds in pair)])
    table([f"Building {actions} actions", "`bazel build`", "`tfci any`", "`tfci any` again"], rows)
    wall, processor = ((first[n] + second[n]) / 2 / plain[n] - 1 for n in (0, 1))
    print(f"tfci, with its recording, adds {wall:.1%} of time and {processor:.1%} of CPU time.\n")

    def explained():
        timing = checked([TFCI, "why", "--json"], **options)
        answer = json.loads(timing.output)
        (cause,) = answer["causes"]
        found = f"{cause['kind']} `{cause['subject']}`: {cause['actions']} of {answer['ran']}"
        return [found, f"{timing.seconds:.1f}", f"{timing.peak_mib:.0f}"]

    rows = [explained()]
    write(root / "p3/0.h", "edited\n")
    rebuild(tfci, 3)
    table(["`tfci why` finds", "s", "Peak MiB"], [*rows, explained()])
    size = max(path.stat().st_size for path in root.glob("build_output/why/*"))
    print(f"The largest recording is {size / 2**20:.1f} MiB.\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", help="unused: this suite downloads nothing")
    parser.add_argument("--actions", type=int, default=30_000, help="at least 400")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, real_bazel(Path(scratch)) as variables:
        generate(Path(scratch, "workspace"), arguments.actions)
        measure(Path(scratch, "workspace"), variables, arguments.actions)


if __name__ == "__main__":
    main()
