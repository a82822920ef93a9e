import os

import pytest

# Set before anything imports google-auth, which would otherwise probe the metadata address.
os.environ["NO_GCE_CHECK"] = "true"

from rig.bazel import Demo, real_bazel
from rig.checkout import Checkout
from rig.command import allow_only_loopback, run_tfci
from rig.docker import docker_engine
from rig.tools import AUDITWHEEL_61

allow_only_loopback()
os.environ.setdefault("AUDITWHEEL_61_PYTHON", str(AUDITWHEEL_61 / "bin/python"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests of a slow-starting server on one worker, so that it starts once."""
    for item in items:
        for fixture in ("engine", "demo"):
            if fixture in item.fixturenames:
                item.add_marker(pytest.mark.xdist_group(fixture))
                break


@pytest.fixture
def tfci(tmp_path):
    """Run the installed command in the test's own folder."""

    def run(*args, cwd=tmp_path, **options):
        return run_tfci(*args, cwd=cwd, **options)

    return run


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "checkout", tmp_path / "tools")


@pytest.fixture(scope="session")
def bazel(tmp_path_factory):
    with real_bazel(tmp_path_factory.mktemp("bazel")) as variables:
        yield variables


@pytest.fixture(scope="session")
def warm_demo(tmp_path_factory, bazel):
    return Demo(tmp_path_factory.mktemp("demo") / "démo workspace", bazel)


@pytest.fixture
def demo(warm_demo):
    warm_demo.reset()
    return warm_demo


@pytest.fixture(scope="session")
def engine():
    with docker_engine() as running:
        yield running
