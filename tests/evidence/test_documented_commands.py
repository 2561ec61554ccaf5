"""The commands in the docs do what the docs say."""

import pytest

from tests.guides import walk
from tests.support import ROOT


def test_the_auditors_guide(tmp_path):
    assert walk(ROOT / "docs" / "guides" / "auditor.md", tmp_path) == 7
    assert "large-refunds-approved" in (tmp_path / "report.html").read_text()
    assert "approved-if-irreversible" in (tmp_path / "review.html").read_text()


@pytest.mark.parametrize("page", ["gates", "rates", "replay", "review", "drift"])
def test_reference_page(tmp_path, page):
    assert walk(ROOT / "docs" / f"{page}.md", tmp_path)
