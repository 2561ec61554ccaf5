"""These detectors find secrets and personal data in text, by their formats and checksums."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tracepolicy.scan import placeholders
from tracepolicy.scan.detectors import checksums
from tracepolicy.scan.key_formats import KEY_FORMATS, MARKERS, MODEL_PROVIDER_KEY, TELEGRAM_TOKEN, URL_SAFE

Group = Literal["secrets", "pii"]


@dataclass(frozen=True, eq=False)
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
    # A placeholder is no finding. It is hidden all the same, since a stock password may be in use.
    is_placeholder: Callable[[re.Match[str]], bool] = placeholders.key_is_placeholder

    @property
    def marker(self) -> str:
        """A pattern that is quick to search for, and that every text with such a value matches."""
        return MARKERS.get(self.name, self.pattern)

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(f"{self.not_after}(?:{self.pattern}){self.not_before}")

    @cached_property
    def _anywhere(self) -> re.Pattern[str]:
        return re.compile(self.pattern)  # with no look-behind, a search skips ahead to the pattern's first letters

    def values(self, text: str) -> Iterator[tuple[int, int, bool]]:
        """Yield the start and end of each such value in the text, and whether it is a placeholder."""
        if not (first := self._anywhere.search(text)):
            return
        value, at = self._compiled.groups, first.start()
        while found := self._compiled.search(text, at):
            if end := self._real_end(found[value]):
                yield (
                    found.start(value),
                    found.start(value) + end,
                    self.group == "secrets" and self.is_placeholder(found),
                )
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


def _is_random(text: str) -> bool:
    """Return whether it looks like a key, and not like `sk-learn-is-a-library` or `xxxxxxxx`."""
    return any(map(str.isdigit, text)) and any(map(str.isalpha, text[3:])) and len(set(text)) > 8


def _is_password(text: str) -> bool:
    return not placeholders.is_template(text)


def _is_generated(text: str) -> bool:
    """Return whether it changes between digits, capitals and small letters too often to be a name or a phrase."""
    runs = re.findall(r"[0-9]+|[A-Z]?[a-z]+|[A-Z]", text)
    is_words = len(runs) < 0.36 * len(text) or re.search(r"(?:^|[_/-])[a-z]{3,}[_/-]", text)
    return _is_random(text) and (not is_words or re.fullmatch(r"[0-9a-f-]+", text) is not None)


def _is_literal(text: str) -> bool:
    """Return whether what follows `password=` is a password, and not a variable's name or other code."""
    is_name = re.fullmatch(r"[A-Za-z_.]+", text) and len(re.findall(r"[a-z][A-Z]", text)) < 3
    return _is_password(text) and not is_name and not re.match(r"[\w.]+[(\[]", text)


_ASSIGNED = r"""[\\"' ]{0,8}[=:][\\"' ]{0,8}"""
_SECRET_SETTING = (
    r"(?i:api[_-]?key|secret(?:[_-]?key)?|passw(?:or)?d|(?:access|api|auth|bot|private|refresh)[_-]?token)"
)
_QUOTES = r"""[\\"']{0,8}"""
# A value also follows `env["KEY"] =`, `key: string =`, `<key>`, and the `name` and `value` of a container's variable.
_SET_TO = rf"(?:(?:{_QUOTES}\]|: ?(?i:str(?:ing)?)|{_QUOTES}(?:[\s,]|\\n){{1,24}}{_QUOTES}value)?{_ASSIGNED}|>)"
_WEBHOOK = r"(?:discord(?:app)?\.com/api/webhooks/[0-9]{17,20}|office\.com/webhookb2/[0-9a-f@-]{73}/IncomingWebhook)"
PRIVATE_KEY_LABEL = "[A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_NUMBER_START, _NUMBER_END = r"(?<!\w)(?<![0-9A-Fa-f][.-])", r"(?!\w|[.-][0-9])"

# Of two detectors that find one value, the earlier names it.
DETECTORS = (
    Detector(
        "private key",
        "secrets",
        rf"-----BEGIN {PRIVATE_KEY_LABEL}"
        r"(?:[^-]{1,20}Proc-Type:[^-]{1,40}DEK-Info: [A-Z0-9-]{1,20},)?"
        r"[A-Za-z0-9+/=\s\\→]*(?:-----END [A-Z ]{0,40}-----)?",  # coding agents put an arrow after a line's number
        not_after="",
        not_before="",
        is_placeholder=placeholders.private_key_is_placeholder,
    ),
    *(Detector(name, "secrets", pattern) for name, pattern in KEY_FORMATS.items()),
    Detector("model provider key", "secrets", MODEL_PROVIDER_KEY, _is_random, not_after=r"(?<![A-Za-z0-9-])"),
    Detector("Telegram token", "secrets", TELEGRAM_TOKEN, not_after=r"(?<![0-9])"),  # in a URL it follows `bot`
    Detector("AWS secret key", "secrets", r"""(?i:secret_?access_?key)[\\"' ]*[=:][\\"' ]*([A-Za-z0-9/+]{40})"""),
    Detector("Slack webhook", "secrets", r"hooks\.slack\.com/services/(T[A-Z0-9]+/B[A-Z0-9]+/[A-Za-z0-9]{20,})"),
    Detector("chat webhook", "secrets", rf"{_WEBHOOK}/({URL_SAFE}{{32,}})"),
    Detector("Azure storage key", "secrets", r"AccountKey=([A-Za-z0-9+/]{86}==)"),
    Detector("Azure access key", "secrets", r"SharedAccessKey=([A-Za-z0-9+/]{43}=)"),
    Detector(
        "JSON web token",
        "secrets",
        # A first part alone matches too, or a text of many such beginnings would take quadratic time.
        rf"eyJ{URL_SAFE}{{8,}}(?:\.eyJ{URL_SAFE}{{4,}}\.{URL_SAFE}{{8,}})?",
        lambda text: "." in text,
        is_placeholder=placeholders.jwt_is_placeholder,
    ),
    Detector("bearer token", "secrets", r"[Bb]earer ([A-Za-z0-9._~+/-]{20,}=*)", _is_random),
    Detector(
        "password in a Basic header",
        "secrets",
        rf"(?i:authorization){_ASSIGNED}(?i:basic) ([A-Za-z0-9+/]{{8,}}=*)",
        is_placeholder=placeholders.basic_is_placeholder,
    ),
    Detector(
        "password in a URL",
        "secrets",
        r'://[^\s/:@"]*:([^\s/"\\?#]+)@',
        _is_password,
        not_after="",
        not_before="",
        is_placeholder=placeholders.password_is_placeholder,
    ),
    Detector(
        "password in a connection string",
        "secrets",
        r"""(?:[;&?](?:(?i:password)|[Pp]wd)|; P(?:assword|wd))=([^;&\s"'\\]{4,})""",
        _is_literal,
        not_after="",
        is_placeholder=placeholders.password_is_placeholder,
    ),
    Detector(
        "secret setting",
        "secrets",
        rf"(?:(?:{_SECRET_SETTING}|_TOKEN){_SET_TO}|--(?:(?:client-)?{_SECRET_SETTING}|token)[ =]{_QUOTES}"
        rf"|(?i:authorization){_ASSIGNED}(?i:token|key|api-?key) )([A-Za-z0-9+/_-]{{20,}}=*)",
        _is_generated,
        not_after=r"(?<!PAGE)(?<!CSRF)(?<!NEXT)",
        not_before="",
    ),
    Detector(
        "card number",
        "pii",
        r"[2-6][0-9]{3}(?:[0-9]{9,15}|(?:[ -][0-9]{4}){3}(?: [0-9]{3})?|[ -][0-9]{6}[ -][0-9]{4,5})",
        checksums.is_card,
        _NUMBER_START,
        _NUMBER_END,
    ),
    Detector(
        "bank account number",
        "pii",
        r"[A-Z]{2}[0-9]{2}(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)",
        checksums.is_iban,
        is_destination=True,
    ),
    Detector(
        "US social security number", "pii", r"[0-9]{3}-[0-9]{2}-[0-9]{4}", checksums.is_ssn, _NUMBER_START, _NUMBER_END
    ),
    Detector("UK national insurance number", "pii", r"[A-CEGHJ-PR-TW-Z]{2}(?: ?[0-9]{2}){3} ?[A-D]", checksums.is_nino),
    Detector("Spanish identity number", "pii", r"[0-9]{8}-?[A-Z]", checksums.is_dni, _NUMBER_START, r"(?![\w-])"),
    Detector("Brazilian taxpayer number", "pii", r"[0-9]{3}\.[0-9]{3}\.[0-9]{3}-[0-9]{2}", checksums.is_cpf),
)

# Only the part before the @ goes, so that `*@example.com` can still be checked.
EMAIL = Detector("email", "pii", r"([A-Za-z0-9._%+-]{1,64})@[A-Za-z0-9-]+\.[A-Za-z0-9.-]*[A-Za-z]", not_before="")
