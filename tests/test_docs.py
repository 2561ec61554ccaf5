"""The docs say what the product does."""

import re

import click
import pytest
from click.testing import CliRunner

from tests.guides import walk
from tests.support import ROOT
from tracepolicy.cli import main

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("deploy/**/*.md")])


def commands(group=main, above="tracepolicy"):
    for name, command in group.commands.items():
        yield f"{above} {name}", command
        if isinstance(command, click.Group):
            yield from commands(command, f"{above} {name}")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/index.md",
        "docs/commands.md",
        "docs/frameworks.md",
        "docs/reports.md",
        "docs/packs.md",
        "docs/teams.md",
    ],
)
def test_a_page_works_as_written(page, tmp_path):
    assert walk(ROOT / page, tmp_path)


def test_every_command_and_every_page_can_be_found():
    overview, readme = (ROOT / "docs" / "commands.md").read_text(), (ROOT / "README.md").read_text()
    assert [name for name in main.commands if f"`{name}`" not in overview] == []
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)}" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{path} is not there"
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_page_on_the_store_works_as_written(tmp_path):
    assert walk(ROOT / "docs" / "store.md", tmp_path) == 6


def test_the_page_on_deployment_lists_the_shipped_alerts():
    shipped = re.findall(r"- alert: (\w+)", (ROOT / "deploy" / "prometheus" / "alerts.yaml").read_text())
    listed = re.findall(r"(?m)^\| `(Tracepolicy\w+)` \|", (ROOT / "docs" / "deployment.md").read_text())
    assert shipped
    assert sorted(listed) == sorted(shipped)


def test_pages_that_messages_name_exist():
    sources = [*ROOT.glob("tracepolicy/**/*.py"), *ROOT.glob("exporters/**/*.py"), *ROOT.glob("rules/*.yaml")]
    named = {page for path in sources for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize(("name", "command"), list(commands()), ids=dict(commands()))
def test_help_has_an_example(name, command):
    assert re.search(rf"Examples?:\n(?s:.*){name}", command.help)


def test_help_lists_each_command_once_under_its_job():
    printed = CliRunner().invoke(main, ["--help"]).output
    jobs = dict(re.findall(r"(?m)^(\w[\w ]+):\n((?:  .*\n)+)", printed))
    listed = {job: re.findall(r"(?m)^  ([a-z]+) ", lines) for job, lines in jobs.items() if job != "Options"}
    assert sorted(name for names in listed.values() for name in names) == sorted(main.commands)
    assert listed["Stop calls before they run"] == ["hook", "proxy", "approvals"]
