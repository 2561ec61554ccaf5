"""A client of a real sidecar that holds each request and each answer to the OpenAPI document."""

import json
from urllib.parse import quote, urlencode

import yaml
from jsonschema import Draft202012Validator

from tests.callers import ask
from tests.support import ROOT

FILE = ROOT / "tracepolicy" / "sidecar" / "web" / "openapi.yaml"
DOCUMENT = yaml.load(FILE.read_text(), yaml.CSafeLoader)
OPERATIONS = {
    operation["operationId"]: (method.upper(), path, operation)
    for path, item in DOCUMENT["paths"].items()
    for method, operation in item.items()
    if method not in ("parameters", "description")
}


def resolved(node):
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return DOCUMENT["components"][kind][name]


def role_of(name):
    """The role that the document says an operation takes, or None."""
    security = OPERATIONS[name][2].get("security", DOCUMENT["security"])
    return security[0]["bearer"][0] if security else None


def query_parameters(name):
    _, path, operation = OPERATIONS[name]
    parameters = map(resolved, [*DOCUMENT["paths"][path].get("parameters", ()), *operation.get("parameters", ())])
    return {each["name"] for each in parameters if each["in"] == "query"}


def _closed(node):
    """The document leaves objects open for later releases. Closed, they show a key that it fails to describe."""
    if isinstance(node, list):
        return list(map(_closed, node))
    if not isinstance(node, dict):
        return node
    inner = {key: _closed(value) for key, value in node.items()}
    return {"additionalProperties": False} | inner if node.get("type") == "object" else inner


_COMPONENTS = _closed(DOCUMENT["components"])


def misfits(value, schema):
    whole = _closed(schema) | {"components": _COMPONENTS}
    validator = Draft202012Validator(whole, format_checker=Draft202012Validator.FORMAT_CHECKER)
    return [f"{error.json_path}: {error.message[:300]}" for error in validator.iter_errors(value)]


class DescribedApi:
    """The sidecar must have a token named after each role. `seen` has the operations and statuses so far."""

    def __init__(self, live):
        self.live, self.seen = live, set()

    def __call__(self, name, *ids, body=None, status=200, token=..., headers=(), **query):
        """Make a request with the token of the documented role, unless another is given, and return the answer."""
        method, path, operation = OPERATIONS[name]
        remaining, query = iter(ids), {key.rstrip("_"): value for key, value in query.items()}
        path = "/".join(quote(next(remaining), safe="") if "{" in part else part for part in path.split("/"))
        if status < 300:
            assert query.keys() <= query_parameters(name)
            if body is not None:
                assert misfits(body, operation["requestBody"]["content"]["application/json"]["schema"]) == []
        token = role_of(name) if token is ... else token
        self.last = reply = ask(self.live, token, method, f"{path}?{urlencode(query, doseq=True)}", body, headers)
        assert reply.status == status, (name, reply.body)
        described = resolved(operation["responses"][str(status)])
        assert [header for header in described.get("headers", ()) if header not in reply.headers] == []
        self.seen.add((name, status))
        if not reply.body:
            assert "content" not in described
            return None
        kind = reply.headers.get_content_type()
        answer = json.loads(reply.body) if kind == "application/json" else reply.body.decode()
        assert misfits(answer, described["content"][kind]["schema"]) == [], (name, answer)
        return answer
