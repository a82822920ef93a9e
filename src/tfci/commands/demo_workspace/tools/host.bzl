"""Finds this machine's compiler and Python, and reads what the envs pass with --repo_env."""

_ASK_PYTHON = """
import os, platform, sys
print(os.path.realpath(sys.executable))
print("%d.%d" % sys.version_info[:2])
mac = platform.mac_ver()[0].split(".")[0]
print(("macosx_%s_0_" % mac if mac else "linux_") + platform.machine())
"""

def _host(ctx):
    ctx.getenv("PATH")  # Makes Bazel look again when PATH changes.
    python, version, platform = ctx.execute(["python3", "-c", _ASK_PYTHON]).stdout.splitlines()
    nightly = ctx.getenv("ML_WHEEL_TYPE") == "nightly"
    values = {
        "CC": str(ctx.which("cc").realpath),
        "PLATFORM": platform,
        "PYTHON": python,
        "PYTHON_VERSION": ctx.getenv("HERMETIC_PYTHON_VERSION") or version,
        "VERSION_SUFFIX": ".dev" + ctx.getenv("ML_WHEEL_BUILD_DATE", "0") if nightly else "",
        "WHEEL_NAME": ctx.getenv("WHEEL_NAME", ""),
    }
    ctx.file("BUILD.bazel")
    ctx.file("host.bzl", "".join(["%s = %r\n" % pair for pair in values.items()]))

host = repository_rule(implementation = _host, local = True)
