"""Everything that can be wrong with a wheel. docs/wheels.md lists these."""

from tfci.errors import InspectionError
from tfci.findings import Rule

_REPACK = "Write the wheel again, with `wheel unpack` and `wheel pack`."
_REWRITE_RECORD = (
    "Change no file after RECORD is written. To write RECORD again, unzip the wheel and run "
    "`wheel pack` on the folder."
)
_SHIP_HEADERS = "Ship the included files, or leave out the headers that need them."

ZIP_DAMAGED = Rule(
    "zip-damaged",
    "The file is cut short, corrupt or not a zip.",
    "Build or download the wheel again.",
    waivable=False,
)
ZIP_LIMIT = Rule(
    "zip-limit",
    "The wheel is past one of tfci's limits.",
    "Take out what does not belong in the wheel, or split it.",
    waivable=False,
)
ZIP_METHOD = Rule(
    "zip-method", "A member is encrypted, or neither stored nor deflated.", _REPACK, waivable=False
)
ZIP_PATH = Rule(
    "zip-path",
    "A path leaves the wheel, is not plain, or is both a file and a folder.",
    "Give each member its own relative path, with single forward slashes and no `.` or `..`.",
    waivable=False,
)
ZIP_NAME = Rule(
    "zip-name",
    "A name is not UTF-8, or holds a control character.",
    "Rename the file.",
    waivable=False,
)
ZIP_DUPLICATE = Rule("zip-duplicate", "Two members have one name.", "Add each file once.")
ZIP_CASE = Rule(
    "zip-case",
    "Two names differ only in case.",
    "Rename one: on macOS and Windows they are the same path.",
)
ZIP_STRAY_BYTES = Rule("zip-stray-bytes", "Bytes lie before, between or after records.", _REPACK)
ZIP_HEADER = Rule("zip-header", "A local header disagrees with the directory.", _REPACK)
ZIP_DESCRIPTOR = Rule("zip-descriptor", "A member has a data descriptor.", _REPACK)
ZIP_COMMENT = Rule("zip-comment", "A member has a comment.", _REPACK)
ZIP_EXTRA = Rule("zip-extra", "A ZIP64 or other extra field is malformed.", _REPACK)
ZIP_RATIO = Rule(
    "zip-ratio",
    "Over 64 MiB unpack from less than a fiftieth of that.",
    "Take out the padding or repeated data: PyPI takes the wheel for a zip bomb.",
)

WHEEL_FILENAME = Rule(
    "wheel-filename",
    "The file is not named as a wheel.",
    "Name it NAME-VERSION-PYTHON-ABI-PLATFORM.whl.",
    waivable=False,
)
WHEEL_LAYOUT = Rule(
    "wheel-layout",
    "There is not one `.dist-info` folder with a readable METADATA, WHEEL and RECORD.",
    "Build the wheel again, from a clean build folder.",
    waivable=False,
)

RECORD_INVALID = Rule("record-invalid", "A row of RECORD is malformed or repeated.", _REPACK)
RECORD_HASH = Rule("record-hash", "A hash in RECORD is stale, weak or absent.", _REWRITE_RECORD)
RECORD_SIZE = Rule("record-size", "A size in RECORD is stale.", _REWRITE_RECORD)
RECORD_UNLISTED = Rule("record-unlisted", "A file is not in RECORD.", _REWRITE_RECORD)
RECORD_MISSING = Rule("record-missing", "RECORD lists a file that is absent.", _REWRITE_RECORD)
RECORD_FOLDER = Rule("record-folder", "RECORD lists a folder.", "List only files in RECORD.")

METADATA_NAME = Rule(
    "metadata-name",
    "The file name, `.dist-info` and METADATA name different projects.",
    "Build under the name that you want: renaming the file is not enough.",
)
METADATA_VERSION = Rule(
    "metadata-version",
    "The file name, `.dist-info` and METADATA give different versions.",
    "Build with the version that you want: renaming the file is not enough.",
)
METADATA_TAGS = Rule(
    "metadata-tags",
    "The file name and WHEEL give different tags.",
    "Rename the file to match the tags in WHEEL. To change both, then use `wheel tags`.",
)
METADATA_REQUIREMENT = Rule(
    "metadata-requirement",
    "A `Requires-Dist` is not a valid requirement.",
    "Write it as in `numpy>=1.26; python_version >= '3.10'`.",
)
METADATA_PYTHON = Rule(
    "metadata-python",
    "`Requires-Python` is invalid, or excludes the wheel's own tag.",
    "Correct `Requires-Python`, or build for a Python that it allows.",
)
METADATA_DESCRIPTION = Rule(
    "metadata-description",
    "The description would not render.",
    "Correct the markup, or declare the right `Description-Content-Type`.",
)
METADATA_LICENSE = Rule(
    "metadata-license",
    "From Metadata 2.4, a `License-File` is not under `licenses/`.",
    "Pack the file in the `licenses` folder of `.dist-info`, or drop the field.",
)
METADATA_FIELD = Rule(
    "metadata-field",
    "Another field of METADATA is invalid.",
    "Correct the field in the project's build settings, or upgrade its build backend.",
    "warning",
)

BINARY_DAMAGED = Rule(
    "binary-damaged",
    "A binary is cut short or corrupt.",
    "Build it again, and check any step that strips or patches it.",
)
BINARY_PLACEHOLDER = Rule(
    "binary-placeholder",
    "An extension or a needed library is empty, a Git LFS pointer, or a link saved as text.",
    "Pack the binary itself. Fetch LFS files and follow links first: a wheel cannot hold a link.",
)
BINARY_ARCHITECTURE = Rule(
    "binary-architecture",
    "A binary is for a system or processor that the tag does not name.",
    "Build it for the wheel's platform, or correct the tag.",
)
BINARY_PYTHON_ABI = Rule(
    "binary-python-abi",
    "An extension is for a Python that the tag does not name.",
    "Build it with the wheel's Python, or correct the tag.",
)
BINARY_ABI3 = Rule(
    "binary-abi3",
    "An abi3 extension uses a symbol that is not stable, or is newer than the tag.",
    "Compile with Py_LIMITED_API set to the tag's Python, or correct the tag.",
)
BINARY_GLIBC = Rule(
    "binary-glibc",
    "A binary needs a glibc that the tag does not promise.",
    "Build against an older glibc, or repair to a newer tag.",
)
BINARY_SYMBOL_VERSION = Rule(
    "binary-symbol-version",
    "A binary needs a `GLIBCXX`, `CXXABI` or other symbol version that the tag does not promise.",
    "Build with the toolchain of the tag's manylinux image, or repair to a newer tag.",
)
BINARY_MUSL = Rule(
    "binary-musl",
    "A binary is linked to musl, and the tag is manylinux.",
    "Build it against glibc, or tag the wheel musllinux.",
)
BINARY_PROCESSOR_LEVEL = Rule(
    "binary-processor-level",
    "A binary is marked as needing x86-64-v2 or later, which no tag promises.",
    "Build it, and the libraries that are grafted, with `-march=x86-64`.",
)
BINARY_PAGE_SIZE = Rule(
    "binary-page-size",
    "A binary for ARM or POWER is not aligned for 64 KiB pages.",
    "Link with `-Wl,-z,max-page-size=65536`, and repair with a current patchelf.",
)
BINARY_MACOS = Rule(
    "binary-macos",
    "A binary needs a newer macOS than the tag names.",
    "Lower MACOSX_DEPLOYMENT_TARGET, or raise the tag.",
)
BINARY_EXECUTABLE_STACK = Rule(
    "binary-executable-stack",
    "A library asks for an executable stack, which glibc 2.41 refuses to load.",
    "Link with `-Wl,-z,noexecstack`.",
)
BINARY_MISSING_LIBRARY = Rule(
    "binary-missing-library",
    "An extension or a command needs a library that nothing provides.",
    "Graft it with `tfci repair`, add its folder to the search path, or declare the dependency "
    "that has it.",
)
BINARY_EXTERNAL_LIBRARY = Rule(
    "binary-external-library",
    "The loader would not find a needed library, which may be deliberate.",
    "Ship it where the loader looks, or make sure that users have it.",
    "warning",
)
BINARY_SEARCH_PATH = Rule(
    "binary-search-path",
    "A library search path points into the build machine.",
    "Start search paths with $ORIGIN, or on macOS with @loader_path.",
    "warning",
)

INSTALL_ENTRY_POINT = Rule(
    "install-entry-point",
    "An entry point is invalid.",
    "Write each command as in `name = package.module:function`.",
)
INSTALL_SCHEME = Rule(
    "install-scheme",
    "`.data` holds something other than the five folders that installers know.",
    "Move it under purelib, platlib, scripts, headers or data.",
)
INSTALL_WINDOWS_NAME = Rule(
    "install-windows-name",
    "A wheel that installs on Windows has a name that Windows reserves, such as `aux.py`.",
    'Rename it. Avoid device names, a final dot or space, and the characters <>:"|?*.',
)
INSTALL_LONG_PATH = Rule(
    "install-long-path",
    "A wheel that installs on Windows has a path of 150 characters or more.",
    "Shorten the path, or leave the file out. By default, Windows limits a path to 259 characters.",
    "warning",
)
INSTALL_SCRIPT_MODE = Rule(
    "install-script-mode",
    "A program in `.data/scripts` has no execute permission, and pip does not add it.",
    "Run `chmod +x` on it before it is packed, or declare it as a console script.",
    "warning",
)
INSTALL_NOTHING = Rule(
    "install-nothing",
    "The wheel has nothing outside `.dist-info`, and no dependencies.",
    "Check which packages the build collects.",
)

HEADER_INCLUDE = Rule(
    "header-include",
    "A header always includes a file that it cannot find.",
    _SHIP_HEADERS,
    "warning",
)

IMPORT_EXTENSION = Rule(
    "import-extension",
    "An extension module does not load.",
    "Link it with what it lacks, declare the dependency that has that, or leave it out.",
)
IMPORT_CRASH = Rule(
    "import-crash", "Importing a module crashes Python.", "Follow the stack that the log shows."
)
IMPORT_NOTHING = Rule(
    "import-nothing",
    "A wheel with no top-level package has modules, and none of them imports.",
    "Declare the dependencies that they need, and fix their errors.",
)
IMPORT_TOP_LEVEL = Rule(
    "import-top-level",
    "A second top-level module fails to import, other than for lack of another project.",
    "Fix the module, or leave it out.",
)
IMPORT_DEPENDENCY = Rule(
    "import-dependency",
    "A public module imports a package that a plain install lacks.",
    "Declare the dependency, or catch the ImportError and tell users what to install.",
    "warning",
)
IMPORT_FAILED = Rule(
    "import-failed",
    "A public module raises an error, exits or blocks when it is imported.",
    "Fix the module. If users are not meant to import it, start its name with `_`.",
    "warning",
)
IMPORT_PYTHON = Rule(
    "import-python",
    "The import test fails on the oldest or newest Python that the wheel allows.",
    "Fix the error, or exclude that Python with `Requires-Python` or the tag.",
)
DEPENDENCY_FLOOR = Rule(
    "dependency-floor",
    "A module does not import with the lowest version that a requirement allows.",
    "Raise the requirement's lower bound.",
    "warning",
)
CUSTOM_OP = Rule(
    "custom-op",
    "A custom op does not compile, load or run with the flags of `tf.sysconfig`.",
    "Ship the headers and export the symbols that it lacks. CXX chooses the compiler.",
)
CHECK_SKIPPED = Rule(
    "check-skipped",
    "A check could not run here.",
    "Provide what it lacks, and verify again.",
    "warning",
)
CUDA_LIBRARY = Rule(
    "cuda-library",
    "With `[and-cuda]` installed, TensorFlow does not find a CUDA library in it.",
    "Add the library's folder to the RUNPATH of libtensorflow_framework, as in "
    "$ORIGIN/../nvidia/cudnn/lib, and its package to the extra.",
)
CUDA_UNPROVEN = Rule(
    "cuda-unproven",
    "tfci could not show that a CUDA wheel finds its libraries.",
    "Test the wheel on a machine with a GPU and no CUDA toolkit.",
    "warning",
)
GPU_UNSEEN = Rule(
    "gpu-unseen",
    "The machine has a GPU that the wheel does not see.",
    "Check the build's CUDA flags, and its CUDA version against the driver's.",
    "warning",
)

DIFF_PATCH_MODULE = Rule(
    "diff-patch-module",
    "A patch release lost a public module.",
    "Put the module back, or raise the minor version.",
)
DIFF_MODULE = Rule(
    "diff-module",
    "Another release lost a public module.",
    "Put the module back, or say in the release notes that it is gone.",
    "warning",
)
DIFF_FLOOR = Rule(
    "diff-floor",
    "A patch release needs a newer glibc or macOS.",
    "Build for the previous release's platform tag, or raise the minor version.",
)
DIFF_FUNCTION = Rule(
    "diff-function",
    "Headers still declare a C function that no library exports any more.",
    "Link and export the functions again, or take them out of the headers.",
)
DIFF_INCLUDE = Rule("diff-include", "An include is newly unresolved.", _SHIP_HEADERS)

RULES = {rule.id: rule for rule in list(globals().values()) if isinstance(rule, Rule)}


class Unreadable(InspectionError):
    """A fault that ends the reading of a wheel."""

    def __init__(self, rule: Rule, subject: str, reason: str) -> None:
        super().__init__(f"{subject}: {reason} [{rule.id}]", rule.fix)
        self.finding = rule.broken(subject, reason)
