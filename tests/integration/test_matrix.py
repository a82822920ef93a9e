import json
import os
import re
import subprocess
from pathlib import Path

import yaml

from rig.bazel import PLATFORM_ENV, git
from rig.command import REPOSITORY, TFCI, environment
from rig.gcs import gcs_server
from rig.index import PASSWORD, USER, index_server
from rig.tools import CONDA, OTHER_PYTHON, THIS_PYTHON

MINORS = [version.replace(".", "") for version in (THIS_PYTHON, OTHER_PYTHON)]
PATTERN = f"py{{{','.join(MINORS)}}},{PLATFORM_ENV}"
WORKFLOW = REPOSITORY / "docs/release-workflow.yml"


def test_a_pattern_becomes_a_workflows_matrix(checkout):
    patterns = [
        "-e",
        "py{311, 312},linux_x86{,_cuda}",
        "-e",
        "py312,macos_arm64",
        "--exclude",
        "py311,linux_x86_cuda",
    ]
    printed = checkout.tfci("matrix", "wheel", *patterns, "--format", "github").stdout
    cells = json.loads(printed)["include"]
    assert printed.count("\n") == 1
    assert [(cell["tfci"], cell["os"], cell["arch"], cell["gpu"]) for cell in cells] == [
        ("py311,linux_x86", "linux", "x86_64", False),
        ("py312,linux_x86", "linux", "x86_64", False),
        ("py312,linux_x86_cuda", "linux", "x86_64", True),
        ("py312,macos_arm64", "macos", "arm64", False),
    ]


def test_a_dry_run_shows_how_the_plans_differ(checkout):
    shown = checkout.tfci("matrix", "pycpp", "-e", "py311,linux_x86{,_cuda}", "--dry-run").stdout
    assert shown.endswith(
        "py311,linux_x86_cuda\n  container: +[with --gpus all]\n  test: -[cpu] +[gpu]\n"
    )
    assert not checkout.output.exists()


def test_every_cell_is_checked_before_any_runs(checkout):
    result = checkout.tfci(
        "matrix",
        "wheel",
        "-e",
        "{here,py399},linux_x86,no_docker",
        "-e",
        "linux_x86,py311",
        code=65,
    )
    assert "2 of 3 cells" in result.stderr
    assert "empty Python version" in result.stderr
    assert checkout.bazel_calls() == []
    assert "over 2048" in checkout.tfci("matrix", "wheel", "-e", "{1..99999999}", code=64).stderr


def test_it_goes_on_after_a_failure_and_ends_with_one_report(checkout):
    fails_for_311 = {"ON_BUILD": '[[ "$*" != *=3.11* ]]'}
    result = checkout.tfci(
        "matrix",
        "build",
        "-e",
        "py{311,312},linux_x86,no_docker",
        "--json",
        env=fails_for_311,
        code=78,
    )
    assert [cell["status"] for cell in result.json["details"]["cells"]] == ["failed", "passed"]
    (wheel,) = result.json["outputs"]
    assert Path(wheel["path"]).parent == checkout.output / "py312-linux_x86-no_docker"
    assert "1 of 2 cells failed" in (checkout.output / "index.html").read_text()


def test_two_pythons_are_built_staged_and_published_as_one_release(demo):
    with gcs_server() as gcs, index_server() as index:
        env = {
            **gcs.env,
            **index.env,
            "TFCI_ARTIFACT_BASE_URI": "gs://bucket",
            "TFCI": "versions_upload",
        }
        demo.tfci(
            "matrix",
            "wheel",
            "-e",
            f"{PATTERN},versions_upload",
            "--exclude",
            f"py{MINORS[1]}",
            env=env,
        )
        refused = demo.tfci("upload", "--matrix", PATTERN, env=env, code=76)
        assert OTHER_PYTHON in refused.output
        assert (index.files(), gcs.files("gs://bucket/versions/")) == ({}, {})
        demo.tfci("matrix", "wheel", "-e", f"{PATTERN},versions_upload", env=env)
        demo.tfci("upload", "--matrix", PATTERN, env=env)
        assert sorted(name.split("-")[2] for name in index.files()) == sorted(
            f"cp{m}" for m in MINORS
        )
        latest = gcs.files("gs://bucket/versions/latest/")
        manifest = json.loads(latest.pop("release-manifest.json"))
        assert latest == index.files() | {"SHA256SUMS": latest["SHA256SUMS"]}
        assert manifest["commit"] == git(demo.root, "rev-parse", "HEAD").strip()
        assert [set(f["evidence"]["checks"].values()) for f in manifest["files"]] == [
            {"passed"}
        ] * 2


def test_actionlint_accepts_the_workflow_and_its_use_of_the_action(tmp_path):
    """actionlint reads a local action's inputs and outputs, and lints steps only in a workflow."""
    action = yaml.safe_load((REPOSITORY / "action.yml").read_text())
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    steps = json.loads(json.dumps(action["runs"]["steps"]))
    as_workflow = {
        "on": {"workflow_call": {"inputs": inputs}},
        "jobs": {"action": {"runs-on": "ubuntu-24.04", "steps": steps}},
    }
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    (tmp_path / "action.yml").write_text((REPOSITORY / "action.yml").read_text())
    (workflows / "action.yml").write_text(yaml.safe_dump(as_workflow))
    (workflows / "release.yml").write_text(
        re.sub(r"uses: OWNER/tfci@\S+", "uses: ./", WORKFLOW.read_text())
    )
    done = subprocess.run([CONDA / "bin/actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


class Runner:
    """Runs the shell steps of a workflow and of tfci's action, as GitHub's runner would."""

    def __init__(self, root, variables, folder):
        self.root, self.variables, self.folder = root, variables, folder
        self.action = yaml.safe_load((REPOSITORY / "action.yml").read_text())

    def job(self, steps, values):
        for step in steps:
            if "run" in step:
                self.shell(step, values)
            elif "/tfci@" in step["uses"]:
                given = {name: fill(text, values) for name, text in step["with"].items()}
                inputs = {
                    f"inputs.{name}": given.get(name, spec.get("default"))
                    for name, spec in self.action["inputs"].items()
                }
                inner = self.job(
                    self.action["runs"]["steps"], inputs | {"github.action_path": REPOSITORY}
                )
                for name, output in self.action["outputs"].items():
                    values[f"steps.{step.get('id')}.outputs.{name}"] = fill(output["value"], inner)
        return values

    def shell(self, step, values):
        outputs = self.folder / "outputs"
        outputs.write_text("")
        own = {name: fill(text, values) for name, text in step.get("env", {}).items()}
        runners = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_OUTPUT": outputs,
            "GITHUB_PATH": self.folder / "path",
            "RUNNER_TEMP": self.folder,
        }
        variables = environment(self.variables | runners | own)
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.root,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        for name, _, value in (line.partition("=") for line in outputs.read_text().splitlines()):
            values[f"steps.{step['id']}.outputs.{name}"] = value


def fill(text, values):
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: str(values.get(match[1], "")), str(text))


def test_the_workflows_steps_publish_a_release(demo, tmp_path):
    workflow = yaml.safe_load(WORKFLOW.read_text())
    plan, build, upload = workflow["jobs"].values()
    with gcs_server() as gcs, index_server() as index:
        local = {
            "MATRIX": f"{PATTERN},versions_upload",
            "TFCI_ARTIFACT_BASE_URI": "gs://bucket",
            "TFCI_ARTIFACT_FINAL_PYPI_ARGS": f"--repository-url {index.url}/",
            "TFCI_RELEASE_REQUIRE_RECEIPTS": workflow["env"]["TFCI_RELEASE_REQUIRE_RECEIPTS"],
            "TWINE_USERNAME": USER,
            "TWINE_PASSWORD": PASSWORD,
            "PATH": f"{Path(TFCI).parent}{os.pathsep}{demo.variables['PATH']}",
        }
        assert set(workflow["env"]) <= set(local)
        runner = Runner(demo.root, demo.variables | gcs.env | local, tmp_path)
        settings = {"env.MATRIX": local["MATRIX"]}
        planned = runner.job(plan["steps"], dict(settings))
        for cell in json.loads(fill(plan["outputs"]["matrix"], planned))["include"]:
            runner.job(build["steps"], {f"matrix.{key}": value for key, value in cell.items()})
        runner.job(upload["steps"], dict(settings))
        assert len(index.files()) == 2
        assert index.files().items() < gcs.files("gs://bucket/versions/1.0.0/").items()
