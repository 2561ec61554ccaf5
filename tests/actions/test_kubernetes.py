"""Rollbacks on a real API server, under the rights that the chart grants."""

import json
import os
import shutil
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest
import yaml
from tracepolicy_exporters import Refused
from tracepolicy_exporters.kubernetes import Kubernetes
from tracepolicy_exporters.kubernetes_api import version_of
from tracepolicy_exporters.workloads import MARKER

from tests.actions.acting import BAD_RELEASE, Acting
from tests.actions.argo import Rollout
from tests.actions.programs import query
from tests.actions.receiver import HANG_UP
from tests.actions.workloads import CHART, Deployment, observed_revision, template
from tests.guides import walk
from tests.servers import free_port, library, program, running, wait_for
from tests.sidecars import fetch
from tests.support import EPOCH, ROOT, SECOND, call, cli, request
from tests.teams import TEAMS
from tracepolicy.policy.sets import load_policies
from tracepolicy.sidecar.config import load_config
from tracepolicy.store.notifications import read_record
from tracepolicy.store.snapshot import Snapshot


def turn_bad(sidecar, version, episodes=3):
    """Return the delivery's outcome. The target tries again if the controller writes at the same moment."""
    sidecar.episodes(episodes, version=version)
    wait_for(lambda: "pending" not in sidecar.statuses() or sidecar.deliver(2), "the delivery")
    return sidecar.last()


def until(sidecar, status, *steps):
    """Have the other side take these steps, and the target read it, until the first change has this status."""

    def has_come():
        for step in steps:
            step()
        sidecar.deliver(30)
        return sidecar.statuses()[0] == status

    wait_for(has_come, status)
    return sidecar.deliveries()[0].detail


def through(receiver, cluster, meanwhile):
    """Make the receiver a proxy of the API server. `meanwhile` is given each request and a way to pass it on."""

    def answer(sent):
        def pass_on():
            headers = {name: sent.headers[name] for name in ("Authorization", "Content-Type")}
            reply = cluster.fetch(sent.method, sent.path, sent.body or None, headers)
            return reply.status, {}, reply.body

        return meanwhile(sent, pass_on)

    receiver.usual = answer
    return receiver.url


def test_a_bad_version_is_rolled_back_once_and_never_returned_to(cluster, tmp_path):
    # Revision 10 comes after 9, a restart is no other version, and someone else's ReplicaSet is no revision.
    agent = Deployment(cluster, tmp_path, *(f"0.{minor}" for minor in range(8)), "1", "2")
    agent.deploy("2", restarted="yes")
    agent.patch({"metadata": {"annotations": {"team": "payments"}}})
    owner = {"apiVersion": "v1", "kind": "Other", "name": "other", "uid": "other", "controller": True}
    stranger = {"name": "stranger", "labels": {"app": "agent"}, "ownerReferences": [owner]}
    stranger["annotations"] = {"deployment.kubernetes.io/revision": "10"}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "agent"}}, "template": template("stranger")}
    cluster.call("POST", f"{agent.apps}/replicasets", {"metadata": stranger, "spec": spec})

    with Acting(tmp_path, BAD_RELEASE, it=agent.target()) as sidecar:
        assert turn_bad(sidecar, "2") == f"delivered: roll back Deployment {agent.namespace}/agent from 2 to 1"
        assert (agent.version, agent.observed()) == ("1", 12)
        assert agent.get()["spec"]["template"]["metadata"]["labels"] == {"app": "agent"}
        assert agent.get()["metadata"]["annotations"]["team"] == "payments"

        turn_bad(sidecar, "2")
        sidecar.deliver(7200)
        assert turn_bad(sidecar, "2") == "skipped: it has acted on agent 2 once already"
        assert agent.observed() == 12

        assert turn_bad(sidecar, "1").endswith("from 1 to 0.7")
        agent.observed()

        # Someone brings it back, with an undo that also wipes our annotation.
        cluster.run("kubectl", "-n", agent.namespace, "rollout", "undo", "deployment/agent", "--to-revision=11")
        agent.observed()
        assert MARKER not in agent.get()["metadata"]["annotations"]
        sidecar.deliver(7200)
        assert (turn_bad(sidecar, "2"), agent.version) == ("skipped: it has acted on agent 2 once already", "2")


def test_the_annotation_keeps_it_to_once_when_the_store_is_lost(cluster, tmp_path):
    agent = Deployment(cluster, tmp_path, "1", "2")
    with Acting(tmp_path / "first", BAD_RELEASE, it=agent.target()) as sidecar:
        turn_bad(sidecar, "2")
    agent.observed()
    agent.deploy("2")
    with Acting(tmp_path / "second", BAD_RELEASE, it=agent.target()) as sidecar:
        assert turn_bad(sidecar, "2") == "failed: 2 was rolled back once, and someone has deployed it again"
        assert len(sidecar.pages()) == 1
    agent.deploy("3")
    with Acting(tmp_path / "third", BAD_RELEASE, it=agent.target()) as sidecar:
        assert turn_bad(sidecar, "3").endswith("from 3 to 1")


def test_it_goes_to_the_version_before_and_not_to_one_that_someone_undid(cluster, tmp_path):
    agent = Deployment(cluster, tmp_path, "0", "1", "2", "3", "2")
    agent.deploy("2", restarted="yes")
    with Acting(tmp_path, BAD_RELEASE, it=agent.target()) as sidecar:
        sidecar.episodes(3, version="1", service="billing")  # says nothing of this agent's 1
        assert turn_bad(sidecar, "2").endswith("from 2 to 1")


def test_it_does_not_misfire(cluster, tmp_path, receiver):
    agent = Deployment(cluster, tmp_path, "1", "2")
    title, policy = f"Deployment {agent.namespace}/agent", BAD_RELEASE.replace("[it]", "[it, oncall]")
    with Acting(tmp_path, policy, it=agent.target(), oncall={"webhook": {"url": receiver.url}}) as sidecar:
        assert turn_bad(sidecar, "1") == f"held: {title} runs 2, not 1"
        assert (sidecar.pages(), sidecar.metric("changes_failed", target="it")) == ([], 0)
        assert turn_bad(sidecar, None).startswith("skipped: the spans have no service.version")
        agent.patch({"spec": {"paused": True}})
        assert turn_bad(sidecar, "2") == f"held: {title} is paused"
        assert sidecar.pages() == [f"firing: it has NOT stopped agent 2: held: {title} is paused"]
        agent.patch({"spec": {"paused": False}})
        assert turn_bad(sidecar, "2", 1) == f"failed: {title} has no earlier version that is not known to be bad"
        sidecar.deliver()
    acted, *pages = (each.json["data"] for each in receiver.requests[-3:])
    assert acted["summary"].startswith("it: FAILED: ")
    assert {(each["state"], "is paused" in each["summary"]) for each in pages} == {
        ("resolved", True),
        ("firing", False),
    }
    assert (agent.version, agent.observed()) == ("2", 2)


def test_a_cooldown_pages_if_it_keeps_a_running_release_and_ends_with_the_next_finding(cluster, tmp_path):
    agent = Deployment(cluster, tmp_path, "1", "2")
    with Acting(tmp_path, BAD_RELEASE, it=agent.target(cooldown="30m")) as sidecar:
        turn_bad(sidecar, "2")
        agent.deploy("3")
        sidecar.episodes(1, "read", version="3")
        assert (turn_bad(sidecar, "0").endswith("runs 3, not 0"), sidecar.pages()) == (True, [])
        for _ in range(2):
            assert turn_bad(sidecar, "3") == "held: it acted less than 30m ago"
        assert sidecar.pages() == ["firing: it has NOT stopped agent 3: held: it acted less than 30m ago"]
        assert sidecar.metric("changes_failed", target="it") == 1
        sidecar.deliver(1800)
        assert turn_bad(sidecar, "3").endswith("from 3 to 1")
        assert sidecar.metric("changes_failed", target="it") == 0
        assert [each.split(":")[0] for each in sidecar.pages()] == ["firing", "resolved"]


@pytest.mark.parametrize("enabled", [True, False])
def test_a_version_that_the_spans_spell_otherwise_pages_and_shows_until_it_is_reset(cluster, tmp_path, enabled):
    agent = Deployment(cluster, tmp_path, "v1", "v2")
    with Acting(tmp_path, BAD_RELEASE, it=agent.target(enabled=enabled)) as sidecar:
        why = turn_bad(sidecar, "2")
        assert "runs v2, not 2, and no span has reported v2" in why and agent.version == "v2"
        assert sidecar.pages() == [f"firing: it has NOT stopped agent 2: {why}"] * enabled
        assert sidecar.metric("changes_failed", target="it") == enabled
        assert (why in cli("targets", "list", "--data", sidecar.data).stdout) == enabled
        cli("targets", "reset", "it", "2", "--data", sidecar.data)
        assert sidecar.metric("changes_failed", target="it") == 0


def test_a_bad_version_that_is_being_replaced_pages_only_once_the_update_is_stuck(cluster, tmp_path):
    agent = Deployment(cluster, tmp_path, "2")
    agent.patch({"spec": {"replicas": 1}})
    wait_for(lambda: agent.start_pods() or agent.available() == {"2": 1}, "a pod")
    agent.deploy("3")
    with Acting(tmp_path, BAD_RELEASE, it=agent.target(to_version="1")) as sidecar:
        (warning,) = sidecar.actions.dispatchers["it"].target.warnings()
        assert "has no revision of 1" in warning
        assert (turn_bad(sidecar, "2").endswith("runs 3, not 2"), sidecar.pages()) == (True, [])
        agent.patch({"spec": {"progressDeadlineSeconds": 1}})
        wait_for(lambda: "ProgressDeadlineExceeded" in str(agent.get()["status"]), "the deadline")
        assert "is being updated to 3, and 2 still has 1 pod (ReplicaSet" in turn_bad(sidecar, "2")
        assert len(sidecar.pages()) == 1


def test_a_bad_stable_version_pages_while_another_is_the_canary(cluster, tmp_path):
    agent = Rollout(cluster, tmp_path, stable="1")
    with Acting(tmp_path, BAD_RELEASE, it=agent.target()) as sidecar:
        turn_bad(sidecar, "1")
        (page,) = sidecar.pages()
        assert page.endswith("is being updated to 2, and 1 is still the stable version")


def test_a_deployment_between_the_decision_and_the_write_is_left_alone(cluster, tmp_path, receiver):
    agent, statuses = Deployment(cluster, tmp_path, "1", "2"), []

    def someone_ships_a_fix(sent, pass_on):
        if sent.method == "PATCH":
            agent.deploy("3")
        statuses.append((answer := pass_on())[0])
        return answer

    with Acting(
        tmp_path, BAD_RELEASE, it=agent.target(server=through(receiver, cluster, someone_ships_a_fix))
    ) as sidecar:
        assert turn_bad(sidecar, "2").startswith(f"held: Deployment {agent.namespace}/agent has changed since")
    assert (statuses.count(409), agent.version) == (1, "3")


def test_a_fix_that_waits_for_the_old_pods_to_go_is_left_alone(cluster, tmp_path):
    agent = Deployment(cluster, tmp_path, "1", "2")
    pods = f"/api/v1/namespaces/{agent.namespace}/pods"
    agent.patch({"spec": {"replicas": 1, "strategy": {"type": "Recreate", "rollingUpdate": None}}})
    (pod,) = wait_for(lambda: cluster.call("GET", pods)["items"], "a pod")
    cluster.call("PATCH", f"{pods}/{pod['metadata']['name']}", {"metadata": {"finalizers": ["example.com/slow"]}})
    agent.deploy("3")
    with Acting(tmp_path, BAD_RELEASE, it=agent.target()) as sidecar:
        assert turn_bad(sidecar, "2").endswith("has a newer pod template that has not started yet")
    assert (agent.version, agent.observed()) == ("3", 2)


def test_a_version_can_be_pinned_and_known_by_its_template_hash(cluster, tmp_path):
    agent = Deployment(cluster, tmp_path, "1", "2", "3")
    sets = cluster.call("GET", f"{agent.apps}/replicasets")["items"]
    first, _, last = (
        each["metadata"]["labels"]["pod-template-hash"]
        for each in sorted(sets, key=lambda each: each["spec"]["template"]["spec"]["containers"][0]["image"])
    )
    with Acting(tmp_path, BAD_RELEASE, it=agent.target(version_label="pod-template-hash", to_version=first)) as sidecar:
        turn_bad(sidecar, last)
    assert agent.version == "1"


def test_the_chart_grants_no_more_than_the_target_needs(cluster, tmp_path, monkeypatch):
    agent = Deployment(cluster, tmp_path, "1", "2")
    settings = agent.target(enabled=False)["kubernetes"]
    forbidden = [("PATCH", agent.path), ("DELETE", agent.path), ("GET", f"{agent.apps}/deployments/other")]
    forbidden += [("GET", f"/api/v1/namespaces/{agent.namespace}/secrets"), ("GET", "/apis/apps/v1/replicasets")]
    assert {agent.status_for_target(*each) for each in forbidden} == {403}

    # As in a pod, where the API server's address is in the environment.
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    del settings["server"]
    assert Kubernetes(**settings).check().endswith("runs 2; earlier versions: 1")
    with pytest.raises(Refused, match=r"403: .* cannot patch"):
        Kubernetes(**settings | {"enabled": True}).check()


def test_a_kill_at_any_step_leads_to_one_rollback(cluster, tmp_path, receiver):
    """The sidecar dies while it plans, before its write arrives, and after it has but before it hears so."""
    agent, port = Deployment(cluster, tmp_path, "0", "1", "2"), free_port()
    steps = [("GET", False), ("PATCH", False), ("PATCH", True)]  # the request, and whether it gets through
    writes, is_at_step, is_dead = [], threading.Event(), threading.Event()

    def at_a_step(sent, pass_on):
        is_step = bool(steps) and sent.method == steps[0][0]
        answer = HANG_UP if is_step and not steps[0][1] else pass_on()
        if sent.method == "PATCH" and answer[0] == 200:
            writes.append(sent)
        if not is_step or answer[0] == 409:
            return answer
        is_at_step.set()
        is_dead.wait()
        return HANG_UP

    def send_bad_episodes(first):
        now = (time.time_ns() - EPOCH) / SECOND
        spans = [call("pay", {}, at=now - 2, trace=n, conversation=f"c{n}") for n in range(first, first + 3)]
        body = json.dumps(request(*spans, resource={"service.name": "agent", "service.version": "2"})).encode()
        wait_for(
            lambda: (
                fetch(f"http://127.0.0.1:{port}/v1/traces", body, {"Content-Type": "application/json"}).status == 200
            )
        )

    def record():
        with Snapshot(tmp_path / "data") as snapshot:
            return read_record(snapshot.database, everything=True)

    (tmp_path / "policy.yaml").write_text(BAD_RELEASE)
    config = {"policy": "policy.yaml", "data": "data", "otlp_http": port, "otlp_grpc": "off", "listen": 0}
    config["targets"] = {"it": agent.target(server=through(receiver, cluster, at_a_step), timeout="5m")}
    (tmp_path / "sidecar.yaml").write_text(json.dumps(config))
    line = (sys.executable, "-m", "tracepolicy", "serve", "--config", "sidecar.yaml")
    try:
        for number in range(len(steps)):
            with running(*line, folder=tmp_path):  # which ends it with SIGKILL
                if not number:
                    send_bad_episodes(1)
                wait_for(is_at_step.is_set, steps[0], 240)
            steps.pop(0)
            is_at_step.clear()
            is_dead.set()
            is_dead = threading.Event()
    finally:
        is_dead.set()
    with running(*line, folder=tmp_path):
        send_bad_episodes(4)
        wait_for(lambda: {"acted", "updated"} <= {entry.decision.state for entry in record()}, "the end")
    assert [each.status for entry in record() for each in entry.deliveries] == ["delivered"]
    assert (len(writes), agent.version, agent.observed()) == (1, "1", 4)


PATIENT = {
    "confirm_within": "30d",
    "watch_for": "30d",
}  # the test's clock runs on while it waits for the real controllers


def test_a_rollback_whose_pods_do_not_start_pages_and_is_delivered_once_they_do(cluster, tmp_path):
    agent = Deployment(cluster, tmp_path, "1", "2")
    agent.patch({"spec": {"replicas": 1}})
    wait_for(lambda: agent.start_pods() or agent.available() == {"2": 1}, "a pod")
    plan = f"roll back Deployment {agent.namespace}/agent from 2 to 1"
    with Acting(tmp_path, BAD_RELEASE, it=agent.target(watch_for="30d")) as sidecar:
        sidecar.episodes(3)
        wait_for(lambda: sidecar.deliver(1) or agent.version == "1", "the write")
        agent.observed()
        sidecar.deliver(10)
        assert sidecar.last() == f"pending: accepted, and not yet in effect: {plan}: 2 still has 1 pod"
        sidecar.restart()
        sidecar.deliver(600)
        assert sidecar.pages() == [
            f"firing: it has NOT stopped agent 2: not in effect after 10m: {plan}: 2 still has 1 pod"
        ]
        assert until(sidecar, "delivered", agent.start_pods) == plan
        assert (agent.available(), [each.split(":")[0] for each in sidecar.pages()]) == (
            {"1": 1},
            ["firing", "resolved"],
        )


def test_a_gitops_controller_that_puts_the_bad_version_back_is_warned_of_and_pages(cluster, tmp_path):
    agent = Deployment(cluster, tmp_path, "1", "2")
    agent.patch({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}})
    (tmp_path / "sidecar.yaml").write_text(json.dumps({"targets": {"it": agent.target()}}))
    assert (
        "it: warning: Flux manages Deployment" in cli("targets", "test", "--config", tmp_path / "sidecar.yaml").stderr
    )
    with Acting(tmp_path, BAD_RELEASE, it=agent.target()) as sidecar:
        assert turn_bad(sidecar, "2").startswith("delivered")
        agent.deploy("2")
        sidecar.deliver(30)
        (page,) = sidecar.pages()
        assert page.endswith("runs 2 again, probably because of Flux")
        assert (sidecar.statuses()[0], agent.version) == ("failed", "2")


def test_annotations_go_back_as_with_kubectl_but_none_is_removed(cluster, tmp_path):
    def released(folder):
        folder.mkdir()
        agent = Deployment(cluster, folder, "1")
        agent.patch({"metadata": {"annotations": {"commit": "good"}}})
        agent.patch(
            {"metadata": {"annotations": {"commit": "bad", "owner": "helm"}}, "spec": {"template": template("2")}}
        )
        return agent

    ours, theirs = released(tmp_path / "ours"), released(tmp_path / "theirs")
    cluster.run("kubectl", "-n", theirs.namespace, "rollout", "undo", "deployment/agent")
    with Acting(tmp_path, BAD_RELEASE, it=ours.target()) as sidecar:
        turn_bad(sidecar, "2")
    theirs.observed()
    kept, undone = (each.get()["metadata"]["annotations"] for each in (ours, theirs))
    assert undone["commit"] == "good" and undone.items() <= kept.items()
    assert kept.keys() - undone.keys() == {"owner", MARKER, "kubernetes.io/change-cause"}


def test_flagger_is_answered_about_the_version_that_its_deployment_has(cluster, tmp_path):
    agent = Deployment(cluster, tmp_path, "2")
    target = {"flagger": {**agent.settings(), "min_episodes": 1}}
    agent.grant({"config": {"targets": {"it": target}}}, agent.path)
    assert agent.status_for_target("PATCH", agent.path) == 403
    with Acting(tmp_path, BAD_RELEASE, it=target) as sidecar:
        sidecar.episodes(1, "read")
        assert sidecar.ask("confirm-promotion").status == 200
        agent.deploy("2.1")
        assert sidecar.ask("confirm-promotion").status == 412
        sidecar.episodes(3, version="2.1")
        assert sidecar.ask("rollback").status == 200
        cluster.call("DELETE", agent.path)
        assert "answered 404" in sidecar.ask("confirm-promotion").body["reason"]


@pytest.mark.parametrize("strategy", ["canary", "routed"])
def test_an_abort_is_done_once_the_canary_serves_no_more_and_a_retry_pages(cluster, tmp_path, strategy):
    agent = Rollout(cluster, tmp_path, stable="1", strategy=strategy)
    with Acting(tmp_path, BAD_RELEASE, it=agent.target(**PATIENT)) as sidecar:
        assert sidecar.actions.dispatchers["it"].target.check().endswith("runs 2; earlier versions: 1")
        assert "abort" not in agent.get()["status"]
        sidecar.episodes(3)
        assert (sidecar.statuses(), agent.get()["status"]["abort"]) == (["pending"], True)
        assert until(sidecar, "delivered", agent.reconcile).endswith("so that 1 takes over from 2")
        assert (agent.version, agent.available()["1"], sidecar.pages()) == ("2", 2, [])
        agent.set_status(abort=False)
        assert until(sidecar, "failed", agent.reconcile).endswith("was retried, so the canary of 2 runs again")


@pytest.mark.parametrize(("strategy", "by_reference"), [("canary", False), ("blueGreen", True)])
def test_a_promoted_rollout_is_undone_past_its_steps(cluster, tmp_path, strategy, by_reference):
    agent = Rollout(cluster, tmp_path, stable="2", strategy=strategy, by_reference=by_reference)
    rights = {"workloadRefs": [{"namespace": agent.namespace, "name": "pods"}] * by_reference}
    with Acting(tmp_path, BAD_RELEASE, it=agent.target(rbac=rights, **PATIENT)) as sidecar:
        sidecar.episodes(3)
        sidecar.restart()
        until(sidecar, "delivered", agent.reconcile)
        assert (agent.get()["status"]["stableRS"], agent.available()["1"], sidecar.pages()) == ("1", 2, [])
    assert cluster.call("GET", agent.holder)["spec"]["template"]["metadata"]["labels"] == {"app": "agent"}
    assert ("template" in agent.get()["spec"]) != by_reference


@pytest.mark.parametrize("obstacle", ["promote_full", "pause", "another version"])
def test_an_undo_that_waits_at_a_step_pages_and_only_our_own_is_promoted(cluster, tmp_path, obstacle):
    agent = Rollout(cluster, tmp_path, stable="2")
    with Acting(tmp_path, BAD_RELEASE, it=agent.target(promote_full=obstacle != "promote_full")) as sidecar:
        assert len([*sidecar.actions.dispatchers["it"].target.warnings()]) == (obstacle == "promote_full")
        sidecar.episodes(3)
        if obstacle == "pause":
            cli("targets", "pause", "--data", sidecar.data)
        if obstacle == "another version":
            agent.deploy("3")
        for wait in (10, 600):
            agent.reconcile()
            sidecar.deliver(wait)
        (page,) = sidecar.pages()
        assert page.endswith("2 is still the stable version (Paused: CanaryPauseStep)")
        assert "promoteFull" not in agent.get()["status"]


def test_the_chart_installs_with_a_configuration_that_loads(cluster, tmp_path):
    """The namespace refuses pods below the `restricted` standard, and warns of workloads that would make them."""
    strict = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": "central", "labels": strict}})
    (tmp_path / "sidecar.yaml").write_text(
        "targets: {back: {kubernetes: {deployment: a, namespace: default, service: a, to_version: '1.10'}}}"
    )
    line = ("install", "tracepolicy", CHART, "-n", "central", "--set-file", f"config={tmp_path / 'sidecar.yaml'}")
    assert "violate" not in cluster.run("helm", *line)
    installed = cluster.call("GET", "/api/v1/namespaces/central/configmaps/tracepolicy-config")["data"]
    (tmp_path / "installed.yaml").write_text(installed["sidecar.yaml"])
    workload = cluster.call("GET", "/apis/apps/v1/namespaces/central/statefulsets/tracepolicy")
    variables = {each["name"]: each["value"] for each in workload["spec"]["template"]["spec"]["containers"][0]["env"]}
    del variables["TRACEPOLICY_CONFIG"]
    given = {name.removeprefix("TRACEPOLICY_").lower(): (name, value) for name, value in variables.items()}
    assert load_config(tmp_path / "installed.yaml", given).targets["back"].to_version == "1.10"

    example = ROOT / "deploy" / "kubernetes" / "native-sidecar.yaml"
    line = ("-n", "central", "apply", "--dry-run=server", "--validate=strict", "-o", "json", "-f", example)
    pods = json.loads(cluster.run("kubectl", *line))["spec"]["template"]  # a warning would be no JSON
    (sidecar,) = pods["spec"]["initContainers"]
    assert (sidecar["restartPolicy"], "startupProbe" in sidecar, "readinessProbe" in sidecar) == ("Always", True, False)
    options = (each.removeprefix("--").split("=") for each in sidecar["args"][1:])
    config = load_config(None, {name.replace("-", "_"): (name, value) for name, value in options})
    assert [each.is_loopback for each in (config.otlp_http, config.otlp_grpc, config.listen)] == [True, True, False]
    assert version_of(pods) == "1.0"
    cluster.run(
        "kubectl", "apply", "--dry-run=server", "--validate=strict", "-f", example.with_name("flagd-switch.yaml")
    )


@pytest.mark.parametrize("config", [{}, {"tls_cert": "a", "tls_key": "b"}])
def test_the_service_monitor_scrapes_as_the_sidecar_serves(cluster, config):
    values = json.dumps({"config": config, "serviceMonitor": {"enabled": True, "tlsConfig": {"ca": {"secret": {}}}}})
    text = cluster.run(
        "helm", "template", "tp", CHART, "-n", "ops", "-s", "templates/services.yaml", "-f", "-", stdin=values
    )
    (endpoint,) = list(yaml.safe_load_all(text))[-1]["spec"]["endpoints"]
    secure = ("https", {"ca": {"secret": {}}, "serverName": "tp.ops.svc"})
    assert (endpoint.get("scheme"), endpoint.get("tlsConfig")) == (secure if config else (None, None))


def test_the_chart_serves_a_policy_for_each_team(cluster, tmp_path):
    cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": "teams"}})
    for name, text in TEAMS.items():
        (tmp_path / name).write_text(text)
    files = (f"--set-file=policies.{name}={tmp_path / name}" for name in TEAMS)
    cluster.run("helm", "install", "tracepolicy", CHART, "-n", "teams", *files)
    (mounted := tmp_path / "policy").mkdir()
    for name, text in cluster.call("GET", "/api/v1/namespaces/teams/configmaps/tracepolicy-policy")["data"].items():
        (mounted / name).write_text(text)
    assert {each.name for each in load_policies(mounted)} == TEAMS.keys()
    workload = cluster.call("GET", "/apis/apps/v1/namespaces/teams/statefulsets/tracepolicy")
    variables = workload["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "TRACEPOLICY_POLICY", "value": "/etc/tracepolicy/policy"} in variables


def test_the_platform_guide(cluster, tmp_path, monkeypatch):
    library("pydantic_ai")
    library("mcp")
    folders = {str(Path(program(name)).parent) for name in ("kubectl", "helm", "prometheus", "promtool")}
    for name, value in (cluster.environment | {"PATH": os.pathsep.join([*folders, os.environ["PATH"]])}).items():
        monkeypatch.setenv(name, value)
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    ports = {usual: free_port() for usual in (":4318", ":9464", ":9090")}
    metrics = f"http://127.0.0.1:{ports[':9090']}"
    revision = partial(observed_revision, cluster, "shop", "refund-agent")

    def has_rights():
        token = {"Authorization": f"Bearer {(tmp_path / 'cluster.token').read_text().strip()}"}
        return cluster.fetch("GET", "/apis/apps/v1/namespaces/shop/replicasets", None, token).status == 200

    def written(name):
        return (tmp_path / name).read_text() if (tmp_path / name).exists() else ""

    def has_silenced():
        return "silenced by" in cli("findings", tmp_path / "data").stdout

    # Each wait follows the first command that has its text, and they come in this order.
    waits = [
        ("create deployment", revision),
        ("create token", has_rights),
        ("prometheus --config", lambda: '"ready"' in written("sidecar.log")),
        ("billing_agent/agent.py", lambda: "Approval needed" in written("pages.jsonl")),
        ("approvals approve", lambda: written("refund.txt") == "Refunded 250 on order A-17.\n"),
        ("unresolved-ticket", lambda: "look-before-reply" in written("pages.jsonl")),
        ("unresolved-ticket", has_silenced),
        ("agent.py 1.0", lambda: fetch(f"{metrics}/-/ready").status == 200),
        (
            "agent.py 2.0",
            lambda: (
                "tracepolicy.acted" in written("pages.jsonl")
                and revision() == 3
                and query(metrics, 'ALERTS{alertstate="firing", rule="look-before-refund"}')
            ),
        ),
    ]

    def wait_as_a_reader_would(command):
        if waits and waits[0][0] in command:
            wait_for(waits.pop(0)[1], command, 240)

    replacing = {usual: f":{port}" for usual, port in ports.items()}
    walk(ROOT / "docs" / "guides" / "platform.md", tmp_path, replacing=replacing, after=wait_as_a_reader_would)
    assert not waits
    pages = [json.loads(line) for line in written("pages.jsonl").splitlines()]
    fired = [each["data"]["trigger"] for each in pages if each["type"] == "tracepolicy.firing"]
    assert fired == ["approval", "page", "bad-release"]
    assert cli("findings", tmp_path / "data", "--policy", "billing").exit_code == 0


@pytest.mark.parametrize(
    ("change", "version"),
    [
        ({}, "tag"),
        ({"image": "registry:5000/agent@sha256:abc"}, None),
        ({"image": "agent:tag@sha256:abc"}, "tag"),
        ({"labels": {"app.kubernetes.io/version": "label"}}, "label"),
        ({"labels": {"app.kubernetes.io/version": "label"}, "resources": "a=b,service.version=1%2B2"}, "1+2"),
        ({"labels": {"app.kubernetes.io/version": "label"}, "resources": "service.version=v$(VERSION)"}, "label"),
    ],
)
def test_the_version_of_a_pod_template(change, version):
    resources = {"name": "OTEL_RESOURCE_ATTRIBUTES", "value": change.get("resources", "")}
    container = {"image": change.get("image", "agent:tag"), "env": [resources]}
    assert (
        version_of({"metadata": {"labels": change.get("labels", {})}, "spec": {"containers": [container]}}) == version
    )
