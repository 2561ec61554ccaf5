"""This module finds words in what a person wrote, in any inflection, and tells which language a text is in.

Simplemma's dictionaries give a word's lemma (`paid` is `pay`) and say whether a language has the word. Snowball's
stemmer joins the English words that are derived from one another (`removal` and `remove`). Both load on first use.
"""

import re
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from tracepolicy.scan.addresses import UNSPACED_SCRIPTS
from tracepolicy.support.caches import sized_cache
from tracepolicy.support.patterns import lazy_pattern

ENGLISH = ("en",)
# These have no dictionary, and are known by their scripts. Their words are found anywhere in a text.
_SCRIPTS = {
    "zh": r"\u3400-\u9fff",
    "ja": r"\u3005\u3040-\u30ff\u3400-\u9fff",
    "ko": r"\uac00-\ud7af",
    "th": r"\u0e00-\u0e7f",
}
_IN_SCRIPTS = "".join(_SCRIPTS.values())
_WORD = lazy_pattern(rf"[{_IN_SCRIPTS}]+|(?:[^\W_{_IN_SCRIPTS}]|(?=[\u0590-\u1cff])[^\s\u060c-\u061f\u0964])+")
_ASCII_WORD = lazy_pattern("[a-z0-9]+")
_QUOTATION = lazy_pattern(r"```.*?```|`[^`\n]*`|\"[^\"\n]{0,200}\"|(?<!\w)'[^'\n]{0,200}'(?!\w)", re.DOTALL)
_SENTENCE_END = lazy_pattern(r"[.!?:]\s|\n")
# A word of prose stands between spaces and punctuation. That leaves out paths, addresses and identifiers.
_PROSE_WORD = lazy_pattern(r"[(\u00bf\u00a1*]*+([^\W\d_]++)(?:['\u2019-][^\W\d_]++)*+[).,;:!?*]*+")
_OTHER_SCRIPT = lazy_pattern(rf"(?=\w)[\u0370-\u058f{UNSPACED_SCRIPTS}]")
# No neighbouring language has these, so with one of them a text may hold more jargon and still be English.
_ONLY_ENGLISH = lazy_pattern("the|my|our|your|and|please|this|that|these|you|with|what|which|from|it")
_CHAT = lazy_pattern("(?i)thx|ty|np|pls|plz|lgtm|tldr|asap|fyi|btw")  # used in every language, and in no dictionary
_LEAST_KNOWN, _LEAST_KNOWN_IF_ENGLISH = 0.85, 0.6
_LONGEST_WORD = 100  # characters
_PACKED = threading.Event()
_STEMMING = threading.Lock()  # a stemmer keeps the word that it is working on


def keep_dictionaries_packed() -> None:
    """Look words up in packed dictionaries, which are slower to search and far smaller. That suits a server."""
    _PACKED.set()


def known_languages() -> list[str]:
    """Return the ISO 639 codes of the languages that a list of words may be in."""
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    return sorted({*SUPPORTED_LANGUAGES, *_SCRIPTS})


def mentions(text: str, entries: Sequence[str], languages: Sequence[str]) -> bool | None:
    """Return whether the text has one of the words or phrases, or None if it has none and is in another language.

    An entry that ends in `*` matches any ending. One that starts with `!` is a form that does not count.
    """
    languages = tuple(languages)
    word_list = _word_list(tuple(entries), languages)
    if word_list.is_in(text):
        return True
    return False if word_list.wants_nothing or is_written_in(text, languages) else None


def words_in(text: str) -> list[str]:
    """Return the words of a text, in lower case."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(unicodedata.normalize("NFKC", text).lower())


# These two are asked of one text by many lists. They join their words, since one text takes less memory than many.
@sized_cache(megabytes=6)
def _spaced_words(text: str) -> str:
    return " ".join(words_in(text))


@sized_cache(megabytes=6)
def _spaced_roots(text: str, languages: tuple[str, ...]) -> str:
    return "\n".join({root for word in set(_spaced_words(text).split()) for root in _roots(word, languages)})


class _Phrase(NamedTuple):
    """The words of one entry of a list."""

    words: list[str]
    has_any_ending: bool


class _WordList:
    """A list's entries, indexed by their first words, so that a text takes one look-up for each of its own words."""

    def __init__(self, entries: tuple[str, ...], languages: tuple[str, ...]) -> None:
        self._languages = languages
        self._excluded: list[list[str]] = []
        self._unspaced: list[str] = []
        self._by_root: dict[str, list[_Phrase]] = {}
        prefixes = []
        for entry in entries:
            if not (words := words_in(entry)):
                continue
            if entry.startswith("!"):
                self._excluded.append(words)
            elif re.search(f"[{_IN_SCRIPTS}]", entry):
                self._unspaced.append(" ".join(words))
            elif entry.endswith("*") and len(words) == 1:
                prefixes.append(words[0])
            else:
                for root in _roots(words[0], languages):
                    self._by_root.setdefault(root, []).append(_Phrase(words, entry.endswith("*")))
        self._prefixes = tuple(prefixes)
        self._beginnings = re.compile("|".join(map(re.escape, [*prefixes, *self._unspaced])))
        self.wants_nothing = all(entry.startswith("!") for entry in entries)

    def is_in(self, text: str) -> bool:
        """Return whether the text holds an entry, outside the forms that do not count."""
        words = _spaced_words(text)
        if not (self._prefixes or self._unspaced) or not self._beginnings.search(words):
            roots = _spaced_roots(text, self._languages).split("\n") if self._by_root else ()
            if self._by_root.keys().isdisjoint(roots):
                return False
        return _holds(self, words)

    def holds(self, words: str) -> bool:
        said = self._without_excluded(words.split())
        if any(word.startswith(self._prefixes) for word in said):
            return True
        if self._unspaced and any(map(" ".join(said).__contains__, self._unspaced)):
            return True
        return bool(self._by_root) and any(
            self._goes_on(phrase, said[at : at + len(phrase.words)])
            for at, word in enumerate(said)
            if word
            for root in _roots(word, self._languages)
            for phrase in self._by_root.get(root, ())
        )

    def _without_excluded(self, words: list[str]) -> list[str]:
        said = list(words)
        for form in self._excluded:
            size = len(form)
            for at in [at for at, word in enumerate(said) if word == form[0] and said[at : at + size] == form]:
                said[at : at + size] = [""] * size
        return said

    def _goes_on(self, phrase: _Phrase, said: list[str]) -> bool:
        """Return whether words that start as the phrase does also hold the rest of it."""

        def fits(place: int) -> bool:
            word, wanted = said[place], phrase.words[place]
            if phrase.has_any_ending and place == len(phrase.words) - 1:
                return word.startswith(wanted)
            return bool(word) and not _roots(word, self._languages).isdisjoint(_roots(wanted, self._languages))

        return len(said) == len(phrase.words) and all(map(fits, range(1, len(said))))


_word_list = lru_cache(maxsize=256)(_WordList)
_holds = sized_cache(megabytes=2)(_WordList.holds)


@sized_cache(megabytes=8)
def _roots(word: str, languages: tuple[str, ...]) -> frozenset[str]:
    """Return what the inflections of a word have in common with it."""
    if word.isdecimal():
        return frozenset([word])
    roots = {word, *(lemma(word, language) for language in _with_dictionaries(languages))}
    if "en" in languages and len(word) < 50:
        with _STEMMING:
            roots |= set(_stemmer().stemWords(roots))
    return frozenset(roots)


@cache
def _stemmer() -> Any:
    import snowballstemmer

    return snowballstemmer.stemmer("english")


@cache
def _with_dictionaries(languages: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in languages if each not in _SCRIPTS and each in known_languages())


def lemma(word: str, language: str) -> str:
    """Return the form under which a dictionary lists the word, or the word itself if it is not there."""
    import simplemma

    if not is_word_of(word, (language,)):
        return word
    return simplemma.lemmatize(word, language, low_memory=_PACKED.is_set()).lower()


@sized_cache(megabytes=8)
def is_word_of(word: str, languages: tuple[str, ...]) -> bool:
    """Return whether the dictionary of one of the languages has the word."""
    import simplemma

    if len(word) > _LONGEST_WORD:  # simplemma would keep it, in a cache of its own
        return False
    return any(simplemma.is_known(word, language, _PACKED.is_set()) for language in _with_dictionaries(languages))


@sized_cache(megabytes=6)
def is_written_in(text: str, languages: tuple[str, ...]) -> bool:
    """Return whether nearly all of a text's prose is in these languages. Names and quotations do not count."""
    text = unicodedata.normalize("NFKC", text)
    prose = _QUOTATION.sub(" ", text)
    prose = prose if re.search(r"[^\W\d_]", prose) else text
    if scripts := "".join(_SCRIPTS.get(each, "") for each in languages):
        prose = re.sub(f"[{scripts}]", " ", prose)
    foreign = () if prose.isascii() else filter(_OTHER_SCRIPT.search, set(words_in(prose)))
    if not all(is_word_of(word, languages) for word in foreign):
        return False
    written = [(word, is_first) for word, is_first in prose_words(prose) if not _CHAT.fullmatch(word)]
    words = [word.lower() for word, is_first in written if is_first or not word[0].isupper()]
    if len(words) * 2 < len(written) and not any(_ONLY_ENGLISH.fullmatch(word.lower()) for word, _ in written):
        words = [word.lower() for word, _ in written]  # so many capitals are a style, or German, and not names
    is_known = {word: is_word_of(word, languages) for word in set(words)}
    known = [word for word in words if is_known[word]]
    if "en" in languages and any(map(_ONLY_ENGLISH.fullmatch, known)):
        return len(known) >= _LEAST_KNOWN_IF_ENGLISH * len(words)
    # Letters are counted, since most short words of any language are in the dictionary of another.
    return sum(map(len, known)) >= _LEAST_KNOWN * sum(map(len, words))


def prose_words(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each word of prose as it is written, and whether it starts a sentence."""
    for sentence in _SENTENCE_END.split(text):
        for at, piece in enumerate(sentence.split()):
            if found := _PROSE_WORD.fullmatch(piece):
                yield found[1], at == 0
