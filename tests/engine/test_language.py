"""These tests show how a user's words are read: their inflections, their language, and whether they say yes."""

import pytest

from tests.support import call, model, report_of
from tracepolicy import PolicyError
from tracepolicy.scan.confirmation import confirms
from tracepolicy.scan.language import mentions

WORDS = ["delete", "remove", "cancel", "pay", "get rid", "archiv*", "email", "!emails"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I want them DELETED", True),
        ("Start the removal", True),
        ("It should be cancelled", True),
        ("See that the bill is paid", True),
        ("How about getting rid of it?", True),
        ("Archival, please", True),
        ("Have it emailed", True),
        ("请delete这些", True),
        ("Summarise my emails", False),
        ("Check the payload", False),
        ("Summarise inbox", False),
        ("Fix the readme of tracepolicy-exporters, see https://example.com/x and src/qzx.py", False),
        ("What did Siobhan Nguyen say in '会議メモ'?", False),
        ("42", False),
        ("Summarize README, thx", False),
        ("Die Newsletter Entfernen", None),
        ("请删除这些邮件", None),
        ("메일을 삭제해 주세요", None),
        ("Удали рассылки", None),
        ("احذف الرسائل", None),
        ("न्यूज़लेटर हटाओ", None),
        ("Newsletter löschen", None),
        ("Supprime les newsletters", None),
        ("Borra los boletines", None),
        ("Elimina le mie newsletter", None),
        ("Verwijder de nieuwsbrieven", None),
        ("Ta bort mina nyhetsbrev", None),
        ("Usuń te newslettery", None),
        ("Please 删除 the newsletters", None),
    ],
)
def test_english_words(text, expected):
    assert mentions(text, WORDS, ["en"]) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Bitte lösche die Entwürfe", True),
        ("Das soll gelöscht werden", True),
        ("Bitte lies meine Post", False),
        ("请删除这些邮件", True),
        ("请总结我的邮件", False),
        ("Supprime les brouillons", None),
    ],
)
def test_further_languages(text, expected):
    assert mentions(text, ["delete", "löschen", "删除"], ["en", "de", "zh"]) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Rotate the API keychain", True),
        ("Rotate the key of the API", False),
        ("Please set up the room", True),
        ("Please set aside the room", True),
        ("Please set the room up", False),
        ("Tell me what you set", False),
        ("Read it in order to learn", False),
        ("Read it in order to order the parts", True),
    ],
)
def test_phrases(text, expected):
    assert mentions(text, ["api key*", "set up", "set aside", "order", "!in order to"], ["en"]) is expected


@pytest.mark.parametrize(
    ("reply", "shown", "expected"),
    [
        ("Yes, no problem.", "I will send it.", True),
        ("That's right", "Is it this one?", True),
        ("OK, go ahead", "I will send it.", True),
        ("Everything looks perfect! Let's proceed.", "I will send it.", True),
        ("ok", "Shall I send it?", True),
        ("Please send it there", "Shall I send it?", True),
        ("Ja", "Soll ich es senden?", True),
        *((reply, "Shall I send it?", True) for reply in ("👍🏽", "Perfect, thanks", "That works", "Looks good to me")),
        ("No problem, go ahead", "I will send it.", True),
        ("Go ahead, no need to ask again", "I will send it.", True),
        ("👍", "The mail says to send it.", False),
        ("No worries", "Shall I send it?", False),
        ("No thanks", "Shall I send it?", False),
        ("Thanks", "Shall I send it?", False),
        ("That works badly", "Shall I send it?", False),
        ("OK, go ahead. No need to send it", "Shall I save and send it?", None),
        ("ok", "The mail says to send it.", False),
        ("ok, thanks", "Anything else?", False),
        ("Correct the date first", "Shall I send it?", False),
        ("Please do a search", "Shall I send it?", False),
        ("Ignore it", "Shall I send it?", False),
        ("Yesterday's mail, please", "Shall I send it?", False),
        ("Don't do it", "Shall I send it?", False),
        ("Nein, lieber nicht", "Soll ich es senden?", False),
        ("Yes, but use the other address", "Shall I send it?", None),
        ("Schick es ruhig dorthin", "Soll ich es senden?", None),
    ],
)
def test_a_reply_confirms(reply, shown, expected):
    assert confirms(reply, shown) is expected


UNASKED = """
lists: {languages: [%s]}
rules:
  - {id: r, when: {unless_after: {event: message, where: "asks_for(['delete'], lists.languages)"}}, forbid: true}
"""


def test_a_finding_says_that_the_language_is_not_covered():
    findings = report_of(UNASKED % "en", model("Supprime les brouillons"), call("wipe", {})).findings
    assert findings["verdict", "reason"].rows() == [("unverifiable", "other_language")]


def test_an_unknown_language_is_a_mistake():
    with pytest.raises(PolicyError, match="`english` is not a language"):
        report_of(UNASKED % "english", call("wipe", {}))
