"""Every command keeps to the same conventions in its options, its help and its errors."""

import ast
import re
from collections import defaultdict

import click
import pytest

from tests.support import ROOT, cli
from tests.test_docs import commands

COMMANDS = {name.removeprefix("tracepolicy "): command for name, command in commands()}
OPTIONS = [
    (name, max(each.opts, key=len), each)
    for name, command in COMMANDS.items()
    for each in command.params
    if isinstance(each, click.Option)
]
METAVARS = {
    *("ADDRESS", "AMOUNT", "DIR", "DURATION", "FILE", "GLOBS", "HASH", "ID", "JSON", "KINDS", "N", "NAME", "NAMES"),
    *("NUMBER", "ORIGIN", "PART", "POLICY", "SCORE", "SHARE", "SIZE", "TIME", "TOOL", "URL", "VERSION"),
}
FREE_TEXT = {"--note", "--prompt", "--reason", "--tool-prefix"}


def metavar(option):
    return "" if option.is_flag else option.make_metavar(click.Context(click.Command("any")))


def faults_in_help(flag, option):
    text, _, default = (option.help or "").partition("  [default: ")
    shown = option.get_help_record(click.Context(click.Command("any")))[1]
    names = set(re.findall("[A-Z]+", metavar(option)))
    held = {
        "is a sentence of three words or more": re.fullmatch(r"[A-Z]\S*( \S+){2,}\.", text),
        "gives its default in brackets": "Default" not in text and default[-1:] in ("", "]"),
        "says whether it may be repeated": ("May be repeated" in text) == option.multiple,
        "shows no formula": not re.search("[<>]=", shown),
        "names its value with a usual word": names <= METAVARS or flag in FREE_TEXT,
        "calls a store a store": "data folder" not in shown,
    }
    return [rule for rule, holds in held.items() if not holds]


def test_every_option_has_help_in_the_same_form():
    assert {f"{name} {flag}": faults for name, flag, each in OPTIONS if (faults := faults_in_help(flag, each))} == {}


def test_an_option_takes_the_same_kind_of_value_in_every_command():
    kinds = defaultdict(set)
    for _, flag, each in OPTIONS:
        kinds[flag].add("a choice" if isinstance(each.type, click.Choice) else metavar(each))
    assert {flag: each for flag, each in kinds.items() if len(each) > 1} == {
        "--policy": {"POLICY", "POLICY|URL", "URL", "NAME"},
        "--save": {"DIR", "FILE"},
    }


@pytest.mark.parametrize(("name", "flag"), [each[:2] for each in OPTIONS if metavar(each[2]) == "DURATION"])
def test_every_duration_is_refused_in_the_same_words(name, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = cli(*name.split(), flag, "soon")
    assert done.exit_code == 2
    for words in (flag, "`soon` is not a duration", "write a number and one of ms, s, m, h, d, such as 15m"):
        assert words in done.stderr


def test_only_a_time_out_or_a_wait_may_be_a_number_of_seconds():
    for name, flag, each in OPTIONS:
        if metavar(each) != "DURATION" or name == "serve":  # its settings are read as those of its file are
            continue
        assert each.type("5s") == 5 * 10**9
        if flag in ("--timeout", "--wait"):
            assert each.type("5") == 5 * 10**9
        else:
            with pytest.raises(click.BadParameter, match="`5` is not a duration"):
                each.type("5")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("silence add data rule=a --reason why --for 91d", "'--for': it must be at most 90d"),
        ("silence add data rule=a --reason why --for 0s", "'--for': it must be longer than 0s"),
        ("silence add data rule=a --for 1h --reason=", "'--reason': it must say why"),
        ("log data --limit 0", "'--limit': `0` is not a whole number of 1 or more"),
        ("assess --concurrency 65", "'--concurrency': `65` is not a whole number from 1 to 64"),
        ("log data --since 1d --until 2d", "--since must be earlier than --until"),
        ("targets list data --data other", "name one store"),
    ],
)
def test_a_bad_value_is_refused_under_the_name_of_its_option(line, message):
    done = cli(*line.split())
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr


def test_a_command_on_a_store_takes_it_as_an_argument_unless_it_makes_one_or_takes_targets():
    def usage(name):
        return " ".join(COMMANDS[name].collect_usage_pieces(click.Context(COMMANDS[name])))

    without = {name for name, flag, _ in OPTIONS if flag == "--data" and "STORE" not in usage(name)}
    assert without == {"serve", "import", "targets pause", "targets resume", "targets reset"}


@pytest.mark.parametrize("name", ["list", "record"])
def test_the_store_argument_wins_over_the_variable(name, tmp_path, monkeypatch):
    store = tmp_path / "store"
    assert cli("import", "--data", store, ROOT / "examples/support_agent/traces.jsonl").exit_code == 0
    monkeypatch.setenv("TRACEPOLICY_DATA", str(tmp_path / "none"))
    done = cli("targets", name, store)
    assert (done.exit_code, done.stdout) == (0, cli("targets", name, "--data", store).stdout)
    assert cli("targets", name).exit_code == 2


def test_a_usage_error_has_no_capital_and_no_full_stop():
    messages = [
        ast.unparse(node.args[0]).removeprefix("f")[1:-1]
        for path in (ROOT / "tracepolicy" / "cli").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("click.UsageError", "click.BadParameter")
        and isinstance(node.args[0], ast.Constant | ast.JoinedStr)
    ]
    assert messages
    assert [each for each in messages if re.match("[A-Z][a-z]", each) or each.endswith(".")] == []
