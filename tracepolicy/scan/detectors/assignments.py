"""This module finds the values that plain text gives to a secret's name: in settings, commands, URLs, YAML and code.

A value never takes in a quote, an operator or a substitution that a shell would read, so a command keeps its meaning.
"""

import re
from collections.abc import Iterator

from tracepolicy.scan.detectors.literals import LINE_NUMBER
from tracepolicy.scan.detectors.names import (
    LONGEST_NAME,
    NAME_END,
    NAME_KEY,
    VALUE_KEY,
    Secrecy,
    secrecy,
    secrecy_within,
)
from tracepolicy.scan.detectors.values import (
    SCHEME,
    SecretPlace,
    is_reference,
    is_secret,
    looks_generated,
    runs_a_command,
)
from tracepolicy.scan.matchers import matcher
from tracepolicy.support.patterns import lazy_pattern

_NEARBY = 300  # characters, of the line before a name, that are read
_NAME_END = lazy_pattern(rf"{NAME_END}(?![A-Za-z0-9_])")
_STRETCH, _WORD_END = 200, re.compile(r"[^\w .-]")
_NAME_START = lazy_pattern(r"[\w.-]*")  # matched backwards
_NEXT_LINE = rf"(?:\r?\n{LINE_NUMBER}?[+<>-]?)"
_XML_ATTRIBUTES = r"""(?: [\w:]++="[^"<>\n]*+"){0,8}+"""  # only a few, since each may hold a name and be read from
_LINK = lazy_pattern(
    rf"""["']?[ \t]*+,?{_NEXT_LINE}?[ \t]*+["']?(?i:{VALUE_KEY})["']?[ \t]*+(?P<pair>[:=])[ \t]*+"""
    r"""|["']?\]?(?:: ?[\w\[\]| ]{1,30}?(?= = ))?(?P<spaced>[ \t]++)?(?:=>|[:?]?=)(?![=~])"""
    r"""(?(spaced)[ \t]*+|(?: (?=["']))?)"""
    r"""|(?:["']|\*\*)?[ \t]*+:(?:\*\*(?= ))?(?P<colon>[ \t]*+(?:&[\w-]++ ++|(?P<code>`)(?=[^\s`]++`))?)"""
    rf"""|(?P<tag>(?:(?P<quote>")|</(?:name|key)>{_NEXT_LINE}?[ \t]*+<(?:value|string))?{_XML_ATTRIBUTES}>)"""
    r"""(?:<!\[CDATA\[(?=[^<>\n]++>)|(?=[^<>\n]++</)"""
    rf"""|{_NEXT_LINE}[ \t]*+(?=[^<>\s]++{_NEXT_LINE}[ \t]*+</))"""
    rf"""|(?P<form>"(?:{_NEXT_LINE} ?){{2}})|(?P<setter>\()(?=["'])"""
    rf"""|(?P<variable>" \{{)(?:{_NEXT_LINE}[^\n{{}}]*+){{0,5}}?(?:{_NEXT_LINE})?[ \t]*+default *+= *+(?=")"""
    r"""|(?P<space>[ \t]++(?:[|│] ++)?)"""
)
_PAIR_NAME = lazy_pattern(rf"""(?i:{NAME_KEY})["']?[ \t]*[:=][ \t]*["']?\Z""")
_SETTER = lazy_pattern(r"\b(?:ENV|ARG|set|setx|setenv|login \S{1,80}) +\Z")
# A line of only a name and a value is a setting, as in `.netrc`, `redis.conf` and a table of two columns.
_LINE_START = lazy_pattern(rf"{LINE_NUMBER}?[+<>-]?[|│]?[ \t]*+(?:\w*header +)?[\w.-]++")
_LAST_WORD = lazy_pattern(r"""[^\s()]++[ \t|│]*+(?:\r?\n|\Z)""")
_REPLACED_BY = lazy_pattern(r'" -> (?=")')  # in Terraform's plan
_DEFAULT = lazy_pattern(r""":[-=](?P<value>[^\s"'`;&|<>(){}$\\]++)\}""")
_ACCOUNT = lazy_pattern(r"(?i)user|role|login")  # in SQL
_FLAG = lazy_pattern(r"--?(?:no|ask|prompt|show|with|use|skip|reset|generate)-")
_PROMPTING = lazy_pattern(r"\b(?:psql|pg_[a-z]+|mysql[a-z]*|mariadb) ")  # their `--password` alone asks for one
_QUOTED = lazy_pattern(r"""[bru]?(?:"((?:[^"\\\n]|\\.)*+)"|'([^'\n]*+)')""")
_PLAIN = r"""(?:[^\s"'`;&|<>(),\\]|,(?![\s"']|[\w.-]{1,80}=|\Z))++"""
# An operator is part of a password only in the last word of a line, and where no command or parameter follows it.
_OPERATORS = r"(?:(?:[;&|<>()]{1,3}(?=[a-z]*+[A-Z0-9!#%^*@])[\w!#%^*@+~?-]++){1,8}+[;&|<>()]?(?=\r?\n|\Z))?"
_BARE = lazy_pattern(rf"""(?:["'](?=[^\s"']++\Z))?(?P<value>{_PLAIN}{_OPERATORS})""")
_SCHEME = lazy_pattern(SCHEME)
_COOKIE = lazy_pattern(r"""(?:; ?)?[\w.-]++=([^\s;"'`\\&|<>()]*+)""")
_TAG_CONTENT = lazy_pattern(r"[^<\r\n]*?(?=[<\r\n]|\]\]>)")
_PHRASE = lazy_pattern(r"[^\s;&|<>/]++(?: [^\s;&|<>/-][^\s;&|<>/]*+)++")
_LINE_END = lazy_pattern(r"""[ \t]*(?:\r?\n|\Z|\\[nr]|["'])|[ \t]+#""")
_KEYWORD = lazy_pattern(
    r"(?i:none|null|nil|true|false|undefined|string|bytes|bool(?:ean)?|number|text|required|optional|hidden|read|write"
    r"|await|lambda|function|option|argument|parameter|instead|prompt|changed|invalid|incorrect|missing|expired|empty)"
    r"|[A-Z][A-Za-z]*(?:Str|String|Type|Field|Key|Token|Secret|Password)"
)
_SUBSCRIPT = lazy_pattern(r"[A-Za-z_][\w.]*+\[(?:.*\][\w.]*|)")
_ATTRIBUTE = lazy_pattern(r"[A-Za-z_$]\w*+(?:(?:\??\.|->|::)[A-Za-z_]\w*+)++!?")
_HEADER_VALUE = lazy_pattern(rf"{SCHEME}[^\s;&|<>]+|[\w.-]++=[^\s;]*+(?:; [\w.-]++=[^\s;]*+)++")
_SETTING_WORD = lazy_pattern(r"[a-z]{12,}|[A-Za-z0-9]++(?:-[A-Za-z0-9]++)++")
_IDENTIFIER = lazy_pattern(r"[A-Za-z_]\w*")
_BLOCK_START = lazy_pattern(r"(?:[|>][+-]?)?[ \t]*\r?(?=\n)")
_MARGIN = lazy_pattern(rf"{LINE_NUMBER}?(?P<indent>(?:[+<>]|-(?! [^ -]))?[ \t]*+)")
_BLOCK_KEY = lazy_pattern(rf"""(?:\A|["'=]){_MARGIN.pattern}(?P<item>(?:- +)?)[\w.-]++\Z""")
_BLOCK_LINE = lazy_pattern(
    r"""(?P<item>- +)?(?:(?P<key>[\w.-]++): +)?["']?(?P<value>[^\s"']*+)["']?[ \t]*\r?(?=\n|\Z)"""
)
_FLOW_LIST = lazy_pattern(r"\[[^\[\]\n\"'()]*+\]")
_FLOW_ITEM = lazy_pattern(r"[^\s,\[\]]+")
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

# Every text in which `assigned` finds something matches this. Polars and Python read it alike. It counts no characters,
# since each count multiplies the states of an automaton.
_UNNAMED_MARKER = (
    r"(?:curl|wget) [^\n;|&]*-(?:[sSLkfiv]*u|b )|(?:mysql|mariadb|mongo|sshpass| login)[^\n;|&]* -p|redis-cli| -P "
    r"|ldap[a-z]+ |gh secret set|sudo -S|-password-stdin|(?:ch|ht)passwd|To-SecureString|(?i:identified by) "
)
_TO_VALUE = rf"""[\\"',]*(?:[ \t\r\n]|\\+[rn])[ \t\n]*[^ \t\n]*[ \t"'\\+-]*(?i:{VALUE_KEY})[\\"' ]*[:=]"""
_TO_CONTENT = (
    r"""</(?:name|key)>| [A-Za-z:]+=\\*"|\\*"(?: [{ ]|[\r\n]|\\+[rn])"""
    r"""|(?:[ \t|│]|\\+(?:t|u2502))+[^ \t\n\\"]*(?:[0-9!#$%^&*+~?@]|[a-z][A-Z])"""
    r"""[^ \t\n]*[ \t|│]*(?:[\r\n"']|\\+[rnu]|  |$)"""
)
MARKER = (
    rf"""{NAME_END}(?:[\\"'\]*]*[ \t]*[:=?>]|\]?\\*["'][ \t]*[,}}]|[ (]\\*["']|{_TO_VALUE}|{_TO_CONTENT})"""
    rf"|(?:--|[ \"']-|(?:ENV|ARG|set|setx|setenv|login [^ ]+) +)[A-Za-z0-9_.-]*{NAME_END}[ \t]|{_UNNAMED_MARKER}"
)


def assigned(text: str) -> Iterator[SecretPlace]:
    """Yield the secrets that the text assigns, as it stands. Two of them may overlap."""
    done = block_end = 0
    for name_end in _name_ends(text):
        if name_end.start() < done or not (link := _LINK.match(text, name_end.end())):
            continue
        line = text[max(0, name_end.start() - _NEARBY) : name_end.end()].rpartition("\n")[2]
        name = _last_name(line)
        before = line[: -len(name)]
        said = max(secrecy(name), secrecy(name_end[0]) if " " in name_end[0] else Secrecy.NONE)
        if before.endswith("${") and (default := _place(_DEFAULT.match(text, name_end.end()), "value")):
            yield from [default] if is_secret(default.value, said) and not _KEYWORD.fullmatch(default.value) else []
        if not said or before.endswith(("${", "$")) or line.endswith("/passwd"):
            continue
        if name.strip("-") in ("secret", "Secret"):  # which is prose, or an option that names one, as often as not
            said = Secrecy.POSSIBLE
        if link["colon"] is not None and (block := _BLOCK_START.match(text, link.end())):
            if said is Secrecy.CERTAIN and block.end() >= block_end:
                found, block_end = _block(text, block.end(), line, is_scalar=bool(block[0].strip()))
                yield from found
        elif _is_assignment(link, name, before):
            found, done = _values(text, link, name, before, said)
            yield from found
    yield from unnamed(text)


def unnamed(text: str) -> Iterator[SecretPlace]:
    """Yield the passwords and cookies that the commands in a text give to a program with no name before them."""
    if not matcher(_UNNAMED_MARKER)(text):
        return
    for option in _COOKIE_OPTION.finditer(text):
        yield from _cookies(text, option.end(), is_first_only=False)[0]
    done = 0
    for option in _UNNAMED_VALUE.finditer(text):
        if option.end() >= done and (value := _quoted(text, option.end(), "") or _bare(text, option.end())):
            done = value.end
            if option["as_user"] is not None:  # some services take a key as the user, and no password
                value = SecretPlace(value.start, value.end - 1, value.value[:-1])
            is_clause = option[0].lower().startswith("identified") and text[value.start - 1] not in "\"'"
            if is_secret(value.value, Secrecy.CERTAIN) and not is_clause and not value.value.startswith("-"):
                yield value


def _name_ends(text: str) -> Iterator[re.Match[str]]:
    """Yield the ends of the names that may be secrets'. `re` is slow, so it reads only the stretches that have one."""
    at = 0
    while at < len(text):
        found = _WORD_END.search(text, at + _STRETCH)
        end = found.end() if found else len(text)
        if matcher(NAME_END)(text[at:end]):
            yield from _NAME_END.finditer(text, at, end)
        at = end


def secrecy_before(text: str, at: int) -> Secrecy:
    """Return the secrecy of the name, if any, to which what starts here is assigned."""
    line = text[max(0, at - LONGEST_NAME) : at].rstrip("\"'").rstrip(" \t")
    return secrecy(_last_name(line.rstrip(":= \"']"))) if line.endswith((":", "=")) else Secrecy.NONE


def _last_name(line: str) -> str:
    found = _NAME_START.match(line[: -LONGEST_NAME - 1 : -1])
    return found[0][::-1] if found else ""


def _is_assignment(link: re.Match[str], name: str, before: str) -> bool:
    if link["pair"] or link["quote"] or link["form"]:
        return _PAIR_NAME.search(before[-LONGEST_NAME:]) is not None
    if link["variable"]:
        return before.endswith('variable "')
    if link["setter"]:
        return name.rpartition(".")[2].lower().startswith(("set", "with"))
    if link["tag"] and link["tag"].startswith(" "):
        return "<" in before and not any(mark in before.rpartition("<")[2] for mark in " >")
    if link["space"] and "|" in link["space"]:  # a table's row begins with a bar too, and a pipeline does not
        return "|" in before and _is_directive(link, before + name)
    if link["space"] and name.startswith("-"):
        return not _FLAG.match(name) and not _PROMPTING.search(before) and not link.string.startswith("-", link.end())
    if link["space"]:
        is_sql = name.lower() == "password" and link.string.startswith("'", link.end()) and _ACCOUNT.search(before)
        return (
            bool(is_sql)
            or _SETTER.search(before[-2 * LONGEST_NAME :]) is not None
            or _is_directive(link, before + name)
        )
    return not before.endswith(":") or link["colon"] != ""  # an ARN has `:secret:name`


def _is_directive(link: re.Match[str], line: str) -> bool:
    word = _LINE_START.fullmatch(line) and _LAST_WORD.match(link.string, link.end())
    return bool(word and looks_generated(word[0].split()[0]))


def _values(text: str, link: re.Match[str], name: str, before: str, said: Secrecy) -> tuple[list[SecretPlace], int]:
    """Return the secrets that follow a name, and the end of what was read."""
    at = link.end()
    if link["tag"]:
        content = _place(_TAG_CONTENT.match(text, at), 0)
        is_phrase = content and (len(content.value.split()) == 1 or _PHRASE.fullmatch(content.value))
        return [content] if content and is_phrase and is_secret(content.value, said) else [], at
    if quoted := _quoted(text, at, before + name + link[0]):
        is_one = is_secret(quoted.value, said) and not _is_constant_name(quoted.value, name)
        arrow = _REPLACED_BY.match(text, quoted.end)
        if arrow and (new := _quoted(text, arrow.end(), "")) and is_secret(new.value, said):
            return [quoted, new] if is_one else [new], new.end
        return ([quoted], quoted.end) if is_one else ([], at)
    if link["colon"] is not None and (items := _FLOW_LIST.match(text, at)):
        found = (SecretPlace(*item.span(), item[0]) for item in _FLOW_ITEM.finditer(text, *items.span()))
        return [item for item in found if is_secret(item.value, min(said, Secrecy.POSSIBLE))], items.end()
    if name.lower().endswith("cookie") and _COOKIE.match(text, at):
        return _cookies(text, at, is_first_only="set" in name.lower())
    if scheme := _SCHEME.match(text, at) if said > Secrecy.IF_RANDOM else None:
        at = scheme.end()
    if not (bare := _bare(text, at)):
        return [], at
    if scheme:
        is_one = is_secret(
            bare.value, Secrecy.POSSIBLE if bare.value.islower() and bare.value.isalpha() else Secrecy.CERTAIN
        )
    else:
        is_one = is_secret(bare.value, said) and _is_data(bare, link, name, before)
    # A query string may be the value of a name that turns out to be no secret's, and hold one that is.
    return ([bare], bare.end) if is_one else ([], at if bare.end - at < _NEARBY else bare.end)


def _is_constant_name(value: str, name: str) -> bool:
    """Return whether code only gives a name to a name, as in `ID_TOKEN = "idToken"` and `KEY_VARIABLE = "API_KEY"`."""
    if not _IDENTIFIER.fullmatch(value) or not secrecy(value) or (value.isalpha() and value.islower()):
        return False
    return value.isupper() or value.lower().replace("_", "") == name.lower().replace("_", "")


def _place(found: re.Match[str] | None, group: int | str) -> SecretPlace | None:
    return SecretPlace(*found.span(group), found[group]) if found else None


def _quoted(text: str, at: int, before: str) -> SecretPlace | None:
    """Return the content of the quotes that open here, unless it may be a command, or what lies between two strings."""
    if not (found := _QUOTED.match(text, at)):
        return None
    group = found.lastindex or 1
    value, quote = found[group], found[0][-1]
    if not value or (quote == '"' and runs_a_command(value)) or value[0] in "\"'":
        return None
    if before.count(quote) % 2:  # as in `grep "password=" a | grep "b"`, or else after an apostrophe
        is_one = looks_generated(value) and not any(mark in value for mark in ";&|<>(),")
    else:
        is_one = " " not in value or any(each.fullmatch(value) for each in (_PHRASE, _HEADER_VALUE))
    return _place(found, group) if is_one else None


def _bare(text: str, at: int) -> SecretPlace | None:
    """Return the word that starts here, without the brackets and the full stop that close what is around it."""
    if not (found := _BARE.match(text, at)):
        return None
    value = found["value"].rstrip(".")
    value = value if is_reference(value) or "[" in value else value.rstrip("}]")
    if not value or (value.endswith("$") and text.startswith("(", found.end())):
        return SecretPlace(at, found.end(), "")  # no secret, and yet it has been read
    return SecretPlace(found.start("value"), found.start("value") + len(value), value)


def _is_data(bare: SecretPlace, link: re.Match[str], name: str, before: str) -> bool:
    """Return whether an unquoted word is a value, and not code or prose."""
    text, value = link.string, bare.value
    if _KEYWORD.fullmatch(value) or _SUBSCRIPT.fullmatch(value) or value.startswith(("{", "[", "${", "!!")):
        return False
    is_attribute = _ATTRIBUTE.fullmatch(value.partition("(")[0])
    is_identifier = is_attribute or _IDENTIFIER.fullmatch(value.partition("(")[0])
    if is_identifier and (text.startswith("(", bare.end) or value.endswith(")")):
        return False
    is_code = link["spaced"] or text.startswith((",", ")"), bare.end) or before.endswith(("(", ", "))
    if is_identifier and secrecy(value) and (is_code or is_attribute or value.isupper() or name.endswith(value)):
        return False
    if link["colon"] == "":  # `token:hash@host` and `file:line` have this form too
        return looks_generated(value) and not any(mark in value for mark in "@:")
    if looks_generated(value) or link["code"]:  # Markdown sets names and types as code too
        return looks_generated(value)
    if link["spaced"]:
        is_word = value.isdigit() or _SETTING_WORD.fullmatch(value)
        return bool(len(value) > 3 and is_word and _LINE_END.match(text, bare.end))
    is_alone = ":" not in link[0] or _LINE_END.match(text, bare.end)
    shortest = 6 if link["space"] else 4  # "pass --password to the tool"
    return bool(len(value) >= shortest and is_alone and not is_code and not is_attribute)


def _cookies(text: str, at: int, *, is_first_only: bool) -> tuple[list[SecretPlace], int]:
    found = []
    while cookie := _COOKIE.match(text, at):
        at = cookie.end()
        if is_secret(cookie[1], Secrecy.CERTAIN):
            found.append(SecretPlace(*cookie.span(1), cookie[1]))
        if is_first_only:
            break
    return found, at


def _block(text: str, at: int, first: str, *, is_scalar: bool) -> tuple[list[SecretPlace], int]:
    """Return the secrets in the lines of YAML that are indented under `first`, and where those lines end."""
    if not (key := _BLOCK_KEY.search(first)):
        return [], at
    found, column = [], len(key["indent"]) + len(key["item"])
    while text.startswith("\n", at) and (margin := _MARGIN.match(text, at + 1)):
        line = _BLOCK_LINE.match(text, margin.end())
        if len(margin["indent"]) + bool(line and line["item"]) <= column:
            break
        if line and secrecy_within(Secrecy.CERTAIN, line["key"] or ""):
            said = Secrecy.CERTAIN if is_scalar or (line["item"] and not line["key"]) else Secrecy.POSSIBLE
            if is_secret(line["value"], said) and not any(mark in line["value"] for mark in ";&|<>()`"):
                found.append(SecretPlace(*line.span("value"), line["value"]))
        if (at := text.find("\n", margin.end())) < 0:
            at = len(text)
    return found, at
