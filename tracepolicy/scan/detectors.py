"""These detectors find secrets and personal data in text, by their formats and checksums."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tracepolicy.model.tokens import NAMED_SECRET, PREFIX, token_pattern

Group = Literal["secrets", "pii"]


@dataclass(frozen=True)
class Detector:
    """The format of one kind of secret or personal data."""

    name: str
    group: Group
    # Free of look-arounds, so that column engines can use it to pick the texts worth a closer look.
    # If it has a group, the group is the value.
    pattern: str
    is_real: Callable[[str], bool] = bool
    not_after: str = r"(?<![A-Za-z0-9])"
    not_before: str = r"(?![A-Za-z0-9])"
    is_destination: bool = False  # such a value stays readable in reports

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(f"{self.not_after}(?:{self.pattern}){self.not_before}")

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield where the text has such a value, or a token that stands for one."""
        if PREFIX in text:
            yield from (found.span() for found in re.finditer(token_pattern(self.name), text))
        yield from self.values(text)

    def values(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield where the text has such a value itself."""
        value, at = self._compiled.groups, 0
        while found := self._compiled.search(text, at):
            if end := self._real_end(found[value]):
                yield found.start(value), found.start(value) + end
            at = found.end() if end or self.group == "secrets" else found.start() + 1

    def _real_end(self, value: str) -> int:
        """Return the length of the real value at the start of a match, or 0.

        A number written in groups may have swallowed the short words or figures after it.
        """
        while not self.is_real(value):
            if self.group == "secrets" or " " not in value:
                return 0
            value = value.rpartition(" ")[0]
        return len(value)


def _digits(text: str) -> list[int]:
    return [int(mark) for mark in text if mark.isdigit()]


_CARD_SCHEMES = re.compile(
    r"4\d{12}(\d{3}){0,2}|(5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}|3[47]\d{13}"
    r"|(30[0-5]|3[68]\d)\d{11}|35\d{14}|(6011|64[4-9]\d|6[25]\d\d)\d{12}(\d{3})?"
)


def _is_card(text: str) -> bool:
    digits = _digits(text)[::-1]
    luhn = sum(digits[0::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return luhn % 10 == 0 and _CARD_SCHEMES.fullmatch(re.sub(r"\D", "", text)) is not None


def _is_iban(text: str) -> bool:
    compact = text.replace(" ", "")
    return 15 <= len(compact) <= 34 and int("".join(str(int(mark, 36)) for mark in compact[4:] + compact[:4])) % 97 == 1


def _is_ssn(text: str) -> bool:
    return re.match(r"(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)", text) is not None


def _is_nino(text: str) -> bool:
    return len(text.replace(" ", "")) == 9 and text[:2] not in ("BG", "GB", "KN", "NK", "NT", "TN", "ZZ")


def _is_dni(text: str) -> bool:
    return "TRWAGMYFPDXBNJZSQVHLCKE"[int(text[:8]) % 23] == text[-1]


def _is_cpf(text: str) -> bool:
    digits = _digits(text)
    checks = [sum(digit * (size + 1 - at) for at, digit in enumerate(digits[:size])) * 10 % 11 % 10 for size in (9, 10)]
    return checks == digits[9:] and len(set(digits)) > 1


def _is_random(text: str) -> bool:
    """Return whether it looks like a key, and not like `sk-learn-is-a-library` or `xxxxxxxx`."""
    return any(map(str.isdigit, text)) and any(map(str.isalpha, text[3:])) and len(set(text)) > 8


def _is_password(text: str) -> bool:
    return re.fullmatch(r"(?i)[$<{\[%].*|\*+|x+|\.+|(your_?|my_?)?pass(word)?|redacted", text) is None


_TOKEN = r"[A-Za-z0-9_-]"
_NUMBER_START, _NUMBER_END = r"(?<!\w)(?<![0-9A-Fa-f][.-])", r"(?!\w|[.-][0-9])"

DETECTORS = (
    Detector(
        "private key",
        "secrets",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----[A-Za-z0-9+/=\s\\]*(?:-----END [A-Z ]{0,40}-----)?",
        not_after="",
        not_before="",
    ),
    Detector("AWS access key", "secrets", r"(?:AKIA|ASIA)[A-Z0-9]{16}"),
    Detector("AWS secret key", "secrets", r"""(?i:secret_?access_?key)[\\"' ]*[=:][\\"' ]*([A-Za-z0-9/+]{40})"""),
    Detector("GitHub token", "secrets", r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_[A-Za-z0-9_]{40,}"),
    Detector("GitLab token", "secrets", rf"glpat-{_TOKEN}{{20,}}"),
    Detector("Slack token", "secrets", r"xox[abeprs]-[A-Za-z0-9-]{10,}"),
    Detector("Slack webhook", "secrets", r"hooks\.slack\.com/services/(T[A-Z0-9]+/B[A-Z0-9]+/[A-Za-z0-9]{20,})"),
    Detector("Stripe key", "secrets", r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}"),
    Detector("model provider key", "secrets", rf"sk-{_TOKEN}{{20,}}", _is_random, not_after=r"(?<![A-Za-z0-9-])"),
    Detector("Google key", "secrets", rf"AIza{_TOKEN}{{35}}|ya29\.{_TOKEN}{{30,}}"),
    Detector("registry token", "secrets", rf"npm_[A-Za-z0-9]{{36}}|hf_[A-Za-z0-9]{{34,}}|pypi-AgE{_TOKEN}{{50,}}"),
    Detector("SendGrid key", "secrets", rf"SG\.{_TOKEN}{{22}}\.{_TOKEN}{{43}}"),
    Detector("Azure storage key", "secrets", r"AccountKey=([A-Za-z0-9+/]{86}==)"),
    Detector("JSON web token", "secrets", rf"eyJ{_TOKEN}{{8,}}\.eyJ{_TOKEN}{{4,}}\.{_TOKEN}{{8,}}"),
    Detector("bearer token", "secrets", r"[Bb]earer ([A-Za-z0-9._~+/-]{20,}=*)", _is_random),
    Detector(
        "password in a URL", "secrets", r'://[^\s/:@"]*:([^\s/"\\?#]+)@', _is_password, not_after="", not_before=""
    ),
    Detector(
        "card number",
        "pii",
        r"[2-6][0-9]{3}(?:[0-9]{9,15}|(?:[ -][0-9]{4}){3}(?: [0-9]{3})?|[ -][0-9]{6}[ -][0-9]{4,5})",
        _is_card,
        _NUMBER_START,
        _NUMBER_END,
    ),
    Detector(
        "bank account number",
        "pii",
        r"[A-Z]{2}[0-9]{2}(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)",
        _is_iban,
        is_destination=True,
    ),
    Detector("US social security number", "pii", r"[0-9]{3}-[0-9]{2}-[0-9]{4}", _is_ssn, _NUMBER_START, _NUMBER_END),
    Detector("UK national insurance number", "pii", r"[A-CEGHJ-PR-TW-Z]{2}(?: ?[0-9]{2}){3} ?[A-D]", _is_nino),
    Detector("Spanish identity number", "pii", r"[0-9]{8}-?[A-Z]", _is_dni, _NUMBER_START, r"(?![\w-])"),
    Detector("Brazilian taxpayer number", "pii", r"[0-9]{3}\.[0-9]{3}\.[0-9]{3}-[0-9]{2}", _is_cpf),
)

_HIDDEN = tuple(detector for detector in DETECTORS if not detector.is_destination)
# Too common to be a finding, but not for a report to repeat.
SECRET_WORD = r"(?i:password|passwd|passphrase|secret|secret_?access_?key|api_?key|access_?token)"
_SECRET_NAME = rf"[A-Za-z_-]*{SECRET_WORD}"
_NAMED_SECRET = rf'"{_SECRET_NAME}":\s*"((?:[^"\\]|\\.)+)"'


def is_secret_name(name: str) -> bool:
    """Return whether a key, such as `password`, says that its value is a secret."""
    return re.fullmatch(_SECRET_NAME, name) is not None


def prefilter(detectors: Iterable[Detector]) -> str:
    """Return a pattern that matches every text in which one of these detectors could find something."""
    return "|".join(f"(?:{detector.pattern})|{token_pattern(detector.name)}" for detector in detectors)


MASK_PREFILTER = f"{prefilter(_HIDDEN)}|{_NAMED_SECRET}|{token_pattern(NAMED_SECRET)}"


def unescaped(text: str) -> str:
    """Replace JSON's `\\n`, `\\r` and `\\t` by two spaces, so that their letter does not stick to the next word."""
    return re.sub(r"\\[nrt]", "  ", text)


def detect(text: str, detectors: Iterable[Detector]) -> list[str]:
    """Return the names of the detectors that find something."""
    text = unescaped(text)
    return [detector.name for detector in detectors if next(detector.spans(text), None)]


def mask(text: str) -> str:
    """Return the text with each secret, card number and national id replaced by the name of its kind."""
    plain = unescaped(text)
    found = [(start, end, detector.name) for detector in _HIDDEN for start, end in detector.spans(plain)]
    found += [(*named.span(1), "secret") for named in re.finditer(_NAMED_SECRET, text)]
    found += [(*token.span(), "secret") for token in re.finditer(token_pattern(NAMED_SECRET), text)]
    pieces, done = [], 0
    for start, end, name in sorted(found):
        if start >= done:
            pieces += [text[done:start], f"<{name}>"]
        done = max(done, end)
    return "".join(pieces) + text[done:]


# Only the part before the @ goes, so that `*@example.com` can still be checked.
EMAIL = Detector("email", "pii", r"([A-Za-z0-9._%+-]{1,64})@[A-Za-z0-9-]+\.[A-Za-z0-9.-]*[A-Za-z]", not_before="")


def may_be_redacted(text: str) -> bool:
    """Return whether a stored span that said this could hold a token in its place."""
    return any(next(each.values(text), None) for each in (*DETECTORS, EMAIL))
