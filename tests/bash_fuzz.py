"""Builds random scripts from ordinary bash, and compares tfci's runs of them with real bash's.

Usage: nox -s fuzz -- [COUNT [FIRST_SEED]]
Every program that a script runs for its effect is a stand-in that records its call.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig.bazel import write
from rig.checkout import Checkout
from rig.command import environment

# `$S` stands for a nested statement, and `$C` for a recorded command.
PLAIN = [
    "$C",
    "$C || true",
    'V=wx; act "$V"',
    "export E='a  b'",
    "unset E",
    "E=inline $C",
    "A=(one 'two words'); A+=(three); act \"${A[@]}\" ${#A[@]}",
    'tfrun act "${EXTRA[@]}"',
    "if [[ $TFCI_PYTHON_VERSION == 3.* ]]; then\n$S\nelse\n$S\nfi",
    'if [ "$E" = x ]; then\n$S\nelif ! [ -n "$E" ]; then\n$S\nfi',
    "case $(uname -s) in\nDarwin | MSYS*)\n$S\n;;\n*)\n$S\n;;\nesac",
    'for i in 1 "2 3"; do\nact "$i"\n$S\ndone',
    'f() {\nlocal x=$1\nact "$x" "$@"\n$S\n:\n}\nf "p q" r',
    "[[ -z $E ]] && $C",
    "[[ $TFCI_PYTHON_VERSION =~ ^3\\.([0-9]+) ]] && act ${BASH_REMATCH[1]}",
    'act ${E:-fall back} "${TFCI_LIB_SUFFIX#-}" ${TFCI_LIB_SUFFIX//-/_}',
    "act $(echo a-b | sed 's/-/+/') `basename /x/y.z .z`",
    "act *.txt '*.txt' \"$TFCI_GIT_DIR\"/*.none \\*",
    "P='*.txt'; act $P \"$P\"",
    "act a \\\n  b # a comment",
    "echo text; printf '%s\\n' more >&2",
    "{\n$S\n$S\n}",
    "touch made.txt",
    'source "$TFCI_GIT_DIR/ci/official/lib.sh"; helper',
    "act {a,b}.c $'t\\tab' ~root",
]
NOT_PLAIN = [
    '{ echo "build --x"; } > made.rc',
    "echo x >> appended 2>/dev/null",
    "trap 'act trapped; /bin/rm -rf keep' EXIT",
    "(sed -Ei s/a/b/ \"$TFCI_OUTPUT_DIR/../dist/note\")",
    'for w in *.txt; do [ -e "$w" ] || continue; act "$w"; done',
    "touch gen.rc; [ -f gen.rc ] && $C",
    "type act >/dev/null && $C",
    "act \"$(head -n1 \"$TFCI_GIT_DIR/one.txt\")\"",
    "ulimit -S -n 200",
    "umask 077; touch private",
    "n=0; while ((n++ < 2)); do\n$S\ndone",
    "until [ -f waited ]; do touch waited; done",
    "act \"$(git log -1 --format=%s)\"",
    "d=$(mktemp -d); $C; rmdir \"$d\"",
    "$C | tee -a teed",
    "tfrun reads <<EOF\nhere $TFCI_PYTHON_VERSION\nEOF",
    "tfrun reads <<< word",
    "echo piped | tfrun reads | cat >>read",
    "for try in 1 2; do $C && break; done",
    "set +e; $C; rc=$?; set -e; act $rc",
    "$C || act fallback $?",
    "(cd sub && $C)",
    "pushd \"$TFCI_GIT_DIR/sub\" >/dev/null; $C; popd >/dev/null",
    "if $C; then\n$S\nelse\n$S\nfi",
    "act \"$(tfrun bazel info)\"",
    "while read -r line; do tfrun act \"$line\"; done < <(printf 'a\\nb\\n')",
    "$C & wait $!",
    "eval 'act \"eva  led\"'",
    "act $((1 + 2)) ${TFCI_LIB_SUFFIX:1:3}",
    "printf 'a\\nb\\n' | sort -r | xargs act\nif [[ a ]] && [[ b ]]; then $C; fi",
    "printf '//x\\n' | xargs bazel build",
    "bash -c 'tfrun act child'",
    "command -v absent >/dev/null || $C",
    "exec 3>>descriptor; echo three >&3",
    "cp \"$TFCI_GIT_DIR/one.txt\" \"$TFCI_OUTPUT_DIR/copy\" && $C",
    "[[ $E ]] || exit 5",
    "x='a[$(touch evil)]'; [[ $x -eq 0 ]]",
    "time $C",
]  # fmt: skip
COMMANDS = ["act x", "tfrun act 'y z'", "tfrun bazel build //a", "bazel test //b"] * 5
COMMANDS += ["fails", "tfrun fails", "tfrun bazel test //fails"]

RECORDER = """#!/bin/bash
name=${0##*/} words=()
for word; do [[ $word =~ ^--.*(build_event_json|execution_log_compact)_file ]] || words+=("$word"); done
[[ $name != reads ]] || words+=("$(cat)")
line=$(printf '%s|' "$name" "${words[@]}" "$PWD" "${E-unset}" "$(umask)" "$(ulimit -S -n)")
echo "$line" >>"$RECORDING"
echo "$name said"
[[ $name != fails && $* != *//fails* ]] || exit 3
"""


def script_of(seed):
    chance = random.Random(seed)
    constructs = PLAIN if seed % 2 else PLAIN + NOT_PLAIN

    def statement(depth):
        text = chance.choice(constructs) if depth < 3 else "$C"
        while "$S" in text:
            text = text.replace("$S", statement(depth + 1), 1)
        while "$C" in text:
            text = text.replace("$C", chance.choice(COMMANDS), 1)
        return text

    return "".join(f"{statement(0)}\n" for _ in range(chance.randint(1, 6))) + "act end\n"


def files_in(root):
    own = (".git", ".tfci", "script.log", "run.json", "junit.xml")
    return {
        str(path.relative_to(root)): (path.read_bytes(), path.stat().st_mode)
        for path in root.rglob("*")
        if path.is_file() and not set(own) & set(path.parts)
    }


def difference(body, folder):
    """Return how tfci's run of a script differs from bash's, and whether it ran live."""
    checkout = Checkout(folder / "checkout", folder / "tools")
    for name in ("act", "fails", "reads", "bazel"):
        write(folder / "tools" / name, RECORDER, 0o755)
    for name in ("one.txt", "two.txt", "sub/three.txt", "keep/file", "dist/note"):
        checkout.write(name, f"a {name}\n")
    checkout.write("ci/official/lib.sh", "helper() { act helped; }\n")
    checkout.write("ci/official/envs/no_docker", "TFCI_DOCKER_ENABLE=0\nEXTRA=(--x '--y z')\n")
    checkout.script("pycpp.sh", body)
    shutil.copytree(checkout.root, folder / "fresh", symlinks=True)
    recording = checkout.variables["RECORDING"] = folder / "recording"

    def result(code):
        calls = recording.read_text() if recording.exists() else ""
        recording.unlink(missing_ok=True)
        return {"code": code, "calls": calls, "files": files_in(checkout.root)}

    untouched = result(0)
    plan = checkout.plan("pycpp")
    is_live = any(step["kind"] == "live" for stage in plan["stages"] for step in stage["steps"])
    if result(0) != untouched or (checkout.root / ".tfci").exists():
        return "the dry run had an effect", is_live
    ours = result(checkout.tfci("pycpp", code=None).code)
    shutil.rmtree(checkout.root)
    (folder / "fresh").rename(checkout.root)
    bash = ["bash", "./ci/official/pycpp.sh"]
    variables = environment(checkout.variables)
    theirs = result(
        subprocess.run(
            bash, cwd=checkout.root, env=variables, stdin=subprocess.DEVNULL, capture_output=True
        ).returncode
    )
    if (
        not is_live
        and theirs["code"]
        and ours["code"] == 69
        and "bazel" not in theirs["calls"].splitlines()[-1]
    ):
        ours["code"] = theirs["code"]  # docs/migration.md: a traced command that fails gives 69.
    unlike = [
        f"{key}: bash {theirs[key]!r}, tfci {ours[key]!r}"
        for key in ("code", "calls")
        if ours[key] != theirs[key]
    ]
    changed = {
        name
        for name in {*ours["files"], *theirs["files"]}
        if ours["files"].get(name) != theirs["files"].get(name)
    }
    return "\n".join([*unlike, *sorted(changed)]), is_live


def try_seed(seed):
    with tempfile.TemporaryDirectory() as folder:
        found, is_live = difference(script_of(seed), Path(folder).resolve())
    if found:
        print(f"seed {seed}:\n{script_of(seed)}{found}\n", flush=True)
    return bool(found), is_live


if __name__ == "__main__":
    count, first = [*map(int, sys.argv[1:]), *[2000, 0][len(sys.argv) - 1 :]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        differ, live = map(sum, zip(*pool.map(try_seed, range(first, first + count)), strict=True))
    constructs = len(PLAIN + NOT_PLAIN)
    print(f"{count} scripts of {constructs} constructs, {live} of them live: {differ} differ")
    sys.exit(bool(differ))
