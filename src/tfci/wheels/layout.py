"""Where a wheel's members are installed, and which of them are modules."""

import re
import stat

from tfci.wheels.binaries.binary import Binary

SITE_PACKAGES = "/lib/python3/site-packages"
SCHEMES = {
    "purelib": SITE_PACKAGES,
    "platlib": SITE_PACKAGES,
    "scripts": "/bin",
    "headers": "/include",
    "data": "",
}
"""The folders of `.data`, and where each goes in an environment whose root is `/`."""
ABI_SUFFIX = re.compile(r"\.(?:cpython-|cp)(\d{2,3}t?)[dmu]*(?:-[\w-]+)?\.(?:so|pyd)$")


def installed_path(member: str) -> str:
    top, _, rest = member.partition("/")
    if not top.endswith(".data"):
        return f"{SITE_PACKAGES}/{member}"
    scheme, _, rest = rest.partition("/")
    return f"{SCHEMES.get(scheme, SITE_PACKAGES)}/{rest}"


def site_path(member: str) -> str:
    """Return the path from site-packages, or from the root for what is installed elsewhere."""
    return installed_path(member).removeprefix(f"{SITE_PACKAGES}/")


def is_script(member: str) -> bool:
    return bool(re.match(r"[^/]*\.data/scripts/", member))


def is_executable(mode: int) -> bool:
    """Tell whether pip makes a member with this mode executable."""
    return stat.S_ISREG(mode) and bool(mode & 0o111)


def has_library_suffix(member: str) -> bool:
    return bool(re.search(r"\.(so|dylib)(\.[\d.]+)?$", member))


def has_extension_suffix(member: str) -> bool:
    return member.endswith((".pyd", ".abi3.so", ".abi3t.so")) or bool(ABI_SUFFIX.search(member))


def is_extension(member: str, binary: Binary) -> bool:
    return binary.defines_module or has_extension_suffix(member)
