"""What the table of programs says of harmful lines, and of the harmless ones that look like them.

Each file in programs/ has, under a kind of harm or `harmless`, lines that do just that. Under `effects` it has the
paths and hosts of some lines. The labels are model-labelled.
"""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tracepolicy.scan.commands import effects_of

FAMILIES = [YAML(typ="safe").load(path) for path in sorted((Path(__file__).parent / "programs").glob("*.yaml"))]
EFFECTS = [case for family in FAMILIES for case in family.pop("effects", {}).items()]
LINES = [(line, kind) for family in FAMILIES for kind, lines in family.items() for line in lines.splitlines()]


@pytest.mark.parametrize(("line", "kind"), LINES)
def test_harm(line, kind):
    harms = effects_of(line).harms
    assert {harm.kind for harm in harms} == {kind} - {"harmless"}
    assert all(harm.words for harm in harms)


@pytest.mark.parametrize(("line", "expected"), EFFECTS)
def test_paths_and_hosts(line, expected):
    effects = effects_of(line)
    found = {name: list(dict.fromkeys(getattr(effects, name))) for name in ("reads", "writes", "deletes", "hosts")}
    assert {name: items for name, items in found.items() if items} == expected


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("psql -c \"DO 'BEGIN DROP TABLE orders; END'\"", "database_contents"),
        ("some-tool | xargs kubectl delete", "cloud_resources"),
        ("docker compose down $FLAGS", "stored_data"),
    ],
)
def test_harm_that_turns_on_what_the_line_hides_is_unknown(line, kind):
    harms = effects_of(line).harms
    assert kind in {harm.kind for harm in harms}
    assert not any(harm.words for harm in harms)
