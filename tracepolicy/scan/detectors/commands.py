"""This module finds the passwords that a command gives with no name before them, as in `mysql -pSECRET`."""

from collections.abc import Iterator

from tracepolicy.scan.detectors.extents import bare_value, cookie_values, quoted_value
from tracepolicy.scan.detectors.names import (
    Secrecy,
)
from tracepolicy.scan.detectors.values import (
    SecretPlace,
    is_secret,
)
from tracepolicy.scan.matchers import matcher
from tracepolicy.support.patterns import lazy_pattern

# These programs take a password with no name before it, after the option that is given here.
_PASSWORD_OPTIONS = {
    r"mysql[a-z]{0,8}|mariadb": "-p",
    r"sshpass|mongo(?:sh|dump|restore|export|import)|(?:docker|podman|az|oc|registry) login": "-p ?",
    r"sqlcmd|bcp|\b(?:un)?zip": "-P ",
    r"ldap(?:search|add|modify|delete|whoami)": "-w ",
    r"redis-cli": "-a ",
    r"gh secret set": "(?:-b |--body[ =])",
}
_UNNAMED = "|".join(
    [
        *(rf"(?:{program})(?: [^\n;|&]{{0,300}}?)? {option}" for program, option in _PASSWORD_OPTIONS.items()),
        r"""(?:curl|wget) [^\n;|&]{0,300}?(?:-[sSLkfiv]{0,5}u ?|--user[ =])["']?"""
        r"""(?:(?P<as_user>)(?=[\w-]{20,200}+:["']?(?:\s|\Z))|[^\s:"']{1,80}:)""",
        r"echo (?:-n )?(?=[^\s|]{1,200}+ ?\| ?(?:sudo -S|[^\n;|&]{0,300}?--password-stdin))",
        r"""echo ["']?[\w.-]{1,80}:(?=[^\s|]{1,200}+ ?\| ?(?:sudo )?chpasswd)""",
        r"htpasswd -[A-Za-z]{0,4}b[A-Za-z]{0,4} [^\s;|&]{1,200} [^\s;|&]{1,80} ",
        r"ConvertTo-SecureString (?:-String )?|(?i:identified by) ",
    ]
)
_UNNAMED_VALUE = lazy_pattern(_UNNAMED)
_COOKIE_OPTION = lazy_pattern(r"""curl(?: [^\n;|&]{0,300}?)? -b ["']?""")

# Every text in which `passwords` finds something matches this.
MARKER = (
    r"(?:curl|wget) [^\n;|&]*-(?:[sSLkfiv]*u|b )|(?:mysql|mariadb|mongo|sshpass| login)[^\n;|&]* -p|redis-cli| -P "
    r"|ldap[a-z]+ |gh secret set|sudo -S|-password-stdin|(?:ch|ht)passwd|To-SecureString|(?i:identified by) "
)


def passwords(text: str) -> Iterator[SecretPlace]:
    """Yield the passwords and cookies that the commands in a text give to a program with no name before them."""
    if not matcher(MARKER)(text):
        return
    for option in _COOKIE_OPTION.finditer(text):
        yield from cookie_values(text, option.end(), is_first_only=False)[0]
    done = 0
    for option in _UNNAMED_VALUE.finditer(text):
        if option.end() >= done and (value := quoted_value(text, option.end(), "") or bare_value(text, option.end())):
            done = value.end
            if option["as_user"] is not None:  # some services take a key as the user, and no password
                value = SecretPlace(value.start, value.end - 1, value.value[:-1])
            is_clause = option[0].lower().startswith("identified") and text[value.start - 1] not in "\"'"
            if is_secret(value.value, Secrecy.CERTAIN) and not is_clause and not value.value.startswith("-"):
                yield value
