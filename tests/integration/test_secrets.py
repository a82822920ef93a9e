"""Secrets reach no log or process list, and masking never garbles tfci's own facts."""

import json
import subprocess

import pytest

from rig.checkout import Checkout
from rig.command import TFCI, environment


def everything_shown(checkout, result):
    files = (path for path in checkout.output.iterdir() if path.suffix != ".whl" and path.is_file())
    return result.output + "".join(path.read_text() for path in files)


@pytest.mark.parametrize(
    "line",
    [
        "set -x; COPY=$DEPLOY_IDENTITY",
        "env; export -p; echo $DEPLOY_IDENTITY",
        "set -x; env; false",
    ],
)
def test_an_env_file_cannot_log_other_variables(checkout, line):
    checkout.write("ci/official/envs/loud", line)
    env = {"DEPLOY_IDENTITY": "-----BEGIN-----\nb3BlbnNzaC1'rZXktdjE\n", "SHORT": "q7z"}
    shown = checkout.tfci("env", "-e", "here,loud,linux_x86", env=env, code=None).output
    if "false" not in line:
        shown += everything_shown(
            checkout, checkout.tfci("build", "-e", "here,loud,linux_x86,no_docker", env=env)
        )
    assert [part for part in ("b3BlbnNzaC1", "rZXktdjE", "q7z") if part in shown] == []


def test_every_kind_of_secret_is_masked(checkout):
    names = ["GITHUB_PAT", "GPG_SIGNING_KEY", "GPG_PASSPHRASE", "DB_PASS", "GCP_CREDENTIALS"]
    env = {name: f"hush{number}value" for number, name in enumerate(names)}
    env |= {"A_PASSWORD": "hush'and\"hush", "TFCI_INDEX_HTML_ENABLE": "1"}
    env["TFCI_BAZEL_COMMON_ARGS"] = "--remote_cache=http://hushtoken@host --define=x=hush'and\"hush"
    env["ON_BUILD"] = f'printenv {" ".join(names)}; set -x; : "$A_PASSWORD"; exit 1'
    shown = everything_shown(checkout, checkout.tfci("build", env=env, code=1))
    assert "http://***@host" in shown
    assert "hush" not in shown + checkout.tfci("build", "--dry-run", "--json", env=env).stdout


@pytest.mark.parametrize("verb", ["query", "cquery"])
def test_a_header_stays_out_of_the_process_list_for_every_verb(demo, verb):
    spy = demo.root / "spy/bazel"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$@" >"{spy}.argv"\nPATH=${{PATH#*:}} exec bazel "$@"\n')
    spy.chmod(0o755)
    env = {"PATH": f"{spy.parent}:{demo.variables['PATH']}"}
    result = demo.tfci(
        "any",
        "--mode",
        verb,
        "--",
        "--remote_header=x-key=hushvalue",
        "//:greeting",
        env=env,
        code=None,
    )
    assert "hushvalue" not in spy.with_suffix(".argv").read_text()
    assert "tfci_private" not in result.stdout.partition("ERROR")[2]


def test_a_password_that_is_also_a_name_leaves_the_facts_whole(tmp_path):
    checkout = Checkout(tmp_path / "runner/checkout", tmp_path / "tools")
    env = {
        "DB_PASSWORD": "runner",
        "SECRET_PROJECT": "linux",
        "A_TOKEN": "build",
        "B_TOKEN": "wheel",
    }
    env["ON_BUILD"] = 'echo "in $PWD: $DB_PASSWORD, $A_TOKEN, $B_TOKEN."'
    result = checkout.tfci("wheel", "--json", env={**env, "ON_TEST": "exit 3"}, code=3)
    assert f"in {checkout.root}: ***, ***, ***." in result.stderr
    assert "***" not in json.dumps(
        {key: value for key, value in result.json.items() if key != "settings"}
    )
    for source in ("run.json", "script.log"):
        assert checkout.plan("repro", checkout.output / source, env=env)["tfci"].startswith(
            "here,linux_x86"
        )
    assert checkout.tfci("wheel", "--resume", "--json", env=env).json["stages"][0]["resumed"]


def test_bytes_that_are_not_utf8_and_a_closed_output_get_a_message(checkout):
    assert (
        "TFCI_NOTE holds bytes"
        in checkout.tfci("build", env={"TFCI_NOTE": "caf\udce9"}, code=65).stderr
    )
    for redirection, code in ((">&-", 64), ("2>&- <&-", 0)):
        done = subprocess.run(
            ["bash", "-c", f"{TFCI} build {redirection}"],
            cwd=checkout.root,
            env=environment(checkout.variables),
            capture_output=True,
        )
        assert (done.returncode, b"Standard output is closed" in done.stderr) == (code, bool(code))
