"""Time the commands that plan and run jobs, each beside what it cannot be faster than."""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import checked, table
from benchmarks.wheels import TENSORFLOW_CPU, local_dependencies, retagged
from rig.bazel import ENVS, Demo, commit, edit, git, real_bazel, write
from rig.checkout import Checkout
from rig.command import TFCI, environment
from rig.docker import BARE_IMAGE, TOOLS_IMAGE, docker_engine, tools_arguments
from rig.servers import registry

TENSORFLOW_ENVS = "py311,linux_x86"


def medians(commands, runs, **options):
    """Take turns, so that a busy moment falls on every command alike."""
    rounds = [[checked(argv, **options).seconds for argv in commands] for _ in range(runs + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def beside(peer, commands, runs=15, **options):
    base, *times = medians([peer, *commands.values()], runs, **options)
    rows = zip(commands, times, strict=True)
    return [[name, f"{t * 1000:.0f}", f"{base * 1000:.0f}", f"{t / base:.2f}"] for name, t in rows]


def start_up(cache, scratch, tensorflow):
    def completing(words):
        asking = ["_TFCI_COMPLETE=bash_complete", f"COMP_WORDS={words}"]
        return ["env", *asking, f"COMP_CWORD={words.count(' ')}", TFCI]

    options = {"cwd": tensorflow, "env": environment({"TFCI": TENSORFLOW_ENVS})}
    light = {
        "`--help`": [TFCI, "--help"],
        "`wheel --help`": [TFCI, "wheel", "--help"],
        "completing a command": completing("tfci wh"),
        "completing an env": completing("tfci wheel -e py311,li"),
    }
    rows = beside([sys.executable, "-c", "import click"], light, **options)
    table(["Command", "ms", "`import click` ms", "Ratio"], rows)

    log = write(scratch / "log", f"TFCI={TENSORFLOW_ENVS}\nci/official/pycpp.sh\n//a:b FAILED\n")
    jobs = ("wheel", "build", "verify", "pycpp", "libtensorflow", "check full", "any //a:b")
    plans = [
        "env",
        *(f"{job} --dry-run" for job in jobs),
        "installer-wheel -e installer_wheel_tensorflow --dry-run",
        "requirements --all --dry-run",
        f"repro {log} --dry-run",
        "clean --dry-run",
    ]
    commands = {
        f"`{plan.replace(str(log), 'LOG')}{form}`": [TFCI, *f"{plan}{form}".split()]
        for plan in plans
        for form in ("", " --json")
    }
    floor = [sys.executable, "-c", "import click, rich.console; from pydantic import BaseModel"]
    rows = beside(floor, commands, runs=9, **options)
    pairs = zip(rows[::2], rows[1::2], strict=True)
    rows = [[*plain, as_json[-1]] for plain, as_json in pairs]
    table(["Command", "ms", "Imports ms", "Ratio", "With `--json`"], rows)


def matrix(cache, scratch, tensorflow):
    cells = "py{39,310,311,312,313},linux_{x86,x86_cuda,x86_tpu,arm64}"
    more = "{,\\,public_cache,\\,disk_cache,\\,no_docker,\\,numpy1}"
    patterns = {
        60: f"{cells},{{public_cache,disk_cache,nightly_upload}}",
        500: f"{cells}{more},{{no_upload,nightly_upload,versions_upload,enable_pycpp_build,}}",
    }
    rows = []
    for count, pattern in patterns.items():
        argv = [TFCI, "matrix", "wheel", "-C", tensorflow, "-e", pattern, "--format=github"]
        timings = [checked(argv, env=environment()) for _ in range(3)]
        timing = sorted(timings, key=lambda t: t.seconds)[1]
        assert len(json.loads(timing.output.splitlines()[-1])["include"]) == count
        rows.append([count, f"{timing.seconds:.2f}", f"{timing.peak_mib:.0f}"])
    table(["Cells", "s", "MiB"], rows)


def case_check(cache, scratch, tensorflow):
    names = git(tensorflow, "ls-files").splitlines()
    rows = []
    for copies in (1, 10):
        root = scratch / str(copies)
        root.mkdir()
        git(root, "init", "-q", "-b", "main")
        commit(root, "Start")
        blob = git(root, "hash-object", "-w", "/dev/null")
        listing = (
            f"100644 {blob}\t{n}/{name}\n"
            for n in range(copies)
            for name in names
            if name[0] != '"'
        )
        with write(scratch / "listing", "".join(listing)).open() as entries:
            checked(["git", "update-index", "--index-info"], cwd=root, stdin=entries)
        git(root, "commit", "-qm", "Add the names")
        timing = checked([TFCI, "check", "changed", "--json"], cwd=root, env=environment())
        record = json.loads((root / "build_output/run.json").read_text())
        rows.append(
            [len(names) * copies, f"{record['tests'][0]['seconds']:.2f}", f"{timing.seconds:.2f}"]
        )
    table(["Files", "Case check s", "Whole `check changed` s"], rows)


def warm_jobs(cache, scratch, _):
    with real_bazel(scratch / "bazel") as variables:
        demo = Demo(scratch / "demo", variables)
        options = {"cwd": demo.root, "env": environment(demo.variables)}
        plain = [
            "bazel",
            *demo.tfci("build", "--dry-run", "--json").json["stages"][0]["steps"][0]["argv"][1:],
        ]
        jobs = [
            "build",
            "build --json",
            "wheel",
            "pycpp",
            "libtensorflow",
            "installer-wheel",
            "check full",
        ]
        jobs += ["any //:wheel_test", "requirements", "doctor", "shell true", "clean"]
        base, *times = medians([plain, *([TFCI, *job.split()] for job in jobs[:2])], 15, **options)
        times += [medians([[TFCI, *job.split()]], 3, **options)[0] for job in jobs[2:]]
    rows = [
        [f"`{job}`", f"{t:.2f}", f"{t - base:+.2f}"] for job, t in zip(jobs, times, strict=True)
    ]
    table(["On the demo, with nothing to rebuild", "s", f"Over `bazel build` ({base:.2f} s)"], rows)


def other_commands(cache, scratch, _):
    rows = []
    with (
        real_bazel(scratch / "bazel") as variables,
        docker_engine() as engine,
        registry(scratch) as address,
    ):
        root, image = scratch / "demo", f"{address}/build:v1"
        pushing = {"TFCI_DOCKER_IMAGE": image, "TFCI_DOCKER_REBUILD_ARGS": scratch / "image"}
        pushing |= {"TFCI_DOCKER_REBUILD_UPLOAD_ENABLE": "1", "DOCKER_BUILDKIT": "0", "TFCI": ENVS}
        env = environment(variables | engine.variables | pushing)

        def measure(name, *arguments):
            timing = checked([TFCI, *arguments], cwd=root if root.exists() else scratch, env=env)
            rows.append([name, f"{timing.seconds:.1f}"])

        measure("`demo`, with Bazel installed but not started", "demo", root)
        for number in range(30):
            if number == 20:
                edit(root / "native/greeting.c", "Hello", "Goodbye")
            commit(root, f"Change {number}")
        measure(
            "`bisect` of 30 commits", "bisect", "--good=HEAD~30", "--bad=HEAD", "//:greeting_test"
        )
        write(scratch / "image/Dockerfile", f"FROM {BARE_IMAGE}\n")
        measure("`image build`, pushed to a local registry", "image", "build")
        measure("`image digest`", "image", "digest", image)
        measure("`image pin`", "image", "pin", write(scratch / "pins", f"{image}@sha256:0"), image)
    table(["Command", "s"], rows)


def write_events(path, tests):
    with path.open("w") as events:
        for number in range(tests):
            label = {"label": f"//package{number // 50}:test{number}"}
            logs = [{"name": "test.log", "uri": f"file:///{'long/' * 40}{number}/test.log"}] * 2
            status = "PASSED" if number % 1000 else "FAILED"
            for kind, body in (
                ("progress", {"progress": {"stderr": "Testing ... " * 100}}),
                ("targetCompleted", {"completed": {"success": True, "importantOutput": logs}}),
                ("testResult", {"testResult": {"status": status, "testActionOutput": logs}}),
                ("testSummary", {"testSummary": {"overallStatus": status, "passed": logs}}),
            ):
                print(json.dumps({"id": {kind: label}, **body}), file=events)


def long_log(cache, scratch, _):
    checkout = Checkout(scratch / "checkout", scratch / "tools")
    line = "kernels/x.cc:1:1: \x1b[35mwarning:\x1b[0m see https://a.invalid/b\n"
    block = (
        "[12,345 / 40,000] Compiling tensorflow/core/kernels/cwise_op_add_1.cc; 12s remote\n" * 9
        + line
    ) * 1200
    with (scratch / "log").open("w") as log:
        for _ in range(10**9 // len(block) + 1):
            log.write(block)
        log.write("//package0:test0  FAILED in 1.0s\n")
    write_events(scratch / "events", 20_000)
    size = sum((scratch / name).stat().st_size for name in ("log", "events")) / 10**6
    replay = f'cat {scratch}/log; cp {scratch}/events "${{3#*=}}"; exit 3'
    secrets = {f"SERVICE_{n}_TOKEN": f"secret-value-{n}" for n in range(3)}
    variables = environment(
        checkout.variables | secrets | {"ON_TEST": replay, "TFCI_INDEX_HTML_ENABLE": "1"}
    )
    with Path("/dev/null").open("wb") as nowhere:
        options = {"cwd": checkout.root, "env": variables, "stdout": nowhere}
        tee = checked(["sh", "-c", f"cat {scratch}/log | tee {scratch}/copy"], **options)
        run = checked([TFCI, "any", "//..."], code=3, **options)
        assert len(json.loads((checkout.output / "run.json").read_text())["tests"]) == 20_000
        repro = checked([TFCI, "repro", checkout.output / "script.log", "--dry-run"], **options)
    timings = {
        "`cat LOG \\| tee`": tee,
        "a run, with its reports": run,
        "`repro` of that run's log": repro,
    }
    rows = [
        [name, f"{t.seconds:.1f}", f"{size / t.seconds:.0f}", f"{t.peak_mib:.0f}"]
        for name, t in timings.items()
    ]
    table([f"{size:.0f} MB of log and events", "s", "MB/s", "MiB"], rows)


def container(cache, scratch, _):
    wheel, plat = retagged(cache, TENSORFLOW_CPU)
    checkout = Checkout(scratch / "checkout", scratch / "tools")
    checkout.script("pycpp.sh", "for ((n = 0; n < TFCI_STEPS; n++)); do tfrun sleep 0; done")
    with docker_engine() as engine:
        inside = engine.variables | {"TFCI_DOCKER_ENABLE": "1", "TFCI_DOCKER_PULL_ENABLE": "0"}

        def seconds(arguments, runs, **variables):
            options = {"cwd": checkout.root, "env": environment(checkout.variables | variables)}
            return medians([[TFCI, *arguments]], runs, **options)[0]

        bare = inside | {"TFCI_DOCKER_IMAGE": BARE_IMAGE, "TFCI_DOCKER_ARGS": "--network=none"}
        (host_1, host_21), (warm_1, warm_21) = (
            [seconds(["pycpp"], 5, TFCI_STEPS=steps, **place) for steps in (1, 21)]
            for place in ({}, bare)
        )
        rows = [
            ["each further step", (host_21 - host_1) / 20, (warm_21 - warm_1) / 20],
            ["a whole run of one step", host_1, warm_1],
        ]
        dependencies = local_dependencies(cache)
        settings = {
            "TFCI_WHL_AUDIT_ENABLE": "1",
            "TFCI_WHL_AUDIT_PLAT": plat,
            "TFCI_WHL_SIZE_LIMIT": "300M",
            "TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS": f"--no-index --find-links {dependencies}",
        }
        mounts = f"{tools_arguments()} -v {dependencies}:{dependencies}:ro"
        tools = inside | {"TFCI_DOCKER_IMAGE": TOOLS_IMAGE, "TFCI_DOCKER_ARGS": mounts}
        times = [seconds(["verify", wheel], 3, **settings, **place) for place in ({}, tools)]
        rows.append([f"`verify` of {TENSORFLOW_CPU}", *times])
    rows = [[name, f"{a:.2f}", f"{b:.2f}", f"{b - a:+.2f}", f"{b / a:.2f}"] for name, a, b in rows]
    table(["", "Host s", "Warm container s", "Added s", "Ratio"], rows)


_HAND_OVER = """
def _wheel(ctx):
    out = ctx.actions.declare_file("wheel_house/" + ctx.file.src.basename)
    ctx.actions.run_shell(inputs = [ctx.file.src], outputs = [out], command = "cp $1 $2", arguments = [ctx.file.src.path, out.path])
    return DefaultInfo(files = depset([out]))

def _test(ctx):
    ctx.actions.write(ctx.outputs.executable, "#!/bin/sh\\ntest -s " + ctx.file.src.short_path)
    return DefaultInfo(runfiles = ctx.runfiles([ctx.file.src]))

wheel = rule(_wheel, attrs = {"src": attr.label(allow_single_file = True)})
wheel_test = rule(_test, attrs = {"src": attr.label(allow_single_file = True)}, test = True)
"""  # noqa: E501
_BAZELRC = """
common --noenable_bzlmod
build:release_cpu_linux --define=release=1
build:cuda_wheel --define=cuda_wheel=1
test:linux_cpu_wheel_test -- //tensorflow/tools/pip_package:wheel_test
"""


def whole_job(cache, scratch, tensorflow):
    """TensorFlow's own ci/official, around a Bazel target that hands over the published wheel."""
    wheel, _ = retagged(cache, TENSORFLOW_CPU)
    root, package = scratch / "workspace", scratch / "workspace/tensorflow/tools/pip_package"
    shutil.copytree(tensorflow / "ci/official", root / "ci/official")
    write(root / "WORKSPACE", "")
    write(root / ".bazelrc", _BAZELRC)
    write(package / "rules.bzl", _HAND_OVER)
    targets = f'wheel(name = "wheel", src = "{wheel.name}")\n'
    targets += 'wheel_test(name = "wheel_test", src = "wheel")\n'
    write(package / "BUILD", f'load(":rules.bzl", "wheel", "wheel_test")\n{targets}')
    shutil.copy(wheel, package)
    local = f"--no-index --find-links {local_dependencies(cache)}"
    with real_bazel(scratch / "bazel") as variables:
        variables |= {
            "TFCI": "py311,linux_x86,no_docker",
            "TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS": local,
        }
        over = checked([TFCI, "wheel"], code=72, cwd=root, env=environment(variables))
        raised = {"cwd": root, "env": environment(variables | {"TFCI_WHL_SIZE_LIMIT": "300M"})}
        resumed = checked([TFCI, "wheel", "--resume"], **raised)
        again, first = (checked([TFCI, job], **raised) for job in ("wheel", "build"))
        plan = json.loads(checked([TFCI, "build", "--dry-run", "--json"], **raised).output)
        steps = (step for stage in plan["stages"] for step in stage["steps"])
        own = next(step["argv"] for step in steps if step["kind"] == "bazel")
        built, bazel = medians([[TFCI, "build"], own], 9, **raised)
    refusal = next(line for line in over.output.splitlines() if line.startswith("error:"))
    runs = {
        f"`wheel`, cold: {refusal.removeprefix('error: ')}": over,
        "`wheel --resume`, with the limit at 300M": resumed,
        "`wheel` again": again,
    }
    rows = [[name, f"{timing.seconds:.1f}"] for name, timing in runs.items()]
    rows.append(["`build` with nothing to rebuild, after `wheel`", f"{first.seconds:.2f}"])
    rows.append(["`build` again", f"{built:.2f}"])
    rows.append(["its `bazel build` alone", f"{bazel:.2f}"])
    table(["Run", "s"], rows)


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (
        start_up,
        matrix,
        case_check,
        warm_jobs,
        other_commands,
        long_log,
        container,
        whole_job,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="where downloads are kept")
    parser.add_argument("--tensorflow", type=Path, required=True, help="a checkout")
    parser.add_argument("--only", choices=SECTIONS, action="append")
    arguments = parser.parse_args()
    for name in arguments.only or SECTIONS:
        print(f"### {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            SECTIONS[name](arguments.cache.resolve(), Path(scratch), arguments.tensorflow.resolve())


if __name__ == "__main__":
    main()
