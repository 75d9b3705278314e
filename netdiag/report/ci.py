"""The results of the checks for CI systems: JUnit XML, and GitHub's annotations."""

from collections.abc import Iterator
from xml.etree import ElementTree

from netdiag.core.findings import CheckResults, failing_severities
from netdiag.core.text import shown
from netdiag.report.results import finding_text

LEVELS = {"error": "error", "warning": "warning", "info": "notice"}


def junit_xml(
    results: CheckResults, strict: bool, headline: str, command: str = "preflight"
) -> str:
    suite = ElementTree.Element("testsuite", name=f"netdiag {command}")

    def case(name: str) -> ElementTree.Element:
        return ElementTree.SubElement(suite, "testcase", classname="netdiag", name=shown(name))

    failing = failing_severities(strict)
    for finding in results.findings:
        if finding.severity in failing:
            note = ElementTree.SubElement(
                case(finding.id), "failure", message=shown(finding.summary)
            )
        else:
            note = ElementTree.SubElement(case(finding.id), "system-out")
        note.text = finding_text(finding)
    for check in results.not_run:
        ElementTree.SubElement(case(check.check), "skipped", message=shown(check.reason))
    if results.status(strict) == "ok":
        ElementTree.SubElement(case(command), "system-out").text = shown(headline)
    counts = {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def annotations(results: CheckResults) -> Iterator[str]:
    for finding in results.findings:
        message = finding_text(finding).partition(": ")[2].replace("%", "%25").replace("\n", "%0A")
        yield f"::{LEVELS[finding.severity]} title=netdiag {finding.id}::{message}"
