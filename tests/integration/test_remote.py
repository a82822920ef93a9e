"""Remote caching and execution, against nginx and buildbox-casd."""

import zipfile

from rig.bazel import ENVS, Demo, edit
from rig.command import start_tfci, wait_until
from rig.servers import executor, http_cache

MINIMAL = {"TFCI_BUILD_PIP_PACKAGE_ARGS": "--remote_download_minimal"}


def contents(demo):
    (wheel,) = demo.output.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def actions(record):
    return record["invocations"][0]["actions"]


def test_a_remote_build_gives_the_same_wheel(demo, tmp_path):
    demo.tfci("wheel")
    local = contents(demo)
    demo.bazel("clean")
    with executor(tmp_path / "executor") as url:
        remote = {"TFCI": f"{ENVS},rbe", "TFCI_REMOTE_EXECUTOR_URL": url}
        assert "accepts connections" in demo.tfci("doctor", env=remote).stdout
        record = demo.tfci("wheel", "--json", env=remote | MINIMAL).json
    assert actions(record) == {"remote": 3}
    assert contents(demo) == local
    assert "does not answer" in demo.tfci("doctor", env=remote, code=67).stdout


def test_a_second_checkout_builds_from_the_cache(demo, bazel, tmp_path):
    with http_cache(tmp_path / "cache", "hush-hush") as cache:
        settings = {
            "TFCI_REMOTE_CACHE_URL": cache.url,
            "TFCI_BUILD_PIP_PACKAGE_ARGS": "--remote_header=X-Key=hush-hush --announce_rc",
        }
        demo.tfci("check", "full")
        demo.bazel("clean")
        demo.tfci("build", "-e", f"{ENVS},public_cache", env=settings)
        demo.bazel("clean")
        demo.tfci("any", "--script", "build", "-e", f"{ENVS},public_cache_push", env=settings)
        # A `build` line beats a later `common` line, which no reading of the settings shows.
        rc = f"build --remote_cache={cache.url} --remote_upload_local_results\ncommon --noremote_upload_local_results\n"
        (demo.root / "ci.rc").write_text(rc)
        demo.bazel("clean")
        demo.tfci(
            "any",
            "--script",
            "build",
            env={**settings, "TFCI_BAZEL_BAZELRC_ARGS": "--bazelrc=ci.rc"},
        )
        assert cache.entries() == []
        demo.bazel("clean")
        demo.reset()
        demo.tfci("build", "-e", f"{ENVS},public_cache_push", env=settings)

        second = Demo(tmp_path / "second", bazel)
        result = second.tfci("build", "-e", f"{ENVS},public_cache", env=settings)
        assert (
            "accepts HTTP"
            in second.tfci("doctor", "-e", f"{ENVS},public_cache", env=settings).stdout
        )
        second.bazel("shutdown")
    assert "Actions: 0 ran locally, 0 ran remotely, 3 cache hits" in result.stdout
    assert contents(second) == contents(demo)
    reports = "".join(
        path.read_text() for path in second.output.glob("*.*") if path.suffix != ".whl"
    )
    assert "X-Key=***" in result.stdout
    assert "hush" not in result.output + reports


def test_a_cache_that_goes_away_mid_run_is_named(demo, tmp_path):
    gate = f"touch {tmp_path}/waiting; until [ -e {tmp_path}/go ]; do sleep 0.1; done; cp $< $@"
    demo.add_targets(
        f'\ngenrule(name = "gate", srcs = ["native/greeting.c"], outs = ["late.c"], local = True, cmd = "{gate}")\n'
    )
    edit(demo.root / "BUILD.bazel", 'srcs = ["native/greeting.c"],\n', 'srcs = ["late.c"],\n')
    with http_cache(tmp_path / "cache") as cache:
        settings = {
            "TFCI_REMOTE_CACHE_URL": cache.url,
            "TFCI_BUILD_PIP_PACKAGE_ARGS": "--remote_retries=0",
        }
        run = start_tfci(
            "build", "-e", f"{ENVS},public_cache_push", cwd=demo.root, env=demo.variables | settings
        )
        wait_until(lambda: (tmp_path / "waiting").exists() or run.poll() is not None, "the build")
    (tmp_path / "go").touch()
    output = run.communicate(timeout=120)[0]
    assert "The remote cache failed, so Bazel built without it" in output
    assert run.returncode == 0
