"""What a wheel's C and C++ headers include and declare, gathered as the scan passes them."""

import re
from collections.abc import Collection

from tfci.wheels.c_source import (
    HEADER_SUFFIXES,
    LARGEST_HEADER,
    find_root,
    functions_of,
    includes_of,
)
from tfci.wheels.zip.records import Member

# Builds copy in other projects' headers, private ones too. They are not the wheel's API.
_VENDORED = re.compile(r"/include/(external|third_party)/")
_INCLUDE = re.compile(rb'#[ \t]*+include[ \t]*+"([^"\n]{1,1024})"')


class Headers:
    """Any number of threads may call `read`."""

    def __init__(self, files: Collection[str], with_functions: bool) -> None:
        self._files = files
        self._with_functions = with_functions
        self._roots: dict[bytes, str] = {}
        """For each include, the folder from which it last resolved."""
        self._declared: set[bytes] = set()
        self._defined: set[bytes] = set()
        self.unresolved: dict[str, list[str]] = {}
        """For each header, the files that it always includes and cannot find."""

    @staticmethod
    def wants(member: Member) -> bool:
        is_own = member.name.endswith(HEADER_SUFFIXES) and not _VENDORED.search(member.name)
        return is_own and member.size <= LARGEST_HEADER

    @property
    def declared_functions(self) -> set[str]:
        """Find the C functions that the headers declare and do not define."""
        return {name.decode() for name in self._declared - self._defined}

    def read(self, header: str, source: bytes) -> None:
        # TensorFlow has 130 MB of headers. Parse only those in doubt, and only as far as needed.
        includes = _INCLUDE.findall(source)
        if doubtful := [path for path in includes if not self._resolves(path, header)]:
            end = source.rindex(b'"%s"' % doubtful[-1]) + len(doubtful[-1]) + 2
            always = {i.path for i in includes_of(source[:end]) if not i.is_conditional}
            if missing := always.intersection(path.decode(errors="replace") for path in doubtful):
                self.unresolved[header] = sorted(missing)
        if self._with_functions and _may_declare_c(header, source):
            functions = functions_of(source)
            self._declared.update(functions.declared)
            self._defined.update(functions.defined)

    def _resolves(self, include: bytes, header: str) -> bool:
        root = self._roots.get(include)
        if root is None or not header.startswith(root):
            root = find_root(include.decode(errors="replace"), header, self._files)
            if root is None:
                return False
            self._roots[include] = root
        return True


def _may_declare_c(header: str, source: bytes) -> bool:
    # protoc's headers are large, and their `extern "C"` holds only data.
    return not header.endswith(".pb.h") and (b"::" not in source or b'extern "C"' in source)
