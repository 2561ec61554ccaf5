"""This module finds the credentials in links and database addresses that no secret's name stands before."""

import re
from collections.abc import Iterator

from tracepolicy.scan.detectors.names import Secrecy
from tracepolicy.scan.detectors.values import SecretPlace, is_secret
from tracepolicy.scan.matchers import matcher

_PASSWORD = r"""[^\s:/@"'`\\;&|<>()]+"""
# The group of each is the value. Polars and Python read them alike.
_FORMS = {
    r"(?:[?&]|&amp;)(?:[Ss]ig|[Ss]ignature|key|code)=([A-Za-z0-9_+/~%-]+=*)": Secrecy.IF_RANDOM,
    r", ?Signature=([A-Za-z0-9+/]+=*)": Secrecy.IF_RANDOM,  # in a header that signs a request
    r"https?://([A-Za-z0-9_-]+)(?::|:x-oauth-basic)?@": Secrecy.IF_RANDOM,  # a token in the user's place
    rf":({_PASSWORD})@(?:tcp|unix)\(": Secrecy.CERTAIN,  # as Go's MySQL driver has it
    rf"(?:jdbc:oracle:(?:thin|oci):|sqlplus (?:-[A-Za-z] )?)[A-Za-z0-9_]+/({_PASSWORD})@": Secrecy.CERTAIN,
}
_COMPILED = {form: re.compile(form) for form in _FORMS}

MARKER = "|".join(_FORMS)


def credentials(text: str) -> Iterator[SecretPlace]:
    """Yield the signatures, keys and passwords in the text's addresses. Hosts and paths stay, for rules to judge."""
    for form, said in _FORMS.items():
        for found in _COMPILED[form].finditer(text) if matcher(form)(text) else ():
            if is_secret(found[1], said):
                yield SecretPlace(*found.span(1), found[1])
