"""These tests tell a card number, an IBAN or a national id from other numbers of the same shape."""

import re

from tracepolicy.support.patterns import lazy_pattern


def _digits(text: str) -> list[int]:
    return [int(mark) for mark in text if mark.isdigit()]


_CARD_SCHEMES = lazy_pattern(
    r"4\d{12}(\d{3}){0,2}|(5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}|3[47]\d{13}"
    r"|(30[0-5]|3[68]\d)\d{11}|35\d{14}|(6011|64[4-9]\d|6[25]\d\d)\d{12}(\d{3})?"
)


def is_card(text: str) -> bool:
    """Return whether the digits pass the Luhn check, and start as the numbers of some card scheme do."""
    digits = _digits(text)[::-1]
    luhn = sum(digits[0::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return luhn % 10 == 0 and _CARD_SCHEMES.fullmatch(re.sub(r"\D", "", text)) is not None


def is_iban(text: str) -> bool:
    """Return whether it has an IBAN's length and check digits."""
    compact = text.replace(" ", "")
    return 15 <= len(compact) <= 34 and int("".join(str(int(mark, 36)) for mark in compact[4:] + compact[:4])) % 97 == 1


def is_ssn(text: str) -> bool:
    """Return whether it is a US social security number that could have been issued."""
    return re.match(r"(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)", text) is not None


def is_nino(text: str) -> bool:
    """Return whether it is a UK national insurance number whose prefix is in use."""
    return len(text.replace(" ", "")) == 9 and text[:2] not in ("BG", "GB", "KN", "NK", "NT", "TN", "ZZ")


def is_dni(text: str) -> bool:
    """Return whether a Spanish identity number ends in its check letter."""
    return "TRWAGMYFPDXBNJZSQVHLCKE"[int(text[:8]) % 23] == text[-1]


def is_cpf(text: str) -> bool:
    """Return whether a Brazilian taxpayer number ends in its two check digits."""
    digits = _digits(text)
    checks = [sum(digit * (size + 1 - at) for at, digit in enumerate(digits[:size])) * 10 % 11 % 10 for size in (9, 10)]
    return checks == digits[9:] and len(set(digits)) > 1
