import pytest

from tests.proxy.proxies import POLICY
from tests.sidecars import serving


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sidecar"), POLICY) as served:
        yield served


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    (path := tmp_path_factory.mktemp("policy") / "policy.yaml").write_text(POLICY)
    return path
