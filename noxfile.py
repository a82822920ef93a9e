"""Every development task. `nox` alone runs the linters and the tests."""

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_existing_virtualenvs = True
nox.options.default_venv_backend = "venv"
nox.options.error_on_external_run = True

PROJECT = nox.project.load_toml()
WITH_RIG = {"PYTHONPATH": "tests", "NO_GCE_CHECK": "true"}


def install(session, *groups, options=()):
    """The tests run the built distribution, so that a file left out of it fails them."""
    session.install("uv")
    extras = nox.project.dependency_groups(PROJECT, *groups)
    session.run_install(
        "uv",
        "pip",
        "install",
        "--quiet",
        "--compile-bytecode",
        "--reinstall-package=tfci",
        *options,
        ".[demo]",
        *extras,
    )


def run_tests(session):
    session.run("python", "-m", "rig.tools", env=WITH_RIG)
    session.run("pytest", "--numprocesses=3", "--dist=loadgroup", *session.posargs)


@nox.session
def lint(session):
    """Run ruff, mypy and import-linter."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session):
    """Install the servers that the tests start, and run the tests."""
    install(session, "test")
    run_tests(session)


@nox.session
def lowest(session):
    """Run the tests on the lowest declared version of each dependency."""
    declared = (
        PROJECT["project"]["dependencies"] + PROJECT["project"]["optional-dependencies"]["demo"]
    )
    install(session, "test", options=["--resolution=lowest-direct", *declared])
    run_tests(session)


@nox.session
def oracle(session):
    """Compare tfci's plans with a checkout's own scripts: nox -s oracle -- CHECKOUT."""
    install(session)
    session.run("python", "tests/oracle.py", *session.posargs, env=WITH_RIG)


@nox.session
def fuzz(session):
    """Compare tfci with real bash on random scripts: nox -s fuzz -- [COUNT [FIRST_SEED]]."""
    install(session)
    session.run("python", "tests/bash_fuzz.py", *session.posargs, env=WITH_RIG)


@nox.session
def benchmark(session):
    """Measure beside the peers: nox -s benchmark -- --tensorflow CHECKOUT [SUITE...]."""
    install(session, "test")
    session.run("python", "-m", "rig.tools", env=WITH_RIG)
    session.run("python", "-m", "benchmarks", *session.posargs, env=WITH_RIG)


@nox.session
def docs(session):
    """Rewrite docs/settings.md from the settings model."""
    install(session)
    session.run("python", "docs/write_settings.py")
