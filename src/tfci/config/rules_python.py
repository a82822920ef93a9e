"""Whether a project uses rules_python, and the flags by which rules_python chooses a Python."""

import re
from pathlib import Path

from tfci.config.settings import Settings
from tfci.python_versions import parse_python

_MODULE = re.compile(r"""\b(?:bazel_dep|module)\s*\([^)]*\bname\s*=\s*["']rules_python["'][^)]*""")
_REPO_NAME = re.compile(r"""\brepo_name\s*=\s*["']([\w.-]+)""")
_INCLUDE = re.compile(r"""\binclude\s*\(\s*["']//:?([^"']+)""")
_IN_WORKSPACE = re.compile(r"""\bload\s*\(\s*["']@rules_python//|name\s*=\s*["']rules_python["']""")
_OWN_LOAD = re.compile(r"""\bload\s*\(\s*["'](?:@?//:?|:)([^"']+)""")


def _without_comments(file: Path) -> str:
    return re.sub("#.*", "", file.read_text("utf-8", "replace")) if file.is_file() else ""


def module_text(root: Path) -> str:
    """Return MODULE.bazel and the files that it includes, without their comments."""
    text = _without_comments(root / "MODULE.bazel")
    included = (root / label.replace(":", "/") for label in _INCLUDE.findall(text))
    return "\n".join([text, *map(_without_comments, included)])


def find_repository(root: Path) -> str:
    """Return the project's name for rules_python, such as `@rules_python`, or "" if it has none."""
    if declaration := _MODULE.search(module_text(root)):
        renamed = _REPO_NAME.search(declaration[0])
        return f"@{renamed[1]}" if renamed else "@rules_python"
    files = ["WORKSPACE", "WORKSPACE.bazel"]
    for name in files:  # The list grows by the project's own files that these load.
        text = _without_comments(root / name.replace(":", "/"))
        if _IN_WORKSPACE.search(text):
            return "@rules_python"
        files += set(_OWN_LOAD.findall(text)).difference(files)
    return ""


def python_flags(settings: Settings, version: str) -> list[str]:
    """Return the flags that make rules_python use this Python."""
    if not (settings.bazel_rules_python and version):
        return []
    python = parse_python(version)
    values = [f"python_version={python.number}", *["py_freethreaded=yes"] * bool(python.abi_flag)]
    values += ["py_linux_libc=musl"] * settings.whl_audit_plat.startswith("musllinux")
    return [f"--{settings.bazel_rules_python}//python/config_settings:{value}" for value in values]
