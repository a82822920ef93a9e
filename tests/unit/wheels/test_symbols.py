"""Reading symbols and C declarations, against binutils and seeded input."""

import io
import random
import subprocess

import pytest

from rig import elf
from rig.wheels import damage
from tfci.wheels.binaries.reader import read_binary
from tfci.wheels.c_source import functions_of, includes_of


@pytest.mark.parametrize("count", [300, 40_000])
def test_exports_are_those_that_nm_lists(tmp_path, count):
    """The linker stores a name that ends another only once, and large tables are read apart."""
    seeded = random.Random(7)
    names = {seeded.choice(["_Z", "_Z", "a", "ba"]) + f"x{n // 2}" for n in range(count * 3 // 2)}
    labels = "".join(f".globl {name}; {name}: .byte 0; " for name in sorted(names))
    source = f'asm(".data; {labels} .text"); int PyList_New(); int PyInit_a() {{ PyList_New(); }}'
    (path := tmp_path / "a.so").write_bytes(elf.compile_c(source))
    listed = set(subprocess.check_output(["nm", "-Dj", "--defined-only", path], text=True).split())
    cpp = {name for name in listed if name.startswith("_Z")}
    whole, quick = (
        read_binary("ELF", io.BytesIO(path.read_bytes()), "a.so", all_exports)
        for all_exports in (True, False)
    )
    assert whole.symbols == (listed - cpp, len(cpp), {"PyList_New"})
    assert (whole.symbols == quick.symbols) == (count == 300)
    assert (quick.defines_module, quick.symbols.python_imports) == (True, {"PyList_New"})
    assert quick.outline.symbols == whole.outline.symbols


PIECES = {
    'EXPORT(int) declared{}(const char *a /* ; */, int (*b)(void)) NOTE("//");': "declared",
    "extern int declared{} OF((int a));": "declared",
    "static inline int defined{}(int a) {{ if (a) {{ called(a); }} return called(0); }}": "defined",
    "#define defined{}(a) \\\n  called(a);": "defined",
    "/* int called{}(void);\n*/ // int called(void);": None,
    "struct s{} {{ int (*called)(void); }};": None,
    'extern "C" {{ int declared{}(); }}': "declared",
}


def test_functions_are_found_in_any_order_and_damage_is_survived():
    seeded = random.Random(8)
    for _ in range(200):
        chosen = list(enumerate(seeded.choices(list(PIECES), k=8)))
        source = "\n".join(piece.format(number) for number, piece in chosen).encode()
        functions = functions_of(source)
        for kind in ("declared", "defined"):
            expected = {f"{kind}{n}".encode() for n, piece in chosen if PIECES[piece] == kind}
            ours = (b"declared", b"defined", b"called")
            assert {name for name in getattr(functions, kind) if name.startswith(ours)} == expected
        functions_of(damaged := damage(seeded, source))
        assert includes_of(damaged) == []
