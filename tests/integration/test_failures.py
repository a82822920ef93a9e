"""What a red run says, with real Bazel."""

import json
import os
import re
import shlex
import subprocess
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from rig.bazel import ENVS, edit, write
from rig.command import free_port
from rig.tools import require

HOSTILE = "</pre><script>document.title='owned'</script> ]]> | `x` \x1b[31m\x00\n::error::injected"
WRITES_A_REPORT = """
import os
open(os.environ["XML_OUTPUT_FILE"], "w").write('''<testsuite>
  <testcase classname="Sums" name="test_one"/>
  <testcase classname="Sums" name="test_two"><failure message="1 != hush&amp;hush"/></testcase>
</testsuite>''')
exit(1)
"""


def summary_of(result):
    return result.stdout[result.stdout.rindex("FAILED tfci") :]


def test_a_compile_error(demo):
    edit(demo.root / "native/greeting.c", "return", "retrun")
    summary = summary_of(demo.tfci("wheel", code=1))
    assert "Failed: //:greeting\n" in summary
    assert re.search(r"native/greeting.c:1:\d+: error", summary)
    assert "The code failed." in summary
    assert len(summary.splitlines()) < 24
    rerun = re.search("Rerun only what failed: (.*)", summary)[1]
    assert rerun == f"tfci any -e {ENVS} --mode build //:greeting"
    assert "retrun" in demo.tfci(*shlex.split(rerun)[1:], code=1).stdout


def test_a_load_error(demo):
    demo.add_targets("\nno_such_rule()\n")
    assert re.search(
        r"BUILD.bazel:\d+:\d+: name 'no_such_rule'", summary_of(demo.tfci("build", code=1))
    )


def test_a_failed_test_and_a_flaky_one_are_told_apart(demo, tmp_path):
    edit(demo.root / "native/greeting.c", "Hello from", "Hello, from")
    demo.add_test("failing", "print('noise\\n' * 500 + 'the last words'); exit(1)")
    first_try_fails = (
        f"import os; os.makedirs({str(tmp_path / 'tried')!r}, exist_ok=False); exit(1)"
    )
    demo.add_test(
        "flaky",
        f"import os\nif not os.path.exists({str(tmp_path / 'tried')!r}): {first_try_fails}",
        flaky=True,
        local=True,
    )
    demo.add_test("with_cases", WRITES_A_REPORT)
    summary = summary_of(demo.tfci("pycpp", code=3, env={"MY_TOKEN": "hush&hush"}))
    assert "Tests: 2 failed, 1 flaky, 3 passed" in summary
    assert "Failed: //:with_cases\n | Sums.test_two: 1 != ***\n" in summary
    kept = demo.output / "testlogs"
    assert (kept / "failing/test.log").read_text().count("noise") == 500
    assert "test_one" in (kept / "with_cases/test.xml").read_text()
    assert "hush" not in (kept / "with_cases/test.xml").read_text()
    assert sorted(path.name for path in kept.iterdir()) == ["failing", "flaky", "with_cases"]
    assert "Flaky, and passed on a retry: //:flaky\n" in summary
    assert re.search(r"Failed: //:failing\n( \| noise\n)+ \| the last words\n", summary)
    rerun = re.search(f"Rerun only what failed: tfci any -e {ENVS} (.*)", summary)[1]
    assert sorted(rerun.split()) == ["//:failing", "//:with_cases"]
    again = demo.tfci("repro", demo.output / "run.json", "--json", code=3).json
    assert sorted(test["name"] for test in again["tests"]) == ["//:failing", "//:with_cases"]
    assert not (kept / "flaky").exists()


def test_an_unreachable_cache_is_named_and_an_unreachable_executor_is_retried(demo):
    nobody = f"grpc://127.0.0.1:{free_port()}"
    settings = {
        "TFCI_REMOTE_CACHE_URL": nobody,
        "TFCI_REMOTE_EXECUTOR_URL": nobody,
        "TFCI_BAZEL_RETRIES": "1",
        "TFCI_BUILD_PIP_PACKAGE_ARGS": "--remote_retries=0",
    }
    edit(demo.root / "native/greeting.c", "Hello", "Hello again")
    result = demo.tfci("build", "-e", f"{ENVS},rbe", env=settings, code=34)
    assert "The infrastructure failed, not the code." in summary_of(result)
    assert "in each of 2 tries" in result.stderr
    assert "Rerun only" not in result.stdout
    passed = demo.tfci("build", "-e", f"{ENVS},public_cache", env=settings).stdout
    assert "warning: The remote cache failed, so Bazel built without it" in passed


@pytest.fixture
def hostile_run(demo, tmp_path):
    demo.add_test("a<b>&c", f"print({HOSTILE!r}); exit(1)")
    variables = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_STEP_SUMMARY": tmp_path / "summary.md",
        "TFCI_FORK": HOSTILE.replace("\x00", ""),
        "TFCI_BAZEL_WHEEL_TEST_TARGETS": "//:a<b>&c --test_output=errors",
    }
    return demo.tfci("wheel", env=variables, code=3)


def obeyed_commands(output):
    """The workflow commands that a runner would act on."""
    resume = None
    for line in output.splitlines():
        command = re.match(r"\s*::([^ :]+)(.*?)::(.*)", line)
        if resume:
            resume = None if line == f"::{resume}::" else resume
        elif command and command[1] == "stop-commands":
            resume = command[3]
        elif command:
            yield command.groups()


def test_outside_text_stays_text_in_every_report(demo, hostile_run, tmp_path):
    commands = list(obeyed_commands(hostile_run.stdout))
    assert [name for name, _, _ in commands] == ["group", "endgroup"] * 3 + ["error"] * 2
    assert commands[6][1] == " title=//%3Aa<b>&c"
    assert "%0A::error::injected" in commands[6][2]
    markdown = (tmp_path / "summary.md").read_text()
    assert markdown.startswith("## Failed: tfci wheel")
    assert "<script>" not in markdown
    assert "<b>" not in markdown
    (case,) = ElementTree.parse(demo.output / "junit.xml").findall("*/testcase[@classname='tests']")
    assert case.get("name") == "//:a<b>&c"
    assert "</pre><script>" in case.find("failure").text

    light, dark = (page_facts(demo.output / "index.html", tmp_path, scheme) for scheme in (1, 0))
    assert light["title"].startswith("Failed: tfci wheel")
    assert light["text"].startswith("Failed")
    assert "</pre><script>" in light["text"]
    assert "of 100.0 KiB" in light["text"]
    assert (light["scripts"], light["overflow"]) == (0, 0)
    assert light["background"] != dark["background"]


def page_facts(page, folder, colour_scheme):
    """Open the page at a phone's width in headless Chromium."""
    probe = """
        const page = frames[0].document, top_ = page.documentElement;
        page.querySelector('details').open = true;
        document.body.textContent = encodeURIComponent(JSON.stringify({
          title: page.title, text: page.body.innerText, scripts: page.scripts.length,
          overflow: top_.scrollWidth - top_.clientWidth,
          background: frames[0].getComputedStyle(page.body).backgroundColor}))"""
    phone = write(
        folder / "phone.html",
        f'<body onload="{probe}"><iframe width=360 src="{page.as_uri()}"></iframe>',
    )
    flags = [
        "--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run",
        "--disable-background-networking", "--disable-component-update", "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files",
        f"--user-data-dir={folder / 'profile'}", f"--blink-settings=preferredColorScheme={colour_scheme}",
    ]  # fmt: skip
    if os.geteuid():
        flags.remove("--no-sandbox")
    dom = subprocess.run(
        [require("chromium"), *flags, "--dump-dom", phone.as_uri()],
        capture_output=True,
        text=True,
        timeout=90,
    )
    return json.loads(unquote(re.search(r">(%7B[^<]*)</body>", dom.stdout)[1]))


def test_resultstore_links_are_listed_and_written_as_junit(checkout):
    announce = "echo INFO: Streaming build results to: https://results.invalid/{}"
    hooks = {"ON_BUILD": announce.format("one"), "ON_TEST": announce.format("two; exit 3")}
    assert (
        "Results: https://results.invalid/two" in checkout.tfci("wheel", env=hooks, code=3).stdout
    )
    report = ElementTree.parse(checkout.output / "Bazel_Test_and_Build_Results/sponge_log.xml")
    assert [
        (case.get("name"), case.find("failure") is not None) for case in report.iter("testcase")
    ] == [
        ("Invocation one", False),
        ("Invocation two", True),
    ]
    checkout.tfci("build")
    assert not (checkout.output / "Bazel_Test_and_Build_Results/sponge_log.xml").exists()
