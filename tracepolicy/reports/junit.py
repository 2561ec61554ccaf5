"""This module writes JUnit XML, in the form that Jenkins, GitLab and GitHub's test reporters have in common."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from tracepolicy.redaction.output import shown

_NOT_IN_XML = re.compile("[\ufffe\uffff]")  # beside those that are not printable


@dataclass(frozen=True)
class JUnitCase:
    """One test case. What could not be checked is an `error`: most CI systems show `skipped` as a pass."""

    name: str
    outcome: Literal["passed", "failure", "error", "skipped"]
    message: str = ""
    details: Sequence[str] = ()


def junit(suite: str, checks: Sequence[JUnitCase]) -> Iterator[str]:
    outcomes = Counter(check.outcome for check in checks)
    totals = {"tests": str(len(checks)), "failures": str(outcomes["failure"]), "errors": str(outcomes["error"])}
    root = ElementTree.Element("testsuites", totals, name="tracepolicy")
    cases = ElementTree.SubElement(
        root, "testsuite", totals, name=_clean(suite), skipped=str(outcomes["skipped"]), time="0"
    )
    for check in checks:
        case = ElementTree.SubElement(cases, "testcase", classname=_clean(suite), name=_clean(check.name), time="0")
        if check.outcome != "passed":
            result = ElementTree.SubElement(case, check.outcome, message=_clean(check.message))
            result.text = "\n".join(map(_clean, check.details))
        elif check.message or check.details:
            ElementTree.SubElement(case, "system-out").text = "\n".join(map(_clean, [check.message, *check.details]))
    yield _written(root)


def joined_junit(documents: Iterable[Iterable[str]]) -> Iterator[str]:
    """Write one document with the suites of several that `junit` wrote."""
    suites = [suite for pieces in documents for suite in ElementTree.fromstring("".join(pieces))]
    totals = {key: str(sum(int(each.attrib[key]) for each in suites)) for key in ("tests", "failures", "errors")}
    root = ElementTree.Element("testsuites", totals, name="tracepolicy")
    root.extend(suites)
    yield _written(root)


def with_properties(document: Iterable[str], properties: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Give each suite of a document these properties. Readers keep one value for a name, so its texts are joined."""
    texts: dict[str, list[str]] = {}
    for name, text in properties:
        texts.setdefault(name, []).append(text)
    listed = ElementTree.Element("properties")
    for name, own in texts.items():
        ElementTree.SubElement(listed, "property", name=name, value=_clean("; ".join(own)))
    root = ElementTree.fromstring("".join(document))
    for suite in root:
        suite.insert(0, listed)
    yield _written(root)


def _written(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _clean(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", shown(text))
