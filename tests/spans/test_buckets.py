"""Objects in a real S3 server (SeaweedFS), laid out as the Collector's awss3 exporter writes them."""

import gzip
import json
import pickle
import sys
import urllib.request
import uuid

import pytest

from tests.encodings import protobuf
from tests.servers import free_port, library, program, running, wait_for
from tests.support import call, cli, request
from tracepolicy.model.errors import InputError
from tracepolicy.spans import find_sources, read_batches, read_spans
from tracepolicy.spans.reader import gather
from tracepolicy.spans.remote import buckets
from tracepolicy.support.quantities import parse_time

IDENTITY = {"name": "t", "credentials": [{"accessKey": "test", "secretKey": "testsecret"}], "actions": ["Admin"]}


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    (folder / "s3.json").write_text(json.dumps({"identities": [IDENTITY]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = set()
    while len(ports) < len(names):
        ports.add(free_port())
    chosen = dict(zip(names, ports, strict=True))
    options = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64"
    options += " -volume.max=100 -s3 -s3.port.iceberg=0 -s3.config=s3.json -filer.localSocket=f -s3.localSocket=s"
    line = [program("weed"), "server", *options.split(), *(f"-{name}={port}" for name, port in chosen.items())]
    with running(*line, folder=folder):
        url = f"http://127.0.0.1:{chosen['s3.port']}"
        wait_for(lambda: urllib.request.urlopen(f"{url}/healthz").status == 200, "the S3 server")
        yield url


@pytest.fixture
def s3(endpoint, monkeypatch, tmp_path):
    """Set up as a user would, through the environment, and with no way to reach any other host."""
    s3fs = library("s3fs")
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    settings = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "testsecret"}
    settings |= {"DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true", "CONFIG_FILE": str(tmp_path / "none")}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()  # one that is cached may point at another module's server
    store = s3fs.S3FileSystem(use_listings_cache=False)
    wait_for(lambda: store.exists("traces") or store.mkdir("traces"), "a bucket")
    wait_for(lambda: store.pipe_file("traces/ready", b"x" * 10_000) or True, "a writable volume")
    return store


@pytest.fixture
def folder():
    return f"traces/{uuid.uuid4().hex}"


def one_call(tool):
    return request(call(tool, {"n": 1}, result="done"))


def names(spans):
    return sorted(name.removeprefix("execute_tool ") for name in spans.rows["name"])


def test_a_bucket_is_audited_in_every_encoding_that_the_collector_writes(s3, folder, tmp_path):
    minute = f"{folder}/year=2026/month=09/day=21/hour=14/minute=05"
    retried = json.dumps(one_call("delete_a")).encode()
    s3.pipe_file(f"{minute}/traces_100000001.json", retried)
    s3.pipe_file(f"{minute}/traces_100000002.json.gz", gzip.compress(retried))
    s3.pipe_file(f"{minute}/traces_100000003.binpb", protobuf(one_call("delete_b")))
    s3.pipe_file(f"{minute}/metrics_100000004.binpb", b"never fetched")
    s3.pipe_file(f"{folder}/README.txt", b"What is kept here")
    policy = tmp_path / "policy.yaml"
    policy.write_text("version: 1\nrules: [{id: no-delete, when: {tool: 'delete_*'}, forbid: true}]")

    done = cli("audit", "-p", policy, "--format", "json", f"s3://{folder}")

    report = json.loads(done.stdout)
    assert done.exit_code == 1
    assert sorted(finding["tool"] for finding in report["findings"]) == ["delete_a", "delete_b"]
    assert report["errors"] == []
    assert names(read_spans([f"s3://{folder}/**/*.binpb"])) == ["delete_b"]
    assert names(read_spans([f"s3://{minute}/traces_100000001.json"])) == ["delete_a"]


def test_folders_more_than_a_day_outside_the_period_are_not_listed(s3, folder, monkeypatch):
    hours = {
        "last_year": "year=2025/month=09/day=21/hour=14",
        "last_month": "year=2026/month=08/day=21/hour=14",
        "too_early": "year=2026/month=09/day=20/hour=12",
        "in_the_margin": "year=2026/month=09/day=20/hour=15",
        "inside": "year=2026/month=09/day=21/hour=14",
        "uploaded_late": "year=2026/month=09/day=22/hour=05",
        "too_late": "year=2026/month=09/day=23/hour=00",
    }
    for tool, hour in hours.items():
        s3.pipe_file(f"{folder}/eu/{hour}/minute=00/traces_123456789.json", json.dumps(one_call(tool)).encode())
    listed = []
    for method in ("ls", "find"):
        real = getattr(s3, method)
        monkeypatch.setattr(s3, method, lambda key, real=real, **options: listed.append(key) or real(key, **options))

    units = find_sources(
        [f"s3://{folder}/"], since=parse_time("2026-09-21T14:00"), until=parse_time("2026-09-21T15:00")
    )

    assert names(gather(read_batches(pickle.loads(pickle.dumps(units))))) == [
        "in_the_margin",
        "inside",
        "uploaded_late",
    ]
    assert listed
    assert not [key for key in listed if "year=2025" in key or "month=08" in key or "day=23" in key]
    assert names(read_spans([f"s3://{folder}"])) == sorted(hours)


def test_a_large_object_is_streamed_and_a_lost_or_damaged_one_costs_no_other(s3, folder, monkeypatch):
    monkeypatch.setattr(buckets, "_GROUP_BYTES", 5000)
    s3.pipe_file(f"{folder}/a-large.jsonl", "\n".join(json.dumps(one_call("many")) for _ in range(20)).encode())
    s3.pipe_file(f"{folder}/b-cut.json", json.dumps(one_call("cut")).encode()[:-30])
    s3.pipe_file(f"{folder}/c-lost.json", json.dumps(one_call("lost")).encode())
    s3.pipe_file(f"{folder}/d-whole[1].json", json.dumps(one_call("whole")).encode())
    units = find_sources([f"s3://{folder}"])
    s3.rm_file(f"{folder}/c-lost.json")

    spans = gather(read_batches(units))

    assert len(units) == 2
    assert names(spans) == ["many"] * 20 + ["whole"]
    assert list(map(str, spans.problems)) == [
        f"s3://{folder}/b-cut.json:1: the JSON is cut off before its end",
        f"s3://{folder}/c-lost.json: no such bucket, folder or object",
    ]


@pytest.mark.parametrize("path", ["no-such-bucket", "traces/no-such-folder", "traces/*.none"])
def test_a_name_that_matches_nothing_is_an_error(s3, path):
    with pytest.raises(InputError, match=r"no such bucket|no object is there"):
        find_sources([f"s3://{path}"])


def test_wrong_credentials_are_named(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    s3.clear_instance_cache()
    try:
        with pytest.raises(InputError, match="check the credentials"):
            find_sources(["s3://traces/ready"])
    finally:
        s3.clear_instance_cache()


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(InputError, match="pip install 'gcsfs'"):
        find_sources(["gs://bucket"])
    with pytest.raises(InputError, match="nosuch:// is not a kind of source"):
        find_sources(["nosuch://bucket"])
    with pytest.raises(InputError, match="did you mean clickhouse://"):
        find_sources(["clickhous+https://host/otel"])
