"""Just enough rules to compile C and pack a wheel. A real project would use rules_cc and rules_python."""

load("@host//:host.bzl", "CC", "PLATFORM", "PYTHON")

_SOURCES = attr.label_list(allow_files = True)

def _compile(ctx, out, flags, libraries = []):
    sources = [file.path for file in ctx.files.srcs if file.extension == "c"]
    ctx.actions.run(
        executable = CC,
        arguments = ["-O2", "-I.", "-o", out.path] + ctx.fragments.cpp.copts + flags + sources + [lib.path for lib in libraries],
        inputs = ctx.files.srcs + libraries,
        outputs = [out],
        mnemonic = "Compile",
        progress_message = "Compiling %{label}",
        use_default_shell_env = True,
    )

def _c_library(ctx):
    out = ctx.outputs.out
    if PLATFORM.startswith("linux"):
        flags = ["-Wl,-soname," + out.basename]
    else:
        flags = ["-Wl,-undefined,dynamic_lookup", "-Wl,-install_name,@rpath/" + out.basename]
    _compile(ctx, out, ["-shared", "-fPIC"] + flags, ctx.files.deps)

c_library = rule(_c_library, attrs = {"deps": _SOURCES, "out": attr.output(), "srcs": _SOURCES}, fragments = ["cpp"])

def _c_test(ctx):
    _compile(ctx, ctx.outputs.executable, [])

c_test = rule(_c_test, attrs = {"srcs": _SOURCES}, fragments = ["cpp"], test = True)

def _packed(ctx):
    members = {name: target.files.to_list()[0] for target, name in ctx.attr.files.items()}
    ctx.actions.run(
        executable = PYTHON,
        arguments = [ctx.file._tool.path, ctx.outputs.out.path, json.encode({
            "files": {name: file.path for name, file in members.items()},
            "requires": ctx.attr.requires,
        })],
        inputs = [ctx.file._tool] + members.values(),
        outputs = [ctx.outputs.out],
        mnemonic = "Pack",
    )
    return DefaultInfo(files = depset([ctx.outputs.out] + ctx.files.beside))

packed = rule(_packed, attrs = {
    "beside": attr.label_list(doc = "Built with the archive, and left out of it."),
    "files": attr.label_keyed_string_dict(allow_files = True, doc = "Each file's name inside."),
    "out": attr.output(doc = "A .whl or a .tar.gz."),
    "requires": attr.string_list(),
    "_tool": attr.label(default = "//tools:pack.py", allow_single_file = True),
})

def _python(ctx):
    script = '#!/bin/sh\nexec "%s" "%s" "$@"\n' % (PYTHON, ctx.file.main.short_path)
    ctx.actions.write(ctx.outputs.executable, script, is_executable = True)
    return DefaultInfo(runfiles = ctx.runfiles([ctx.file.main] + ctx.files.data))

_PYTHON_ATTRS = {"data": _SOURCES, "main": attr.label(allow_single_file = True)}

python_binary = rule(_python, attrs = _PYTHON_ATTRS, executable = True)
python_test = rule(_python, attrs = _PYTHON_ATTRS, test = True)
