"""JUnit XML: the run's stages and tests, and upstream's file of ResultStore links."""

from collections import Counter
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tfci.report.summary import failures
from tfci.report.terminal import printable
from tfci.run_record import Record

MARK = "<!--Written by tfci.-->"


def _case(
    name: str, group: str, seconds: float = 0, verdict: str = "", message: str = "", log: str = ""
) -> Element:
    case = Element("testcase", name=printable(name), classname=group, time=f"{seconds:.3f}")
    if verdict:
        ElementTree.SubElement(case, verdict, message=printable(message)).text = printable(log)
    return case


def _document(suites: dict[str, list[Element]]) -> str:
    def counted(element: Element) -> Element:
        tags = Counter(inner.tag for inner in element.iter())
        names = {
            "tests": "testcase",
            "failures": "failure",
            "errors": "error",
            "skipped": "skipped",
        }
        element.attrib.update({name: str(tags[tag]) for name, tag in names.items()})
        return element

    root = Element("testsuites")
    for name, cases in suites.items():
        if cases:
            suite = ElementTree.SubElement(root, "testsuite", name=name)
            suite.extend(cases)
            counted(suite)
    ElementTree.indent(counted(root))
    body = ElementTree.tostring(root, encoding="unicode")
    return f"<?xml version='1.0' encoding='utf-8'?>\n{MARK}\n{body}\n"


def _evidence(record: Record) -> str:
    return "\n\n".join(f"{name}\n{log}" for name, log, _ in failures(record)[:25])


def run_report(record: Record) -> str:
    cause = record.failure.cause if record.failure else ""
    broke = "failure" if record.failure and record.failure.blame == "code" else "error"
    verdicts = {"passed": "", "not run": "skipped"}
    stages = [
        _case(stage.name, "stages", stage.seconds, verdicts[stage.status], stage.status)
        if stage.status in verdicts
        else _case(stage.name, "stages", stage.seconds, broke, cause, _evidence(record))
        for stage in record.stages
    ]
    if record.status != "passed" and all(stage.status in verdicts for stage in record.stages):
        cause = cause or "The run is still going, or it was killed."
        stages.append(_case("run", "stages", record.seconds, broke, cause))
    tags = {"passed": "", "failed": "failure", "skipped": "skipped", "flaky": "flakyFailure"}
    tests = [
        _case(t.name, "tests", t.seconds, tags[t.status], t.status, t.log) for t in record.tests
    ]
    return _document({"stages": stages, "tests": tests})


def resultstore_report(record: Record) -> str | None:
    cases = []
    for call in record.invocations:
        for link in call.links:
            verdict = "" if not call.exit_code else "failure" if call.exit_code == 3 else "error"
            details = f"{call.command}\n{link}\n\n{_evidence(record)}"
            name = f"Invocation {link.rpartition('/')[2]}"
            case = _case(name, "bazel", 0, verdict, f"Exit code {call.exit_code}", details)
            properties = ElementTree.SubElement(case, "properties")
            for key, value in (("description", link), ("bazel_command", call.command)):
                ElementTree.SubElement(properties, "property", name=key, value=printable(value))
            cases.append(case)
    return _document({"Bazel Invocations": cases}) if cases else None
