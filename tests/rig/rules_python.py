"""Small rules with the shape of rules_python: its flag, its `python` target, and stamped wheels."""

import sys
from pathlib import Path

from rig.bazel import write
from rig.tools import CONDA, OTHER_PYTHON, THIS_PYTHON

_PYTHONS = {
    THIS_PYTHON: str(Path(sys.executable).resolve()),
    OTHER_PYTHON: str(CONDA / f"bin/python{OTHER_PYTHON}"),
}
_RULES = (
    f"PYTHONS, DEFAULT = {_PYTHONS!r}, {_PYTHONS[THIS_PYTHON]!r}"
    + r"""
Version = provider()
flag = rule(lambda ctx: [Version(value = ctx.build_setting_value)], build_setting = config.string(flag = True))

def _program(ctx):
    # Like a toolchain with no version constraint, the default serves any other version.
    python = PYTHONS.get(ctx.attr._version[Version].value, DEFAULT)
    code = "-c '%s'" % ctx.attr.code if ctx.attr.code else ""
    ctx.actions.write(ctx.outputs.executable, '#!/bin/sh\nexec %s %s "$@"\n' % (python, code), True)

_PROGRAM = {
    "code": attr.string(),
    "data": attr.label_list(),
    "_version": attr.label(default = "//python/config_settings:python_version"),
}
py_binary = rule(_program, attrs = _PROGRAM, executable = True)
py_test = rule(_program, attrs = _PROGRAM, test = True)

def _pack(ctx, out, destination):
    ctx.actions.run_shell(
        inputs = [ctx.info_file, ctx.file.pack],
        outputs = [out],
        arguments = [ctx.info_file.path, DEFAULT, ctx.file.pack.path, out.path],
        command = '''
            name=stamped-$(sed -n 's/^BUILD_EMBED_LABEL //p' "$1")-py3-none-any.whl
            "$2" "$3" "$name" '{"files": {"stamped.py": "/dev/null"}, "requires": []}'
            mv "$name" ''' + destination,
    )
    return [DefaultInfo(files = depset([out]))]

def _wheel(ctx):
    return _pack(ctx, ctx.actions.declare_file("stamped-%s-py3-none-any.whl" % ctx.attr.version), '"$4"')

def _dist(ctx):
    return _pack(ctx, ctx.actions.declare_directory("dist"), '"$4/$name"')

_WHEEL = {"pack": attr.label(allow_single_file = True), "version": attr.string()}
py_wheel_rule = rule(_wheel, attrs = _WHEEL)
py_wheel_dist = rule(_dist, attrs = _WHEEL)

def py_wheel(name, version):
    py_wheel_rule(name = name, version = version, pack = "//tools:pack.py", tags = ["manual"])
    py_wheel_dist(name = name + ".dist", pack = "//tools:pack.py", tags = ["manual"])

def compile_pip_requirements(name, requirements_txt):
    path = 'os.environ["BUILD_WORKSPACE_DIRECTORY"] + "/%s/%s"' % (native.package_name(), requirements_txt)
    code = 'import os, sys; print("python==3.{}".format(sys.version_info[1]), file=open(%s, "w"))' % path
    py_binary(name = name + ".update", code = code)
"""
)


def add_rules_python(root, folder):
    """Write the rules to `folder`, and make them the demo's `@rules_python`."""
    public = 'load("//:defs.bzl", "flag", "py_binary")\npackage(default_visibility = ["//visibility:public"])\n'
    files = {
        "WORKSPACE": "",
        "BUILD": "",
        "defs.bzl": _RULES,
        "python/bin/BUILD": public + 'py_binary(name = "python")',
        "python/config_settings/BUILD": public
        + 'flag(name = "python_version", build_setting_default = "")',
    }
    for name, text in files.items():
        write(folder / name, text)
    with (root / "WORKSPACE").open("a") as workspace:
        workspace.write(f'local_repository(name = "rules_python", path = "{folder}")\n')
        workspace.write('load("@rules_python//:defs.bzl", "py_wheel")\n')
