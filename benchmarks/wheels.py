"""Time tfci's wheel commands beside their peers on published wheels, and compare the results.

    python -m benchmarks.wheels --cache DIR --tensorflow CHECKOUT [--only SECTION]

It needs x86-64 Linux with `python3.11`, and exits with 1 if any result is wrong.
"""

import argparse
import base64
import hashlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from benchmarks.measure import table, timed
from rig import auditwheels, elf
from rig.command import wait_until
from rig.wheels import LINUX, make_wheel, record_row, wheel_files
from tfci.files import sha256

TFCI = Path(sysconfig.get_path("scripts"), "tfci")
TENSORFLOW_CPU = "tensorflow_cpu==2.22.1"
LARGE = (TENSORFLOW_CPU, "tensorflow==2.22.1", "jaxlib==0.7.1", "pyarrow==21.0.0")
PATCHED_TENSORFLOW = "tensorflow_cpu==2.19.0"
PATCHED_OTHERS = ("jaxlib==0.6.2", "duckdb==1.3.2", "onnxruntime==1.22.0")
POPULAR = (
    "numpy", "scipy", "pandas", "pillow", "cryptography", "grpcio", "lxml", "h5py", "pydantic_core",
    "matplotlib", "debugpy", "ruff", "psutil", "onnxruntime", "setuptools", "pip",
)  # fmt: skip
SYSTEMS = {
    "linux": [f"manylinux_2_{minor}_x86_64" for minor in (34, 28, 27, 17)]
    + ["manylinux2014_x86_64"],
    "macos": ["macosx_14_0_arm64"],
    "windows": ["win_amd64"],
}
PLAT = "manylinux_2_27_x86_64"
RUNS = 5
COMPARISON = [
    "Wheel",
    "auditwheel",
    "Peer s",
    "tfci s",
    "Times faster",
    "Peer MiB",
    "tfci MiB",
    "Result",
]

wrong = []


def verdict(problems, good="same"):
    wrong.extend(problems)
    return f"WRONG: {'; '.join(problems[:3])}" if problems else good


def in_subprocess(function, *arguments):
    """Call in another process. This one must stay small, as children inherit its peak memory."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{argv} failed:\n{done.stdout}{done.stderr}")


def download(folder, *arguments, system="linux"):
    platforms = [f"--platform={tag}" for tag in SYSTEMS[system]]
    pip = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--python-version=3.11"]
    run(*pip, *platforms, "--dest", folder, *arguments)


def published(folder, requirement, system="linux"):
    pattern = f"{requirement.replace('==', '-')}-*.whl"
    if not any(folder.glob(pattern)):
        download(folder, "--no-deps", requirement, system=system)
    return next(folder.glob(pattern))


def retagged(cache, requirement):
    """Return a published wheel retagged `linux_x86_64`, and its first manylinux tag."""
    wheel = published(cache, requirement)
    copy = cache / "retagged" / f"{wheel.name.rpartition('-')[0]}-linux_x86_64.whl"
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        original = shutil.copy(wheel, copy.parent)
        run(
            sys.executable,
            "-m",
            "wheel",
            "tags",
            "--remove",
            "--platform-tag=linux_x86_64",
            original,
        )
    return copy, re.search(r"manylinux(_2_\d+|2014)_x86_64", wheel.name)[0]


def median(timings):
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


def compare_repair(label, wheel, plat, version, *arguments, refused=False, peer_runs=1):
    """Measure one row of COMPARISON. Each side's median counts."""
    python = auditwheels.python_of(version)
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = Path(folder, "theirs"), Path(folder, "ours")
        shared = ["repair", wheel, "--plat", plat, *arguments, "--wheel-dir"]
        peer = median(
            [timed([python, "-m", "auditwheel", *shared, theirs]) for _ in range(peer_runs)]
        )
        runs, results = [], set()
        for _ in range(RUNS):
            runs.append(timed([TFCI, *shared, ours, "--auditwheel-python", python]))
            results.add(tuple(map(sha256, ours.glob("*"))))
        tfci = median(runs)
        problems = in_subprocess(auditwheels.differences, ours, theirs, version)
        problems += ["a rerun gave other bytes"] * (len(results) > 1)
    problems += [side.output[-200:] for side in (peer, tfci) if bool(side.code) != refused]
    return [
        label,
        version,
        *figures(peer, tfci),
        verdict(problems, "refused" if refused else "same"),
    ]


def figures(peer, tfci):
    times = (f"{peer.seconds:.2f}", f"{tfci.seconds:.2f}", f"{peer.seconds / tfci.seconds:.1f}")
    return (*times, f"{peer.peak_mib:.0f}", f"{tfci.peak_mib:.0f}")


def repair(cache, scratch, _):
    rows = [
        compare_repair(requirement, *retagged(cache, requirement), version)
        for requirement in LARGE
        for version in auditwheels.VERSIONS
    ]
    table(COMPARISON, rows)


def refusal(cache, scratch, _):
    rows = [
        compare_repair(
            name, retagged(cache, name)[0], "manylinux_2_5_x86_64", version, refused=True
        )
        for name, version in ((TENSORFLOW_CPU, "6.1"), (LARGE[-1], "current"))
    ]
    table(COMPARISON, rows)


def needing_a_graft(scratch):
    outside = elf.library("liboutside.so.1")
    (scratch / "liboutside.so.1").write_bytes(outside)
    return elf.extension("_extra", f"-Wl,-rpath,{scratch}", calls="answer", links=(outside,))


def add_member(wheel, copy, name, content):
    """Copy a wheel, with one more file in it and in its RECORD."""
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(copy, "w") as target:
        for info in source.infolist():
            data = source.read(info)
            if info.filename.endswith(".dist-info/RECORD"):
                target.writestr(name, content, zipfile.ZIP_DEFLATED)
                data += record_row(name, content).encode()
            target.writestr(info, data)


def graft(cache, scratch, _):
    wheel, plat = retagged(cache, TENSORFLOW_CPU)
    copy = scratch / wheel.name
    in_subprocess(add_member, wheel, copy, "tensorflow/_extra.so", needing_a_graft(scratch))
    table(COMPARISON, [compare_repair(f"{TENSORFLOW_CPU} and a graft", copy, plat, "current")])


def need_outside_library(wheel, copy):
    """Copy a wheel, with its largest file needing `libx.so.6` in place of `libm.so.6`.

    Adding a need with patchelf would rearrange the file, and leave less for the repair to move.
    """
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(copy, "w") as target:
        largest = max(source.infolist(), key=lambda info: info.file_size)
        for info in source.infolist():
            data = source.read(info)
            if info is largest:
                before, found, after = data.partition(b"\0libm.so.6\0")
                assert found, f"{info.filename} does not need libm"
                data = before + b"\0libx.so.6\0" + after
            target.writestr(info, data)


def compare_patched(cache, scratch, requirements):
    (scratch / "libx.so.6").write_bytes(elf.library("libx.so.6"))
    rows = []
    for requirement in requirements:
        wheel, plat = retagged(cache, requirement)
        copy = scratch / wheel.name
        in_subprocess(need_outside_library, wheel, copy)
        for version in auditwheels.VERSIONS:
            with mock.patch.dict(os.environ, LD_LIBRARY_PATH=str(scratch)):
                rows.append(compare_repair(f"{requirement}, graft", copy, plat, version))
            rows.append(compare_repair(f"{requirement}, --strip", wheel, plat, version, "--strip"))
    table(COMPARISON, rows)


def patched_tensorflow(cache, scratch, _):
    compare_patched(cache, scratch, [PATCHED_TENSORFLOW])


def patched_others(cache, scratch, _):
    compare_patched(cache, scratch, PATCHED_OTHERS)


def small(cache, scratch, _):
    wheels = {
        "one small extension": make_wheel(scratch / "a", {"pkg/_ext.so": elf.extension("_ext")}),
        "one small graft": make_wheel(scratch / "b", {"pkg/_extra.so": needing_a_graft(scratch)}),
    }
    rows = [
        compare_repair(label, wheel, PLAT, version, peer_runs=RUNS)
        for label, wheel in wheels.items()
        for version in auditwheels.VERSIONS
    ]
    table(COMPARISON, rows)


def local_dependencies(cache):
    folder = cache / "dependencies"
    if not any(folder.glob("keras-*")):
        download(folder, published(cache, TENSORFLOW_CPU))
        next(folder.glob("tensorflow_cpu-*")).unlink()
    return folder


def verify(cache, scratch, checkout):
    wheel, plat = retagged(cache, TENSORFLOW_CPU)
    dependencies = local_dependencies(cache)
    script = scratch / "rename_and_verify_wheels.sh"
    script.write_text((checkout / "ci/official/utilities" / script.name).read_text())  # LF only

    def timed_in(name, argv, **variables):
        # tfci deletes its venv after it exits, which must not slow the next run.
        wait_until(lambda: not any(checkout.glob(".tfci/venvs/trash-*")), "the deletion")
        (scratch / name).mkdir()
        shutil.copy(wheel, scratch / name)
        os.sync()
        settings = {
            "TFCI_OUTPUT_DIR": str(scratch / name),
            "TFCI_WHL_SIZE_LIMIT": "300M",
            "TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS": f"--no-index --find-links {dependencies}",
            "TMPDIR": str(scratch),
        }
        return timed(argv, env={**os.environ, **settings, **variables})

    def tfci_in(name):
        argv = [TFCI, "verify", scratch / name / wheel.name, "-C", checkout]
        return timed_in(name, [*argv, "-e", "py311,linux_x86,no_docker"])

    runs = [tfci_in(f"tfci-{n}") for n in range(RUNS)]
    print("tfci's runs, in seconds:", *(f"{timing.seconds:.1f}" for timing in runs), "\n")
    tfci = median(runs)
    switches = ("AUDIT", "SIZE_LIMIT", "IMPORT_TEST")
    rows = []
    for version in auditwheels.VERSIONS:
        peer = timed_in(
            version,
            ["bash", script],
            PATH=f"{Path(auditwheels.python_of(version)).parent}:{os.environ['PATH']}",
            TFCI_PYTHON_VERSION="3.11",
            TFCI_WHL_AUDIT_PLAT=plat,
            TFCI_FIND_BIN="find",
            **{f"TFCI_WHL_{switch}_ENABLE": "1" for switch in switches},
        )
        problems = [side.output[-200:] for side in (peer, tfci) if side.code]
        rows.append([TENSORFLOW_CPU, version, *figures(peer, tfci), verdict(problems, "passed")])
    table(COMPARISON, rows)


def inspect(cache, scratch, _):
    old, new = (published(cache, name) for name in (PATCHED_TENSORFLOW, TENSORFLOW_CPU))
    commands = {
        f"`inspect` {PATCHED_TENSORFLOW}": ["inspect", old],
        f"`inspect` {TENSORFLOW_CPU}": ["inspect", new],
        "`diff` of the two": ["diff", old, new],
    }
    rounds = [[timed([TFCI, *argv]) for argv in commands.values()] for _ in range(RUNS)]
    timings = [median(runs) for runs in zip(*rounds, strict=True)]
    one_inspection = (timings[0].seconds + timings[1].seconds) / 2
    rows = [
        [label, f"{t.seconds:.2f}", f"{t.seconds / one_inspection:.2f}", f"{t.peak_mib:.0f}"]
        for label, t in zip(commands, timings, strict=True)
    ]
    table(["Command", "s", "Inspections", "MiB"], rows)


def write_many_members(folder, count):
    files = {f"pkg/folder{n // 100}/file{n}.py": f"value = {n}\n" * 40 for n in range(count)}
    return make_wheel(folder, {**files, "pkg/_ext.so": elf.extension("_ext")})


def write_5_gb(folder):
    """Write a wheel in which a member's size and the offsets after it exceed 4 GiB."""
    members = wheel_files({"pkg/_ext.so": elf.extension("_ext")})
    block, path = random.Random(0).randbytes(2**20), folder / f"pkg-1.0-{LINUX}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("pkg/blob.bin", "w", force_zip64=True) as blob:
            for _ in range(5 * 10**9 // len(block)):
                blob.write(block)
        with archive.open("pkg/blob.bin") as blob:
            digest = hashlib.file_digest(blob, "sha256").digest()
        size = archive.getinfo("pkg/blob.bin").file_size
        row = f"pkg/blob.bin,sha256={base64.urlsafe_b64encode(digest).decode()[:-1]},{size}\n"
        for name, content in members.items():
            archive.writestr(name, content + row.encode() * name.endswith("RECORD"))
    return path


def first_bad_member(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return archive.testzip()


def scale(cache, scratch, _):
    (huge := cache / "5-gb").mkdir(exist_ok=True)
    wheels = {
        "17,000 members": in_subprocess(write_many_members, scratch / "a", 17_000),
        "170,000 members": in_subprocess(write_many_members, scratch / "b", 170_000),
        "5 GB, ZIP64": next(huge.glob("*.whl"), None) or in_subprocess(write_5_gb, huge),
        **{name: retagged(cache, name)[0] for name in LARGE[:2]},
    }
    rows = []
    for label, wheel in wheels.items():
        repaired = timed([TFCI, "repair", wheel, "--plat", PLAT, "--wheel-dir", scratch / "out"])
        result = next((scratch / "out").glob("*.whl"), wheel)
        timings = [repaired, *(timed([TFCI, command, result]) for command in ("inspect", "size"))]
        problems = [timing.output[-200:] for timing in timings if timing.code]
        problems += filter(None, [in_subprocess(first_bad_member, result)])
        cells = [f"{timing.seconds:.1f} s, {timing.peak_mib:.0f} MiB" for timing in timings]
        rows.append([label, *cells, verdict(problems, "sound")])
        shutil.rmtree(scratch / "out", ignore_errors=True)
    table(["Wheel", "repair", "inspect", "size", "Result"], rows)


def false_errors(cache, scratch, _):
    rows = []
    for system in SYSTEMS:
        tensorflow = "tensorflow_cpu" if system == "windows" else "tensorflow"
        wheels = [published(cache / system, name, system) for name in POPULAR]
        wheels.append(published(cache if system == "linux" else cache / system, tensorflow, system))
        with tempfile.TemporaryFile() as report:
            timing = timed([TFCI, "inspect", "--json", *wheels], stdout=report)
            report.seek(0)
            found = [(w["path"], f) for w in json.load(report)["wheels"] for f in w["findings"]]
        errors = {f"{Path(path).name} {f['id']}" for path, f in found if f["severity"] == "error"}
        warnings = sum(finding["severity"] == "warning" for _, finding in found)
        cost = (f"{timing.seconds:.1f}", f"{timing.peak_mib:.0f}")
        rows.append([system, len(wheels), *cost, warnings, verdict(sorted(errors), "none")])
    table(["System", "Wheels", "inspect s", "MiB", "Warnings", "Errors"], rows)


def check_c_library(wheel, scratch):
    """Pack a wheel's libraries and C API headers as libtensorflow is laid out, and test that."""
    from tfci.clib.archive import check_archive
    from tfci.clib.smoke import run_smoke_test
    from tfci.machine import Host

    wanted = re.compile(
        r"tensorflow/(libtensorflow_\w+\.so\.2|include/("
        r"tensorflow/c/(eager/)?(c_api(_experimental|_macros)?|dlpack|tensor_interface)"
        r"|tensorflow/c/tf_(attrtype|buffer|datatype|status|status_helper|tensor|tstring)"
        r"|xla/tsl/c/tsl_status|(tensorflow/core|tsl)/platform/ctstring\w*)\.h)"
    )
    path = scratch / "libtensorflow-cpu-linux-x86_64.tar.gz"
    with zipfile.ZipFile(wheel) as source, tarfile.open(path, "w:gz", compresslevel=1) as target:
        for name in filter(wanted.fullmatch, source.namelist()):
            inside = name.removeprefix("tensorflow/")
            info = tarfile.TarInfo(inside if "/" in inside else f"lib/{inside}")
            info.size = source.getinfo(name).file_size
            target.addfile(info, source.open(name))
    started, said = time.perf_counter(), []
    findings = check_archive(path)
    checked = time.perf_counter()
    run_smoke_test(path, Host(), scratch, said.append)
    seconds = (checked - started, time.perf_counter() - checked)
    return seconds, findings, b"".join(said).decode().splitlines()[-1]


def c_library(cache, scratch, _):
    seconds, findings, said = in_subprocess(
        check_c_library, published(cache, TENSORFLOW_CPU), scratch
    )
    errors = [f"{f.subject} {f.reason}" for f in findings if f.severity == "error"]
    row = [*(f"{value:.1f}" for value in seconds), said, verdict(errors, "none")]
    table(["Check s", "Compile and run s", "The program said", "Errors"], [row])


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (
        repair, refusal, graft, patched_tensorflow, patched_others, small, verify, inspect,
        scale, false_errors, c_library,
    )
}  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cache", type=Path, required=True, help="where downloads are kept")
    parser.add_argument("--tensorflow", type=Path, help="a checkout, for the verify section")
    parser.add_argument("--only", choices=SECTIONS, action="append")
    arguments = parser.parse_args()
    chosen = arguments.only or SECTIONS
    if "verify" in chosen and not arguments.tensorflow:
        parser.error("the verify section needs --tensorflow")
    cache = arguments.cache.absolute()
    os.environ["PATH"] = auditwheels.PATH_WITH_PATCHELF
    if "AUDITWHEEL_61_PYTHON" not in os.environ:
        old = os.environ["AUDITWHEEL_61_PYTHON"] = str(cache / "auditwheel-6.1/bin/python")
        run(sys.executable, "-m", "venv", cache / "auditwheel-6.1")
        run(old, "-m", "pip", "install", "auditwheel==6.1.0")
    for name in chosen:
        print(f"### {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            SECTIONS[name](cache, Path(scratch), arguments.tensorflow)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
