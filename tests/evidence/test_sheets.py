"""Scores and labels as people and spreadsheets save them."""

import polars as pl
import pytest

from tracepolicy import InputError
from tracepolicy.evidence.rates.scores import read_scores
from tracepolicy.evidence.review.labels import read_labels

TRACE = "0af7651916cd43dd8448eb211c80319c"
NAMES = pl.DataFrame({"episode": ["café", "=b", "=b"], "name": ["café", "=b", TRACE]})
PLAIN = "episode,score\ncafé,1\n=b,0.5\n"


def passes(tmp_path, content, column=None):
    path = tmp_path / "scores.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    scores = read_scores(path, column, 1).scores(NAMES, expect_all=True)
    return dict(scores.passes.rows()), scores.warnings


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *(PLAIN.replace("\n", ending) for ending in ("\r\n", "\r", ",,\n\n")),
        PLAIN.replace(",", "\t"),
        PLAIN.replace("é", "e\u0301"),
        "sep=;\nepisode;score\ncafé;1,0\n=b;0,5\n",
        "Scores of run 7,\nmade on Monday\n\n" + PLAIN,
        ' "Episode ID" , Score \n café , 100%\n"\'=b", "50 %"',
        f"id,traceId,run_id,passed\n1,,café,TRUE\n2,{TRACE.upper()},,fail\n",
        PLAIN + "episode,score\ncafé,\ncafé,N/A\n",
    ],
)
def test_each_spelling_gives_the_same_scores(tmp_path, content):
    assert passes(tmp_path, content) == ({"café": True, "=b": False}, ())


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "found no row of headings"),
        ("café,1\n", "found no row of headings"),
        ("episode,grade\ncafé,1\n", "give --score one of: episode, grade"),
        ("episode,score\ncafé,1\n=b,good\n", r"scores.csv:3: `good` is not a score"),
        ('episode,score\ncafé,"1,000"\n', "`1,000` is not a score"),
        ("episode,score\ncafé,inf\n", "`inf` is not a score"),
        ("episode,score\ncafé,0,5\n", "scores.csv:2: more cells than there are headings"),
        ('episode,score,note\ncafé,1,"so\n=b,0,\n', "scores.csv:2: a quote is opened and never closed"),
        ("episode,score,Score\ncafé,1,0\n", "two columns are called `score`"),
        ("episode,score\nother,1\n", "no row names an episode"),
        (b"PK\x03\x04", "save it as CSV"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, content, complaint):
    with pytest.raises(InputError, match=complaint):
        passes(tmp_path, content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("episode", ["€5", "ÉÈ", "café"])
def test_a_sheet_too_short_for_guessing_its_encoding_is_read_exactly(tmp_path, episode, encoding):
    (path := tmp_path / "scores.csv").write_bytes(f"episode,score\r\n{episode},1\r\n".encode(encoding))
    assert read_scores(path, None, 1).sheet.rows["episode"].to_list() == [episode]


def test_a_note_in_another_code_page_does_not_cost_the_scores(tmp_path):
    content = "episode,score,note\n=b,1,Ťažký\n".encode("cp1250")
    assert passes(tmp_path, content) == ({"=b": True}, ())


def test_a_misspelt_column_gets_a_hint(tmp_path):
    with pytest.raises(InputError, match="did you mean `score`"):
        passes(tmp_path, PLAIN, "scoer")


def test_labels_are_yes_no_or_unsure_and_nothing_that_could_mean_either(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("item,is_violation\na,Yes\nb,FALSE\nc,unsure\nd,\n")
    assert read_labels(path, None).labels.to_list() == [True, False, None, None]
    path.write_text("item,is_violation\na,correct\n")
    with pytest.raises(InputError, match=r"labels.csv:2: `correct` is not a label"):
        read_labels(path, None)
