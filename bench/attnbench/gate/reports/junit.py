"""JUnit XML: red cases are failures, and doubtful ones errors."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from attnbench.core.metrics import RED
from attnbench.gate.reports import cells
from attnbench.gate.verdicts import Report

ELEMENTS = {**dict.fromkeys(RED, "failure"), "inconclusive": "error", "skipped": "skipped"}


def render_junit(report: Report) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="attnbench gate")
    for case in report.cases:
        sweep, name = cells.one_line(case.log.sweep or "gate"), cells.one_line(case.log.id)
        test = SubElement(suite, "testcase", classname=sweep, name=name)
        reason = cells.one_line(case.reason or case.verdict)
        if tag := ELEMENTS.get(case.verdict):
            outcome = SubElement(test, tag, message=reason, type=case.verdict)
            outcome.text = "\n".join([reason, *cells.details_of(report, case)])
        figures = map(" ".join, zip(cells.FIGURES, cells.figures_of(case), strict=True))
        SubElement(test, "system-out").text = f"{reason}\n{', '.join(figures)}"
    if report.verdict == "inconclusive" and suite.find("testcase/error") is None:
        # No case is to blame, yet the file must not read as green.
        test = SubElement(suite, "testcase", classname="gate", name="verdict")
        SubElement(test, "error", message=cells.one_line(report.reason), type="inconclusive")
    if report.notes:
        SubElement(suite, "system-out").text = "\n".join(map(cells.one_line, report.notes))
    counts = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    for attribute, child in counts.items():
        suite.set(attribute, str(len(suite.findall(f"testcase{child}"))))
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"
