"""`targets` in the configuration, and the `targets` command."""

import json

import pytest

from tests.actions.acting import BAD_RELEASE, EACH_INCIDENT, Acting
from tests.actions.receiver import receiving
from tests.sidecars import serving
from tests.support import cli
from tracepolicy.model.errors import Error, PolicyError
from tracepolicy.sidecar.config import load_config


def configured(folder, targets):
    (folder / "sidecar.yaml").write_text(f"targets:\n  {targets}\n")
    return folder / "sidecar.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_secrets_come_from_the_environment_and_from_files_beside_the_configuration(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("HOST", "hooks.example.com")
    (tmp_path / "key").write_text("s3cret\r\n", encoding)
    text = "it: {webhook: {url: 'https://${HOST}/${file:key}', source: '$${HOST}', ca_file: ca.crt}}"
    target = load_config(configured(tmp_path, text)).targets["it"]
    assert target.url.get_secret_value() == "https://hooks.example.com/s3cret"
    assert (target.source, target.ca_file) == ("${HOST}", tmp_path / "ca.crt")


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ("it: {slak: {}}", "did you mean `slack`?"),
        ("it: slack", "a target is one kind and its settings"),
        ("it: {slack: {}, url: x}", "indent it under `slack`"),
        ("it: {slack: {}}", "sidecar.yaml:2:15: error[missing-key]: `url` is missing"),
        ("it: {file: {path: a, update: true}}", "did you mean `updates`?"),
        ("it: {slack: {url: '${UNSET_HERE}'}}", "${UNSET_HERE} is not set"),
        ("it: {slack: {url: '${file:absent}'}}", "cannot be read: No such file"),
        ("it: {slack: {url: '${WRONG}'}}", "a URL that starts with http://"),
        ("it: {slack: {url: 'http://a', headers: {X: '${WRONG}'}}}", "one line of ASCII"),
        ("it: {slack: {url: 'http://a', timeout: 5}}", "a duration, such as 15s"),
        ("it: {webhook: {url: 'http://a', secret: '${WRONG}'}}", "openssl rand"),
        ("it: {alertmanager: {url: 'http://a', labels: {team.name: a}}}", "only letters, digits and _"),
        ("it: {kubernetes: {deployment: a/b, namespace: a, service: a}}", "the name of a Kubernetes object"),
        ("it: {kubernetes: {deployment: a, namespace: a, service: a, to_version: 1.10}}", "it should be text"),
        ("it: {flagd: {flag: a, variant: b, service: a}}", "`file` (to edit) or `variants`"),
        ("it: {flagd: {flag: a, variant: b, service: a, variants: {b: 1}, flag_set: s}}", "a `default_variant` with"),
        ("it: {flagd: {flag: a, variant: b, service: a, variants: {b: 1}, default_variant: b}}", "another of its"),
        ("it: {flagger: {service: a, deployment: a}}", "both `deployment` and `namespace`"),
        ("it: {flagger: {service: a, on_failure: oncal}}\n  oncall: {file: {path: a}}", "did you mean `oncall`?"),
        ("a/b: {file: {path: a}}", "cannot be a name"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(tmp_path, monkeypatch, targets, message):
    monkeypatch.setenv("WRONG", "hunter2\nhunter2")
    with pytest.raises(PolicyError) as raised:
        load_config(configured(tmp_path, targets))
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_sidecar_does_not_start_with_a_misspelt_target(tmp_path):
    with pytest.raises(Error, match=r"`it`, which is not configured: did you mean `its`\?"):
        serving(tmp_path, EACH_INCIDENT, targets={"its": {"file": {"path": tmp_path / "a"}}}).__enter__()


def test_a_target_that_a_reloaded_policy_names_in_vain_counts_as_a_failure(tmp_path):
    with Acting(tmp_path, other={"file": {"path": tmp_path / "a"}}) as sidecar:
        sidecar.episodes()
        assert sidecar.last() == "failed: the configuration has no such target"
        assert sidecar.metric("deliveries_total", target="it", outcome="failed") == 1


def test_another_package_adds_a_kind_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "bell.py").write_text(
        "from tracepolicy_exporters import Notifier\n"
        "RUNG = []\n"
        "class Bell(Notifier):\n"
        "    times: int\n"
        "    def send(self, decision, now_ns):\n"
        "        RUNG.append(decision.summary * self.times)\n"
        "        assert len(RUNG) > 1, 'a fault of its own'\n"
    )
    (about := tmp_path / "bell-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: bell\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[tracepolicy.exporters]\nbell = bell:Bell\n")
    monkeypatch.syspath_prepend(tmp_path)
    with Acting(tmp_path, it={"bell": {"times": 1}}) as sidecar:
        sidecar.episodes()
        assert sidecar.last() == "pending: AssertionError: a fault of its own"
        sidecar.deliver(5)
        assert sidecar.statuses() == ["delivered"]


def test_the_test_command_reaches_each_target_and_changes_nothing(tmp_path):
    flags = json.dumps({"flags": {"free": {"variants": {"on": True, "off": False}, "defaultVariant": "on"}}})
    (tmp_path / "flags.json").write_text(flags)
    with receiving() as receiver:
        receiver.answers = [(404, {}, b"no_service")]
        config = configured(
            tmp_path,
            f"chat: {{slack: {{url: '{receiver.url}/T1/hidden-part'}}}}\n"
            f"  hook: {{webhook: {{url: '{receiver.url}'}}}}\n"
            "  flag: {flagd: {file: flags.json, flag: free, variant: off, service: agent, enabled: true}}",
        )
        result = cli("targets", "test", "--config", config)
        assert result.stdout.splitlines() == [
            f"chat: failed: {receiver.url.removeprefix('http://')} answered 404: no_service",
            "hook: ok: sent",
            "flag: ok: would set the flag free from on to off",
        ]
        assert (result.exit_code, receiver.requests[1].json["type"]) == (1, "tracepolicy.test")
        assert cli("targets", "test", "--config", config, "chat").exit_code == 0
    assert (tmp_path / "flags.json").read_text() == flags


def test_the_record_and_the_list_need_no_secret(tmp_path):
    config = configured(tmp_path, "it: {slack: {url: '${UNSET_HERE}'}}\ndata: data\napproval_targets: it")
    with Acting(tmp_path, BAD_RELEASE, it={"flagger": {"service": "agent"}}) as sidecar:
        sidecar.episodes(3, version="2\x1b[2J")
        ids = sidecar.findings()["id"].to_list()
        cli("targets", "pause", "--config", config)
        assert cli("targets", "list", "--config", config).stdout.splitlines() == [
            "it (flagger): dry run, 0 pending, PAUSED: by hand",
            "  known bad: agent 2\\x1b[2J",
        ]
    heading, findings, delivery = cli("targets", "record", "--config", config).stdout.splitlines()
    assert heading.endswith("bad firing: no-pay: 3 episodes within 10m on agent 2\\x1b[2J")
    assert sorted(findings.split()[1:]) == sorted(ids)
    assert delivery == "  it: dry run: would fail the canary of agent 2\\x1b[2J"
    line = ("targets", "record", "--config", config, "--format", "json", "--episode")
    (decision,) = json.loads(cli(*line, sidecar.findings()["episode"][0]).stdout)["decisions"]
    assert (decision["deliveries"][0]["status"], len(decision["findings"])) == ("dry_run", 3)
    assert json.loads(cli(*line, "another").stdout) == {"decisions": []}


def test_pausing_what_is_not_there_is_an_error(tmp_path):
    with Acting(tmp_path, rollback={"flagger": {"service": "agent"}}) as sidecar:
        misspelt = cli("targets", "pause", "rolback", "--data", sidecar.data)
    assert (misspelt.exit_code, "did you mean `rollback`?" in misspelt.stderr) == (2, True)
    assert cli("targets", "pause", "--data", tmp_path / "nowhere").exit_code == 2
    assert not (tmp_path / "nowhere").exists()
