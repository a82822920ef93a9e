"""Binaries for tests: ELF from the C compiler, and the bare headers of Mach-O and PE files."""

import functools
import platform
import struct
import subprocess
import tempfile
from pathlib import Path

MACHINE = platform.machine()
FOREIGN_MACHINE = "aarch64" if MACHINE == "x86_64" else "x86_64"
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
_MACHO_CPUS = {"x86_64": 0x0100_0007, "arm64": 0x0100_000C}
_PE_MACHINES = {"x86": 0x14C, "amd64": 0x8664, "arm64": 0xAA64}


@functools.cache
def compile_c(source, *flags, links=(), shared=True, versions=""):
    """Compile to bytes. `links` holds the bytes of libraries, which are needed by their sonames."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = {"a.c": source.encode(), **{f"{i}.so": lib for i, lib in enumerate(links)}}
        for name, content in {**inputs, "versions": versions.encode()}.items():
            Path(folder, name).write_bytes(content)
        kind = ["-shared", "-fPIC"] if shared else []
        script = ["-Wl,--version-script=versions"] if versions else []
        linking = ["-Wl,--no-as-needed,--allow-shlib-undefined", *script]
        argv = ["cc", "-w", *kind, *linking, *inputs, *flags, "-o", "out"]
        subprocess.run(argv, cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def library(soname, *flags, source="int answer(void) { return 42; }", **options):
    return compile_c(source, f"-Wl,-soname,{soname}", *flags, **options)


def extension(module, *flags, calls="puts", **options):
    source = f"int {calls}(); int PyInit_{module}(void) {{ return {calls}(); }}"
    return compile_c(source, "-fno-builtin", *flags, **options)


def loadable_extension(module, calls="getpid"):
    """An extension that Python imports. It spells out PyModuleDef, so it needs no headers."""
    return compile_c(
        f'void *definition[16] = {{(void *) 1, 0, 0, 0, 0, "{module}"}};'
        f"void *PyModule_Create2(void *, int); int {calls}();"
        f"void *PyInit_{module}(void) {{ {calls}(); return PyModule_Create2(definition, 3); }}",
        "-fno-builtin",
    )


def needing_version(module, soname, version):
    """An extension that needs a symbol version, whatever this machine's own library defines."""
    provider = library(soname, "-nostdlib", versions=f"{version} {{ global: answer; }};")
    return extension(module, "-nostdlib", calls="answer", links=(provider,))


def for_foreign_machine(elf, machine=FOREIGN_MACHINE):
    return elf[:18] + struct.pack("<H", _ELF_MACHINES[machine]) + elf[20:]


def without_sections(elf):
    return elf[:40] + bytes(8) + elf[48:60] + bytes(4) + elf[64:]


def macho(cpu="arm64", macos=(11, 0), needs=(), search_paths=(), exports=(), imports=(), name=""):
    def naming(kind, text, padding):
        tail = bytes(padding) + text.encode().ljust(len(text) // 8 * 8 + 12, b"\0")
        return struct.pack("<III", kind, 12 + len(tail), 12 + padding) + tail

    rows, strings = b"", b"\0"
    for symbol in (*exports, *imports):
        rows += struct.pack("<IBB10x", len(strings), *((15, 1) if symbol in exports else (1, 0)))
        strings += f"_{symbol}\0".encode()
    commands = [
        struct.pack("<6I", 0x32, 24, 1, macos[0] << 16 | macos[1] << 8, 0, 0),
        struct.pack("<II16s4Q4I", 0x19, 72, b"__TEXT", 0, 1024, 0, 1024, 5, 5, 0, 0),
        struct.pack("<6I", 2, 24, 768, len(rows) // 16, 768 + len(rows), len(strings)),
        struct.pack("<II8x4I48x", 11, 80, 0, len(exports), len(exports), len(imports)),
        *([naming(0xD, name, 12)] if name else []),
        *(naming(0xC, need, 12) for need in needs),
        *(naming(0x8000_001C, path, 0) for path in search_paths),
    ]
    body = b"".join(commands)
    header = struct.pack("<8I", 0xFEEDFACF, _MACHO_CPUS[cpu], 0, 6, len(commands), len(body), 0, 0)
    return ((header + body).ljust(768, b"\0") + rows + strings).ljust(1024, b"\0")


def universal(*slices):
    rows = [
        struct.pack(">5I", *struct.unpack_from("<I", thin, 4), 0, 1024 * number, 1024, 10)
        for number, thin in enumerate(slices, 1)
    ]
    header = struct.pack(">II", 0xCAFEBABE, len(slices)) + b"".join(rows)
    return header.ljust(1024, b"\0") + b"".join(slices)


def pe(machine="amd64", imports="kernel32.dll", takes=(), exports=()):
    """`imports` names DLLs, separated by spaces, and `takes` the functions used from each."""
    data = bytearray(256)

    def add(content):
        data.extend(content)
        return 0x1000 + len(data) - len(content)

    export_table = add(bytes(40))
    names = b"".join(struct.pack("<I", add(f"{name}\0".encode())) for name in exports)
    struct.pack_into("<24xI4xI", data, 256, len(exports), add(names))
    taken = (struct.pack("<Q", add(f"\0\0{name}\0".encode())) for name in takes)
    lookups = add(b"".join(taken) + bytes(8))
    for number, dll in enumerate(imports.split()):
        struct.pack_into("<I8xI", data, 20 * number, lookups, add(f"{dll}\0".encode()))
    directories = struct.pack("<5I", 16, export_table, 40, 0x1000, 40).ljust(132, b"\0")
    optional = struct.pack("<H106x", 0x20B) + directories
    header = struct.pack("<4sHH12xHH", b"PE", _PE_MACHINES[machine], 1, len(optional), 0x2002)
    section = struct.pack("<8s4I16x", b".idata", 1024, 0x1000, 1024, 512)
    start = struct.pack("<60sI", b"MZ", 64) + header + optional + section
    return start.ljust(512, b"\0") + bytes(data).ljust(1024, b"\0")
