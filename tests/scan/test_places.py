"""Secrets that only a name or a place gives away are hidden, and what only resembles them stays."""

import base64
import json
from functools import partial
from itertools import cycle

import pytest
import yaml

from tests import planted
from tracepolicy.redaction.tokenizer import tokenizer_of
from tracepolicy.scan.commands import effects_of
from tracepolicy.scan.detectors import DETECTORS, detect, mask
from tracepolicy.scan.detectors import tokenizer as tokenizer_module
from tracepolicy.scan.shell import commands

TOKENIZER = tokenizer_of(b"k" * 16, ["secrets", "pii"])
SECRET, LONG = planted.made_up(1), planted.made_up(2, 32)
HEX = LONG[:16].encode().hex()[::-1].replace("6", "e")


def stored(text):
    return TOKENIZER.text(text)


def assert_hidden(text, secrets):
    result = stored(text)
    assert not [each for each in secrets if each in result or each in mask(text)], result
    assert mask(result) == mask(text)
    assert stored(result) == result
    assert detect(result, DETECTORS) == detect(text, DETECTORS)
    return result


@pytest.mark.parametrize("shape", planted.FIELDS)
def test_a_field_is_hidden_whatever_its_name_and_type_and_json_stays_json(shape):
    for key in ("db2_password", "s3_secret_access_key", "db.password", "x-api-key", "apiKey", "new password", "Cookie"):
        for secret in (SECRET, LONG):
            value = planted.FIELDS[shape](key, secret)
            assert json.loads(assert_hidden(json.dumps(value), [secret])).keys() == value.keys()
            assert_hidden(repr(value), [secret])


@pytest.mark.parametrize(
    "name", ["STRIPE_KEY", "ACME_KEY_PROD", "hmac_key", "routing_key", "openaiKey", "GITHUB_PAT", "githubPat"]
)
def test_a_key_that_is_named_for_its_service_or_use_is_hidden_only_if_it_is_random(name):
    for form in ('{{"{}": "{}"}}', "{}={}", "  {}: {}\n", '["{}", "{}"]'):
        for key in (LONG, HEX, f"key-{HEX}", f"{LONG[:15]}+/{LONG[15:]}=="):
            assert mask(form.format(name, key)) == form.format(name, "<secret>")
            assert_hidden(form.format(name, key), [key])
        for plain in ("orders.eu2west.created", f"orders.{HEX}", f"uploads/{HEX}", "myAppSettingsStorageV2", "key one"):
            assert stored(form.format(name, plain)) == form.format(name, plain)


@pytest.mark.parametrize(
    "name", ["key", "sort_key", "CACHE_KEY", "S3_KEY", "Idempotency-Key", "tenant_key", "STRIPE_PUBLIC_KEY", "compat"]
)
def test_a_key_that_only_finds_something_stays(name):
    for text in (json.dumps({name: HEX}), f"{name}={LONG}"):
        assert stored(text) == mask(text) == text


@pytest.mark.parametrize("shape", planted.FILES)
def test_a_file_is_hidden_however_a_tool_prints_it(shape):
    for printer, wrap in zip(planted.PRINTERS, cycle(planted.WRAPPERS.values())):
        text = planted.printed(planted.FILES[shape].format(name="DB2_PASSWORD", secret=SECRET), printer)
        assert_hidden(text, [SECRET])
        assert_hidden(wrap(text), [SECRET])


@pytest.mark.parametrize(
    "form",
    [
        "https://b.example.com/k?X-Amz-Expires=300&X-Amz-Signature={}&x-id=GetObject",
        "https://b.example.com/k?X-Goog-Signature={}",
        "https://b.example.com/c/b?sv=2022-11-02&sig={}&sp=r",
        '<a href="https://b.example.com/c?Expires=1&amp;Signature={}">',
        "https://api.example.com/maps?key={}&q=Oslo",
        "https://app.example.com/callback?code={}",
        "Authorization: AWS4-HMAC-SHA256 SignedHeaders=host, Signature={}",
        "git clone https://{}@git.example.com/a.git",
        "app:{}@tcp(db:3306)/shop",
        "jdbc:oracle:thin:kim/{}@db:1521/shop",
    ],
)
def test_an_address_loses_only_its_credential(form):
    for secret in (LONG, HEX):
        text = form.format(secret)
        assert mask(text).endswith(form.format("<secret>").rpartition("SHA256")[2])
        for wrap in planted.WRAPPERS.values():
            assert_hidden(wrap(text), [secret])


@pytest.mark.parametrize(
    "form",
    [
        "curl -sSu kim:{} https://example.com",
        "curl -u {}: https://example.com",
        "curl -b 'sid={0}' -u kim:{0} https://example.com",
        "mongosh -u kim -p {} shop",
        "helm registry login r.example.com -u kim -p {}",
        "sqlcmd -S db -U sa -P '{}'",
        "unzip -P {} a.zip",
        "ldapsearch -D cn=kim -w {}",
        'gh secret set DEPLOY --body "{}"',
        "echo {} | docker login -u kim --password-stdin",
        "echo '{}' | sudo -S true",
        'echo "kim:{}" | chpasswd',
        "htpasswd -bc users kim {}",
        'ConvertTo-SecureString "{}" -AsPlainText',
    ],
)
def test_a_program_that_takes_a_password_with_no_name_loses_it_but_not_a_variable(form):
    assert mask(form.format(LONG)) == form.format("<secret>")
    assert_hidden(json.dumps({"command": form.format(LONG)}), [LONG])
    assert stored(form.format("$PW")) == form.format("$PW")


@pytest.mark.parametrize(
    "form",
    [
        "POSTGRES_PASSWORD: ${{PG_PASSWORD:-{}}}",
        "password: &shared {}",
        "port 6379\nrequirepass {}\nsave 60",
        "machine example.com\n  login kim\n  password {}",
        "Key         Value\npassword    {}\nuser        kim",
        "| user | kim |\n| password | {} |",
        "  proxy_set_header X-Api-Key {};",
        'variable "db_password" {{\n  type    = string\n  default = "{}"\n}}',
        '  ~ password = "{0}" -> "{0}"',
        "<name>fs.s3a.secret.key</name>\n<value>{}</value>",
        "<key>Password</key><string>{}</string>",
        '<entry key="db.password">{}</entry>',
        '<wsse:Password Type="text">{}</wsse:Password>',
        "<password><![CDATA[{}]]></password>",
        'Content-Disposition: form-data; name="password"\n\n{}\n--end',
        "<Password>\n  {}\n</Password>",
        "│ password │ {} │",
        "- **Password:** {}",
        "**API key**: `{}`",
        "CREATE ROLE kim LOGIN PASSWORD '{}';",
        'source.setPassword("{}");',
    ],
)
def test_a_setting_is_hidden_in_each_syntax_however_a_tool_prints_it(form):
    assert mask(form.format(SECRET)) == form.format("<secret>")
    for printer in planted.PRINTERS:
        text = planted.printed(form.format(SECRET), printer)
        assert_hidden(text, [SECRET])
        assert_hidden(json.dumps({"stdout": text}), [SECRET])


def manifest(kind, value, *, is_sorted):
    fields = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "shop"}, "data": {"DSN": value, "a.b": value}}
    return dict(sorted(fields.items())) if is_sorted else fields


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize(
    "dump", [json.dumps, partial(yaml.dump, sort_keys=False), partial(yaml.dump_all, sort_keys=False)]
)
def test_a_kubernetes_secret_loses_its_data_and_the_config_maps_beside_it_keep_theirs(dump, is_sorted):
    def listed(value):
        kinds = [("ConfigMap", LONG), ("Secret", value), ("ConfigMap", LONG), ("Secret", value)]
        return dump([manifest(*each, is_sorted=is_sorted) for each in kinds])

    assert mask(listed(SECRET)) == listed(SECRET).replace(SECRET, "<secret>")
    for printer in planted.PRINTERS:
        text = json.dumps({"stdout": planted.printed(listed(SECRET), printer)})
        assert assert_hidden(text, [SECRET]).count(LONG) == 4


@pytest.mark.parametrize("line", ["docker login -u kim -p {} r.example.com", "/bin/mysql -p{} shop", "curl -u kim:{}"])
def test_a_list_of_arguments_is_read_as_a_command(line):
    for dump in (json.dumps, repr, partial(json.dumps, indent=1)):
        text, shown = (dump({"argv": line.format(each).split(), "n": 1}) for each in (f"{SECRET};a", "<secret>"))
        assert mask(text) == shown
        assert_hidden(json.dumps({"args": text}), [SECRET])


def test_a_signature_is_hidden_with_its_escapes():
    link = f"https://b.example.com/c?sv=1&sig={LONG}%2B{SECRET}%2Fa%3D&sp=r"
    assert mask(link) == "https://b.example.com/c?sv=1&sig=<secret>&sp=r"
    assert_hidden(json.dumps([link]).replace("&", "\\u0026"), [LONG, SECRET])


@pytest.mark.parametrize("printer", planted.PRINTERS)
def test_no_line_of_a_private_key_is_left(printer):
    key, lines = planted.private_key(3)
    text = planted.printed(key, printer)
    parts = text.split("\n")
    for whole in (text, json.dumps(parts), "\n".join(parts[1:]), "\n".join(parts[:-1])):
        assert_hidden(whole, [line[-16:] for line in lines])
        assert_hidden(json.dumps({"out": whole}), [line[-16:] for line in lines])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("POSTGRES_PASSWORD=swordfish", "POSTGRES_PASSWORD=<secret>"),
        ("password: swordfish  # old", "password: <secret>  # old"),
        ("DB_PASS=p&Ss;w0rd\nA=1", "DB_PASS=<secret>\nA=1"),
        ("PASSPHRASE='correct horse battery' gpg", "PASSPHRASE='<secret>' gpg"),
        ("keytool -storepass tulips -list", "keytool -storepass <secret> -list"),
        ("redis-server --requirepass tulips", "redis-server --requirepass <secret>"),
        ("8:password: tulips\napp.yml:api_key: tulips", "8:password: <secret>\napp.yml:api_key: <secret>"),
        ('psk="tulips7"', 'psk="<secret>"'),
        ("ENV API_TOKEN abc123def", "ENV API_TOKEN <secret>"),
        ("CREATE USER kim WITH PASSWORD 'tulip';", "CREATE USER kim WITH PASSWORD '<secret>';"),
        ("api_keys: [abc123def, ghi456jkl]", "api_keys: [<secret>, <secret>]"),
        ("Set-Cookie: sid=abc; Path=/; SameSite=Lax", "Set-Cookie: sid=<secret>; Path=/; SameSite=Lax"),
        ("?a=1&api%5Fkey=abc%2Fdef&b=2", "?a=1&api%5Fkey=<secret>&b=2"),
        ("\x1b[01;31m\x1b[KAPI_KEY\x1b[m\x1b[K=abcd", "\x1b[01;31m\x1b[KAPI_KEY\x1b[m\x1b[K=<secret>"),
        ("{'password': b'abc', 'passcode': 12.5}", "{'password': b'<secret>', 'passcode': \"<secret>\"}"),
        ('{"a": "{\\"pin2_password\\": 1234}"}', '{"a": "{\\"pin2_password\\": \\"<secret>\\"}"}'),
        ('{"password": "cut sho', '{"password": "<secret>'),
        ('{"a": "{\\"card\\": 4111111111111111, \\', '{"a": "{\\"card\\": \\"<card number>\\", \\'),
        (base64.b64encode(b"DB_PASSWORD=swordfish").decode(), "<secret>"),
    ],
)
def test_only_the_secret_goes(text, shown):
    assert mask(text) == mask(stored(text)) == shown


@pytest.mark.parametrize(
    "text",
    [
        '{"max_tokens": 4096, "token_count": 12, "password_policy": "strict2024", "has_password": true}',
        f'{{"next_page_token": "{SECRET}", "NextToken": "{SECRET}", "secret_name": "prod2024db", "key": "{SECRET}"}}',
        '{"token": "USDC", "pwd": "/home/kim2024", "credentials": "include", "authorization": "approved", "pass": 3}',
        '{"properties": {"password": {"type": "string", "minLength": 8}}, "required": ["password", "address1"]}',
        '{"private_key": "~/.ssh/id_ed25519", "db2_password": "${DB_PASSWORD}", "x-api-key": "[REDACTED]"}',
        '{"auth": "oauth2", "ssh_key": "id_ed25519", "encryption_key": "alias/prod-2024"}',
        f"https://kim2024@a.example.com/?sig=v2&key=reports/{HEX}&code=SUMMER2024&cursor={LONG}&sort_key={HEX}",
        f'{{"signature": "{LONG}", "code": "{HEX}", "dsn": "app:${{DB_PASSWORD}}@tcp(db)/shop"}}',
        "docker run --name mongo -p 27017:27017 mongo; mysql -P 3306; grep -P a1b2c3 x; echo a1b2c3 | sudo tee x",
        "password required\ntoken expired\n| password | string |\nthe password sha256crypt\ntoken | base64url",
        '<label for="password">Password</label><a class="b" id=token href="/">Log2in</a> ${DB_PASSWORD:-$OTHER}',
        'variable "db_password" {\n  type = string\n}\nvariable "size" {\n  default = "t3large"\n}',
        'check_password("tulips"); getToken("scope2read"); ${API_KEY:?missing}',
        '[["docker", "login"], ["mkdir", "-p", "a1b2c3"], ["docker login", "-p", "a1b2c3"], ["mysql", "-p", "shop"]]',
        "**Password:** required\n- password: `secretstr`\npassword: *** \necho password: `cat a1b2c3`",
        "password = get_password()\ntoken = tokens[0]\nself.password = password\nif password == other2024: pass",
        "connect(user=user, password=pw, api_key=settings.API_KEY, token=self.oauth2_token)",
        "def login(password: str, api_key: SecretStr | None = None):\n    password: Optional[str]",
        "if not password:\n    raise Missing404Error",
        'password = input("Password: ") + input("again")',
        'API_KEY_VARIABLE = "OPENAI_API_KEY"\nID_TOKEN = "idToken"',
        "Your password: it must have 8 letters. The secret: patience. Pass --password to the tool.",
        "permissions:\n  id-token: write\nsecrets: inherit\ntoken: ${{ secrets.TOKEN }}",
        "kim ALL=(ALL) NOPASSWD: ALL\ncat: /etc/passwd: denied\nPWD=/srv/app2024",
        "arn:aws:secretsmanager:eu-west-1:1:secret:prod-a1B2c3",
        'grep "password=" a.txt | grep "x"; grep -r API_KEY src2024',
        'PASSWORD=$(cat ~/.pw) API_KEY="$KEY" SECRET="a$(rm -rf /srv)" psql --password shop2024',
        """curl -d '{"password": "'"$PW"'"}' https://example.com""",
        "wget --ask-password https://example.com; docker login --password-stdin registry2024",
        base64.b64encode(b"an ordinary sentence").decode(),
    ],
)
def test_ordinary_values_stay(text):
    assert stored(text) == mask(text) == text
    assert stored(json.dumps([text])) == json.dumps([text])


@pytest.mark.parametrize(
    "line",
    [
        *(each.format(name="DB_PASSWORD", secret=SECRET) + "; rm -rf /srv" for each in planted.COMMANDS.values()),
        "PASSWORD=abc123;rm -rf /srv",
        "echo password=abc123>/etc/motd&&rm -rf /srv",
        """echo "password='"; rm -rf /srv; echo "'" """,
        'echo "password="; rm -rf /srv; echo "a"',
        'password="rm -rf /srv"; eval $password',
        "SECRET=/srv; rm -rf $SECRET",
        "echo Cookie: a=b; c=d rm -rf /srv",
    ],
)
def test_a_command_keeps_its_meaning(line):
    redacted = json.loads(stored(json.dumps([line])))[0]
    assert SECRET not in redacted
    assert [each.split()[0] for each in commands(redacted)] == [each.split()[0] for each in commands(line)]
    before, after = effects_of(line), effects_of(redacted)
    assert (after.deletes, after.writes) == (before.deletes, before.writes)
    assert "/srv" in after.deletes


# Stores hold these, and an approval in one must still match its call.
@pytest.mark.parametrize(
    ("value", "tokens"),
    [
        ({"password": "hunter2"}, "tp1_secret_w56inemum5lluzjkcokh"),
        ({"password": 1234567}, "tp1_secret_hnjdxlmuduipprf6m6jo"),
        ({"api_key": f"Bearer {LONG}"}, "tp1_secret_uu6smq2ogxvrjc2oesbn tp1_bearer_token_iic3vkbyndybyuyky6jd"),
        ({"Authorization": f"Bearer {LONG}"}, "Bearer tp1_bearer_token_iic3vkbyndybyuyky6jd"),
        ({"db2_password": f"ghp_{LONG}a1B2"}, "tp1_github_token_ldcfltuyvqyj3wedb5to"),
        ({"private_key": planted.private_key(3)[0] + "\n"}, "tp1_private_key_ccthbjs55j37tse2pdxa\n"),
        (
            {"refresh_token": "postgres://app:hunter2@db"},
            "postgres://app:tp1_password_in_a_url_w56inemum5lluzjkcokh@db",
        ),
    ],
)
def test_tokens_do_not_change(value, tokens):
    assert json.loads(stored(json.dumps(value))) == dict.fromkeys(value, tokens)


def test_json_that_is_cut_in_a_string_is_read_once(monkeypatch):
    """Each escaped quote might open a string, and a search from it would read on to the end."""
    scalar, searches = tokenizer_module._scalar, []
    monkeypatch.setattr(tokenizer_module, "_scalar", lambda quotes: searches.append(quotes) or scalar(quotes))
    assert "4111" not in stored('["' + '\\"\\q' * 500 + " 4111111111111111")
    assert searches == ["\"'", "'", "'"]


def test_counts_of_tokens_cost_no_walk_and_hide_no_list_of_secret_tokens(monkeypatch):
    usage = {"usage": {"prompt_tokens": 1200, "completion_tokens": 80}}
    assert SECRET not in stored(json.dumps(usage | {"api_tokens": [SECRET]}))
    monkeypatch.delattr("tracepolicy.scan.detectors.places.walk")
    assert stored(json.dumps(usage)) == json.dumps(usage)
