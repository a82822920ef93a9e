"""Each finding on a wheel's zip, RECORD and metadata, on a wheel with that fault and no other."""

import io
import re
import struct
import zipfile

import pytest

from rig import elf
from rig.command import REPOSITORY, run_tfci
from rig.wheels import DIST_INFO, make_wheel, record_row, wheel_files, write_zip
from tfci.clib.rules import RULES as C_RULES
from tfci.wheels.rules import RULES

TAG = f"cp311-cp311-manylinux_2_28_{elf.MACHINE}"
MACOS, WINDOWS = "cp311-cp311-macosx_12_0_arm64", "cp311-cp311-win_amd64"
EXT, INIT, RECORD = elf.extension("_ext"), "pkg/__init__.py", f"{DIST_INFO}/RECORD"
CENTRAL = b"PK\1\2"


def wheel(files=None, tag=TAG, **options):
    return lambda folder: make_wheel(folder, files, tag=tag, **options)


def rewritten(change, make=None):
    def build(folder):
        path = (make or wheel())(folder)
        path.write_bytes(change(path.read_bytes()))
        return path

    return build


def patched(marker, offset, value):
    """Overwrite bytes at an offset from the first record of a kind."""

    def change(data):
        at = data.index(marker) + offset
        return data[:at] + value + data[at + len(value) :]

    return rewritten(change)


def zipped(members, stream=io.BytesIO):
    return rewritten(lambda _: write_zip(stream(), members).getvalue())


def renamed(name):
    return lambda folder: wheel()(folder).rename(folder / name)


def with_info(**fields):
    def adjust(info):
        for field, value in fields.items():
            setattr(info, field, value)

    return wheel(zip_options={"adjust": adjust})


def with_record(change):
    return wheel(after_record={RECORD: change(wheel_files(tag=TAG)[RECORD].decode())})


def first_row(row):
    return with_record(lambda record: row + record.partition("\n")[2])


class Unseekable(io.BytesIO):
    def seek(self, *_):
        raise OSError


STANDARD = list(wheel_files(tag=TAG).items())
FAULTS = {
    "zip-damaged: cut short": rewritten(lambda data: data[:-30]),
    "zip-damaged: empty": rewritten(lambda _: b""),
    "zip-damaged: content": rewritten(
        lambda data: data.replace(b"sound", b"wrong"),
        wheel({"pkg/a": "sound"}, zip_options={"method": zipfile.ZIP_STORED}),
    ),
    "zip-limit: unpacked size": patched(CENTRAL, 24, struct.pack("<I", 2**31)),
    "zip-limit: name": wheel({"a" * 2000: ""}),
    "zip-limit: metadata": wheel(metadata="\n" + "x" * 2**23),
    "zip-method: bzip2": wheel(zip_options={"method": zipfile.ZIP_BZIP2}),
    "zip-method: encrypted": patched(CENTRAL, 8, b"\1"),
    "zip-path: parent": wheel({"pkg/../../x": ""}),
    "zip-path: absolute": wheel({"/etc/x": ""}),
    "zip-path: backslash": wheel({"..\\x": ""}),
    "zip-path: file and folder": wheel({"pkg/a": "", "pkg/a/b": ""}),
    "zip-name: control": wheel({"pkg/a\x1b": ""}),
    "zip-name: not UTF-8": patched(CENTRAL, 46, b"\xff"),
    "zip-duplicate": zipped([*STANDARD, (INIT, "")]),
    "zip-case: files": wheel({"pkg/a.py": "", "pkg/A.py": ""}),
    "zip-case: folders": wheel({"Pkg/a.py": ""}),
    "zip-stray-bytes: after": rewritten(lambda data: data + b"x"),
    "zip-stray-bytes: before": rewritten(lambda data: b"x" + data),
    "zip-header: name": patched(b"PK\3\4", 30, b"q"),
    "zip-header: CRC": patched(b"PK\3\4", 14, b"\1"),
    "zip-descriptor": zipped(STANDARD, Unseekable),
    "zip-comment": with_info(comment=b"hello"),
    "zip-extra": with_info(extra=struct.pack("<HH3x", 1, 3)),
    "zip-ratio": wheel({"pkg/zeros": bytes(65 * 2**20)}, zip_options={"level": 1}),
    "wheel-filename": renamed("pkg.whl"),
    "wheel-layout: no WHEEL": wheel({f"{DIST_INFO}/WHEEL": None}),
    "wheel-layout: no RECORD": wheel(after_record={RECORD: None}),
    "wheel-layout: two folders": wheel({"old-0.9.dist-info/METADATA": ""}),
    "wheel-layout: format": wheel({f"{DIST_INFO}/WHEEL": f"Wheel-Version: 2.0\nTag: {TAG}\n"}),
    "wheel-layout: number": wheel(metadata=f"Requires-Python: >={'9' * 5000}\n"),
    "record-invalid: short row": with_record(lambda record: record + "pkg/x,1\n"),
    "record-invalid: repeated": with_record(lambda record: record + record_row(INIT, b"")),
    "record-hash: stale": wheel({"pkg/a": "old"}, after_record={"pkg/a": "new"}),
    "record-hash: weak": first_row(record_row(INIT, b"", "md5")),
    "record-size": first_row(record_row(INIT, b"").replace(",0", ",1")),
    "record-unlisted": wheel(after_record={"pkg/late.py": ""}),
    "record-missing": wheel({"pkg/a": ""}, after_record={"pkg/a": None}),
    "record-folder": with_record(lambda record: record + "pkg/,,\n"),
    "metadata-name": renamed(f"other-1.0-{TAG}.whl"),
    "metadata-version": renamed(f"pkg-1.1-{TAG}.whl"),
    "metadata-tags": renamed("pkg-1.0-py3-none-any.whl"),
    "metadata-requirement": wheel(metadata="Requires-Dist: numpy >= 1.x y\n"),
    "metadata-python: excludes": wheel(metadata="Requires-Python: >=3.12\n"),
    "metadata-python: invalid": wheel(metadata="Requires-Python: 3\n"),
    "metadata-description": wheel(metadata="\nA `broken link <x\n"),
    "metadata-license": wheel(
        {
            "pkg-1.0.dist-info/METADATA": "Metadata-Version: 2.4\nName: pkg\nVersion: 1.0\nLicense-File: LICENSE\n"
        }
    ),
    "metadata-field": wheel(metadata="Provides-Extra: not an extra\n"),
}
SOUND = {
    "Linux": wheel({"pkg/_ext.cpython-311-x86_64-linux-gnu.so": EXT, "pkg/sub/": ""}),
    "a stronger hash": first_row(record_row(INIT, b"", "sha512")),
    "a patch release of Python": wheel(metadata="Requires-Python: >=3.11.4\n"),
    "abi3 from an older Python": wheel(tag="cp38-abi3-win32", metadata="Requires-Python: >=3.10\n"),
    "Markdown": wheel(metadata="Description-Content-Type: text/markdown\n\nA `broken link <x\n"),
    "an early License-File": wheel(metadata="License-File: LICENSE\n"),
    "universal": wheel(
        {
            "pkg/a.so": elf.universal(
                elf.macho(), elf.macho("x86_64", (10, 9), ["/usr/lib/libc++.1.dylib"])
            )
        },
        "cp311-cp311-macosx_10_9_universal2",
    ),
    "a minor macOS": wheel({"pkg/a.so": elf.macho(macos=(12, 3))}, MACOS),
    "twins": wheel({"pkg/run_amd64.dll": elf.pe(), "pkg/run_x86.dll": elf.pe("x86")}, WINDOWS),
    "another system's helper": wheel({"pkg/_ext.so": EXT, "pkg/helper.dll": elf.pe()}),
    "a vendored speed-up": wheel({"pkg/_vendor/a.cp310-win_amd64.pyd": elf.pe()}, "py3-none-any"),
    "lookalikes": wheel({"pkg/A.class": b"\xca\xfe\xba\xbe\0\0\0\x34", "pkg/b.txt": "MZ" * 99}),
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """One run of the command serves every case."""
    cases = {**FAULTS, **SOUND}
    wheels = [make(tmp_path_factory.mktemp("wheel")) for make in cases.values()]
    result = run_tfci("inspect", "--json", *wheels, code=71)
    return dict(zip(cases, result.json["wheels"], strict=True))


@pytest.mark.parametrize("case", FAULTS)
def test_finds(reports, case):
    rule = RULES[case.partition(":")[0]]
    assert {finding["id"] for finding in reports[case]["findings"]} == {rule.id}
    assert reports[case]["ok"] == (rule.severity == "warning")


@pytest.mark.parametrize("case", SOUND)
def test_accepts(reports, case):
    assert reports[case]["findings"] == []


def test_every_rule_has_a_case():
    rules = {rule for rule in RULES if rule.startswith(("zip", "wheel", "record", "metadata"))}
    assert {case.partition(":")[0] for case in FAULTS} == rules


def test_the_manual_lists_every_rule():
    manual = (REPOSITORY / "docs/wheels.md").read_text(encoding="utf-8")
    listed = re.findall(
        r"^\| `([\w-]+)` \| (error|warning|fatal) \| (.+) \|$", manual, re.MULTILINE
    )
    rules = [*RULES.values(), *C_RULES.values()]
    assert listed == [(r.id, r.severity if r.waivable else "fatal", r.summary) for r in rules]


def test_shows_the_member_the_reason_and_the_fix_until_waived(tfci, tmp_path):
    faulty = FAULTS["record-hash: stale"](tmp_path)
    shown = tfci("inspect", faulty, code=71).stdout
    assert "[record-hash]\n  pkg/a: does not match its hash in RECORD\n  fix: " in shown
    assert "waived [record-hash]" in tfci("inspect", faulty, "--waive", "record-hash").stdout
    assert "waived" in tfci("inspect", faulty, env={"TFCI_WAIVE": "record-hash"}).stdout
    assert "cannot be waived" in tfci("inspect", faulty, "--waive", "zip-damaged", code=64).stderr


def test_too_many_members_are_refused_from_the_last_record_alone(tfci, tmp_path):
    end64 = struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, 10**6, 10**6, 0, 0)
    ending = struct.pack("<4sIQI4s4x4s10x", b"PK\6\7", 0, 0, 1, b"PK\5\6", b"\xff" * 4)
    path = rewritten(lambda _: end64 + ending)(tmp_path)
    assert "more than 250,000 members" in tfci("inspect", path, code=71).stdout


def test_a_repeated_fault_is_cut_short(tfci, tmp_path):
    path = wheel(after_record={f"pkg/{n}": "" for n in range(1005)})(tmp_path)
    findings = tfci("inspect", path, "--json", code=71).json["wheels"][0]["findings"]
    assert (len(findings), findings[-1]["reason"]) == (1001, "has 5 more of these")
