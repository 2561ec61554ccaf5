"""This module finds which texts hold which values, for `forbid_flow`.

Values and texts are split into words. A text holds a value if it has all of the value's words.
"""

import polars as pl

from tracepolicy.scan.addresses import UNSPACED_SCRIPTS
from tracepolicy.sql.frames import in_batches

_WORD = rf"[\p{{L}}\p{{N}}@._+\---[{UNSPACED_SCRIPTS}]]+|[\p{{L}}\p{{N}}&&[{UNSPACED_SCRIPTS}]]+"
_IN_EPISODE = ("episode_no", "word")


def holders(values: pl.DataFrame, texts: pl.DataFrame) -> pl.DataFrame:
    """Return each `value_no` with the `text_no` of each text of its episode that holds it."""
    distinct = values.unique(("episode_no", "value_no"))
    wanted = distinct.select("episode_no", "value_no", word=words_of(pl.col("value")))
    wanted = wanted.with_columns(size=pl.col("word").list.len()).explode("word")
    texts = texts.select("text_no", "episode_no", "is_source", "text").join(distinct, on="episode_no", how="semi")
    words = pl.concat(_wanted_words(each, wanted) for each in in_batches(texts, "text"))
    if (wanted["size"] == 1).all():
        return wanted.join(words, on=_IN_EPISODE).select("value_no", "text_no")
    # Only the texts with a value's rarest word are tried. Every path may start with the same folder.
    counted = wanted.join(words.group_by(_IN_EPISODE).len("texts"), on=_IN_EPISODE, how="left")
    rarest = counted.sort("texts").unique(("episode_no", "value_no"), keep="first")
    tried = rarest.join(words, on=_IN_EPISODE).select("episode_no", "value_no", "text_no")
    found = tried.join(wanted, on=("episode_no", "value_no")).join(words, on=("text_no", "word"), how="semi")
    return found.group_by("value_no", "text_no", "size").len().filter(len=pl.col("size")).select("value_no", "text_no")


def _wanted_words(texts: pl.DataFrame, wanted: pl.DataFrame) -> pl.DataFrame:
    words = texts.select("text_no", "episode_no", "is_source", word=words_of(pl.col("text"))).explode("word")
    words = pl.concat([words, _inner_addresses(words)]).drop("is_source")
    return words.join(wanted, on=_IN_EPISODE, how="semi").unique()


def words_of(text: pl.Expr) -> pl.Expr:
    """Return the distinct words of each text, in lower case."""
    unescaped = text.str.to_lowercase().str.replace_all(r"\_", "_", literal=True)
    # At either end of a word, these marks are punctuation or Markdown.
    words = unescaped.str.extract_all(_WORD).list.eval(pl.element().str.strip_chars("._-"))
    return words.list.filter(pl.element() != "").list.unique(maintain_order=True)


def _inner_addresses(words: pl.DataFrame) -> pl.DataFrame:
    """Return the addresses that stand in a source's word beside a dash, an ellipsis or letters that are not ASCII.

    The user's words are not split so, or `example.com` would excuse `my--example.com`.
    """
    word = pl.col("word")
    joined = words.filter("is_source", word.str.contains(".", literal=True), word.str.contains(r"\.\.|--|[^!-~]"))
    pieces = word.str.replace_all(r"\.{2,}|-{2,}|[^!-~]+", " ").str.split(" ")
    return joined.with_columns(pieces).explode("word").filter(word.str.contains(r"\w\.\w"))
