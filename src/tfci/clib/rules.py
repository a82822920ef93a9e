"""Everything that can be wrong with a C library's archive. docs/wheels.md lists these."""

from tfci.findings import Rule

DAMAGED = Rule(
    "clib-damaged",
    "The archive is cut short, corrupt or past a limit.",
    "Build or download it again.",
    waivable=False,
)
PATH = Rule(
    "clib-path",
    "A member or a link leads outside the archive.",
    "Pack the files themselves, under relative paths.",
    waivable=False,
)
LINK = Rule("clib-link", "A link leads to nothing.", "Pack the file that it names.")
NO_LIBRARY = Rule(
    "clib-no-library", "The archive holds no library.", "Check what the packaging target collects."
)
PLATFORM = Rule(
    "clib-platform",
    "A binary is not for the system and processor in the archive's name.",
    "Build for that platform, or correct TFCI_LIB_SUFFIX.",
)
INCLUDE = Rule(
    "clib-include",
    "A C header includes a file that the archive lacks.",
    "Add that header to the packaging target.",
)
OPTIONAL_INCLUDE = Rule(
    "clib-optional-include",
    "The same, but under an `#if` or in a C++ header.",
    "Add that header to the packaging target if users of the archive need it.",
    "warning",
)
RULES = {r.id: r for r in (DAMAGED, PATH, LINK, NO_LIBRARY, PLATFORM, INCLUDE, OPTIONAL_INCLUDE)}
