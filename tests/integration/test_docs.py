"""The docs say what the product does."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rig.bazel import PLATFORM_ENV, PYTHON_ENV, commit, edit, git, write
from rig.command import REPOSITORY, TFCI, environment
from rig.gcs import gcs_server
from rig.index import index_server
from tfci import errors
from tfci.run_record import Record

DOCS = REPOSITORY / "docs"


def run_guide(name, demo, **variables):
    """Run the page's `sh` blocks in the demo, with this machine's Python and platform."""
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", (DOCS / name).read_text()))
    assert "tfci " in script
    script = script.replace("py311,linux_x86\n", f"{PYTHON_ENV},{PLATFORM_ENV}\n")
    script = script.replace("TFCI=py311,linux_x86,", f"TFCI={PYTHON_ENV},{PLATFORM_ENV},")
    script = script.replace("},linux_x86'", f"}},{PLATFORM_ENV}'").replace(" 2.0.0 ", " 1.0.0 ")
    path = f"{Path(TFCI).parent}:{demo.variables['PATH']}"
    done = subprocess.run(
        ["bash", "-exc", script],
        cwd=demo.root,
        env=environment({**demo.variables, "PATH": path, **variables}),
        capture_output=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_the_developers_guide(demo):
    for number in range(3):
        commit(demo.root, f"Change {number}")
    git(demo.root, "checkout", "-qB", "broken")
    edit(demo.root / "native/greeting.c", "Hello", "Goodbye")
    culprit = commit(demo.root, "Break it")
    git(demo.root, "checkout", "-q", "main")
    log = f"TFCI={PYTHON_ENV},{PLATFORM_ENV},rbe\n//:greeting_test FAILED in 0.1s\n"
    write(demo.root / "failed-job.log", log)
    assert f"The first bad commit is {culprit}" in run_guide("developers.md", demo)


@pytest.mark.parametrize("page", ["ci.md", "adopting.md", "scaling.md"])
def test_a_guide_that_needs_only_the_demo(demo, page):
    run_guide(page, demo)
    shutil.rmtree(demo.root / "my-project", ignore_errors=True)


def test_the_guides_to_wheels_and_releases(demo):
    demo.tfci("build")
    shutil.copytree(demo.output, demo.root / "dist")
    shutil.copy(next(demo.output.glob("*.whl")), demo.root / "previous.whl")
    run_guide("wheels.md", demo, LD_LIBRARY_PATH=demo.root / "bazel-bin")
    shutil.rmtree(demo.root / "dist")
    (demo.root / "dist").mkdir()
    (wheel,) = (demo.root / "wheelhouse").glob("*.whl")
    for minor in ("311", "312"):
        tags = [f"--python-tag=cp{minor}", f"--abi-tag=cp{minor}"]
        name = subprocess.check_output(
            [sys.executable, "-m", "wheel", "tags", *tags, wheel], text=True
        )
        shutil.copy(wheel.with_name(name.strip()), demo.root / "dist")
    with gcs_server() as gcs, index_server() as index:
        servers = gcs.env | index.env | {"TFCI_ARTIFACT_BASE_URI": "gs://bucket"}
        output = run_guide("releasing.md", demo, TFCI="versions_upload", **servers)
        assert "1.0.0: published" in output and "Withdrew 1.0.0" in output
        assert len(index.files()) == 2 and gcs.files("gs://bucket/versions/latest/") == {}


def test_the_settings_page_is_current():
    page = runpy.run_path(DOCS / "write_settings.py")["page"]
    assert (DOCS / "settings.md").read_text() == page(), "run `nox -s docs`"


def test_the_reference_has_each_exit_code_and_each_key_of_the_record():
    reference = (DOCS / "reference.md").read_text()
    kinds = [kind for kind in errors.TfciError.__subclasses__() if "exit_code" in vars(kind)]
    rows = {f"| {kind.exit_code} | {kind.__doc__} |" for kind in kinds}
    assert rows == set(re.findall(r"(?m)^\| \d+ \| .*$", reference))
    assert [key for key in Record.model_fields if f"`{key}`" not in reference] == []


def test_every_link_and_variable_in_the_docs_exists():
    settings = (DOCS / "settings.md").read_text()
    for page in [REPOSITORY / "README.md", *DOCS.glob("*.md")]:
        text = page.read_text()
        for file, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", text):
            headings = re.findall(
                r"(?m)^#+ (.*)", (page.parent / (file or page)).read_text("latin-1")
            )
            assert not anchor or anchor in [h.lower().replace(" ", "-") for h in headings], page
        assert [n for n in re.findall(r"\bTFCI_[A-Z_]+", text) if n not in settings] == [], page


def test_a_job_added_as_the_architecture_page_says(checkout, tmp_path):
    page = (DOCS / "architecture.md").read_text()
    package = shutil.copytree(Path(errors.__file__).parent, tmp_path / "source/tfci")
    write(package / "jobs/docs.py", re.search(r"(?s)```python\n(.*?)```", page)[1])
    edit(
        package / "jobs/table.py",
        "_ROWS = (",
        "_ROWS = (" + re.search(r"`(Job\(.*),`", page)[1] + ",",
    )
    env = {"PYTHONPATH": package.parent}
    checkout.tfci("docs", env=env)
    checkout.tfci("matrix", "docs", "-e", "here,linux_x86,no_docker", env=env)
    assert [call[-1] for call in checkout.bazel_calls()] == ["//:docs"] * 2
