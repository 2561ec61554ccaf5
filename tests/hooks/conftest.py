"""Every test here gets a home of its own, so that none reads or writes a real agent's settings."""

import os

import pytest

_PREFIXES = ("XDG_", "OTEL_", "CLAUDE_", "CODEX_", "GEMINI_", "TRACEPOLICY_SEND_")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(_PREFIXES)]:
        monkeypatch.delenv(name)
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    return folder
