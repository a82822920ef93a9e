"""Jobs in a container of a real engine."""

import json
import os
import signal
import subprocess
import zipfile

import pytest

from rig.bazel import ENVS, Demo, commit, git, write
from rig.checkout import Checkout
from rig.command import TFCI, environment, free_port, start_tfci, wait_until
from rig.docker import BARE_IMAGE, TOOLS_IMAGE, podman_engine, tools_arguments
from rig.live import add_live_wheel_script
from rig.servers import registry
from tfci.docker.engine import container_name

NOBODY = 12345


def contain(checkout, engine):
    checkout.variables |= engine.variables | {
        "TFCI": "py311,linux_x86",
        "TFCI_DOCKER_IMAGE": BARE_IMAGE,
        "TFCI_DOCKER_PULL_ENABLE": "0",
        "TFCI_DOCKER_ARGS": "--network=none",
    }
    checkout.script("pycpp.sh", 'tfrun bash -c "$TFCI_STEP"')
    return checkout


@pytest.fixture
def contained(checkout, engine):
    yield contain(checkout, engine)
    engine.docker("rm", "--force", container_name(checkout.root), check=False)


def step(checkout, command, code=0, options=(), **env):
    return checkout.tfci("pycpp", *options, env={"TFCI_STEP": command, **env}, code=code).output


def test_an_engine_named_in_an_env_file_serves_the_whole_run_and_clean(contained, engine):
    contained.write("ci/official/envs/engine", f"DOCKER_HOST={engine.variables['DOCKER_HOST']}")
    contained.variables["DOCKER_HOST"] = f"unix://{contained.root}/no-engine.sock"
    assert "inside" in step(contained, "echo inside", TFCI="py311,linux_x86,engine")
    contained.tfci("clean")
    assert container_name(contained.root) not in engine.containers()


def test_a_live_script_reaches_the_container_with_its_input_output_and_status(contained):
    contained.script(
        "pycpp.sh",
        """
        answer=$(echo in | tfrun bash -c 'read x; echo "$x $HOME"; echo noise >&2; exit 4') || code=$?
        printf '1\\n2\\n' | while read -r n; do tfrun touch "made$n"; done
        echo "got: $answer, $code," made*
        tfrun bash -c "$TFCI_STEP"
    """,
    )
    assert "got: in /root, 4, made1 made2" in step(contained, "exit 7", code=7)
    run = start_step(contained, "trap 'touch stopped; exit' INT; sleep 60 & wait")
    run.send_signal(signal.SIGINT)
    run.communicate(timeout=30)
    assert (run.returncode, (contained.root / "stopped").exists()) == (130, True)


def start_step(checkout, command):
    variables = {**checkout.variables, "TFCI_STEP": f"touch started; {command}"}
    run = start_tfci("pycpp", cwd=checkout.root, env=variables)
    wait_until((checkout.root / "started").exists, "the step")
    return run


def test_the_demos_wheel_job_passes_inside_and_keeps_its_cache(engine, tmp_path):
    settings = {
        "TFCI_DOCKER_ENABLE": "1",
        "TFCI_DOCKER_IMAGE": TOOLS_IMAGE,
        "TFCI_DOCKER_ARGS": tools_arguments(),
    }
    demo = Demo(tmp_path / "demo one, two", engine.variables | settings)
    inside = {"TFCI_WHL_IMPORT_TEST_CODE": "import tfci_demo; open('/.dockerenv')"}
    record = demo.tfci("wheel", "--json", env=inside).json
    (wheel,) = demo.output.glob("*.whl")
    assert any("libgreeting-" in name for name in zipfile.ZipFile(wheel).namelist())
    assert record["image_digest"].startswith("sha256:")
    assert not (demo.root / "bazel-bin").exists()
    add_live_wheel_script(demo.root)
    live = demo.tfci("wheel", "--json", env=inside).json
    assert [stage["name"] for stage in live["stages"]] == ["container", "script"]
    assert record["outputs"][0]["sha256"] in [output["sha256"] for output in live["outputs"]]

    write(
        demo.root / "tests/greeting_test.c",
        'int puts(const char*); int main() { puts("inside"); return 1; }',
    )
    changed = {"TFCI_DOCKER_ARGS": tools_arguments() + " -e NEW=1"}
    result = demo.tfci("any", "-e", ENVS, "//:wheel_test", "//:greeting_test", env=changed, code=3)
    assert "Container replaced" in result.stdout
    assert "(cached) PASSED" in result.stdout
    assert " | inside" in result.stdout
    assert "inside" in (demo.output / "testlogs/greeting_test/test.log").read_text()
    assert (demo.output / "testlogs/greeting_test/test.xml").exists()
    (cause,) = demo.tfci("why", "--json").json["causes"]
    assert (cause["kind"], cause["actions"]) == ("new", 2)
    removed = demo.tfci("clean", "--caches").stdout
    assert f"Removed volume {container_name(demo.root)}" in removed
    assert container_name(demo.root) not in engine.containers()


def test_the_container_is_reused_restarted_and_replaced(contained, engine):
    assert "Container started" in step(contained, "touch /tmp/mark")
    assert "Container reused" in step(contained, "ls /tmp/mark")
    engine.docker("kill", container_name(contained.root))
    assert "Container restarted" in step(contained, "ls /tmp/mark")
    said = step(
        contained, "[[ ! -e /tmp/mark ]] && echo got $A", TFCI_DOCKER_ARGS="--network=none -e A=b"
    )
    assert "Container replaced" in said
    assert "got b" in said


def test_a_container_that_tfci_did_not_make_is_left_alone(contained, engine):
    name = container_name(contained.root)
    engine.docker("create", "--name", name, "--network=none", BARE_IMAGE, "bash")
    assert "tfci did not make it" in step(contained, "true", code=75)
    contained.tfci("clean", code=75)
    assert name in engine.containers()


def test_variables_arrive_whole_and_show_in_no_process_list(contained, tmp_path):
    value = "a b\n'c' $d é"
    check = 'printf %s "$TFCI_ODD" >odd; echo "[$NOT_PASSED] $HF_TOKEN" >other'
    contained.variables |= {
        "TFCI_ODD": value,
        "NOT_PASSED": "x",
        "TFCI_DOCKER_ARGS": "--network=none -e HF_TOKEN=hf_hush",
    }
    spy = f'#!/bin/sh\necho "$@" >>{tmp_path}/docker-arguments\nPATH="{os.environ["PATH"]}" exec docker "$@"\n'
    write(tmp_path / "tools/docker", spy, 0o755)
    step(contained, check)
    assert (contained.root / "odd").read_text() == value
    assert (contained.root / "other").read_text() == "[] hf_hush\n"
    arguments = (tmp_path / "docker-arguments").read_text()
    assert "hf_hush" not in arguments
    assert "$d" not in arguments


def test_two_checkouts_run_side_by_side(contained, engine, tmp_path):
    other = contain(Checkout(tmp_path / "other: one/checkout", tmp_path / "tools"), engine)
    first = start_step(contained, "until [[ -e go ]]; do sleep 0.1; done")
    assert str(other.root) in step(other, "echo in $PWD")
    contained.write("go", "")
    first.communicate(timeout=30)
    assert first.returncode == 0
    other.tfci("clean")


def test_a_worktree_and_an_output_folder_outside(contained, tmp_path):
    git(contained.root, "add", "-A")
    git(contained.root, "commit", "-qm", "Scripts")
    git(contained.root, "worktree", "add", "-q", tmp_path / "tree")
    command = 'read -r _ folder <.git; cp "$folder/HEAD" "$TFCI_OUTPUT_DIR/head"'
    step(contained, command, options=["-C", tmp_path / "tree"], TFCI_OUTPUT_DIR=tmp_path / "out")
    assert (tmp_path / "out/head").read_text() == "ref: refs/heads/tree\n"
    contained.tfci("clean", "-C", tmp_path / "tree")


def test_a_bisection_sees_the_checkouts_disk_cache(contained):
    good = commit(contained.root, "Scripts")
    contained.write("broken", "")
    bad = commit(contained.root, "Break it")
    contained.write("build_output/cache/warm", "")
    env = {"TFCI_STEP": "ls build_output/cache/warm || exit 125; [[ ! -e broken ]]"}
    options = ["--good", good, "--bad", bad, "--script=pycpp", "--extra-env=disk_cache", "--json"]
    assert contained.tfci("bisect", *options, env=env).json["details"]["first_bad"] == bad


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_process_behind(contained, engine, number):
    run = start_step(contained, "sleep 601 & sleep 602")
    run.send_signal(number)
    run.communicate(timeout=20)
    assert run.returncode == 128 + number
    assert "sleep 60" not in engine.commands_in(container_name(contained.root))


def test_a_time_out_and_a_kill_leave_no_process_behind_either(contained, engine):
    run = start_step(contained, "sleep 603")
    run.kill()
    run.wait()
    assert "sleep 603" in engine.commands_in(container_name(contained.root))
    step(
        contained, "trap '' INT TERM; touch again; sleep 604", code=124, options=["--timeout", "4"]
    )
    assert (contained.root / "again").exists()
    assert "sleep 60" not in engine.commands_in(container_name(contained.root))


def test_a_dead_container_and_a_lack_of_memory_are_reported_as_that(contained, engine):
    run = start_step(contained, "sleep 60")
    engine.docker("kill", container_name(contained.root))
    assert "died during the step" in run.communicate(timeout=30)[0]
    assert run.returncode == 75
    small = "--network=none --memory=32m --memory-swap=32m"
    assert "ran out of memory" in step(contained, "tail /dev/zero", code=75, TFCI_DOCKER_ARGS=small)
    assert "exited 1" in step(contained, "false", code=69, TFCI_DOCKER_ARGS=small)


def test_a_user_who_is_not_root_owns_the_outputs(contained):
    user, become = os.geteuid(), []
    if user == 0:
        # It keeps the right to read, as this Python may live in root's home.
        user, reading = NOBODY, "+dac_read_search"
        subprocess.run(["chown", "-R", f"{user}:{user}", contained.root.parent], check=True)
        become = [
            "setpriv",
            f"--reuid={user}",
            f"--regid={user}",
            "--clear-groups",
            f"--inh-caps={reading}",
            f"--ambient-caps={reading}",
        ]
    command = 'touch made "$TFCI_OUTPUT_DIR/made" ~/.cache/made'
    variables = environment(
        {**contained.variables, "TFCI_STEP": command, "HOME": contained.root.parent}
    )
    done = subprocess.run(
        [*become, TFCI, "pycpp"], cwd=contained.root, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (contained.output / "made").exists()
    assert {path.lstat().st_uid for path in contained.root.rglob("*")} == {user}


def test_shell_enters_the_container_and_github_actions_skips_it(contained):
    assert contained.tfci(
        "shell", input="echo $TFCI_LIB_SUFFIX; ls /bin; exit 5", code=5
    ).stdout.startswith("-cpu-linux-x86_64\nbash\ncat\n")
    stages = contained.plan("pycpp", env={"TFCI_GITHUB_ACTIONS": "true"})["stages"]
    assert [step["where"] for stage in stages for step in stage["steps"]] == ["host"]


def test_doctor_names_the_engine_the_image_and_the_gpu_runtime(contained, tmp_path):
    def errors(**env):
        checks = contained.tfci("doctor", "--json", env=env, code=None).json["checks"]
        return [check["name"] for check in checks if check["status"] == "error" and check["fix"]]

    assert errors() == ["python"]
    assert (
        errors(
            TFCI="here,linux_x86", TFCI_DOCKER_IMAGE=TOOLS_IMAGE, TFCI_DOCKER_ARGS=tools_arguments()
        )
        == []
    )
    assert errors(TFCI_DOCKER_ARGS="--network=none --no-such-option") == ["container"]
    assert errors(DOCKER_HOST=f"unix://{tmp_path}/none.sock") == ["engine"]
    assert errors(TFCI_DOCKER_IMAGE="absent", TFCI_DOCKER_ARGS="--gpus all") == [
        "image",
        "GPU runtime",
    ]


def test_an_old_patchelf_in_the_image_is_found_by_doctor_and_before_the_build(contained, tmp_path):
    old = write(tmp_path / "patchelf", "#!/bin/sh\necho patchelf 0.10\n", 0o755)
    contained.variables |= {
        "TFCI": "here,linux_x86",
        "TFCI_DOCKER_IMAGE": TOOLS_IMAGE,
        "TFCI_DOCKER_ARGS": f"{tools_arguments()} -v {old}:/opt/bin/patchelf:ro",
        "TFCI_WHL_AUDIT_ENABLE": "1",
        "TFCI_WHL_AUDIT_PLAT": "manylinux_2_28_x86_64",
    }
    cause = "0.10 found. auditwheel repair requires patchelf >= 0.14"
    assert cause in contained.tfci("doctor", code=67).stdout
    record = contained.tfci("wheel", "--json", code=67).json
    assert cause in record["failure"]["cause"]
    assert (record["failure"]["blame"], record["invocations"]) == ("setup", [])


def test_podman_serves_where_there_is_no_docker(tmp_path):
    with podman_engine() as podman:
        contained = contain(Checkout(tmp_path / "checkout", tmp_path / "tools"), podman)
        contained.write("image/Dockerfile", f"FROM {BARE_IMAGE}\nENV BUILT=yes\n")
        built = {
            "TFCI_DOCKER_IMAGE": "localhost/built:v1",
            "TFCI_DOCKER_REBUILD_ENABLE": "1",
            "TFCI_DOCKER_REBUILD_ARGS": "--pull-never image",
        }
        said = step(contained, "ls /run/.containerenv; echo built=$BUILT; exit 3", 69, **built)
        assert "built=yes" in said and "digest: sha256:" in said and "No such" not in said

        contained.variables |= {
            "TFCI_DOCKER_IMAGE": TOOLS_IMAGE,
            "TFCI_DOCKER_ARGS": tools_arguments(),
        }
        assert "engine: Podman " in contained.tfci("doctor", "-e", "here,linux_x86").stdout
        run = start_step(contained, "sleep 605")
        run.send_signal(signal.SIGINT)
        assert "Container replaced" in run.communicate(timeout=20)[0]
        assert "sleep 605" not in podman.docker("top", container_name(contained.root))
        contained.tfci("clean", "--caches")
        assert (podman.containers(), podman.docker("volume", "ls", "--quiet")) == ([], "")


def test_images_are_built_pushed_pulled_and_pinned(contained, engine, tmp_path):
    port = free_port()
    image = f"127.0.0.1:{port}/team/build:v1"
    contained.write("image/Dockerfile", f"FROM {BARE_IMAGE}\nENV BUILT=yes\n")
    pins = contained.write("pins.bzl", '"r1": "sha256:00",\r\n"r1-clang": "sha256:11",\r\n')
    settings = {
        "TFCI_DOCKER_IMAGE": image,
        "TFCI_DOCKER_REBUILD_ARGS": "image",
        "TFCI_DOCKER_REBUILD_UPLOAD_ENABLE": "1",
    }
    with registry(tmp_path / "registry", port):
        contained.tfci("image", "build", env=settings | {"DOCKER_BUILDKIT": "0"})
        digest = contained.tfci("image", "digest", image).stdout.strip()
        assert (
            "no digest"
            in contained.tfci("image", "pin", pins, f"{image}x", "--name", "r1", code=75).stderr
        )
        assert b"sha256:00" in pins.read_bytes()
        contained.tfci("image", "pin", pins, image, "--name", "r1")
        assert pins.read_bytes() == f'"r1": "{digest}",\r\n"r1-clang": "sha256:11",\r\n'.encode()
    assert "does not answer" in contained.tfci("image", "digest", image, code=75).stderr

    engine.docker("rmi", image)
    pulling = {
        **contained.variables,
        **settings,
        "TFCI_DOCKER_PULL_ENABLE": "1",
        "TFCI_STEP": "echo built=$BUILT",
    }
    run = start_tfci("pycpp", cwd=contained.root, env=pulling)
    assert any("Retrying" in line for line in run.stdout)
    with registry(tmp_path / "registry", port):
        assert "built=yes" in run.stdout.read()
    assert run.wait() == 0
    assert json.loads((contained.output / "run.json").read_text())["image_digest"] == digest
