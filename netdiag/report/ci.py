"""The results of the checks for CI systems: JUnit XML, and GitHub's annotations."""

from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

from netdiag.core.findings import CheckResults, Finding, Place, failing_severities
from netdiag.core.text import shown
from netdiag.engine.manifests.documents import STANDARD_INPUT
from netdiag.report.results import finding_text

GITHUB_LEVELS = {"error": "error", "warning": "warning", "info": "notice"}


def junit_xml(
    results: CheckResults, strict: bool, headline: str, command: str = "preflight"
) -> str:
    suite = ElementTree.Element("testsuite", name=f"netdiag {command}")

    def add_case(name: str) -> ElementTree.Element:
        return ElementTree.SubElement(suite, "testcase", classname="netdiag", name=shown(name))

    failing = failing_severities(strict)
    for finding in results.findings:
        case = add_case(finding.id)
        if finding.severity in failing:
            details = ElementTree.SubElement(case, "failure", message=shown(finding.summary))
        else:
            details = ElementTree.SubElement(case, "system-out")
        details.text = finding_text(finding)
    for check in results.not_run:
        ElementTree.SubElement(add_case(check.check), "skipped", message=shown(check.reason))
    if results.status(strict) == "ok":
        ElementTree.SubElement(add_case(command), "system-out").text = shown(headline)
    suite.set("tests", str(len(suite.findall("testcase"))))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def annotations(results: CheckResults, places: Mapping[Finding, Place]) -> Iterator[str]:
    for finding in results.findings:
        _severity, _, text = finding_text(finding).partition(": ")
        # GitHub reads an annotation from one line, and decodes these two escapes.
        message = text.replace("%", "%25").replace("\n", "%0A")
        properties = f"title=netdiag {finding.id}"
        place = places.get(finding)
        if place and place.file not in ("", STANDARD_INPUT):
            properties = f"file={_as_property(place.file)},line={place.line},{properties}"
        yield f"::{GITHUB_LEVELS[finding.severity]} {properties}::{message}"


def _as_property(text: str) -> str:
    return shown(text).replace("%", "%25").replace(":", "%3A").replace(",", "%2C")
