"""Named tokens for tests: a file of them, and requests that carry one."""

import json

from tests.sidecars import fetch

JSON = {"Content-Type": "application/json"}


def secret(name):
    return f"{name}-0123456789abcdef"


def bearer(name):
    return {"Authorization": f"Bearer {secret(name)}"} if name else {}


def tokens_file(folder, tokens, **others):
    """Write a tokens file in one step. `tokens` maps a name to a role, or to a role and its services."""
    entries = {}
    for name, rights in tokens.items():
        role, *services = [rights] if isinstance(rights, str) else rights
        entries[name] = {"role": role, "token": secret(name)} | ({"services": services} if services else {})
    (draft := folder / "tokens.draft").write_text(json.dumps({"tokens": entries, **others}))
    return draft.replace(folder / "tokens.yaml")


def ask(live, name, method, path, body=None, headers=()):
    data = None if body is None else json.dumps(body).encode()
    return fetch(live.url + path, data, JSON | bearer(name) | dict(headers), method=method)


def send(live, name, document, path="/v1/traces"):
    return live.post(json.dumps(document).encode(), path=path, headers=bearer(name))
