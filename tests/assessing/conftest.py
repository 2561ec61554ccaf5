import pytest

from tests.assessing.endpoint import Bench, scripted


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr("tracepolicy.assessing.endpoint.FIRST_WAIT", 0.001)
    monkeypatch.delenv("TRACEPOLICY_ASSESS_KEY", raising=False)
    with scripted() as endpoint:
        yield Bench(tmp_path, endpoint)
