"""Made-up secrets, and the names, types and shapes in which traces carry them."""

import base64
import gzip
import io
import json
import random
import re
import shlex
import string
import textwrap
from urllib.parse import quote

import polars as pl
from hypothesis import strategies as st

_STEMS = [
    "password", "passwd", "passphrase", "client secret", "secret access key", "api key", "access token", "secret key",
    "private key", "refresh token", "auth token", "db pass", "signing key", "password 2", "api key prod",
]  # fmt: skip
_OWNERS = ["", "db2", "s3", "oauth2", "new", "x", "my app", "auth0"]
_STYLES = [
    "_".join,
    "-".join,
    ".".join,
    lambda words: "_".join(words).upper(),
    lambda words: "-".join(words).title(),
    lambda words: words[0] + "".join(map(str.title, words[1:])),
]
# Names that are one word to a shell or a URL.
NAMES = st.builds(
    lambda owner, stem, style: style(f"{owner} {stem}".split()), *map(st.sampled_from, (_OWNERS, _STEMS, _STYLES))
) | st.sampled_from(["token", "Authorization", "CI_JOB_TOKEN", "pwd", "credentials"])
KEYS = NAMES | st.sampled_from(["new password", "user[password]", "Cookie", "Set-Cookie", "API Key"])

FIELDS = {
    "a string": lambda key, secret: {key: secret},
    "a list": lambda key, secret: {key: ["first", secret]},
    "an object": lambda key, secret: {key: {"current": secret, "older": [{"v": secret}]}},
    "deep down": lambda key, secret: {"a": [{"b": 1.5, key: secret, "c": None}]},
    "a variable": lambda key, secret: {"env": [{"name": key, "value": secret}]},
    "a variable, value first": lambda key, secret: {"Value": secret, "Key": key},
    "a header pair": lambda key, secret: {"headers": [["Accept", "*/*"], [key.replace(" ", "-"), secret]]},
    "an argument list": lambda key, secret: {"argv": ["tool", "--" + key.replace(" ", "-"), secret]},
}
COMMANDS = {
    "a variable": "{name}={secret} ./deploy.sh",
    "exported": "export {name}='{secret}' && make",
    "in double quotes": 'docker run -e {name}="{secret}" app',
    "an option": "tool --{name} {secret} -v",
    "an option with =": "tool --{name}={secret}; ls",
    "a header": 'curl -H "{name}: {secret}" https://example.com',
    "a scheme": "curl -H 'Authorization: Bearer {secret}' https://example.com",
    "a cookie": "curl -H 'Cookie: theme=dark; sid={secret}' https://example.com",
    "a query": "curl 'https://example.com/a?x=1&{name}={secret}&y=2'",
    "JSON": """curl -d '{{"a": 1, "{name}": "{secret}"}}' https://example.com""",
    "escaped JSON": r'curl -d "{{\"{name}\":\"{secret}\"}}" https://example.com',
    "curl's user": "curl -s -u kim:{secret} https://example.com",
    "mysql": "mysql -u root -p{secret} shop",
}
FILES = {
    "dotenv": "DEBUG=1\n{name}={secret}\nPORT=80",
    "ini": "[default]\n{name} = {secret}\n",
    "YAML": "db:\n  {name}: {secret}\n  port: 1",
    "YAML in quotes": 'db:\n  {name}: "{secret}"  # rotated',
    "a container's variable": "env:\n  - name: {name}\n    value: {secret}\n",
    "code": 'def f():\n    os.environ["{name}"] = "{secret}"\n',
    "a keyword": "connect(host='db', {name}='{secret}')",
    "XML": "<db>\n  <{name}>{secret}</{name}>\n</db>",
    "pretty JSON": '{{\n  "a": 1,\n  "{name}": [\n    "{secret}"\n  ]\n}}',
    "a log": "[INFO] it's {name}={secret}, retrying",
    "a YAML block": "db:\n  password: |\n    {secret}\n  port: 1",
    "a YAML list": "api_keys:\n- {secret}\nport: 1",
}
PRINTERS = {
    "as it is": lambda at, line: line,
    "cat -n": lambda at, line: f"{at:6}\t{line}",
    "an agent's Read": lambda at, line: f"{at:6}→{line}",
    "grep -n": lambda at, line: f"{at}:{line}",
    "grep -rn -A": lambda at, line: f"conf/app.d-{at}-{line}",
    "added": lambda at, line: f"+{line}",
    "removed": lambda at, line: f"-{line}",
    "in colour": lambda at, line: f"\x1b[32m+\x1b[m\x1b[32m{line}\x1b[m",
}
WRAPPERS = {
    "in JSON": lambda text: json.dumps({"stdout": text, "code": 0}),
    "in a repr": lambda text: repr({"out": [text]}),
    "in an object's repr": lambda text: f"Result(content={text!r}, ok=True)",
    "in cut JSON": lambda text: json.dumps({"body": f"{text}\nand so on"})[:-5],
    "percent-encoded": lambda text: "https://example.com/?q=" + quote(text, safe="→"),
    "after words": lambda text: f"The tool said:\n{text}",
    "in a command": lambda text: f"echo {shlex.quote(text)}" if "'" not in text else text,
}


def made_up(seed, length=14):
    """Too short and too plain for a detector, so that only its place gives it away."""
    return "Zq7" + "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=length - 3))


def printed(text, printer):
    return "\n".join(PRINTERS[printer](at, line) for at, line in enumerate(text.split("\n"), 8))


def private_key(seed):
    """Return a key in PEM, and the lines of its body."""
    lines = textwrap.wrap(base64.b64encode(random.Random(seed).randbytes(160)).decode(), 64)
    return "\n".join(["-----BEGIN RSA PRIVATE" + " KEY-----", *lines, "-----END RSA PRIVATE KEY-----"]), lines


def _one_of(table):
    return st.sampled_from(list(table))


@st.composite
def values(draw, seed):
    """A map that holds a secret, and the secrets."""
    if draw(st.integers(0, 9)) == 0:
        number = random.Random(seed).randrange(10**10, 10**11)
        return {draw(_one_of(["db2_password", "passcode", "user.password"])): number}, [str(number)]
    return FIELDS[draw(_one_of(FIELDS))](draw(KEYS), made_up(seed)), [made_up(seed)]


@st.composite
def texts(draw, seed):
    """A text that holds secrets, and the secrets."""
    secrets = [made_up(seed)]
    match draw(_one_of(["value", "command", "file", "key"])):
        case "value":
            value, secrets = draw(values(seed))
            text = draw(st.sampled_from([json.dumps, repr]))(value)
        case "command":
            text = COMMANDS[draw(_one_of(COMMANDS))].format(name=draw(NAMES), secret=secrets[0])
        case "file":
            text = FILES[draw(_one_of(FILES))].format(name=draw(NAMES), secret=secrets[0])
            text = printed(text, draw(_one_of(PRINTERS)))
        case "key":
            text, lines = private_key(seed)
            secrets = [max(line.replace("/", "+").strip("=").split("+"), key=len) for line in lines]
            secrets = [each for each in secrets if len(each) > 9]
            text = printed(text, draw(_one_of(PRINTERS)))
            text = json.dumps(text.split("\n")) if draw(st.booleans()) else text
    for wrapper in draw(st.lists(_one_of(WRAPPERS), max_size=2, unique=True)):
        text = WRAPPERS[wrapper](text)
    return text, secrets


def unpacked(output):
    """Return a report's bytes, and whatever is compressed in them: the data of a page, or the rows of Parquet."""
    parts = [
        gzip.decompress(base64.b64decode(each)) for each in re.findall(rb'application/gzip" id=".*?">(.*?)<', output)
    ]
    if output.startswith(b"PAR1"):
        parts.append(pl.read_parquet(io.BytesIO(output)).write_json().encode())
    return b"\n".join([output, *parts])
