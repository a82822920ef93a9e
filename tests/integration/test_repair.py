"""`tfci repair` must give what plain auditwheel gives, with either version of it."""

import os
import random
import resource
import subprocess
import zipfile
from dataclasses import replace

import pytest

from rig import auditwheels, elf
from rig.command import environment, start_tfci, wait_until
from rig.wheels import DIST_INFO, make_wheel, prose
from tfci.errors import RepairError
from tfci.machine import Host
from tfci.wheels.inspection import inspect_wheel
from tfci.wheels.repair.auditwheel import Auditwheel
from tfci.wheels.repair.fast_path import repair_wheel
from tfci.wheels.repair.summary import summarise
from tfci.wheels.scan import scan_archive
from tfci.wheels.zip.archive import open_archive

PLAT = f"manylinux_2_34_{elf.MACHINE}"
TAG = f"cp311-cp311-linux_{elf.MACHINE}"
INNER = elf.library("libinner.so.1", source="int inner(void) { return 1; }")
OUTSIDE = elf.library("liboutside.so.1")
CHAINED = elf.library("libchained.so.1", links=(INNER,))
BESIDE = "-Wl,-rpath,$ORIGIN"


def plain():
    return {"pkg/_ext.so": elf.extension("_ext", "-lm")}


def linking(*libraries, flags=(), module="_ext"):
    return {f"pkg/{module}.so": elf.extension(module, *flags, calls="answer", links=libraries)}


def large_beside_patched():
    source = "".join(f"int f{n}(void) {{ return {n}; }}" for n in range(300))
    large = elf.library("liblarge.so", source=f"{source} char pad[6 << 20] = {{1}};")
    return {"pkg/liblarge.so": large, **linking(large, OUTSIDE, flags=[BESIDE])}


def graft_behind_a_member():
    middle = elf.library("libmiddle.so", links=(OUTSIDE,))
    return {"pkg/libmiddle.so": middle, **linking(middle, flags=[BESIDE])}


def searching(kind):
    private = elf.library("libprivate.so")
    flags = [f"-Wl,--{kind}-new-dtags,-rpath,$ORIGIN/lib:/build/lib"]
    patched = linking(private, OUTSIDE, flags=flags, module="_patched")
    return {"pkg/lib/libprivate.so": private, **linking(private, flags=flags), **patched}


def script():
    source = "int answer(); int main(void) { return answer(); }"
    return {"pkg-1.0.data/scripts/tool": elf.compile_c(source, links=(OUTSIDE,), shared=False)}


def blacklisted():
    return {
        "pkg/_ext.so": elf.extension("_ext", calls="_tr_init", links=(elf.library("libz.so.1"),))
    }


# Each case's files, its arguments, and the versions of auditwheel that accept it.
BOTH, NEITHER = auditwheels.VERSIONS, ()
CASES = {
    "nothing to graft": (plain, [], BOTH),
    "a graft": (lambda: linking(OUTSIDE), [], BOTH),
    "a graft that needs another": (lambda: linking(CHAINED), [], BOTH),
    "a graft behind a member": (graft_behind_a_member, [], BOTH),
    "a large library beside a patched one": (large_beside_patched, [], BOTH),
    "RPATH": (lambda: searching("disable"), [], BOTH),
    "RUNPATH": (lambda: searching("enable"), [], BOTH),
    # tfci predicts no patch here, so it unpacks the extension only after auditwheel has run.
    "a member with the graft's name, not on the search path": (
        lambda: {"pkg/x/liboutside.so.1": OUTSIDE, **linking(OUTSIDE)},
        [],
        BOTH,
    ),
    "a version too new": (
        lambda: {"pkg/_ext.so": elf.needing_version("_ext", "libc.so.6", "GLIBC_2.38")},
        [],
        NEITHER,
    ),
    "a blacklisted symbol": (blacklisted, [], NEITHER),
    "a need of libpython": (lambda: linking(elf.library("libpython3.11.so.1.0")), [], BOTH),
    "a name that a shell would split": (
        lambda: {"-a b/$é'.so": linking(OUTSIDE)["pkg/_ext.so"]},
        [],
        BOTH,
    ),
    # auditwheel moves this file, so tfci must run it again with the whole file.
    "an executable in scripts": (script, [], BOTH),
    "a missing library": (lambda: linking(elf.library("libabsent.so.1")), [], NEITHER),
    "another architecture": (
        lambda: {"pkg/_ext.so": elf.for_foreign_machine(elf.extension("_ext"))},
        [],
        ["6.1"],
    ),
    "no section headers": (
        lambda: {"pkg/_ext.so": elf.without_sections(elf.extension("_ext"))},
        [],
        BOTH,
    ),
    "a truncated file": (lambda: {"pkg/_ext.so": elf.extension("_ext")[:3000]}, [], NEITHER),
    "a pure wheel": (dict, [], NEITHER),
    "--exclude": (lambda: linking(OUTSIDE), ["--exclude", "liboutside.so.1"], BOTH),
    "--only-plat --strip": (plain, ["--only-plat", "--strip"], BOTH),
}


@pytest.fixture
def variables(tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    for name, content in {"inner": INNER, "outside": OUTSIDE, "chained": CHAINED}.items():
        (folder / f"lib{name}.so.1").write_bytes(content)
    return {"LD_LIBRARY_PATH": folder}


@pytest.fixture
def compare(tfci, tmp_path, variables):
    """Repair with auditwheel and with tfci, assert that they agree, and return tfci's."""

    def run(wheel, *arguments, version="current", accepted=True, plat=PLAT, **options):
        python, before = auditwheels.python_of(version), wheel.read_bytes()
        shared = ["repair", wheel, *(["--plat", plat] if plat else []), *arguments]
        peer = subprocess.run(
            [python, "-m", "auditwheel", *shared, "-w", tmp_path / "theirs"],
            env=environment({**variables, "PATH": auditwheels.PATH_WITH_PATCHELF}),
            capture_output=True,
            **options,
        )
        assert (peer.returncode == 0) == accepted, peer.stderr
        ours = [*shared, "-w", "ours", "--auditwheel-python", python]
        result = tfci(
            *ours, env=variables, code=0 if accepted else RepairError.exit_code, **options
        )
        assert "Traceback" not in result.output
        assert wheel.read_bytes() == before
        if accepted:
            assert auditwheels.differences(tmp_path / "ours", tmp_path / "theirs", version) == []
        else:
            assert not list(tmp_path.glob("ours/*"))
        return result

    return run


@pytest.mark.parametrize("version", auditwheels.VERSIONS)
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_auditwheel(compare, tmp_path, case, version):
    files, arguments, accepted_by = CASES[case]
    wheel = make_wheel(tmp_path, files(), tag=TAG)
    compare(wheel, *arguments, version=version, accepted=version in accepted_by)


def large_extension():
    text = prose(random.Random(1), 3 * 2**20).decode().replace("\n", " ")
    source = f'const char text[] = "{text}"; int answer(); int PyInit__ext() {{ return answer(); }}'
    return elf.compile_c(source, links=(OUTSIDE, CHAINED))


@pytest.mark.parametrize("version", auditwheels.VERSIONS)
def test_a_large_library_is_patched_and_stripped_and_keeps_its_compressed_bytes(
    compare, tmp_path, version
):
    files = {"pkg/_ext.so": large_extension(), **linking(OUTSIDE, module="_small")}
    # tfci compresses at level 6, so it cannot arrive at these bytes except by copying them.
    wheel = make_wheel(tmp_path, files, tag=TAG, zip_options={"level": 9})
    compare(wheel, "--strip", version=version)
    before, after = wheel.read_bytes(), next(tmp_path.glob("ours/*")).read_bytes()
    assert before[len(before) // 2 :][: len(before) // 8] in after


def test_a_loosely_packed_library_is_compressed_again_once_patched(tmp_path, compare):
    compare(
        make_wheel(tmp_path, {"pkg/_ext.so": large_extension()}, tag=TAG, zip_options={"level": 1})
    )


def test_the_returned_scan_is_that_of_the_result(tmp_path, variables):
    wheel = make_wheel(tmp_path, large_beside_patched(), tag=TAG)
    auditwheel = Auditwheel(Host(), PLAT, library_path=(str(variables["LD_LIBRARY_PATH"]),))
    (scratch := tmp_path / "scratch").mkdir()
    repaired = repair_wheel(wheel, tmp_path / "out", auditwheel, scratch, print)
    with open_archive(repaired.path) as archive:
        expected = scan_archive(archive)

    def comparable(scan):
        return scan.digests, {
            name: (replace(binary, outline=None), summarise(binary.outline))
            for name, binary in scan.binaries.items()
        }

    assert comparable(repaired.scan) == comparable(expected)
    assert not list(scratch.iterdir())


def test_a_failed_strip_names_the_file_and_leaves_no_wheel(tfci, tmp_path):
    (strip := tmp_path / "strip").write_text("#!/bin/sh\necho No space left on device; exit 3")
    strip.chmod(0o755)
    wheel, env = make_wheel(tmp_path, plain(), tag=TAG), {"PATH": f"{tmp_path}:{os.defpath}"}
    error = tfci("repair", wheel, "--strip", "--json", env=env, code=70).json["error"]
    assert "strip failed on pkg/_ext.so with exit code 3" in error["cause"]
    assert "disk space" in error["fix"]
    assert not list(tmp_path.glob("wheelhouse/*"))


def test_a_forbidden_libc_symbol_lowers_the_tag_that_auditwheel_chooses(compare, tmp_path):
    empty_libc = elf.library("libc.so.6", "-nostdlib")
    unversioned = elf.extension("_ext", "-nostdlib", calls="__issignaling", links=(empty_libc,))
    result = compare(make_wheel(tmp_path, {"pkg/_ext.so": unversioned}, tag=TAG), plat=None)
    assert "manylinux_2_24" in result.stdout


def test_odd_names_modes_and_stray_bytes_come_out_as_from_auditwheel(compare, tmp_path):
    names = ["pkg/é, x.txt", "pkg/a/b/c", "pkg/a-b/c", "pkg/run", "pkg/modeless", "pkg/link"]
    files = {**plain(), **dict.fromkeys(names, "x"), "pkg/empty/": "", "pkg/a/": ""}
    files |= {f"{DIST_INFO}/licenses/LICENSE": "x", f"{DIST_INFO}/RECORD.jws": "x"}
    modes = {"pkg/run": 0o104555, "pkg/modeless": 0, "pkg/link": 0o120777, "pkg/a/": 0o40700}
    late = {"pkg/unlisted.so": elf.extension("unlisted", links=(OUTSIDE,)), "pkg/run": "stale"}
    wheel = make_wheel(tmp_path, files, tag=TAG, after_record=late, zip_options={"modes": modes})
    wheel.write_bytes(b"junk" + wheel.read_bytes() + b"junk")
    compare(wheel, umask=0o002)
    findings = inspect_wheel(next(tmp_path.glob("ours/*"))).findings
    assert [finding.id for finding in findings] == ["binary-missing-library"]


@pytest.mark.parametrize("packing", [{"method": zipfile.ZIP_STORED}, {"level": 0}, {"level": 1}])
def test_loosely_packed_members_are_compressed(compare, tmp_path, packing):
    seeded = random.Random(1)
    files = {f"pkg/m{n}.txt": prose(seeded, 9000) for n in range(20)}
    files |= {**plain(), "pkg/large.txt": prose(seeded, 5 * 2**20), "pkg/empty": ""}
    compare(make_wheel(tmp_path, files, tag=TAG, zip_options=packing))


def test_a_rerun_gives_the_same_bytes_without_patchelf_on_path(tfci, tmp_path, variables):
    # auditwheel grafts in the order of a set, which differs between the two hash seeds.
    grafts = {f"lib{letter}.so": elf.library(f"lib{letter}.so") for letter in "uvwxyz"}
    for name, content in grafts.items():
        (variables["LD_LIBRARY_PATH"] / name).write_bytes(content)
    wheel = make_wheel(tmp_path, linking(CHAINED, *grafts.values()), tag=TAG)
    env = {**variables, "SOURCE_DATE_EPOCH": "1700000000", "PATH": os.defpath}
    first, second = (
        tfci(
            "repair",
            wheel,
            "--plat",
            PLAT,
            "-w",
            seed,
            "--json",
            env={**env, "PYTHONHASHSEED": seed},
        ).json["wheels"][0]
        for seed in "12"
    )
    assert (tmp_path / first["path"]).read_bytes() == (tmp_path / second["path"]).read_bytes()
    assert "pkg/_ext.so" in first["changed"]
    with zipfile.ZipFile(tmp_path / first["path"]) as repaired:
        assert {info.date_time for info in repaired.infolist()} == {(2023, 11, 14, 22, 13, 20)}


def test_a_missing_library_is_named_with_the_fix(tfci, tmp_path):
    result = tfci("repair", make_wheel(tmp_path, linking(OUTSIDE), tag=TAG), "--json", code=70)
    assert "liboutside.so.1" in result.json["error"]["cause"]
    assert "LD_LIBRARY_PATH" in result.json["error"]["fix"]


def test_refuses_to_replace_its_input(tfci, tmp_path):
    wheel = make_wheel(tmp_path, plain(), tag=f"cp311-cp311-{PLAT}")
    before = wheel.read_bytes()
    for wheels in ([wheel], [make_wheel(tmp_path, plain(), tag=TAG), wheel]):
        result = tfci("repair", *wheels, "--plat", PLAT, "--only-plat", "-w", ".", code=70)
        assert "would replace an input" in result.stderr
    assert wheel.read_bytes() == before


def test_refuses_a_path_that_leaves_the_wheel(tfci, tmp_path):
    wheel = make_wheel(tmp_path, {**plain(), "../escape": ""}, tag=TAG)
    assert "[zip-path]" in tfci("repair", wheel, code=70).stderr


def test_a_failed_write_leaves_nothing(tfci, tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))

    wheel = make_wheel(
        tmp_path, {**plain(), "pkg/data": random.Random(1).randbytes(2**20)}, tag=TAG
    )
    assert "File too large" in tfci("repair", wheel, code=74, preexec_fn=fill_the_disk).stderr
    assert not list(tmp_path.glob("wheelhouse/*"))


def test_a_kill_leaves_no_wheel(tmp_path):
    files = {**plain(), "pkg/data": random.Random(1).randbytes(2**25)}
    wheel = make_wheel(tmp_path, files, tag=TAG, zip_options={"method": zipfile.ZIP_STORED})
    with start_tfci("repair", wheel, cwd=tmp_path, env={"TMPDIR": tmp_path}) as process:
        wait_until(lambda: list(tmp_path.glob("wheelhouse/*")), "the write to begin")
        process.kill()
    assert not list(tmp_path.glob("wheelhouse/*.whl"))
