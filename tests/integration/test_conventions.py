"""What any command-line tool is expected to do."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from rig.command import TFCI, environment
from tfci import __version__
from tfci.cli.main import COMMANDS


def test_version_and_the_module_form():
    printed = subprocess.check_output([sys.executable, "-m", "tfci", "--version"], text=True)
    assert printed == f"tfci, version {__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_imports_nothing_heavy(tfci, command):
    result = tfci(command, "-h", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert f"tfci {command} " in result.stdout.partition("Example:")[2]
    assert [
        name for name in ("pydantic", "rich", "google", "requests") if name in result.stderr
    ] == []


def test_a_mistyped_command_or_option_is_a_usage_error(tfci):
    assert "Did you mean 'wheel'?" in tfci("wheal", code=64).stderr
    assert "--dry-run" in tfci("wheel", "--dry-rum", code=64).stderr


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("tfci whe", ["wheel"]),
        ("tfci wheel -e py311,linux_x86_", ["py311,linux_x86_cuda"]),
        ("tfci check ch", ["changed"]),
    ],
)
def test_completion(checkout, line, offered):
    asking = {"_TFCI_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": line.count(" ")}
    assert checkout.tfci(env=asking).stdout.split() == [f"plain,{word}" for word in offered]


def on_a_terminal(checkout, *args, **variables):
    leader, follower = pty.openpty()
    settings = environment(
        {**checkout.variables, "TERM": "xterm", "COLUMNS": "20", "NO_COLOR": None, **variables}
    )
    run = subprocess.Popen(
        [TFCI, *args], cwd=checkout.root, env=settings, stdout=follower, stderr=follower
    )
    os.close(follower)
    shown = b""
    with suppress(OSError), os.fdopen(leader, "rb", buffering=0) as screen:
        while chunk := screen.read(4096):
            shown += chunk
    assert run.wait() == 0
    return shown.decode()


def test_colour_is_for_terminals_and_a_narrow_one_breaks_no_path(checkout):
    shown = on_a_terminal(checkout, "build")
    assert "\x1b[1;32mPASSED" in shown
    assert str(checkout.output) in shown
    assert "--color=yes" in checkout.bazel_calls()[0]
    assert "\x1b" not in (checkout.output / "script.log").read_text()
    assert "\x1b" not in on_a_terminal(checkout, "build", NO_COLOR="1")
    assert "\x1b" not in checkout.tfci("build").output


def test_a_job_needs_no_home_and_no_locale(checkout):
    bare = {
        "HOME": "/proc/none",
        "XDG_CACHE_HOME": None,
        "LC_ALL": "C",
        "PYTHONCOERCECLOCALE": "0",
        "TFCI_NOTE": "été",
    }
    assert (
        checkout.tfci("wheel", "--json", env=bare).json["settings"]["TFCI_NOTE"]["value"] == "été"
    )


def test_a_closed_pipe_is_quiet(checkout):
    reader, writer = os.pipe()
    os.close(reader)
    for arguments in (["env"], ["env", "--json"], ["env", "--export"], ["--help"]):
        done = subprocess.run(
            [TFCI, *arguments],
            cwd=checkout.root,
            env=environment(checkout.variables),
            stdout=writer,
            stderr=subprocess.PIPE,
        )
        assert done.stderr == b""
    os.close(writer)
