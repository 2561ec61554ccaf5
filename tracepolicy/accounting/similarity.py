"""This module tells whether one name is most likely another under a new spelling."""

import re
from difflib import SequenceMatcher

from tracepolicy.events.lookalikes import words_in
from tracepolicy.scan.tool_names import is_spelling_of, own_words, words_of
from tracepolicy.support.caches import sized_cache
from tracepolicy.support.globs import is_glob

_SHORTEST_WITH_A_TYPO = 5  # letters; shorter names that differ in one are often different words, as `cc` and `bcc` are


@sized_cache(megabytes=2)
def is_renaming(wanted: str, found: str, *, adds_words: bool = True) -> bool:
    """Tell whether a dotted name is the wanted one in another case or number, misspelt, or with words added or dropped.

    `amount_eur`, `refundAmount`, `payment.amount` and `ammount` are all `amount`, and `account` is not. This is much
    stricter than the test for "did you mean", since it fails a run.
    """
    ours, theirs = (_singular(words_in(name)) for name in (wanted, found))
    if not ours or not theirs:
        return False
    if "".join(ours) == "".join(theirs) or _is_typo("".join(ours), "".join(theirs)):
        return True
    if wanted.startswith(f"{found}.") or found.startswith(f"{wanted}."):  # the object around it, or a field of it
        return False
    own_leaf, their_leaf = (set(_singular(words_in(name.rpartition(".")[2]))) for name in (wanted, found))
    if own_leaf == their_leaf:  # moved into or out of an object
        return "." not in wanted or "." not in found
    same_holder = wanted.rpartition(".")[0] == found.rpartition(".")[0]
    return (
        adds_words
        and same_holder
        and bool(own_leaf and their_leaf)
        and (own_leaf < their_leaf or their_leaf < own_leaf)
    )


def is_qualified(wanted: str, found: str) -> bool:
    """Tell whether a tool's name is the wanted one in another case, or with a server, a plugin or a method attached.

    `mcp__shop__refund`, `shop.refund` and `refund.__call__` are all `refund`, and `issue_refund` is not. A hyphen also
    joins the words of one name, so it counts only before a name that joins its own in another way. Words that
    are only put in front may make another tool, as in `confirm_send_email`, unless all is in capitals.
    """
    if own_words(re.sub(r"[-_.]?[vV]\d+$", "", found)) == words_of(wanted):
        return True
    if found.isupper() and len(words_of(wanted)) > 1 and not is_glob(wanted) and is_spelling_of(wanted, found):
        return True
    separators = r"__|[./:]" + ("|-" if "-" not in wanted and len(words_in(wanted)) > 1 else "")
    return bool(re.fullmatch(rf"(.+({separators}))?{re.escape(wanted)}(\.(__\w+__|run|invoke|call))?", found))


def _singular(words: list[str]) -> list[str]:
    return [word.removesuffix("s") if len(word) > 2 else word for word in words]


def _is_typo(ours: str, theirs: str) -> bool:
    """Tell whether one letter was added or left out, or two were swapped. A changed letter often makes another word."""
    if min(len(ours), len(theirs)) < _SHORTEST_WITH_A_TYPO or abs(len(ours) - len(theirs)) > 1:
        return False
    shared = sum(block.size for block in SequenceMatcher(None, ours, theirs).get_matching_blocks())
    if len(ours) != len(theirs):
        return shared == min(len(ours), len(theirs))
    return sorted(ours) == sorted(theirs) and shared == len(ours) - 1
