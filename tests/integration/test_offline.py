"""The suite's own guard. Only the audit event is raised, so nothing is sent even if it is broken."""

import subprocess
import sys

import pytest

from rig.command import environment


def test_the_tests_reach_only_loopback():
    sys.audit("socket.connect", None, ("127.0.0.1", 9))
    with pytest.raises(PermissionError, match="only loopback"):
        sys.audit("socket.connect", None, ("192.0.2.1", 9))


def test_so_do_the_programs_that_they_start():
    code = "import sys; sys.audit('socket.getaddrinfo', 'outside.invalid', 443)"
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True)
    assert b"only loopback" in done.stderr
    assert environment()["https_proxy"].startswith("http://127.0.0.1:")
