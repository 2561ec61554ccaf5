"""This module finds the values that plain text gives to a secret's name: in settings, commands, URLs, YAML and code."""

import re
from collections.abc import Iterator

from tracepolicy.scan.detectors import commands
from tracepolicy.scan.detectors.extents import COOKIE, PHRASE, bare_value, cookie_values, place_of, quoted_value
from tracepolicy.scan.detectors.literals import LINE_NUMBER
from tracepolicy.scan.detectors.names import (
    LONGEST_NAME,
    NAME_END,
    NAME_KEY,
    VALUE_KEY,
    Secrecy,
    secrecy,
)
from tracepolicy.scan.detectors.values import (
    SCHEME,
    SecretPlace,
    is_secret,
    looks_generated,
)
from tracepolicy.scan.detectors.yaml_blocks import block_secrets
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
_SCHEME = lazy_pattern(SCHEME)
_TAG_CONTENT = lazy_pattern(r"[^<\r\n]*?(?=[<\r\n]|\]\]>)")
_LINE_END = lazy_pattern(r"""[ \t]*(?:\r?\n|\Z|\\[nr]|["'])|[ \t]+#""")
_KEYWORD = lazy_pattern(
    r"(?i:none|null|nil|true|false|undefined|string|bytes|bool(?:ean)?|number|text|required|optional|hidden|read|write"
    r"|await|lambda|function|option|argument|parameter|instead|prompt|changed|invalid|incorrect|missing|expired|empty)"
    r"|[A-Z][A-Za-z]*(?:Str|String|Type|Field|Key|Token|Secret|Password)"
)
_SUBSCRIPT = lazy_pattern(r"[A-Za-z_][\w.]*+\[(?:.*\][\w.]*|)")
_ATTRIBUTE = lazy_pattern(r"[A-Za-z_$]\w*+(?:(?:\??\.|->|::)[A-Za-z_]\w*+)++!?")
_SETTING_WORD = lazy_pattern(r"[a-z]{12,}|[A-Za-z0-9]++(?:-[A-Za-z0-9]++)++")
_IDENTIFIER = lazy_pattern(r"[A-Za-z_]\w*")
_BLOCK_START = lazy_pattern(r"(?:[|>][+-]?)?[ \t]*\r?(?=\n)")
_FLOW_LIST = lazy_pattern(r"\[[^\[\]\n\"'()]*+\]")
_FLOW_ITEM = lazy_pattern(r"[^\s,\[\]]+")
# Every text in which `assigned` finds something matches this. Polars and Python read it alike. It counts no characters,
# since each count multiplies the states of an automaton.
_TO_VALUE = rf"""[\\"',]*(?:[ \t\r\n]|\\+[rn])[ \t\n]*[^ \t\n]*[ \t"'\\+-]*(?i:{VALUE_KEY})[\\"' ]*[:=]"""
_TO_CONTENT = (
    r"""</(?:name|key)>| [A-Za-z:]+=\\*"|\\*"(?: [{ ]|[\r\n]|\\+[rn])"""
    r"""|(?:[ \t|│]|\\+(?:t|u2502))+[^ \t\n\\"]*(?:[0-9!#$%^&*+~?@]|[a-z][A-Z])"""
    r"""[^ \t\n]*[ \t|│]*(?:[\r\n"']|\\+[rnu]|  |$)"""
)
MARKER = (
    rf"""{NAME_END}(?:[\\"'\]*]*[ \t]*[:=?>]|\]?\\*["'][ \t]*[,}}]|[ (]\\*["']|{_TO_VALUE}|{_TO_CONTENT})"""
    rf"|(?:--|[ \"']-|(?:ENV|ARG|set|setx|setenv|login [^ ]+) +)[A-Za-z0-9_.-]*{NAME_END}[ \t]|{commands.MARKER}"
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
        if before.endswith("${") and (default := place_of(_DEFAULT.match(text, name_end.end()), "value")):
            yield from [default] if is_secret(default.value, said) and not _KEYWORD.fullmatch(default.value) else []
        if not said or before.endswith(("${", "$")) or line.endswith("/passwd"):
            continue
        if name.strip("-") in ("secret", "Secret"):  # which is prose, or an option that names one, as often as not
            said = Secrecy.POSSIBLE
        if link["colon"] is not None and (block := _BLOCK_START.match(text, link.end())):
            if said is Secrecy.CERTAIN and block.end() >= block_end:
                found, block_end = block_secrets(text, block.end(), line, is_scalar=bool(block[0].strip()))
                yield from found
        elif _is_assignment(link, name, before):
            found, done = _values(text, link, name, before, said)
            yield from found
    yield from commands.passwords(text)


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
        content = place_of(_TAG_CONTENT.match(text, at), 0)
        is_phrase = content and (len(content.value.split()) == 1 or PHRASE.fullmatch(content.value))
        return [content] if content and is_phrase and is_secret(content.value, said) else [], at
    if quoted := quoted_value(text, at, before + name + link[0]):
        is_one = is_secret(quoted.value, said) and not _is_constant_name(quoted.value, name)
        arrow = _REPLACED_BY.match(text, quoted.end)
        if arrow and (new := quoted_value(text, arrow.end(), "")) and is_secret(new.value, said):
            return [quoted, new] if is_one else [new], new.end
        return ([quoted], quoted.end) if is_one else ([], at)
    if link["colon"] is not None and (items := _FLOW_LIST.match(text, at)):
        found = (SecretPlace(*item.span(), item[0]) for item in _FLOW_ITEM.finditer(text, *items.span()))
        return [item for item in found if is_secret(item.value, min(said, Secrecy.POSSIBLE))], items.end()
    if name.lower().endswith("cookie") and COOKIE.match(text, at):
        return cookie_values(text, at, is_first_only="set" in name.lower())
    if scheme := _SCHEME.match(text, at) if said > Secrecy.IF_RANDOM else None:
        at = scheme.end()
    if not (bare := bare_value(text, at)):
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
