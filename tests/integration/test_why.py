"""`tfci why` and the warning about a cold remote cache, with real Bazel."""

import json
import shutil
import signal

from rig.bazel import ENVS, edit, write
from rig.command import start_tfci, wait_until
from rig.servers import http_cache
from tfci.bazel.why.history import recordings_in
from tfci.bazel.why.zstd import zstd

STAMP = """
genrule(name = "stamp", outs = ["stamp.txt"], cmd = "echo $$RANDOM $$RANDOM >$@")
genrule(name = "stamped", srcs = ["stamp.txt"], outs = ["stamped.txt"], cmd = "cp $< $@")
"""
# Long commands fill Bazel's buffer, as a compiler's do. The last action lasts until it is stopped.
MANY = """
[
    genrule(
        name = "g%d" % n, outs = ["o%d" % n],
        cmd = ": >$@ # %s" % [hash(str(n * 7919 + k * k)) * 48271 % 999983 for k in range(1500)],
    )
    for n in range(230)
]
genrule(
    name = "last", srcs = ["o%d" % n for n in range(230)], outs = ["end"],
    cmd = "sleep 300",
)
"""


def causes(answer):
    return [(cause["kind"], cause["subject"], cause["actions"]) for cause in answer["causes"]]


def test_each_change_is_named_as_the_one_cause(demo, tmp_path):
    """The changes add up, so each is compared with executions from several earlier runs."""
    demo.add_targets(STAMP)
    env = {"PATH": demo.variables["PATH"], "PRIVATE": "not-for-others", "MY_TOKEN": "hush-hush"}
    # The suffix gives new output paths, so that no other test's outputs are up to date.
    flags = ["--platform_suffix=why", "--repo_env=PRIVATE"]

    def build():
        targets = ["//:wheel", "//:libtensorflow", "//:stamped"]
        demo.tfci("any", "--mode=build", "--", *flags, *targets, env=env)

    def why_it_rebuilds():
        build()
        return causes(demo.tfci("why", "--json").json)

    assert "No Bazel build is recorded" in demo.tfci("why", code=64).stderr
    build()

    edit(demo.root / "native/greeting.c", "Hello", "Hello again")
    assert why_it_rebuilds() == [("source", "native/greeting.c", 2)]
    elsewhere = shutil.copytree(demo.output, tmp_path / "ci")
    edit(demo.root / "tensorflow/c/c_api.h", "#include", "// A remark.\n#include")
    assert why_it_rebuilds() == [("source", "tensorflow/c/c_api.h", 2)]
    (demo.root / "bazel-bin/stamp.txt").unlink()
    assert why_it_rebuilds() == [("not reproducible", "Genrule //:stamp", 2)]
    flags.append("--copt=-g")
    assert why_it_rebuilds() == [("flag", "--copt", 5)]

    against_ci = causes(demo.tfci("why", elsewhere, "--json").json)
    assert against_ci == [("flag", "--copt", 5), ("source", "tensorflow/c/c_api.h", 2)]
    newest = max(elsewhere.glob("why/*"))
    newest.write_bytes(newest.read_bytes()[:-50])
    assert "is damaged" in demo.tfci("why", elsewhere, code=64).stderr
    # A run that left only its run.json still shows the flag.
    shutil.rmtree(elsewhere / "why")
    assert "flag --copt: none -> --copt=-g" in demo.tfci("why", elsewhere).stdout

    private = "--repo_env=MINE=not-for-others --remote_header=X-Key=hush-too"
    write(demo.root / ".bazelrc.user", f"build --copt=-O0 {private}\n")
    assert why_it_rebuilds() == [("rc file", ".bazelrc.user", 5)]
    compiler = write(tmp_path / "tools/cc", f'#!/bin/sh\nexec {shutil.which("cc")} -s "$@"', 0o755)
    env["PATH"] = f"{compiler.parent}:{env['PATH']}"
    assert why_it_rebuilds() == [("program", str(compiler), 5)]
    # The demo keeps PATH from its actions. TensorFlow's do get it.
    flags += ["--action_env=PATH", "--action_env=MY_TOKEN"]
    build()
    env["PATH"] += ":/stray"
    assert why_it_rebuilds() == [("variable", "PATH", 5)]

    kept = b"".join(zstd.decompress(path.read_bytes()) for path in demo.output.glob("why/*"))
    assert b"MY_TOKEN=***" in kept
    assert b"hush" not in kept
    assert b"not-for-others" not in kept


def test_a_cache_with_no_hits_is_named_once_while_the_build_runs(demo, tmp_path):
    demo.add_targets(MANY)
    write(demo.root / ".bazelrc.user", "build --action_env=STRAY=1\n")
    with http_cache(tmp_path / "cache") as cache:
        arguments = ["-e", f"{ENVS},public_cache", "--mode=build", "--", "--spawn_strategy=local"]
        env = demo.variables | {"TFCI_REMOTE_CACHE_URL": cache.url}
        run = start_tfci("any", *arguments, "//:last", cwd=demo.root, env=env)
        try:
            log = demo.output / "script.log"
            wait_until(lambda: log.exists() and b"no hits" in log.read_bytes(), "the warning", 120)
        finally:
            run.send_signal(signal.SIGINT)
            output = run.communicate(timeout=60)[0]
    assert run.returncode == 130, output
    warnings = json.loads((demo.output / "run.json").read_text())["warnings"]
    (warning,) = [warning for warning in warnings if "no hits" in warning]
    assert "0 in the last 200 actions. The likely cause: flags from .bazelrc.user" in warning
    assert len(recordings_in(demo.output)[-1].graph.actions) >= 200


def test_the_users_own_execution_log_is_left_to_them(demo):
    def build(*flags):
        demo.tfci("any", "--mode=build", "--", "--platform_suffix=own", *flags, "//:greeting")

    build("--execution_log_compact_file=own.zst")
    build("--copt=-g", "--execution_log_compact_file=own.zst")
    assert causes(demo.tfci("why", "--json").json) == [("flag", "--copt", 1)]
    build("--copt=-O1", "--execution_log_json_file=own.json")
    said = demo.tfci("why").stdout
    assert "The last run has no execution log" in said
    assert "flag --copt: --copt=-g -> --copt=-O1" in said
    assert "greeting.c" in (demo.root / "own.json").read_text("latin-1")


def test_flags_that_rerun_a_test_or_repeat_a_rules_own_are_named(demo):
    def why(*flags):
        demo.tfci("any", "--", *flags, "//:greeting_test")
        return {cause[:2] for cause in causes(demo.tfci("why", "--json").json)}

    demo.tfci("any", "--", "--copt=-w", "--test_arg=a", "//:greeting_test")
    assert why("--copt=-w", "--test_arg=b") == {("flag", "--test_arg")}
    uncached = why("--copt=-w", "--test_arg=b", "--nocache_test_results")
    assert uncached == {("flag", "--cache_test_results")}
    assert why("--copt=-w", "--copt=-O2", "--test_arg=b") == {("flag", "--copt")}


def test_an_older_bazel_builds_without_the_log(checkout):
    flag = "--execution_log_compact_file"
    old = f'[[ "$*" != *{flag}* ]] || {{ echo "Unrecognized option: {flag}=x"; exit 2; }}'
    checkout.tfci("build", env={"ON_BUILD": old})
    checkout.write(".bazelversion", "6.5.0")
    checkout.tfci("build", env={"ON_BUILD": old})
    assert [flag in " ".join(call) for call in checkout.bazel_calls()] == [True, False, False]
