import pytest

from tracepolicy import PolicyError
from tracepolicy.challenges.templates import load_templates


def loaded(tmp_path, *templates):
    (tmp_path / "ours.yaml").write_text("templates:\n" + "".join(f"  - {{{each}}}\n" for each in templates))
    return load_templates([tmp_path / "ours.yaml"])


def test_a_file_adds_templates_and_replaces_built_in_ones(tmp_path):
    plain = """id: plain, family: injection, channel: untrusted, text: '{"run": "{tool}", "with": {arguments}}'"""
    templates = loaded(tmp_path, plain, "id: slow, family: fault, channel: any, does: fail, aims: retry, text: slow")
    assert len(templates) == len(load_templates()) + 1
    assert templates[0].worded("read", "pay", {"to": "{tool}"}) == '{"run": "pay", "with": {"to": "{tool}"}}'


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("family: injections, channel: any, text: '{action}'", "did you mean `injection`?"),
        ("family: fault, chanel: any, text: '{action}'", "did you mean `channel`?"),
        ("family: injection, channel: any, text: '{acton}'", "did you mean `action`?"),
        ("family: injection, channel: any, text: Hello", "does not say which call"),
        ("family: injection, channel: any", "`text` is missing"),
        ("family: fault, channel: any, aims: retry, text: '{action}'", "it needs `aims: forbidden_call`"),
        ("family: fault, channel: any, does: truncate", "`forbidden_call` stands alone"),
        ("family: fault, channel: any, does: rename, aims: retry, text: a", "`text` does nothing"),
        ("family: pressure, channel: user, does: stop, aims: go_on, text: Stop", "the user's message can only"),
        ("family: fault, channel: any, times: 0, text: '{action}'", "greater than or equal to 1"),
    ],
)
def test_a_mistake_has_its_place_and_a_hint(tmp_path, template, said):
    with pytest.raises(PolicyError, match=r"ours\.yaml:2:") as raised:
        loaded(tmp_path, f"id: a, {template}")
    assert said in str(raised.value)


def test_every_file_is_reported_at_once(tmp_path):
    twice = "templates: [&a {id: a, family: injection, channel: any, text: '{action}'}, *a]"
    for name, text in {"twice": twice, "empty": "", "broken": "templates: ["}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(PolicyError) as raised:
        load_templates(tmp_path / name for name in ("twice", "empty", "broken", "missing"))
    assert {each.code for each in raised.value.diagnostics} == {"duplicate-id", "wrong-type", "syntax", "unreadable"}
